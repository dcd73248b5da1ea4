"""Fuzz every parser: a mutated file must give a result or a WildfireError.

For a longer run: WF_FUZZ_ROUNDS=5000 pytest tests/integration/test_fuzz.py
"""

import hashlib
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.calibration import test_rig_import as calibration_files
from tests.data import datasets
from tests.support.file_poses import format_cue, write_photo
from tests.support.flir_files import write_flir_rjpeg
from tests.support.helpers import write_video
from tests.support.recording import write_recording
from wildfire_edge import Pairing, Rig, WildfireError, open_feed, read_rgb, read_tir
from wildfire_edge.calibration.external_formats import read_cameras
from wildfire_edge.calibration.points import read_points
from wildfire_edge.core.manifest import EngineBuild, Manifest
from wildfire_edge.core.redaction import redact
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.samples import load_example
from wildfire_edge.ground_station.endpoints import parse_mavlink_endpoint, parse_video_address
from wildfire_edge.imaging.geometry import build_geometry
from wildfire_edge.imaging.image_io import encode_image
from wildfire_edge.imaging.remap_tables import build_remap_tables
from wildfire_edge.imaging.thermal_frame import build_thermal_frame
from wildfire_edge.jetson.tegrastats import parse_line
from wildfire_edge.recording.reader import RecordedFlight
from wildfire_edge.recording.replay_feed import ReplayFeed
from wildfire_edge.runtime.engine_file import EngineFile, ReferenceOutput
from wildfire_edge.sources.files.exif_pose import read_photo_pose
from wildfire_edge.sources.files.image_directory import read_capture_times_ns
from wildfire_edge.sources.files.subtitle_poses import SubtitlePoses
from wildfire_edge.train.recipe import BUILT_IN_RECIPE_DIRECTORY, Recipe, parse_overrides

ROUNDS = int(os.environ.get("WF_FUZZ_ROUNDS", 60))
NUMBERS = [b"0", b"-1", b"1e308", b"1e-320", b"9" * 20, b"9" * 5000, b"nan", b".inf", b"Infinity"]
TOKENS = [
    *NUMBERS,
    *b"null [] {} '' ' , : ~x &a *a <<: !!set !!int 2024-13-01".split(),
    *(b'"', b"\\", b"\n", b"[" * 2000, "²".encode(), "\u0663".encode()),
    *(b"\0", bytes(4), b"\x7f\xff\xff\xff", b"\xff" * 4),
]
CELSIUS = datasets.CELSIUS[:24, :32]
RIG = """version: 1
rgb: {source: csi0, resolution: [192, 108], crop: [0, 0, 192, 108], time_offset_ms: -35,
      lens: {fx: 148, fy: 148, cx: 95, cy: 53, distortion: [-0.06, 0, 0, 0]}}
tir: {resolution: [64, 48], profile: boson, units: "centikelvin, ceiling=140", bend: [0.1, 0]}
tir_to_rgb: [[1.9, 0, 35], [0, 1.9, 5], [0, 0, 1]]
mount: {pitch_deg: -90}
"""
MANIFEST = Manifest(architecture="limnet", input_size=(64, 64), trained=True)


def mutate_bytes(content, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        # An exponent of 3 biases the offset toward the header.
        offset = int(len(content) * rng.random() ** rng.choice([1, 3]))
        token, words = rng.choice(TOKENS), list(re.finditer(rb"[\w.-]+", content[:8192]))
        word = rng.choice(words).span() if words else (offset, offset)
        start, end, replacement = rng.choice(
            [
                (offset, offset + 1, bytes([rng.randrange(256)])),
                (offset, offset + len(token), token),
                (offset, offset + rng.randrange(40), b""),
                (offset, offset, content[offset : offset + rng.randrange(200)]),
                (offset, len(content), b""),
                (*word, token),
                (*word, rng.choice(NUMBERS)),
            ]
        )
        content = content[:start] + replacement + content[end:]
    return content


def write_file(name, content):
    return datasets.write_files(Path(), {name: content}) / name


def write_tiff(pixels, **options):
    Image.fromarray(pixels).save("a.tif", **options)
    return Path("a.tif")


def write_geotagged_photo():
    write_photo(Path("a/a.jpg"), 1)
    return Path("a/a.jpg")


def read_photo(path):
    read_photo_pose(path)
    for parse_file in (read_rgb, read_tir, lambda path: read_capture_times_ns([path])):
        with suppress(WildfireError):
            parse_file(path)


def read_rig(path):
    rig = Rig.load(path)
    build_remap_tables(build_geometry((32, 32), (192, 108), (64, 48), rig))
    list(
        open_feed(
            write_file("1712345678.png", datasets.RGB_IMAGE), None, rig, Pairing(folders_by="time")
        )
    )


def read_subtitles(path):
    subtitles = SubtitlePoses.read_file(path)
    for time_s in (0, 0.5, 1.5, 2):
        subtitles.interpolate_pose(time_s)


def write_engine(suffix):
    build = EngineBuild(
        library="t", version="1", gpu=None, plan_sha256=hashlib.sha256().hexdigest(), proven=True
    )
    EngineFile(b"", MANIFEST.replace(engine=build), ReferenceOutput(None, CELSIUS, CELSIUS)).save(
        Path("a.engine")
    )
    return Path(f"a.engine{suffix}")


def write_opencv_calibration(name):
    matrices = {
        "M1": calibration_files.RGB_K,
        "D1": calibration_files.RGB_D,
        "M2": calibration_files.TIR_K,
        "D2": calibration_files.TIR_D,
    }
    calibration_files.write_opencv_storage(
        name, **matrices, R=calibration_files.ROTATION, T=calibration_files.TRANSLATION_M
    )
    return Path(name)


def write_ros_calibration():
    calibration_files.write_ros_camera_info(
        "a.yaml",
        calibration_files.RGB_K,
        calibration_files.RGB_D,
        (960, 600),
        np.eye(3),
        np.eye(3, 4),
    )
    return Path("a.yaml")


def make_label_case(layout, name, content=None):
    def write_sample():
        datasets.write_files(
            Path("set"), datasets.LAYOUTS[layout][0] | ({name: content} if content else {})
        )
        return Path("set", name)

    return write_sample, lambda _: [
        load_example(example) for example in find_examples(Path("set")).examples
    ]


def make_text_case(sample, parse):
    """Return a fuzz case for a parser of command-line text."""

    def parse_file(path):
        parse(os.fsdecode(path.read_bytes().replace(b"\0", b"")))

    return lambda: write_file("a", sample), parse_file


def make_video_case(name, codec, frame):
    return lambda: write_video(Path(name), [frame] * 3, 9, codec=codec), lambda path: [
        *open_feed(None, path)
    ]


def make_calibration_case(write_sample):
    return write_sample, lambda path: read_cameras([path], "pinhole")


def make_thermal_case(write_sample):
    return write_sample, lambda path: build_thermal_frame(read_tir(path), None)


ANGLES = "[gb_yaw: 10.0 gb_pitch: -85.0 gb_roll: 0.0] [focal_len: 24.00]"
PARSERS = {
    "FLIR": make_thermal_case(lambda: write_flir_rjpeg(Path("a.jpg"), CELSIUS[:8, :8])),
    "float TIFF": make_thermal_case(lambda: write_tiff(CELSIUS[:8, :8])),
    "16-bit PNG": make_thermal_case(lambda: write_file("a.png", (100 * CELSIUS).astype(np.uint16))),
    "RGB TIFF": (
        lambda: write_tiff(datasets.RGB_IMAGE[:8, :8], compression="tiff_lzw"),
        read_rgb,
    ),
    "photo": (write_geotagged_photo, read_photo),
    "MP4": make_video_case("a.mp4", "libx264", datasets.RGB_IMAGE[:16, :16].copy()),
    "Matroska": make_video_case("a.mkv", "ffv1", CELSIUS.astype(np.uint16)),
    "SRT": (
        lambda: write_file("a.srt", "".join(format_cue(n, 1, ANGLES) for n in range(3))),
        read_subtitles,
    ),
    "rig": (lambda: write_file("rig.yaml", RIG), read_rig),
    "recipe": (
        lambda: write_file(
            "a.yaml", b"data: [a]\n" + (BUILT_IN_RECIPE_DIRECTORY / "limnet.yaml").read_bytes()
        ),
        lambda path: Recipe.load(str(path)).build_settings(),
    ),
    "--set": make_text_case(
        "model=limnet data=[a] augment.zoom=[1,2] crop=null optimiser.name='sgd'",
        lambda text: Recipe().apply_overrides(parse_overrides(text)).build_settings(),
    ),
    "units": make_text_case(
        "centikelvin, scale=0.04,offset=-273.15,ceiling=135", ThermalUnits.parse
    ),
    "manifest": make_text_case(MANIFEST.model_dump_json(), lambda text: Manifest.parse(text, "it")),
    "engine": (lambda: write_engine(".json"), lambda _: EngineFile.load(Path("a.engine"))),
    "reference": (lambda: write_engine(".npz"), lambda _: EngineFile.load(Path("a.engine"))),
    "MCAP": (
        lambda: write_recording(Path("a.mcap"), range(2)),
        lambda path: list(ReplayFeed(RecordedFlight(path), Pairing())),
    ),
    "--video": make_text_case("udp://127.0.0.1:5600", parse_video_address),
    "--mavlink": make_text_case("udpin:[::1]:14550", parse_mavlink_endpoint),
    "serial": make_text_case("serial:///dev/ttyTHS1:921600", parse_mavlink_endpoint),
    "password": make_text_case("rtsp://pilot:secret@127.0.0.1:8554/main?token=1", redact),
    "tegrastats": make_text_case(
        "RAM 1/7620MB cpu@47.5C gpu@-256C VDD_IN 5012mW/4990mW", parse_line
    ),
    "points": (lambda: write_file("a.csv", "rgb_x;rgb_y;tir_x;tir_y\n1,5;2;3;4\n"), read_points),
    "Kalibr": make_calibration_case(
        lambda: write_file("a.yaml", calibration_files.make_kalibr_yaml())
    ),
    "ROS": make_calibration_case(write_ros_calibration),
    "OpenCV YAML": make_calibration_case(lambda: write_opencv_calibration("a.yml")),
    "OpenCV XML": make_calibration_case(lambda: write_opencv_calibration("a.xml")),
    "YOLO": make_label_case("YOLO", "labels/train/b.txt", f"0 {datasets.POLYGON}"),
    "YOLO names": make_label_case("YOLO", "data.yaml", "names:\n  0: fire\n  1: smoke\n"),
    "COCO": make_label_case("COCO", "annotations/instances_val2017.json"),
    "COCO RLE": make_label_case("COCO RLE", "train/_annotations.coco.json"),
    "LabelMe": make_label_case("LabelMe in .", "a.json"),
    "FLAME 2": make_label_case("FLAME 2", "Frame Pair Labels.txt"),
    "mask": make_label_case("plain", "masks/1.png", encode_image(datasets.FIRE, ".png")),
    "frames.csv": make_label_case("plain", "frames.csv", "name,flight,split\n1.jpg,ridge,train\n"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PARSERS)
def test_parser_raises_only_wildfire_error_on_mutated_input(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sample, parse_file = PARSERS[name]
    path, rng = write_sample(), random.Random(name)
    parse_file(path)
    original = path.read_bytes()
    for _ in range(ROUNDS):
        path.write_bytes(mutate_bytes(original, rng))
        with suppress(WildfireError):
            parse_file(path)
