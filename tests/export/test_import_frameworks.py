"""Importing real segmentation_models.pytorch and torchvision models, and using the result."""

import json

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from torchvision.models import segmentation

from tests.support.helpers import compute_iou, read_frame_log, run_cli, write_pairs
from tests.support.onnx_models import IMAGENET, compute_mask, normalize_rgb, render_pair
from wildfire_edge import WildfireError, read_rgb, read_tir
from wildfire_edge.export import export_model
from wildfire_edge.runtime.engine_file import EngineFile
from wildfire_edge.simulation import Flight, SimulatedCamera

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"
)
SIZE, SEEDS = (128, 96), [9, 12, 13, 16]
MEAN, STD = "0.485,0.456,0.406", "0.229,0.224,0.225"


@pytest.fixture(scope="module", autouse=True)
def single_thread():
    """Limit PyTorch to one thread: at this input size, a second one only busy-waits."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def build_input(rgb, celsius, channel_count):
    tir = (np.clip(celsius / 400, 0, 1)[None, None] - 0.1) / 0.2
    return torch.from_numpy(np.concatenate([normalize_rgb(rgb), tir], 1)[:, :channel_count])


def train_network(network, channel_count, compute_fire_logits, step_count, margin_px=0):
    """Move the logits away from the threshold, near which rounding would flip pixels."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eps = 0.01  # Variances from so few frames are tiny, and would amplify rounding.
    camera = SimulatedCamera(SIZE, 50)
    flights = [Flight(seed, camera, camera, light="day") for seed in SEEDS]
    frames = [(flight.shoot_rgb(3).pixels, flight.shoot_tir(3)) for flight in flights]
    images = torch.cat([build_input(rgb, tir.celsius, channel_count) for rgb, tir in frames])
    targets = torch.from_numpy(np.float32([tir.fire for _, tir in frames]))
    targets = torch.nn.functional.max_pool2d(targets, 2 * margin_px + 1, 1, margin_px)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for _ in range(step_count):
        optimizer.zero_grad()
        logits = compute_fire_logits(network(images))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)
        dice = 2 * (logits.sigmoid() * targets).sum() / (logits.sigmoid() + targets).sum()
        (loss - dice).backward()
        optimizer.step()
        schedule.step()
    torch.optim.swa_utils.update_bn([images], network)
    return network.eval()


@pytest.fixture(scope="module")
def rgbt_unet(tmp_path_factory):
    """A four-channel, two-class U-Net as an ONNX file of dynamic size, and its PyTorch mask."""
    torch.manual_seed(0)
    unet = smp.Unet(
        "resnet18", 2, encoder_weights=None, decoder_channels=(16, 16), in_channels=4, classes=2
    )
    train_network(unet, 4, lambda scores: scores[:, 1] - scores[:, 0], 60)
    image = build_input(*render_pair(SIZE), 4)
    path = tmp_path_factory.mktemp("smp") / "unet.onnx"
    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(
        unet, image, path, input_names=["image"], dynamic_axes=axes, opset_version=13, dynamo=False
    )
    return path, unet(image)[0].argmax(0).numpy() == 1


def test_smp_export_works_with_every_command(rgbt_unet, tmp_path):
    source, expected = rgbt_unet
    model = tmp_path / "model"
    options = f"--cameras both --mean {MEAN},0.1 --std {STD},0.2 --tir-input celsius:0:400"
    options += " --fire-classes 1 --size 128x96 --engine fp16"
    run_cli("export", source, *options.split(), "--out", model)
    for precision in ("fp32", "fp16"):
        mask = compute_mask(model / f"imported.{precision}.onnx", *render_pair(SIZE))
        assert compute_iou(mask, expected) >= 0.99

    data = write_pairs(tmp_path / "data", seeds=SEEDS, labelled=True, size=SIZE)
    run_cli("export", model, "--engine", "int8", "--calibration-data", data, "--out", model)
    manifests = [EngineFile.load(path).manifest for path in sorted(model.glob("*.engine"))]
    assert [manifest.precision for manifest in manifests] == ["fp16", "int8"]
    assert {manifest.engine.method for manifest in manifests} == {"strongly typed"}
    rgb_paths, tir_paths = (sorted(data.glob(f"{camera}/*")) for camera in ("rgb", "tir"))
    pairs = list(zip(map(read_rgb, rgb_paths), map(read_tir, tir_paths), strict=True))
    fp32_masks, int8_masks = (
        np.stack([compute_mask(model / f"imported.{precision}.onnx", *pair) for pair in pairs])
        for precision in ("fp32", "int8")
    )
    assert compute_iou(fp32_masks, int8_masks) >= 0.95

    options = ("--model", model, "--backend", "cpu")
    run_cli(
        "run", "--rgb", data / "rgb", "--tir", data / "tir", *options, "--out", tmp_path / "run"
    )
    assert sum(record["fire_pixels"] > 0 for record in read_frame_log(tmp_path / "run")) >= 6
    assert "imported-128x96" in run_cli("evaluate", "--data", data, *options)
    sizes = ("--rgb-size", "128x96", "--tir-size", "128x96")
    run_cli("bench", *options, *sizes, "--frames", 3, "--json", report := tmp_path / "bench.json")
    assert json.loads(report.read_text())["runs"][0]["model"].startswith("imported-128x96")


def test_torchvision_export_matches_pytorch_and_builds_engine(tmp_path):
    torch.manual_seed(0)
    network = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=2)
    # The margin enlarges the mask, so that one rounded pixel is not 1% of it.
    train_network(network, 3, lambda output: output["out"][:, 1] - output["out"][:, 0], 30, 14)
    rgb, celsius = render_pair((130, 97))
    image, path = build_input(rgb, celsius, 3), tmp_path / "lraspp.onnx"
    torch.onnx.export(network, image, path, opset_version=17, dynamo=False)
    fp32_path, fp16_path, engine_path = export_model(
        path, cameras="rgb", **IMAGENET, fire_classes=1, engine="fp16"
    )
    expected = network(image)["out"][0].argmax(0).numpy() == 1
    assert expected.any()
    assert compute_iou(compute_mask(fp32_path, rgb), expected) >= 0.99
    assert compute_iou(compute_mask(fp16_path, rgb), expected) >= 0.99
    assert EngineFile.load(engine_path).manifest.input_size == (130, 97)


class TwoInputNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout(0.9)

    def forward(self, thermal, bgr, unused=None):
        scores = self.dropout(bgr[:, 2:] - bgr[:, :1] + 9 * thermal - 1)
        return {"aux": -scores, "out": scores.sigmoid(), "label": None}


def test_module_with_two_inputs_is_imported_unmodified():
    network, (rgb, celsius) = TwoInputNetwork(), render_pair(SIZE)
    options = {"mean": 0, "std": 1, "tir_input": "celsius:0:400", "size": SIZE}
    with pytest.raises(WildfireError, match="pass `channels`"):
        export_model(network, cameras="both", **options)
    paths = export_model(network, channels="t,bgr", **options)
    assert network.training
    expected = rgb[..., 0] / 255 - rgb[..., 2] / 255 + 9 * np.clip(celsius / 400, 0, 1) > 1
    assert compute_iou(compute_mask(paths[0], rgb, celsius), expected) >= 0.99


@pytest.mark.parametrize(
    ("model", "message"),
    [({"weight": 1}, "got dict"), (torch.nn.Conv2d(4, 1, 1), "does not run on an input of shape")],
)
def test_unusable_module_is_rejected_with_reason(model, message):
    with pytest.raises(WildfireError, match=message):
        export_model(model, cameras="rgb", **IMAGENET)
