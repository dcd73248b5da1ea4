"""The decoded images and sprites that samples are composed from."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from scripts.bundled import flames, thermal_scenes
from scripts.bundled.canvas import (
    FIRE_LABEL,
    LabelledImage,
    dilate_mask,
    encode_label,
)
from scripts.bundled.open_data import OpenData, get_mask_path, read_boxes
from wildfire_edge import read_rgb, read_tir

_MAX_FOCUS_POINTS = 200
_BELOW_LOGO = np.s_[90:610, 80:560]  # Of a thermal-fire frame.


class SourceImages:
    """One split of the open data, in memory. Forked workers share it."""

    def __init__(self, data: OpenData) -> None:
        self.ground_flames = _load_all(_load_ground_flames, data.ground_flames)
        self.forests, self.aerial, self.streets, self.flowers, self.dashcam = (
            _load_all(load_negative, paths)
            for paths in (data.forests, data.aerial, data.streets, data.flowers, data.dashcam)
        )
        self.thermal_no_fire = _load_all(
            lambda path: build_labelled_image(_read_gray(path)), data.thermal_no_fire
        )
        self.thermal_fire: list[LabelledImage] = []
        self.thermal_sprites: list[np.ndarray] = []
        for path in data.thermal_fire:
            gray, boxes = _read_gray(path), read_boxes(path)
            label = thermal_scenes.label_boxes(gray, boxes)
            label[_BELOW_LOGO[0].stop :] = 0  # The frame's border, which ends in a row of noise.
            self.thermal_fire.append(build_labelled_image(gray, label))
            self.thermal_fire.append(build_labelled_image(gray[_BELOW_LOGO], label[_BELOW_LOGO]))
            self.thermal_sprites += thermal_scenes.extract_thermal_sprites(gray, boxes)
        celsius = read_tir(data.directory / "ignite/thermal.tiff") * np.float32(0.04) - 273.15
        label = encode_label(celsius >= 130, celsius >= 80)
        self.ignite = (
            build_labelled_image(read_rgb(data.directory / "ignite/rgb.png"), label),
            celsius,
        )
        self.flame_sprites = [_extract_flame_sprites(self.ground_flames)]
        self.distractor_sprites = [
            sprite
            for image in self.flowers + self.streets[::3]
            for sprite in flames.extract_sprites(image.pixels, find_flame_colors(image.pixels))
        ]
        self.wildfires: list[LabelledImage] = []
        self.simulated_rgb: list[LabelledImage] = []
        self.simulated_pairs: list[tuple[LabelledImage, np.ndarray]] = []

    def add_wildfires(self, paths: Sequence[Path], label_directory: Path) -> None:
        """Load the wildfire photos with the teacher's labels."""

        def load(path: Path) -> LabelledImage:
            label = cv2.imread(str(label_directory / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)
            return build_labelled_image(read_rgb(path), label)

        self.wildfires = _load_all(load, paths)
        if sprites := _extract_flame_sprites(self.wildfires):
            self.flame_sprites.append(sprites)

    def add_simulated(self, directory: Path) -> None:
        """Load the frames of each data set that the simulator wrote under `directory`."""

        def load(path: Path) -> LabelledImage:
            """Resample RGB to the mask's pixels; both cameras have equally wide, centered views."""
            rgb, mask = read_rgb(path), cv2.imread(str(get_mask_path(path)), cv2.IMREAD_GRAYSCALE)
            scale = mask.shape[1] / rgb.shape[1]
            matrix = np.array([[scale, 0, 0], [0, scale, (len(mask) - len(rgb) * scale) / 2]])
            label = encode_label(mask > 0, np.zeros(mask.shape, bool))
            return build_labelled_image(cv2.warpAffine(rgb, matrix, mask.shape[::-1]), label)

        self.simulated_rgb = _load_all(load, sorted(directory.glob("*/rgb-only/rgb/*.jpg")))
        for path in sorted(directory.glob("*/pairs/rgb/*.jpg")):
            celsius = read_tir(path.parent.with_name("tir") / f"{path.stem}.tiff")
            if celsius.shape[1] >= 320:
                self.simulated_pairs.append((load(path), celsius))


def find_flame_colors(rgb: np.ndarray) -> np.ndarray:
    """Return the bool mask of bright red to yellow pixels."""
    red, green, blue = cv2.split(rgb)
    return (red > 150) & (red >= green) & (cv2.subtract(red, blue) > 70)


def build_labelled_image(pixels: np.ndarray, label: np.ndarray | None = None) -> LabelledImage:
    """Attach a label (by default, no fire) and focus points to an RGB or gray image."""
    if label is None:
        label = np.zeros(pixels.shape[:2], np.uint8)
        focus = find_flame_colors(pixels) if pixels.ndim == 3 else pixels >= pixels.max() * 0.9
    else:
        focus = label == FIRE_LABEL
    points = np.argwhere(focus[::2, ::2])[:, ::-1] * 2
    return LabelledImage(pixels, label, points[:: len(points) // _MAX_FOCUS_POINTS + 1].copy())


def load_negative(path: Path) -> LabelledImage:
    """Read an RGB photo that has no fire."""
    return build_labelled_image(read_rgb(path))


def _load_ground_flames(path: Path) -> LabelledImage:
    rgb, fire = read_rgb(path), cv2.imread(str(get_mask_path(path)), cv2.IMREAD_GRAYSCALE) > 0
    # The masks often omit a flame's overexposed core, which must not be learned as background.
    is_core = (rgb[..., 0] > 235) & (rgb[..., 1] > 190) & dilate_mask(fire, 12)
    label = encode_label(fire, is_core)
    return build_labelled_image(rgb, label)


def _read_gray(path: Path) -> np.ndarray:
    return cv2.imread(str(path), cv2.IMREAD_COLOR).max(axis=2)


def _load_all(load: Callable[[Path], LabelledImage], paths: Sequence[Path]) -> list[LabelledImage]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(load, paths))


def _extract_flame_sprites(images: Sequence[LabelledImage]) -> list[np.ndarray]:
    return [
        sprite
        for image in images
        for sprite in flames.extract_sprites(image.pixels, image.label == FIRE_LABEL)
    ]
