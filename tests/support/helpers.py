"""Helpers that run commands and create test models, datasets and videos."""

import importlib
import json
import os
import resource
import shutil
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from wildfire_edge.core.manifest import MANIFEST_KEY
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.runtime.model_store import BUNDLED_DIRECTORY, read_onnx_manifest
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.sources.frame_layout import FrameLayout

BUNDLED_ONNX = BUNDLED_DIRECTORY / "bfcnet-tiny.fp32.onnx"
VIDEO_COLOR_FORMATS = [("yuv420p", 2, 0), ("yuv420p", 1, 1), ("yuv420p", 1, 2), ("yuvj420p", 5, 2)]


def require_programs(*programs):
    """Skip the test if a program is not installed, or fail it if WF_TEST_ALL is set."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("WF_TEST_ALL") else pytest.skip)(
            f"needs {', '.join(missing)}"
        )


def compute_iou(first, second):
    """Return the intersection over union of two bool masks."""
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)


def run_cli(name, *arguments, exit_code=0):
    """Run wf-NAME in this process and return its output. An uncaught exception fails the test."""
    app = importlib.import_module(f"wildfire_edge.cli.{name}").app
    invocation = CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert invocation.exit_code == exit_code, invocation.output
    return invocation.output


def read_frame_log(output_directory):
    """Return the records of frames.jsonl in `output_directory`."""
    return [
        json.loads(line) for line in (output_directory / "frames.jsonl").read_text().splitlines()
    ]


def write_modified_model(path, edit_graph=None, source=BUNDLED_ONNX, **manifest_changes):
    """Save the `source` model at `path`, with an edited graph or changed manifest fields."""
    model = onnx.load(source)
    if edit_graph:
        edit_graph(model.graph)
    manifest = read_onnx_manifest(source).replace(**manifest_changes)
    onnx.helper.set_model_props(model, {MANIFEST_KEY: manifest.model_dump_json()})
    onnx.save(model, path)
    return path


def scale_weights(graph, node_name, factor, input_index=1):
    """Multiply the initializer at input index `input_index` of a node by `factor`."""
    node = next(node for node in graph.node if node.name == node_name)
    weight = next(tensor for tensor in graph.initializer if tensor.name == node.input[input_index])
    values = onnx.numpy_helper.to_array(weight) * np.float32(factor)
    weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))


def write_pairs(directory, seeds, *, labelled, light="day", burning=True, size=(640, 512)):
    """Write a dataset directory with two simulated frame pairs per seed."""
    camera = SimulatedCamera(size, 50)
    for seed in seeds:
        flight = Flight(seed, camera, camera, light=light, burning=burning)
        for time_s in (3, 12):
            name, tir = f"{light}_{burning}_{seed}_{time_s}", flight.shoot_tir(time_s)
            write_image(directory / f"rgb/{name}.jpg", flight.shoot_rgb(time_s).pixels)
            write_image(directory / f"tir/{name}.tiff", tir.celsius)
            if labelled:
                write_image(directory / f"masks/{name}.png", tir.fire)
    return directory


def make_decoded_frame(rgb, pixel_format, color_space, color_range):
    """Return `rgb` as a decoder's raw frame. `color_space` and `color_range` are FFmpeg enums."""
    import av

    from wildfire_edge.sources.av_frame import wrap_av_frame

    frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=pixel_format)
    frame.colorspace, frame.color_range = color_space, color_range
    return wrap_av_frame(frame, FrameLayout("rgb"))


def write_video(path, frames, rate_hz, pixel_format=None, codec="ffv1"):
    """Encode RGB or 16-bit grayscale frames as a video file."""
    import av

    input_format = "rgb24" if frames[0].ndim == 3 else "gray16le"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(rate_hz))
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pixel_format or {"rgb24": "yuv420p"}.get(input_format, input_format)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, input_format)))
        container.mux(stream.encode())
    return path


@contextmanager
def limit_file_size(max_bytes):
    """Make the kernel reject larger files, as a full disk does, with partial writes."""
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)
