import numpy as np
import pytest

from tests.data.datasets import (
    write_files,
)
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.samples import build_sample, load_example


def test_sample_marks_subpixel_fire_invalid(tmp_path):
    fire = np.zeros((1080, 1920), bool)
    fire[500:505, 900:905] = fire[100:300, 100:300] = True
    write_files(tmp_path, {"rgb/1.png": np.zeros((1080, 1920, 3), np.uint8), "masks/1.png": fire})
    (example,) = find_examples(tmp_path).examples
    manifest = Manifest(architecture="limnet", input_size=(192, 128), trained=True)
    sample = build_sample(example, load_example(example), manifest)
    assert sample.mask.sum() == pytest.approx(400, abs=25)
    assert not sample.valid[0, 10 + 50, 90]
    assert sample.valid.sum() >= 192 * 108 - 9
