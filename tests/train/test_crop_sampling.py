import numpy as np
import pytest

from wildfire_edge.core.manifest import Normalization
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.models.checkpoint import load_checkpoint
from wildfire_edge.runtime.model_store import find_checkpoint
from wildfire_edge.train.augment import sample_augmented_crop
from wildfire_edge.train.cache import (
    FIRE_FREE,
    fill_cache,
    get_cache_path,
    read_cached_frame,
)
from wildfire_edge.train.crop_sampling import (
    create_network_mask_predictor,
    find_prediction_errors,
    predict_baseline_mask,
    sample_crop_centers,
)
from wildfire_edge.train.plan import build_plan
from wildfire_edge.train.settings import AugmentationSettings, TrainingSettings


def test_crop_centers_include_small_component():
    mask = np.zeros((200, 200), bool)
    mask[:100, :100] = mask[150:154, 160:164] = True
    x, y = sample_crop_centers(mask).T
    assert mask[y, x].all()
    assert (x >= 160).sum() in (2, 3)  # weight 4 of 104; weighted by area it would get none


def test_prediction_errors_exclude_boundary_errors():
    fire, predicted, valid = np.zeros((3, 100, 100), bool)
    fire[10:20, 10:20] = fire[80:82, 10:12] = valid[:, :90] = True
    predicted[8:23, 12:20] = predicted[50:53, 50:53] = predicted[50:53, 95:] = True
    expected = np.zeros_like(fire)
    expected[80:82, 10:12] = expected[50:53, 50:53] = True
    assert np.array_equal(find_prediction_errors(predicted, fire, valid), expected)


@pytest.mark.parametrize("predictor_name", ["rule", "network"])
def test_crops_center_on_errors_in_fire_free_frames(predictor_name, tmp_path):
    celsius = np.random.default_rng(0).normal(20, 1, (256, 320)).astype(np.float32)
    celsius[200:210, 40:50] = 400
    for name, mask in ("false", celsius > 999), ("true", celsius > 150):
        write_image(tmp_path / f"data/tir/{name}.tiff", celsius)
        write_image(tmp_path / f"data/masks/{name}.png", mask)
    plan = build_plan(
        TrainingSettings(data=tmp_path / "data", hold_out=0, size=(320, 256)), tmp_path
    )
    network, _ = load_checkpoint(find_checkpoint("bundled"))
    predict_mask = (
        predict_baseline_mask
        if predictor_name == "rule"
        else create_network_mask_predictor(network, plan.manifest)
    )
    fill_cache(tmp_path, plan.labelled, slice(None), plan.manifest, None, predict_mask=predict_mask)
    false_positive_frame, fire_frame = (
        read_cached_frame(get_cache_path(tmp_path, index)) for index in (0, 1)
    )
    assert (false_positive_frame.marks & FIRE_FREE).all()
    assert not (fire_frame.marks & FIRE_FREE).any()
    assert fire_frame.mistakes is None

    augmentation = AugmentationSettings(crops_on_mistakes=1, thermal_kinds=False, zoom=(1, 1))
    crops = [
        sample_augmented_crop(
            false_positive_frame,
            (32, 32),
            augmentation,
            Normalization(),
            np.random.default_rng(seed),
        )
        for seed in range(20)
    ]
    assert sum(crop.tir.max() > 0.8 for crop in crops) >= 17
