"""Compose random training samples from the source images."""

from typing import NamedTuple

import cv2
import numpy as np

from scripts.bundled import distractors, flames, recoloring, thermal_scenes, thermal_sensors
from scripts.bundled.canvas import (
    CROP_SIDE,
    FIRE_LABEL,
    Canvas,
    Rng,
    choose_item,
    resize_square,
    sample_log_uniform,
    sample_window,
)
from scripts.bundled.rgb_scenes import SceneSampler
from scripts.bundled.source_images import SourceImages
from scripts.bundled.thermal_sensors import RgbView, ThermalPlane
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.simulation.tir_render import apply_thermal_optics
from wildfire_edge.train.sensor_augmentation import augment_rgb
from wildfire_edge.train.settings import AugmentationSettings

_MAX_MISALIGNMENT_PX = 14
_AUGMENTATION = AugmentationSettings(colour=0.25, degrade=0.22)


class Sample(NamedTuple):
    """One training crop, CROP_SIDE pixels square. A missing camera is None."""

    rgb: np.ndarray | None
    tir: ThermalPlane | None
    label: np.ndarray


class Composer:
    """Each `compose_*` method returns one sample of its kind."""

    def __init__(self, images: SourceImages, rng: Rng) -> None:
        self._images, self._rng = images, rng
        self._scenes = SceneSampler(images, rng)

    def compose_ground_flames(self) -> Sample:
        """Crop a frame that has the authors' mask."""
        return self._finish_rgb(self._scenes.crop_fire(self._images.ground_flames))

    def compose_wildfire(self) -> Sample:
        """Crop a wildfire photo that the teacher labelled."""
        return self._finish_rgb(self._scenes.crop_fire(self._images.wildfires))

    def compose_pasted_flames(self) -> Sample:
        """Paste real flames, mostly small ones, into a scene with distractors."""
        if self._rng.random() < 0.06:
            return self._finish_rgb(
                self._scenes.paste_flames(self._scenes.draw_night_town(), min_width=24)
            )
        # Among vehicles and signs, a flame of a few pixels cannot be recognized.
        is_street = self._rng.random() < 0.1
        canvas = self._scenes.crop_scenery(street_fraction=float(is_street))
        self._scenes.add_distractors(canvas, 4)
        return self._finish_rgb(self._scenes.paste_flames(canvas, min_width=24 * is_street))

    def compose_simulated_rgb(self) -> Sample:
        """Crop a simulated RGB frame."""
        canvas = self._scenes.crop(self._images.simulated_rgb, 400, 800)
        if self._rng.random() < 0.12:
            flames.darken_surroundings(canvas, self._rng)
        return self._finish_rgb(canvas)

    def compose_negative(self) -> Sample:
        """Crop a real photo that has no fire."""
        rng, images = self._rng, self._images
        groups = [images.forests, images.streets, images.aerial, images.flowers, images.dashcam]
        group = choose_item(groups, rng, [0.34, 0.47, 0.07, 0.07, 0.05 * bool(images.dashcam)])
        canvas = self._scenes.crop(group, 330, 2000 if group is images.aerial else 1100)
        if rng.random() < 0.2:
            recoloring.apply_hue_shift(canvas, rng)
        return self._finish_rgb(canvas)

    def compose_distractors(self) -> Sample:
        """Draw distractors on a scene that has no fire."""
        canvas = self._scenes.add_distractors(self._scenes.crop_scenery(), 9)
        self._scenes.add_distant_objects(canvas, 12 * (self._rng.random() < 0.4))
        return self._finish_rgb(canvas)

    def compose_warm_landscape(self) -> Sample:
        """Recolor a landscape to autumn or sunset."""
        canvas = self._scenes.crop(self._images.forests, 330, 900)
        choose_item([recoloring.apply_autumn, recoloring.apply_sunset], self._rng)(
            canvas, self._rng
        )
        return self._finish_rgb(canvas)

    def compose_night_town(self) -> Sample:
        """Draw a town at night, which has no fire."""
        return self._finish_rgb(self._scenes.draw_night_town())

    def compose_featureless(self) -> Sample:
        """Draw what a capped lens, a lost signal or an empty sky gives."""
        rng = self._rng
        canvas = Canvas.from_image(np.zeros((CROP_SIDE, CROP_SIDE, 3), np.uint8))
        gray = rng.random() ** 2
        canvas.pixels += gray + (rng.random(3) - gray) * (rng.random() < 0.5)
        canvas.pixels += canvas.sample_noise(3, rng)[..., None] * rng.uniform(0, 0.2) ** 2
        canvas.pixels += rng.normal(0, rng.uniform(0, 0.2) ** 2, canvas.pixels.shape)
        if rng.random() < 0.3:
            distractors.add_caption(canvas, rng)
        return self._finish_rgb(canvas)

    def compose_visible_fire_pair(self) -> Sample:
        """Synthesize the thermal view of flames that RGB shows."""
        rng, images = self._rng, self._images
        if rng.random() < 0.5:
            canvas = self._scenes.paste_flames(
                self._scenes.add_distractors(self._scenes.crop_scenery(street_fraction=0.03), 3)
            )
        else:
            canvas = self._scenes.crop_fire(
                choose_item([images.wildfires, images.ground_flames], rng)
            )
        celsius, terrain_c = self._synthesize_temperatures(canvas, is_aerial=True)
        celsius = thermal_scenes.heat_visible_flames(canvas, celsius, rng)
        ambiguous = canvas.ignore & ~canvas.fire
        if rng.random() < 0.4:
            thermal_scenes.add_burn(canvas, celsius, rng)
        thermal_scenes.label_by_temperature(canvas, celsius)
        canvas.ignore |= ambiguous
        return self._finish_pair(canvas, celsius, terrain_c)

    def compose_hidden_fire_pair(self) -> Sample:
        """Synthesize a fire that RGB shows only as smoke and a scar, or not at all."""
        rng, images = self._rng, self._images
        draw = rng.random()
        if draw < 0.25:  # A real thermal background, which has no RGB view.
            canvas = self._scenes.crop(images.thermal_no_fire, 450, 1100)
        else:
            canvas = self._scenes.crop_scenery(street_fraction=0.02)
        celsius, terrain_c = self._synthesize_temperatures(canvas, is_aerial=True)
        before = celsius.copy()
        if rng.random() < 0.78:
            add = choose_item(
                [thermal_scenes.add_burn, thermal_scenes.add_flame_field], rng, [6, 1]
            )
            scar = add(canvas, celsius, rng)
        else:
            sprite = choose_item(images.thermal_sprites, rng)
            thermal_scenes.add_hot_spots(canvas, celsius, sprite, rng)
            scar = (celsius - before > 40).astype(np.float32)
        if canvas.pixels.shape[2] == 3:
            thermal_scenes.draw_scar_and_smoke(canvas, scar, rng)
        thermal_scenes.label_by_temperature(canvas, celsius)
        return self._finish_pair(canvas, celsius, terrain_c)

    def compose_sparks(self) -> Sample:
        """Synthesize fires of a few pixels, beside warm specks that are not fire."""
        canvas = self._scenes.crop_scenery(street_fraction=0)
        celsius, terrain_c = self._synthesize_temperatures(canvas, is_aerial=True)
        # On a still night the terrain is so uniform that a warm speck is far above it.
        mean_c, contrast = terrain_c.mean(), sample_log_uniform(0.05, 1, self._rng)
        celsius, terrain_c = (mean_c + (c - mean_c) * contrast for c in (celsius, terrain_c))
        thermal_scenes.add_warm_specks(celsius, self._rng)
        celsius = apply_thermal_optics(celsius, self._rng)
        # The sparks of a sensor with few pixels are large, sharp-edged blocks.
        max_side = choose_item([0, 2, 10, 28], self._rng, [7, 6, 4, 3])
        if max_side:
            thermal_scenes.add_sparks(canvas, celsius, self._rng, max_side)
        kind = choose_item(list(ThermalKind), self._rng, [1, 2, 8 * (max_side > 10)])
        tir = thermal_sensors.simulate_sensor(canvas, celsius, terrain_c, "none", self._rng, kind)
        return self._finish(self._misalign_or_drop(canvas.image), tir, canvas.label)

    def compose_negative_pair(self) -> Sample:
        """Synthesize the thermal view of a scene with people and vehicles, and no fire."""
        rng = self._rng
        is_street = rng.random() < 0.65
        if not is_street:
            canvas = self._scenes.add_distractors(self._scenes.crop_scenery(street_fraction=0), 5)
        elif rng.random() < 0.2:
            canvas = self._scenes.draw_night_town()
        else:
            canvas = self._scenes.crop_street()
        celsius, terrain_c = self._synthesize_temperatures(canvas, is_aerial=not is_street)
        if is_street and rng.random() < 0.4:
            thermal_scenes.add_warm_specks(celsius, rng)
        if is_street and rng.random() < 0.15:  # An underexposed night, with only its lamps lit.
            canvas.pixels *= canvas.pixels.mean(2, keepdims=True).clip(0) ** rng.uniform(1, 3)
        return self._finish_pair(canvas, celsius, terrain_c, "street" if is_street else "terrain")

    def compose_simulated_pair(self) -> Sample:
        """Crop a simulated pair, or occasionally the one real aerial pair."""
        rng, images = self._rng, self._images
        image, celsius = (
            images.ignite if rng.random() < 0.08 else choose_item(images.simulated_pairs, rng)
        )
        window = sample_window(image, sample_log_uniform(480, 900, rng), rng)
        label = cv2.resize(
            image.label[window], (CROP_SIDE,) * 2, None, 0, 0, cv2.INTER_NEAREST_EXACT
        )
        canvas = Canvas.from_image(resize_square(image.pixels[window]), label)
        terrain_c = celsius[::12, ::12][image.label[::12, ::12] != FIRE_LABEL]
        crop_c = resize_square(celsius[window])
        # Resampling moves the outline by up to a pixel.
        canvas.ignore |= cv2.dilate(label, np.ones((3, 3), np.uint8)).astype(bool) & (crop_c > 100)
        rgb = self._misalign_or_drop(canvas.image)
        rgb_view: RgbView = "none" if rgb is None else "terrain"
        tir = thermal_sensors.simulate_sensor(canvas, crop_c, terrain_c, rgb_view, rng)
        return self._finish(rgb, tir, canvas.label)

    def compose_thermal_negative(self) -> Sample:
        """Crop a real 8-bit thermal frame that has no fire, under its own or another gain."""
        rng = self._rng
        canvas = self._scenes.crop(
            self._images.thermal_no_fire, 450, 2200 if rng.random() < 0.3 else 800
        )
        if rng.random() < 0.4:
            tir = thermal_sensors.degrade_gray(canvas, canvas.pixels[..., 0], rng)
            rgb = self._scenes.crop_scenery().image if rng.random() < 0.2 else None
            return self._finish(rgb, tir, canvas.label)
        # Its warm vehicles and people are real, and suit a photo of a street.
        is_street = rng.random() < 0.4
        celsius, terrain_c = self._synthesize_temperatures(canvas, is_aerial=not is_street)
        rgb_view: RgbView = "street" if is_street else "none"
        tir = thermal_sensors.simulate_sensor(canvas, celsius, terrain_c, rgb_view, rng)
        return self._finish(
            self._scenes.crop_street().image if is_street else None, tir, canvas.label
        )

    def compose_thermal_fire(self) -> Sample:
        """Crop a real 8-bit thermal frame with fire boxes, rotate it and vary its terrain."""
        rng = self._rng
        canvas = self._scenes.crop(self._images.thermal_fire, 330, 900)
        brightness = canvas.pixels[..., 0] ** rng.uniform(0.6, 1.3) * rng.uniform(0.95, 1.15)
        if np.median(brightness) < 0.15 and rng.random() < 0.4:
            terrain = self._scenes.crop(self._images.thermal_no_fire, 450, 1100).pixels[..., 0]
            brightness = np.maximum(brightness, terrain * rng.uniform(0.1, 0.4))
        values, kind = thermal_sensors.degrade_gray(canvas, brightness, rng)
        turn_count = int(rng.integers(4))
        values, label = (np.rot90(plane, turn_count) for plane in (values, canvas.label))
        return self._finish(None, ThermalPlane(values, kind), label)

    def _synthesize_temperatures(
        self, canvas: Canvas, *, is_aerial: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scene's °C without fire, and a sample of its terrain's."""
        rng = self._rng
        celsius = thermal_scenes.synthesize_terrain(canvas, rng)
        terrain_c = celsius[::8, ::8].copy()
        if rng.random() < 0.8:
            for _ in range(rng.integers(0, 5)):
                add = choose_item(
                    [distractors.add_warm_object, distractors.add_warm_edge], rng, [3, 1]
                )
                add(canvas, rng)
            for _ in range(rng.integers(0, 2 if is_aerial else 4)):
                distractors.add_warm_surfaces(canvas, rng)
            if is_aerial:  # The sun that heats a rock also gives the terrain contrast.
                canvas.excess_c *= min(1, float(terrain_c.std()) / 4)
            for _ in range(rng.integers(0, 4 if is_aerial else 8)):
                distractors.add_pedestrian(canvas, rng, is_aerial=is_aerial)
        if not is_aerial and rng.random() < 0.4:
            distractors.add_distant_crowd(canvas, rng)
        if rng.random() < 0.12:
            thermal_scenes.add_cold_sky(canvas, celsius, rng)
        return np.minimum(celsius + np.minimum(canvas.excess_c, 40), 85).astype("f4"), terrain_c

    def _finish_pair(
        self,
        canvas: Canvas,
        celsius: np.ndarray,
        terrain_c: np.ndarray,
        rgb_view: RgbView = "terrain",
    ) -> Sample:
        rng = self._rng
        celsius = celsius.astype(np.float32)
        if rng.random() < 0.6:
            thermal_scenes.add_veiling_glare(celsius, rng)
        celsius = apply_thermal_optics(celsius, rng)
        if rng.random() < 0.15:  # A sensor with fewer pixels than the grid.
            side = CROP_SIDE // int(rng.choice([2, 4]))
            celsius = cv2.resize(
                resize_square(celsius, side), celsius.shape, None, 0, 0, int(rng.choice(2))
            )
            canvas.ignore |= canvas.fire | (celsius > 95)
            canvas.fire = celsius > 130
        elif canvas.fire.any() and rng.random() < 0.2:
            thermal_scenes.add_sparks(canvas, celsius, rng)
        rgb = self._misalign_or_drop(canvas.image) if canvas.pixels.shape[2] == 3 else None
        rgb_view = "none" if rgb is None else rgb_view
        tir = thermal_sensors.simulate_sensor(canvas, celsius, terrain_c, rgb_view, rng)
        return self._finish(rgb, tir, canvas.label)

    def _misalign_or_drop(self, rgb: np.ndarray) -> np.ndarray | None:
        rng = self._rng
        if rng.random() < 0.15:
            return None
        shift = rng.uniform(-1, 1, 2) * _MAX_MISALIGNMENT_PX * rng.random()
        rgb = cv2.warpAffine(
            rgb, np.c_[np.eye(2), shift], rgb.shape[:2], None, 0, cv2.BORDER_REFLECT
        )
        if rng.random() < 0.2:  # A 16:9 frame covers only part of the thermal view.
            rgb[:: rng.choice([1, -1])][: rng.integers(10, 80)] = 0
        return rgb

    def _finish_rgb(self, canvas: Canvas) -> Sample:
        rng, rgb, label = self._rng, canvas.image, canvas.label
        if rng.random() < 0.3:  # The letterbox border of a frame with another aspect ratio.
            axes, step = (0, 1) if rng.random() < 0.6 else (1, 0), rng.choice([1, -1])
            width = rng.integers(8, 90)
            rgb.transpose(*axes, 2)[::step][:width] = label.transpose(axes)[::step][:width] = 0
        return self._finish(rgb, None, label)

    def _finish(
        self, rgb: np.ndarray | None, tir: ThermalPlane | None, label: np.ndarray
    ) -> Sample:
        if rgb is not None:
            gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
            is_covered = np.outer(gray.any(1), gray.any(0)).view(np.uint8)
            if self._rng.random() < 0.15:  # A camera with fewer pixels than the grid.
                rgb = resize_square(
                    resize_square(rgb, int(CROP_SIDE / self._rng.uniform(1.4, 2.5)))
                )
            if self._rng.random() < 0.3:
                noise = self._rng.standard_normal(rgb.shape[:2], np.float32)[..., None]
                rgb = (rgb + noise * self._rng.uniform(1, 6)).clip(0, 255).astype(np.uint8)
            rgb = cv2.copyTo(augment_rgb(rgb, _AUGMENTATION, self._rng), is_covered)
            if tir is None:
                label = flames.ignore_dim_night_fires(rgb, label)
        return Sample(rgb, tir, label)


TEACHER_MIX = {
    Composer.compose_ground_flames: 36,
    Composer.compose_pasted_flames: 16,
    Composer.compose_negative: 36,
    Composer.compose_distractors: 6,
    Composer.compose_warm_landscape: 3,
    Composer.compose_night_town: 3,
}
STUDENT_MIX = {
    Composer.compose_ground_flames: 5,
    Composer.compose_wildfire: 7,
    Composer.compose_pasted_flames: 10,
    Composer.compose_simulated_rgb: 10,
    Composer.compose_negative: 9,
    Composer.compose_distractors: 1,
    Composer.compose_warm_landscape: 2,
    Composer.compose_night_town: 11,
    Composer.compose_featureless: 1,
    Composer.compose_visible_fire_pair: 4,
    Composer.compose_hidden_fire_pair: 10,
    Composer.compose_sparks: 5,
    Composer.compose_negative_pair: 10,
    Composer.compose_simulated_pair: 6,
    Composer.compose_thermal_negative: 5,
    Composer.compose_thermal_fire: 4,
}
"""The percentage of samples that each method composes."""
