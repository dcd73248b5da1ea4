"""A hand-built ONNX model with known behavior, for tests that must not depend on trained weights.

It marks pure red that fills over half of a 5x5 window, so it misses a flame that resampling has
reduced to 3 pixels. Hot thermal pixels mark fire, and cold ones overrule red.
"""

import numpy as np
import onnx

from wildfire_edge.core.manifest import MANIFEST_KEY, Manifest

GRID = (160, 128)
RED = (255, 0, 0)


def write_color_model(path, **manifest_fields):
    """Save the model, with an input size of GRID, and return `path`."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        color (float[1,3,128,160] rgb, float[1,3,128,160] tir) => (float[1,1,128,160] logits)
        <float[1,3,1,1] red_weights = {8, -8, 0}, float[1,3,1,1] sum_weights = {1, 1, 1},
         float red_bias = {-4}, float knee = {0.5}, float cold_gain = {-60}, float hot_gain = {200}>
        {
            excess = Conv(rgb, red_weights)
            red = Relu(excess)
            pooled = AveragePool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(red)
            level = Conv(tir, sum_weights)
            above_knee = Sub(level, knee)
            heat = Relu(above_knee)
            cold_term = Mul(level, cold_gain)
            hot_term = Mul(heat, hot_gain)
            logits = Sum(pooled, red_bias, cold_term, hot_term)
        }""")
    manifest = Manifest(
        architecture="bfcnet-nano", input_size=GRID, trained=True, **manifest_fields
    )
    onnx.helper.set_model_props(model, {MANIFEST_KEY: manifest.model_dump_json()})
    onnx.save(model, path)
    return path


def make_ground(size, *flame_boxes):
    """Return a textured green frame with a red (left, top, right, bottom) box for each flame."""
    coarse = np.random.default_rng(0).integers(0, 60, (size[1] // 16 + 1, size[0] // 16 + 1, 3))
    rgb = (coarse + np.array([20, 80, 20])).astype(np.uint8).repeat(16, 0).repeat(16, 1)
    rgb = rgb[: size[1], : size[0]].copy()
    for left, top, right, bottom in flame_boxes:
        rgb[top:bottom, left:right] = RED
    return rgb


def make_cold_thermal(size=GRID):
    """Return textured ground at about 20 °C."""
    y, x = np.mgrid[: size[1], : size[0]]
    noise = np.random.default_rng(0).normal(0, 0.05, x.shape)
    return (20 + 4 * np.sin(x / 9) * np.cos(y / 7) + noise).astype(np.float32)
