import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge.core.manifest import Normalization
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.train.augment import sample_augmented_crop
from wildfire_edge.train.cache import (
    FIRE,
    IN_VIEW,
    LABELLED,
    CachedFrame,
)
from wildfire_edge.train.settings import AugmentationSettings


@given(st.integers(0, 9999), st.sampled_from(["rgb", "tir"]))
def test_crop_shifts_only_unlabelled_camera(seed, labelled):
    fire = cv2.circle(np.zeros((90, 120), np.uint8), (50, 40), 14, 1)
    frame = CachedFrame(
        fire * FIRE + LABELLED + IN_VIEW,
        ThermalUnits(),
        labelled,
        rgb=np.dstack([fire * 255] * 3),
        tir=fire * np.float32(400) + 20,
        fires=np.array([[50, 40]]),
    )
    augmentation = AugmentationSettings(
        zoom=(0.5, 1.4),
        rotate_deg=30,
        thermal_kinds=False,
        drop_rgb=0,
        drop_tir=0,
        crops_on_fire=1,
        colour=0.1,
    )
    for shift in (0, 15):
        shifted = augmentation.model_copy(update={"misalign_px": shift})
        crop = sample_augmented_crop(
            frame, (64, 64), shifted, Normalization(), np.random.default_rng(seed)
        )
        label_mask = crop.marks[0] & FIRE > 0
        camera_masks = {"rgb": crop.rgb[1] > 0.4, "tir": crop.tir[0] > 0.6}
        for camera in [labelled] if shift else camera_masks:
            assert np.count_nonzero(camera_masks[camera] ^ label_mask) <= (
                50 if camera == "rgb" else 0
            )
        assert len(np.unique(crop.tir)) <= 3  # thermal values are not jittered or interpolated
