"""Crop and draw the RGB scenes that samples are composed from."""

import cv2
import numpy as np

from scripts.bundled import distractors, flames, lights, recoloring
from scripts.bundled.canvas import (
    CROP_SIDE,
    Canvas,
    LabelledImage,
    Rng,
    choose_item,
    sample_crop,
    sample_log_uniform,
)
from scripts.bundled.source_images import SourceImages
from wildfire_edge.simulation.textures import apply_ramp


class SceneSampler:
    """Each method returns or modifies a random canvas, CROP_SIDE pixels square."""

    def __init__(self, images: SourceImages, rng: Rng) -> None:
        self._images, self._rng = images, rng

    def crop(self, images: list[LabelledImage], min_side: float, max_side: float) -> Canvas:
        """Crop one of `images`, scaled to a long side from `min_side` to `max_side`."""
        long_side = sample_log_uniform(min_side, max_side, self._rng)
        return sample_crop(choose_item(images, self._rng), long_side, self._rng)

    def crop_fire(self, images: list[LabelledImage]) -> Canvas:
        """Crop at any scale, from flames of a few pixels to flames that fill the crop."""
        rng = self._rng
        if rng.random() < 0.2:
            canvas = self._tile_crops(images, 2, 130, 400)
        else:
            canvas = self.crop(images, 330, 1800 if rng.random() < 0.3 else 850)
        if rng.random() < 0.35:
            flames.recolor_flames(canvas, rng)
        if rng.random() < 0.08:
            flames.darken_surroundings(canvas, rng)
        return self.add_distractors(canvas, 1)

    def _tile_crops(
        self, images: list[LabelledImage], count: int, min_side: float, max_side: float
    ) -> Canvas:
        """Build a mosaic of `count` by `count` crops."""
        rng, side = self._rng, CROP_SIDE // count
        canvas = Canvas.from_image(np.zeros((CROP_SIDE, CROP_SIDE, 3), np.uint8))
        for row, column in np.ndindex(count, count):
            long_side = sample_log_uniform(min_side, max_side, rng)
            tile = sample_crop(choose_item(images, rng), long_side, rng, side)
            area = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
            canvas.pixels[area], canvas.fire[area] = tile.pixels, tile.fire
            canvas.ignore[area] = tile.ignore
        return canvas

    def crop_scenery(self, street_fraction: float = 0.15) -> Canvas:
        """Crop a photo without fire, in any season and at any time of day."""
        rng, images = self._rng, self._images
        if rng.random() < street_fraction:
            return self.crop(images.streets, 400, 900)
        if rng.random() < 0.35:
            canvas = self.crop(images.aerial, 450, 1600)
        else:
            canvas = self.crop(images.forests, 330, 750)
        recolorings = [None, recoloring.apply_snow, recoloring.apply_night, recoloring.apply_autumn]
        if recolor := choose_item(recolorings, rng, [0.6, 0.24, 0.11, 0.05]):
            recolor(canvas, rng)
        return canvas

    def crop_street(self) -> Canvas:
        """Crop a street by day or by night."""
        rng, images = self._rng, self._images
        use_dashcam = images.dashcam and rng.random() < 0.12
        canvas = self.crop(images.dashcam if use_dashcam else images.streets, 330, 800)
        if rng.random() < 0.25:  # Trees above or beside the street.
            trees = self.crop(images.forests, 330, 750)
            canvas.blend(trees.pixels, apply_ramp(canvas.sample_noise(3, rng), 0, 0.1))
        if rng.random() < 0.4:
            recoloring.apply_night(canvas, rng)
            for _ in range(rng.integers(0, 8)):
                lights.add_lamp(canvas, rng, 70)
        elif rng.random() < 0.35:  # Overexposure, which must not pass for smoke.
            canvas.pixels[:] = canvas.pixels.clip(0) ** rng.uniform(0.25, 0.7)
        return self.add_distractors(canvas, 2)

    def draw_night_town(self) -> Canvas:
        """Draw a town as it looks from the air at night."""
        rng, images = self._rng, self._images
        draw = rng.random()
        if draw < 0.15:
            canvas = self.crop_street()
        elif draw < 0.5:
            count = int(rng.choice([1, 1, 2, 4]))
            canvas = self._tile_crops(
                images.streets + images.dashcam, count, 400 / count, 1800 / count**1.6
            )
        elif draw < 0.8:  # The only aerial views of roads, traffic and crowds in the open data.
            canvas = self.crop(images.thermal_no_fire, 350, 1500)
            recoloring.apply_random_colors(canvas, rng)
        else:
            canvas = self.crop(images.aerial, 400, 1200)
        # Most scenes omit most kinds of drawing, or clutter alone would identify a negative.
        max_counts = np.array([8, 14, 10, 4, 6, 16]) * (rng.random(6) < 0.35)
        max_lit, max_unlit, max_reflectors, max_structures, max_objects, max_lamps = max_counts
        self.add_distant_objects(canvas, max_lit)
        if draw > 0.5 or rng.random() < 0.85:
            lightings = [recoloring.apply_night, recoloring.apply_street_lighting]
            choose_item(lightings, rng, [1, 2])(canvas, rng)
        self.add_distant_objects(canvas, max_unlit)
        self._add_night_reflectors(canvas, max_reflectors)
        for _ in range(rng.integers(max_structures + 1)):
            lights.add_lit_structure(canvas, rng)
        for _ in range(rng.integers(max_objects + 1)):
            lights.add_lit_object(canvas, choose_item(images.streets, rng), rng)
        for _ in range(rng.integers(max_lamps + 1)):
            lights.add_lamp(canvas, rng, 70)
        if rng.random() < 0.15:  # Motion during a long exposure.
            canvas.pixels[:] = cv2.blur(canvas.pixels, rng.permutation([1, rng.integers(3, 14)]))
        return canvas

    def _add_night_reflectors(self, canvas: Canvas, max_count: int) -> None:
        rng, images = self._rng, self._images
        for _ in range(rng.integers(0, max_count + 1)):
            sprites = choose_item([*images.flame_sprites, images.distractor_sprites], rng)
            flames.add_night_reflector(canvas, choose_item(sprites, rng), rng)

    def add_distant_objects(self, canvas: Canvas, max_count: int) -> None:
        """Add up to `max_count` people and vehicles of a few pixels."""
        for _ in range(self._rng.integers(0, max_count + 1)):
            photo = choose_item(self._images.streets, self._rng)
            distractors.add_distant_object(canvas, photo, self._rng)

    def paste_flames(self, canvas: Canvas, min_width: float = 0) -> Canvas:
        """Add one to five real flames, at least `min_width` pixels wide."""
        rng = self._rng
        for _ in range(rng.integers(1, 6)):
            sprite = choose_item(choose_item(self._images.flame_sprites, rng), rng)
            flames.add_flame(canvas, sprite, max(min_width, flames.sample_flame_width(rng)), rng)
        return canvas

    def add_distractors(self, canvas: Canvas, max_count: int) -> Canvas:
        """Add up to `max_count` things that resemble fire."""
        rng = self._rng
        if flames.is_night_scene(canvas.pixels):
            self._add_night_reflectors(canvas, 2 * max_count)
            for _ in range(rng.integers(max_count + 1) // 2):
                lights.add_lit_object(canvas, choose_item(self._images.streets, rng), rng)
        for kind in rng.choice(
            6, rng.integers(0, max_count + 1), p=[0.27, 0.22, 0.17, 0.14, 0.12, 0.08]
        ):
            side = 2 * flames.sample_flame_width(rng)
            area = canvas.sample_square(side, rng)
            if kind == 0:
                lights.add_lamp(canvas, rng)
            elif kind == 1:
                distractors.add_painted_object(canvas, rng)
            elif kind == 2:  # Below this size, a petal is indistinguishable from a flame.
                sprite = choose_item(self._images.distractor_sprites, rng)
                distractors.add_sprite(canvas, sprite, max(side, rng.uniform(60, 120)), rng)
            elif kind == 3 and not area.fire.any():
                flames.add_wood_pile(area, rng, is_burning=False)
            elif kind == 4 and not area.fire.any():
                flames.add_smoke(area, rng, 0.9)
            elif kind == 5:
                distractors.add_caption(canvas, rng)
        return canvas
