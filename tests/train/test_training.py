import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.helpers import read_frame_log, run_cli, write_video
from tests.train.small_settings import SMALL_SETTINGS, SMALL_SIZE_ARGUMENTS
from wildfire_edge import WildfireError, read_rgb, read_tir
from wildfire_edge.data.labels import read_mask
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.models.checkpoint import load_checkpoint, read_checkpoint_manifest
from wildfire_edge.runtime.model_store import find_checkpoint
from wildfire_edge.train.settings import TrainingSettings
from wildfire_edge.train.trainer import train_model


def read_weights_hash(checkpoint):
    return load_checkpoint(checkpoint)[1].source_sha256


def read_metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_trained_model_runs_and_evaluates(dataset, tmp_path):
    model, arguments = (
        tmp_path / "model",
        ("--data", dataset, "--validation", dataset, *SMALL_SIZE_ARGUMENTS),
    )
    output = run_cli("train", *arguments, "--out", model, "--max-steps", 120)
    assert "also training frames" in output
    assert read_metrics(model)[-1]["fire_iou"] > 0.8
    assert read_metrics(model)[-1]["loss"] < read_metrics(model)[0]["loss"]
    assert not (model / "scratch").exists()
    events = EventAccumulator(str(model / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("fire_iou")] == [50, 100, 120]
    assert len(events.Images("held-out/0")) == 3

    run_cli("run", "--model", model, "--tir", dataset / "tir", "--out", tmp_path / "out")
    assert [line["fire_pixels"] > 100 for line in read_frame_log(tmp_path / "out")] == [
        True
    ] * 3 + [False]
    run_cli("evaluate", "--model", model, "--held-out", model, "--json", tmp_path / "e.json")
    exported_report, training_report = (
        json.loads(path.read_text()) for path in (tmp_path / "e.json", model / "evaluation.json")
    )
    assert exported_report["model"] == training_report["model"]
    assert exported_report["all"]["model"] == pytest.approx(
        training_report["all"]["model"], abs=0.01
    )
    for exported in model.glob("*.onnx"):  # simulate a kill before the export
        exported.unlink()
    assert "Training" not in run_cli("train", *arguments, "--out", model, "--max-steps", 120)
    assert "already contains a model" in run_cli("train", *arguments, "--out", model, exit_code=1)


def test_seed_determines_weights(dataset, tmp_path):
    hashes = [
        read_weights_hash(
            train_model(
                TrainingSettings(
                    data=dataset, max_steps=2, seed=seed, workers=workers, **SMALL_SETTINGS
                ),
                tmp_path / f"{seed}{workers}",
            )
        )
        for seed, workers in ((0, 0), (0, 1), (1, 0))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


class SimulatedKill(BaseException):
    pass


def kill_after_steps(steps):
    def track_progress(items, description, total):
        for index, item in enumerate(items):
            if (description, index) == ("Training", steps):
                raise SimulatedKill
            yield item

    return track_progress


@pytest.mark.parametrize("optimizer_name", ["adamw", "muon", "sgd", "ranger"])
def test_resumed_run_matches_uninterrupted_run(optimizer_name, dataset, tmp_path):
    settings = TrainingSettings(
        data=dataset,
        labelled_share="3/4",
        optimiser={"name": optimizer_name},
        max_steps=13,
        save_every_s=0,
        **SMALL_SETTINGS,
    )
    with pytest.raises(SimulatedKill):
        train_model(settings, tmp_path / "resumed", kill_after_steps(8))
    with pytest.raises(WildfireError, match="different seed"):
        train_model(settings.model_copy(update={"seed": 1}), tmp_path / "resumed")
    write_image(dataset / "rgb/new.jpg", read_rgb(dataset / "rgb/0.jpg"))
    with pytest.raises(WildfireError, match="data has changed"):
        train_model(settings, tmp_path / "resumed")
    (dataset / "rgb/new.jpg").unlink()
    resumed = train_model(settings, tmp_path / "resumed", kill_after_steps(6))  # 5 steps are left
    assert read_weights_hash(resumed) == read_weights_hash(
        train_model(settings, tmp_path / "uninterrupted")
    )
    assert "loss/pseudo_labels" in read_metrics(tmp_path / "resumed")[-1]


def test_distributed_run_resumes_after_kill(dataset, tmp_path):
    run_directory = tmp_path / "model"
    (dataset / "masks/0.png").unlink()
    arguments = [
        "--data",
        dataset,
        "--validation",
        dataset,
        "--out",
        run_directory,
        "--max-steps",
        110,
        "--batch-size",
        4,
        *SMALL_SIZE_ARGUMENTS,
    ]
    arguments += ["--set", "unlabelled_batch_size=4"]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command_line = [*torchrun, "-m", "wildfire_edge.cli.train", *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(
        [*command_line, "--set", "save_every_s=0.5"], env=environment
    ) as first_run:
        while not (run_directory / "scratch/state").exists():
            assert first_run.poll() is None
            time.sleep(0.05)
        for process in psutil.Process(first_run.pid).children(recursive=True):
            process.kill()
        first_run.kill()
    second_run = subprocess.run(command_line, env=environment, capture_output=True, text=True)
    assert second_run.returncode == 0, second_run.stderr[-3000:]
    output = second_run.stdout
    assert output.count("Processes: 2") == output.count("Resuming from step") == 1
    assert [entry["step"] for entry in read_metrics(run_directory)] == [50, 100, 110]
    assert read_metrics(run_directory)[-1]["fire_iou"] > 0.5
    assert (run_directory / "bfcnet-nano.fp32.onnx").exists()


def test_fine_tuning_uses_labels_and_unlabelled_video(dataset, tmp_path):
    (tmp_path / "raw").mkdir()
    rgb, celsius = read_rgb(dataset / "rgb/0.jpg"), read_tir(dataset / "tir/0.tiff")
    write_video(tmp_path / "raw/rgb.mkv", [rgb[::-1].copy()] * 9, 3)
    write_video(tmp_path / "raw/thermal.mkv", [(celsius * 20 + 6000).astype(np.uint16)] * 9, 3)
    inputs = {
        "data": dataset,
        "unlabelled": tmp_path / "raw",
        "validation": dataset,
        "init": "bundled",
        "replay": {"frames": 12},
    }
    train_model(
        TrainingSettings(**inputs, max_steps=4, precision="bf16", **SMALL_SETTINGS), tmp_path / "m"
    )
    assert (
        sum(map(len, json.loads((tmp_path / "m/split.json").read_text())["unlabelled"].values()))
        == 3
    )
    assert read_metrics(tmp_path / "m")[-1]["fire_iou"] > 0.6
    tuned, bundled = (
        load_checkpoint(find_checkpoint(model))[0] for model in (tmp_path / "m", "bundled")
    )
    assert 0 < (tuned.head.weight - bundled.head.weight).abs().max() < 0.01
    assert read_metrics(tmp_path / "m")[-1]["loss/pseudo_labels"] > 0
    with pytest.raises(WildfireError, match="is a bfcnet-tiny"):
        train_model(TrainingSettings(**inputs, model="limnet"), tmp_path / "other")


@pytest.mark.parametrize("missing", ["rgb", "tir"])
def test_single_camera_training_is_numerically_stable(missing, dataset, tmp_path):
    """Amplified rounding errors would make the exported model fail the accuracy check."""
    shutil.rmtree(dataset / missing)
    settings = TrainingSettings(
        data=dataset,
        init="bundled",
        replay={"enabled": False},
        hold_out=0,
        max_steps=130,
        **SMALL_SETTINGS,
    )
    network, _ = load_checkpoint(train_model(settings, tmp_path / "m"))
    inputs = [torch.rand(1, 3, 96, 128) * (camera != missing) for camera in ("rgb", "tir")]
    fp32_logits = network(*inputs).fire
    fp64_logits = network.double()(*(tensor.double() for tensor in inputs)).fire
    assert (fp32_logits - fp64_logits).abs().max() < 1e-3


@pytest.mark.parametrize("name", ["settings.json", "evaluation.html"])
def test_training_preserves_existing_files(name, dataset, tmp_path):
    (tmp_path / "m/scratch").mkdir(parents=True)
    (tmp_path / "m" / name).write_text("mine")
    with pytest.raises(WildfireError, match=f"already contains {name}"):
        train_model(TrainingSettings(data=dataset), tmp_path / "m")
    assert (tmp_path / "m" / name).read_text() == "mine"


@pytest.mark.parametrize("optimizer_name", ["adamw", "muon", "ranger"])
def test_fp16_loss_scale_is_restored_on_resume(optimizer_name, dataset, tmp_path, monkeypatch):
    scalers = []

    def launch_fp16_fabric(settings):  # simulate a GPU without BF16
        scalers.append(torch.amp.GradScaler("cpu", init_scale=8, growth_interval=1))
        return Fabric(accelerator="cpu", plugins=MixedPrecision("16-mixed", "cpu", scalers[-1]))

    monkeypatch.setattr("wildfire_edge.train.trainer.launch_fabric", launch_fp16_fabric)
    small = SMALL_SETTINGS | {"crop": 32, "batch_size": 2, "optimiser": {"name": optimizer_name}}
    settings = TrainingSettings(data=dataset, max_steps=3, save_every_s=0, **small)
    with pytest.raises(SimulatedKill):
        train_model(settings, tmp_path / "m", kill_after_steps(2))
    train_model(settings, tmp_path / "m")
    assert [scaler.get_scale() for scaler in scalers] == [32, 64]


def test_distillation_trains_without_labels(dataset, tmp_path):
    fields = {"unlabelled": dataset, "teacher": "bundled", "max_steps": 120, **SMALL_SETTINGS}
    checkpoint = train_model(TrainingSettings(**fields), tmp_path / "m")
    first, *_, last = read_metrics(tmp_path / "m")
    assert "loss/labels" not in last
    assert last["loss/teacher"] < 0.8 * first["loss/teacher"]
    run_cli("evaluate", "--model", checkpoint, "--data", dataset, "--json", tmp_path / "e.json")
    assert json.loads((tmp_path / "e.json").read_text())["all"]["model"]["fire_iou"] > 0.4
    with pytest.raises(WildfireError, match="none is left"):
        train_model(TrainingSettings(**fields, validation=dataset), tmp_path / "other")


@pytest.mark.parametrize("model", ["limnet", "bfcnet"])
def test_large_network_trains_with_pcc_and_distills(model, dataset, tmp_path):
    small = SMALL_SETTINGS | {
        "batch_size": 2,
        "unlabelled_batch_size": 2,
        "max_steps": 1,
        "data": dataset,
    }
    network = {"encoder": "resnet10t"} | ({"width": 32} if model == "limnet" else {})
    large = TrainingSettings(
        model=model, network=network, pretrained=False, pcc={"enabled": True}, **small
    )
    teacher = train_model(large, tmp_path / "large")
    assert "loss/outliers" in read_metrics(tmp_path / "large")[-1]
    assert (read_checkpoint_manifest(teacher).cameras == ("rgb",)) == (model == "limnet")
    train_model(
        TrainingSettings(teacher=teacher, labelled_share=0.5, **small | {"size": (160, 128)}),
        tmp_path / "nano",
    )
    assert read_metrics(tmp_path / "nano")[-1]["loss/teacher"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "pcc.alfa=1"], "pcc.alfa: unknown key"),
        (["--set", "network.fusion=add"], "network.fusion: unknown key"),
        (["--labelled-share", "1/0"], "labelled_share"),
        (["--recipe", "unet"], "bfcnet, limnet or a file"),
        (["--recipe", "limnet", "--table", 9], "tables: 1, 2"),
        (["--teacher", "nowhere"], "got nowhere"),
        (["--classes", "255=flame"], "'fire', 'background' or 'ignore'"),
    ],
)
def test_train_rejects_invalid_settings(arguments, message, dataset, tmp_path):
    assert message in run_cli(
        "train", "--data", dataset, "--out", tmp_path / "m", *arguments, exit_code=1
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: (data / "masks").rename(data / "other"), "to contain masks/"),
        (lambda data: (data / "rgb/1.jpg").write_bytes(b"junk"), "1.jpg"),
        (lambda data: write_image(data / "masks/0.png", np.ones((9, 9), bool)), "found 9x9"),
        (
            lambda data: [
                write_image(path, np.zeros((96, 128), bool)) for path in data.glob("masks/*")
            ],
            "No training mask marks any fire",
        ),
        (
            lambda data: [
                write_image(path, ~read_mask(path).fire) for path in data.glob("masks/*")
            ],
            "seem to be inverted",
        ),
    ],
)
def test_train_rejects_invalid_data_before_training(dataset, tmp_path, corrupt, message):
    corrupt(dataset)
    assert message in run_cli(
        "train", "--data", dataset, "--out", tmp_path / "m", *SMALL_SIZE_ARGUMENTS, exit_code=1
    )
    assert not (tmp_path / "m").exists()
