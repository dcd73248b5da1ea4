"""Compute teacher targets once per frame, at the teacher's own input size.

Any two networks can therefore be paired, and distillation adds no cost per step. The targets come
from the unaugmented pair, even when the student's input has a shifted or dropped camera.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.data.example import Example
from wildfire_edge.data.samples import LoadedExample, build_example_geometry, warp_mask_to_grid
from wildfire_edge.evaluation.baseline import predict_baseline
from wildfire_edge.evaluation.predictors import NetworkPredictor, supports_cameras
from wildfire_edge.imaging.geometry import Geometry
from wildfire_edge.imaging.remap_tables import build_remap_tables

_WARM_THRESHOLD_C = 60.0


class DistillationTargets(NamedTuple):
    """uint8 fire probabilities (0-255) and a bool mask, on the student's grid."""

    probability: np.ndarray
    valid: np.ndarray


class Teacher(NetworkPredictor):
    """A network that provides distillation targets."""

    def validate_cameras(self, examples: Sequence[Example]) -> None:
        """Raise WildfireError if an example lacks a camera that the teacher needs."""
        if unsupported := [
            example for example in examples if not supports_cameras(self.manifest, example.cameras)
        ]:
            raise WildfireError(
                f"{len(unsupported)} frames, such as {unsupported[0].path}, lack a camera that "
                "the teacher needs."
            )

    def compute_targets(
        self, example: Example, loaded: LoadedExample, student_geometry: Geometry
    ) -> DistillationTargets | None:
        """Return the teacher's targets on the student's grid.

        Return None if the teacher needs a missing camera, or is RGB-only and the example is a
        labelled pair.
        """
        ignores_thermal = self.manifest.cameras == ("rgb",) and loaded.thermal
        if (ignores_thermal and loaded.truth) or not supports_cameras(
            self.manifest, example.cameras
        ):
            return None
        logits = self.compute_logits(example, loaded)
        if not np.isfinite(logits).all():
            raise WildfireError(
                f"The teacher outputs NaN or infinity for {example.path}. Use another teacher."
            )
        teacher_geometry, _ = build_example_geometry(example, loaded, self.manifest.input_size)
        source, target = (
            geometry.tir or geometry.rgb for geometry in (teacher_geometry, student_geometry)
        )
        assert source and target  # noqa: PT018
        # Both grids are scaled, centered views of one camera, so they differ by an affine map.
        corners = np.array([[0, 0], [1, 0], [0, 1]], np.float32) * student_geometry.grid_size[0]
        teacher_corners = source.to_grid(target.from_grid(corners)).astype(np.float32)
        transform = cv2.getAffineTransform(teacher_corners, corners)
        size = student_geometry.grid_size
        warped_logits = cv2.warpAffine(logits, transform, size, borderMode=cv2.BORDER_REPLICATE)
        valid = cv2.warpAffine(
            self.compute_coverage(example, loaded).view(np.uint8),
            transform,
            size,
            flags=cv2.INTER_NEAREST,
            borderMode=cv2.BORDER_REPLICATE,
        )
        probability = (127.5 * (1 + np.tanh(warped_logits / 2))).round().astype(np.uint8)
        # Smoke and darkness hide fire from an RGB teacher: discard its negatives on warm pixels.
        if ignores_thermal:
            warm = warp_mask_to_grid(
                predict_baseline(loaded, _WARM_THRESHOLD_C).mask,
                "tir",
                build_remap_tables(student_geometry),
            )
            valid[(warped_logits <= 0) & (cv2.dilate(warm.view(np.uint8), np.ones((5, 5))) > 0)] = 0
        return DistillationTargets(probability * valid, valid.view(bool))
