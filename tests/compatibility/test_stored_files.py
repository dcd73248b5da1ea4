"""Files that release 2e4d981 wrote still open, and new files keep every released key."""

import json
import re
from operator import attrgetter
from pathlib import Path

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader

from tests.compatibility.commands import (
    BENCH_COMMAND,
    ENGINE_COMMAND,
    EVAL_COMMAND,
    RUN_COMMAND,
    TRAIN_COMMAND,
    run_command_line,
)
from tests.compatibility.conftest import FIXTURE_DIRECTORY
from wildfire_edge import Rig, Segmenter, read_rgb, read_tir

pytestmark = pytest.mark.usefixtures("released_files")

INPUT_CASES = json.loads((FIXTURE_DIRECTORY / "frames/cases.json").read_text())
RIG_FIELDS = {
    "rgb.source": "csi0",
    "rgb.crop": (0, 0, 1920, 1080),
    "rgb.resolution": (1920, 1080),
    "rgb.lens.model": "fisheye",
    "rgb.lens.fx": 1480,
    "rgb.lens.cy": 539.5,
    "rgb.lens.distortion": (-0.06, 0, 0, 0),
    "rgb.time_offset_ms": -35,
    "tir.name": "cam1",
    "tir.fov_deg": 50,
    "tir.bend": (0.01, 0.002),
    "tir.profile": "boson",
    "tir.units.scale": 0.01,
    "tir.units.offset": -273.15,
    "tir.units.ceiling": 140,
    "tir_to_rgb": ((1.9, 0, 350), (0, 1.9, 52), (0, 0, 1)),
    "mount.yaw_deg": 1,
    "mount.pitch_deg": -80,
    "mount.roll_deg": 2,
    "video_offset_ms": 40,
    "residuals.method": "align",
    "residuals.count": 310,
    "residuals.median_px": 0.6,
    "residuals.p90_px": 1.4,
    "time_residual_ms": 1.5,
}


def read_json(path):
    return json.loads(Path(path).read_text())


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def collect_key_paths(document, prefix=""):
    """Return the dotted path of every key in a JSON document, with list indices left out."""
    if isinstance(document, list):
        return set().union(*(collect_key_paths(item, prefix) for item in document))
    if not isinstance(document, dict):
        return set()
    paths = {prefix + key for key in document}
    return paths.union(*(collect_key_paths(document[key], f"{prefix}{key}.") for key in document))


def assert_keys_kept(actual, released):
    assert not collect_key_paths(released) - collect_key_paths(actual)


def assert_same_mask(actual, released_path):
    """Allow for rounding differences between CPUs and ONNX Runtime versions."""
    released = cv2.imread(str(released_path), cv2.IMREAD_GRAYSCALE) > 0
    assert np.count_nonzero(actual & released) >= 0.99 * np.count_nonzero(actual | released)


def assert_released_outputs(model, case_name):
    case = INPUT_CASES[case_name]
    rgb = case["rgb"] and read_rgb(f"frames/{case['rgb']}")
    tir = case["tir"] and read_tir(f"frames/{case['tir']}")
    with Segmenter(model, backend="cpu", tir_units=case["tir_units"]) as segmenter:
        result = segmenter(rgb, tir)
    assert_same_mask(result.mask, f"frames/masks/{case_name}.png")
    expected_confidence = case["largest_region_confidence"]
    assert result.regions[0].confidence == pytest.approx(expected_confidence, abs=0.002)
    assert not set(case["timing_keys"]) - result.timings_ms.keys()


def assert_same_frame_log(actual_path, released_path):
    actual_frames, released_frames = read_json_lines(actual_path), read_json_lines(released_path)
    assert_keys_kept(actual_frames, released_frames)
    for actual, released in zip(actual_frames, released_frames, strict=True):
        for key in ("name", "state", "mask_camera", "time_s"):
            assert actual[key] == released[key], key
        assert not set(released["flags"]) - set(actual["flags"])
        assert actual["fire_pixels"] == pytest.approx(released["fire_pixels"], rel=0.01)


def assert_same_map(actual_path, released_path):
    actual_map, released_map = read_json(actual_path), read_json(released_path)
    assert_keys_kept(actual_map, released_map)
    actual, released = get_largest_hot_spot(actual_map), get_largest_hot_spot(released_map)
    for key in ("latitude", "longitude"):
        assert actual[key] == pytest.approx(released[key], abs=1e-5), key
    for key in ("ground_height_m", "ground_source", "peak_c"):
        assert actual[key] == released[key], key
    assert actual["error_radius_m"] == pytest.approx(released["error_radius_m"], rel=0.05)


def get_largest_hot_spot(collection):
    properties = (feature["properties"] for feature in collection["features"])
    hot_spots = (item for item in properties if item["kind"] == "hot_spot")
    return max(hot_spots, key=lambda item: item["area_m2"])


def read_recording(path):
    """Return each topic's schema name, and the decoded messages of the JSON topics."""
    schema_names, json_messages = {}, {}
    with Path(path).open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages():
            schema_names[channel.topic] = schema and schema.name
            if channel.message_encoding == "json":
                json_messages.setdefault(channel.topic, []).append(json.loads(message.data))
    return schema_names, json_messages


@pytest.mark.parametrize("case_name", INPUT_CASES)
def test_onnx_model_gives_released_outputs(case_name):
    assert_released_outputs("model", case_name)


def test_fp16_onnx_model_finds_fire():
    with Segmenter("model/bfcnet-nano.fp16.onnx", backend="cpu") as segmenter:
        result = segmenter(read_rgb("frames/rgb.png"), read_tir("frames/celsius.tiff"))
    assert_same_mask(result.mask, "frames/masks/celsius.png")


def test_checkpoint_exports_and_gives_released_outputs():
    run_command_line("wf-export model/bfcnet-nano.safetensors --out exported")
    for case_name in INPUT_CASES:
        assert_released_outputs("exported", case_name)


def test_engine_sidecars_keep_released_keys():
    pytest.importorskip("tensorrt_rtx")
    run_command_line(ENGINE_COMMAND)
    (engine_path,) = Path("engine").glob("*.engine")
    released = read_json("engine.json")
    assert_keys_kept(read_json(f"{engine_path}.json"), released["manifest"])
    with np.load(f"{engine_path}.npz") as arrays:
        assert not set(released["reference_keys"]) - set(arrays)


def test_rig_loads_every_field():
    rig = Rig.load("full-rig.yaml")
    for key, expected in RIG_FIELDS.items():
        assert attrgetter(key)(rig) == expected, key


def test_run_writes_released_output_formats():
    run_command_line(
        f"{RUN_COMMAND} --out new-output --map new.geojson --record new-recording"
        " --ground-height 5 --pose-error 2,1.5,4"
    )
    for path in Path("output").rglob("*"):
        assert Path("new-output", path.relative_to("output")).exists()
    for path in Path("output/masks").iterdir():
        assert_same_mask(cv2.imread(f"new-{path}", cv2.IMREAD_GRAYSCALE) > 0, path)
    assert_same_frame_log("new-output/frames.jsonl", "output/frames.jsonl")
    assert_same_map("new.geojson", "map.geojson")
    schema_names, messages = read_recording("new-recording/flight-0001.mcap")
    released_schema_names, released_messages = read_recording("recording/flight-0001.mcap")
    assert released_schema_names.items() <= schema_names.items()
    assert_keys_kept(messages, released_messages)


def test_overwrite_replaces_output_directory_of_released_run():
    run_command_line(f"{RUN_COMMAND} --out output --overwrite --max-frames 1")
    assert {path.name for path in Path("output/masks").iterdir()} == {"000000.png"}


def test_recording_replays_frames_poses_and_map_settings():
    run_command_line(
        "wf-run --replay recording --model model --backend cpu --out replay --map new.geojson"
        " --report report.html"
    )
    assert_same_frame_log("replay/frames.jsonl", "replay.jsonl")
    assert_same_map("new.geojson", "replay.geojson")
    assert "<html" in Path("report.html").read_text()


def test_recording_repair_copies_every_message():
    run_command_line("wf-run --replay recording/flight-0001.mcap --repair repaired.mcap")
    assert read_recording("repaired.mcap") == read_recording("recording/flight-0001.mcap")


def test_bench_report_loads_every_field():
    run_command_line("wf-bench --load bench.json --baseline bench.json --json copy.json")
    (copied_run,), (released_run,) = read_json("copy.json")["runs"], read_json("bench.json")["runs"]
    assert {key: copied_run[key] for key in released_run} == released_run


def test_bench_writes_released_keys_and_run_name():
    run_command_line(f"{BENCH_COMMAND} --json new.json")
    actual, released = read_json("new.json"), read_json("bench.json")
    assert actual["runs"][0]["name"] == released["runs"][0]["name"]  # --baseline matches by name.
    released["runs"][0].pop("layers_ms")  # Its keys depend on the ONNX Runtime version.
    assert_keys_kept(actual, released)


def test_eval_scores_held_out_frames_of_released_run():
    run_command_line(f"{EVAL_COMMAND} --json new.json")
    actual, released = read_json("new.json"), read_json("evaluation.json")
    assert_keys_kept(actual, released)
    for key in ("frames", "fires", "fire_iou"):
        assert actual["all"]["model"][key] == pytest.approx(released["all"]["model"][key], abs=0.01)


def test_interrupted_training_run_resumes():
    released_settings = read_json("training-run/settings.json")
    output = run_command_line(TRAIN_COMMAND)
    assert re.search(r"\bstep 2\b", output)
    assert read_json_lines("training-run/metrics.jsonl")[-1]["step"] == 4
    assert_keys_kept(read_json("training-run/settings.json"), released_settings)
    with Segmenter("training-run", backend="cpu") as segmenter:
        assert segmenter(read_rgb("frames/rgb.png"), read_tir("frames/celsius.tiff")).fire_pixels


def test_training_settings_load_as_recipe():
    output = run_command_line("wf-train --recipe training-run/settings.json --audit")
    assert "3 labelled" in output
