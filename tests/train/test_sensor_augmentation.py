import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.thermal_scenes import make_terrain
from wildfire_edge.core.manifest import Normalization
from wildfire_edge.core.thermal_units import ThermalKind, ThermalUnits
from wildfire_edge.imaging.preprocess import InputTensors
from wildfire_edge.imaging.thermal_frame import build_thermal_frame
from wildfire_edge.train.augment import sample_augmented_crop
from wildfire_edge.train.cache import (
    IN_VIEW,
    LABELLED,
    CachedFrame,
)
from wildfire_edge.train.sensor_augmentation import augment_thermal
from wildfire_edge.train.settings import AugmentationSettings

SEEDS = st.integers(0, 9999)


@given(SEEDS)
def test_crop_is_zero_outside_coverage(seed):
    rng = np.random.default_rng(seed)
    frame = CachedFrame(
        np.full((70, 70), LABELLED + IN_VIEW, np.uint8),
        ThermalUnits.parse("grey"),
        "tir",
        rgb=rng.integers(0, 256, (70, 70, 3), np.uint8),
        tir=rng.integers(0, 256, (70, 70), np.uint8),
    )
    augmentation = AugmentationSettings(
        degrade=0.8, rotate_deg=40, misalign_px=0, drop_rgb=0, drop_tir=0
    )
    crop = sample_augmented_crop(frame, (64, 64), augmentation, Normalization(), rng)
    outside = crop.marks[0] < IN_VIEW
    assert not crop.rgb[:, outside].any()
    assert not crop.tir[:, outside].any()
    assert crop.tir[ThermalKind.PICTURE.channel_index, ~outside].all()


@given(SEEDS)
def test_augment_thermal_uses_whole_frame_statistics(seed):
    celsius = np.random.default_rng(seed).normal(20, 4, (48, 48)).astype(np.float32)
    celsius[:8, :8] = 500
    frame, augmentation = build_thermal_frame(celsius, ThermalUnits()), AugmentationSettings()
    _, full_frame = augment_thermal(frame, celsius, augmentation, np.random.default_rng(seed))
    converted_frame, crop = augment_thermal(
        frame, celsius[:10, :10], augmentation, np.random.default_rng(seed)
    )
    runtime_frame = build_thermal_frame(full_frame, converted_frame.units)
    assert np.array_equal(crop, full_frame[:10, :10])
    assert converted_frame.background == pytest.approx(runtime_frame.background, abs=1)


def test_augmented_counts_use_the_terrain_estimate_of_the_whole_frame():
    celsius = make_terrain()
    celsius[:300] += 400
    frame, terrain_values = build_thermal_frame(celsius, None), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        converted, crop = augment_thermal(frame, celsius[290:354, :64], AugmentationSettings(), rng)
        if converted.terrain:
            tensors = InputTensors.empty((64, 64), Normalization(thermal_encoding="terrain"))
            tensors.set_aligned_tir(converted, crop, None)
            assert tensors.tir[0, 1, :10].min() > 0.5
            terrain_values.append(np.median(tensors.tir[0, 1, 10:]))
    assert terrain_values
    np.testing.assert_allclose(terrain_values, 0.25, atol=0.06)
