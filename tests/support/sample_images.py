"""Small seeded images in each dtype that the file readers accept."""

import cv2
import numpy as np

RGB_IMAGE = cv2.resize(np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8), (160, 120))
GRAY_IMAGE = RGB_IMAGE[..., 0].copy()
COUNTS_IMAGE = 20_000 + GRAY_IMAGE.astype(np.uint16) * 3
CELSIUS_IMAGE = 15 + GRAY_IMAGE.astype(np.float32) / 20
FULL_RANGE_COUNTS = np.random.default_rng(0).integers(0, 65536, (30, 50), np.uint16)
