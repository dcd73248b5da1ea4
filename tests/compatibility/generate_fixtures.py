"""Write the files in fixtures/ with release 2e4d981, from simulated frames.

The committed fixtures are the record of that release: do not regenerate them to make a test pass.
To add one, run this script against a checkout of the release, into a new directory:

    PYTHONPATH=CHECKOUT python tests/compatibility/generate_fixtures.py OUTPUT_DIRECTORY
"""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import av
import commands
import cv2
import numpy as np

import wildfire_edge
from wildfire_edge import Rig, Segmenter, read_rgb, read_tir
from wildfire_edge.simulation import Flight, SimulatedCamera

RGB_CAMERA = SimulatedCamera((240, 136), 64)
TIR_CAMERA = SimulatedCamera((160, 128), 45)
VIDEO_FRAME_COUNT = 5
VIDEO_RATE_HZ = 10
RESUME_STEP = 2

# Case name: (RGB file, thermal file, tir_units).
INPUT_CASES = {
    "celsius": ("rgb.png", "celsius.tiff", None),
    "centikelvin": ("rgb.png", "centikelvin.png", "centikelvin"),
    "counts": ("rgb.png", "centikelvin.png", None),
    "agc": ("rgb.png", "agc.png", None),
    "tir_only": (None, "celsius.tiff", None),
    "rgb_only": ("rgb.png", None, None),
}

RECIPE = """\
version: 1
data: dataset
validation: validation
init: model
size: 128x96
crop: 64
max_steps: 4
batch_size: 2
save_every_s: 0
optimiser: {name: sgd, learning_rate: 0.001}
augment: {colour: 0.1, drop_rgb: 0.25}
loss: {fire_weight: 3}
"""

FULL_RIG = """\
version: 1
rgb:
  source: csi0
  crop: [0, 0, 1920, 1080]
  resolution: [1920, 1080]
  lens: {model: fisheye, fx: 1480, fy: 1480, cx: 959.5, cy: 539.5, distortion: [-0.06, 0, 0, 0]}
  time_offset_ms: -35
tir:
  source: /dev/v4l/by-id/usb-FLIR_Boson_12345-video-index0
  name: cam1
  resolution: [640, 512]
  fov_deg: 50
  bend: [0.01, 0.002]
  profile: boson
  units: centikelvin, ceiling=140
tir_to_rgb: [[1.9, 0, 350], [0, 1.9, 52], [0, 0, 1]]
mount: {yaw_deg: 1, pitch_deg: -80, roll_deg: 2}
video_offset_ms: 40
residuals: {method: align, count: 310, median_px: 0.6, p90_px: 1.4}
time_residual_ms: 1.5
"""


def write_json(path, document):
    Path(path).write_text(json.dumps(document, indent=1) + "\n")


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)


def write_video(path, frames, array_format, pixel_format):
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", VIDEO_RATE_HZ)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pixel_format
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, array_format)))
        container.mux(stream.encode())


def convert_to_centikelvin(celsius):
    return ((celsius + 273.15) * 100).clip(0, 65535).astype(np.uint16)


def write_flags():
    """Record each parameter with the candidate values that the released parser accepts."""
    document = {}
    for name, command in commands.load_commands().items():
        document[name] = {}
        for flag, parameter in commands.get_parameters(command).items():
            description = commands.describe_parameter(parameter)
            usage = parameter.get_help_record(command.context_class(command))[0]
            choices = re.search(r"<([\w-]+(?:\|[\w-]+)+)>", usage)
            limits = [str(limit) for limit in (parameter.min, parameter.max) if limit is not None]
            if choices:
                candidates = choices[1].split("|")
            elif parameter.type_descriptor.annotation in (int, float) or limits:
                candidates = [*limits, "8", "8.5"]
            else:
                candidates = []
            description["accepted_values"] = [
                value
                for value in candidates
                if commands.is_value_accepted(command, parameter, value)
            ]
            document[name][flag] = description
    write_json("flags.json", document)


def write_model_outputs(flight):
    celsius = flight.shoot_tir(1).celsius
    write_image("frames/rgb.png", flight.shoot_rgb(1).pixels)
    write_image("frames/celsius.tiff", celsius)
    write_image("frames/centikelvin.png", convert_to_centikelvin(celsius))
    write_image("frames/agc.png", (celsius.clip(0, 255)).astype(np.uint8))
    cases = {}
    for name, (rgb_name, tir_name, tir_units) in INPUT_CASES.items():
        with Segmenter("model", backend="cpu", tir_units=tir_units) as segmenter:
            result = segmenter(
                rgb_name and read_rgb(f"frames/{rgb_name}"),
                tir_name and read_tir(f"frames/{tir_name}"),
            )
        assert result.fire_pixels, name
        write_image(f"frames/masks/{name}.png", result.mask.astype(np.uint8) * 255)
        cases[name] = {
            "rgb": rgb_name,
            "tir": tir_name,
            "tir_units": tir_units,
            "largest_region_confidence": result.regions[0].confidence,
            "timing_keys": list(result.timings_ms),
        }
    write_json("frames/cases.json", cases)


def write_run_outputs(flight):
    times_s = [1 + index / VIDEO_RATE_HZ for index in range(VIDEO_FRAME_COUNT)]
    write_video("video/rgb.mkv", [flight.shoot_rgb(t).pixels for t in times_s], "rgb24", "yuv420p")
    tir_frames = [convert_to_centikelvin(flight.shoot_tir(t).celsius) for t in times_s]
    write_video("video/tir.mkv", tir_frames, "gray16le", "gray16le")
    cues = [
        f"{index + 1}\n00:00:00,{index}00 --> 00:00:00,{index + 1}00\n"
        f"2026-08-01 12:00:00.{index}00\n[latitude: 44.200000] [longitude: -121.900000] "
        "[rel_alt: 100.000 abs_alt: 1100.000] [gb_yaw: 30.0 gb_pitch: -60.0 gb_roll: 0.0]\n"
        for index in range(VIDEO_FRAME_COUNT + 1)
    ]
    Path("video/tir.srt").write_text("\n".join(cues))
    rig = flight.rig.changed(tir={"units": "centikelvin"})
    Path("rig.yaml").write_text(rig.to_yaml())
    commands.run_command_line(
        f"{commands.RUN_COMMAND} --out output --map map.geojson --record recording"
        " --ground-height 5 --pose-error 2,1.5,4"
    )
    commands.run_command_line(
        "wf-run --replay recording --model model --backend cpu --out replay --map replay.geojson"
    )
    Path("replay/frames.jsonl").rename("replay.jsonl")
    shutil.rmtree("replay")


def write_training_run():
    """Write a dataset and a training run that was interrupted after `RESUME_STEP` steps."""
    for directory, seed in (("dataset", 2), ("dataset", 9), ("dataset", 12), ("validation", 13)):
        flight = Flight(seed, TIR_CAMERA, TIR_CAMERA, light="day")
        thermal = flight.shoot_tir(3)
        write_image(f"{directory}/rgb/flight{seed}_3.jpg", flight.shoot_rgb(3).pixels)
        write_image(f"{directory}/tir/flight{seed}_3.tiff", thermal.celsius)
        write_image(f"{directory}/masks/flight{seed}_3.png", thermal.fire * np.uint8(255))
    Path("recipe.yaml").write_text(RECIPE)
    side_effects = [None] * (RESUME_STEP - 1) + [InterruptedError]
    with (
        mock.patch("wildfire_edge.train.trainer.save_checkpoint", side_effect=side_effects),
        contextlib.suppress(AssertionError),
    ):
        commands.run_command_line(commands.TRAIN_COMMAND)
    assert Path("training-run/scratch/state").exists()
    shutil.rmtree("training-run/tensorboard")  # Its file names contain the host name.
    commands.run_command_line(f"{commands.EVAL_COMMAND} --json evaluation.json")


def write_engine_sidecars():
    """Keep the manifest and the reference frame's keys. A plan fits one TensorRT version only."""
    commands.run_command_line(commands.ENGINE_COMMAND)
    (engine_path,) = Path("engine").glob("*.engine")
    with np.load(f"{engine_path}.npz") as arrays:
        reference_keys = sorted(arrays)
    manifest = json.loads(Path(f"{engine_path}.json").read_text())
    write_json("engine.json", {"manifest": manifest, "reference_keys": reference_keys})
    shutil.rmtree("engine")


def main():
    output_directory = Path(sys.argv[1]).resolve()
    output_directory.mkdir()
    os.chdir(output_directory)
    shutil.copytree(
        Path(wildfire_edge.__file__).parent / "bundled", "model", copy_function=shutil.copyfile
    )
    Path("model").chmod(0o755)
    flight = Flight(2, RGB_CAMERA, TIR_CAMERA, light="day")
    with tempfile.TemporaryDirectory() as store:
        os.environ["WF_STORE"] = store
        write_flags()
        Path("full-rig.yaml").write_text(FULL_RIG)
        Rig.load("full-rig.yaml").save("full-rig.yaml")
        write_model_outputs(flight)
        write_run_outputs(flight)
        commands.run_command_line(f"{commands.BENCH_COMMAND} --json bench.json")
        write_training_run()
        write_engine_sidecars()
    for path in output_directory.rglob("*.json"):
        path.write_text(path.read_text().replace(str(output_directory), "{root}"))


if __name__ == "__main__":
    main()
