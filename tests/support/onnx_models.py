"""Small third-party ONNX models, written in ONNX's text syntax, and frames to run them on."""

from functools import cache

import numpy as np
import onnx

from wildfire_edge import Segmenter
from wildfire_edge.simulation import Flight, SimulatedCamera

SIZE = (96, 64)
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@cache
def render_pair(size=SIZE):
    """Return an RGB frame and temperatures in °C, of a scene that no accuracy check uses."""
    camera = SimulatedCamera(size, 50)
    flight = Flight(9, camera, camera, light="day")
    return flight.shoot_rgb(3).pixels, flight.shoot_tir(3).celsius


def normalize_rgb(rgb):
    """Return a (1, 3, height, width) tensor with ImageNet's normalization."""
    return np.float32((rgb / 255 - IMAGENET["mean"]) / IMAGENET["std"]).transpose(2, 0, 1)[None]


def compute_mask(model, rgb=None, tir=None):
    with Segmenter(model, backend="cpu") as segmenter:
        return segmenter(rgb, tir).mask


def write_onnx(path, signature, body, *, weights=None, metadata=None, opset=17):
    """Save the graph `signature { body }`, with `weights` by name."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "acme": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}")
    for name, values in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def write_red_detector(path, *, metadata=None):
    """Save a dynamic-size model whose logit is 4 times its first channel minus its last."""
    return write_onnx(
        path,
        "(float[N,3,H,W] x) => (float[N,1,H,W] y)",
        "y = Conv(x, w)",
        weights={"w": np.float32([4, 0, -4]).reshape(1, 3, 1, 1)},
        metadata=metadata,
    )
