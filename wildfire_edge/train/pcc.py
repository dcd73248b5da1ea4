"""Pixel Contrast Consistency: the semi-supervised paper, section 3.2.4.

Views are compared per pixel, so the Flip view's outputs are flipped back and then mixed with the
same boxes as the CutMix view's inputs. The Flip view is the target and has no gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from wildfire_edge.models.layers import Prediction
from wildfire_edge.train.settings import PccSettings

CUTMIX_AREA = (0.25, 0.5)
_BOX_ALIGNMENT = 8  # the feature stride, so that box edges align with feature cells
_MAX_PAIRWISE_VECTORS = 2048  # per set in equation 11, whose cost is quadratic


@dataclass(frozen=True)
class PccViews:
    """The random flips and CutMix boxes that define the two views of a batch."""

    flipped: Tensor
    """(batch, 1, 1, 1) bool."""
    boxes: Tensor
    """(batch, 1, height, width) bool."""

    @classmethod
    def sample(cls, reference: Tensor) -> "PccViews":
        """Sample views for a batch with the shape and device of `reference`."""
        batch_size, cells = len(reference), torch.tensor(reference.shape[2:]) // _BOX_ALIGNMENT
        area = torch.empty(batch_size, 1).uniform_(*CUTMIX_AREA)
        aspect = 2 ** (torch.rand(batch_size, 1) - 0.5)
        sides = (area.sqrt() * torch.cat([aspect, 1 / aspect], 1) * cells).round()
        starts = (torch.rand(batch_size, 2) * (cells - sides + 1)).floor()
        cell_indices = (torch.arange(side) // _BOX_ALIGNMENT for side in reference.shape[2:])
        rows, columns = (
            (indices >= starts[:, [axis]]) & (indices < (starts + sides)[:, [axis]])
            for axis, indices in enumerate(cell_indices)
        )
        boxes = (
            rows.to(reference.device)[:, None, :, None]
            & columns.to(reference.device)[:, None, None]
        )
        return cls((torch.rand(batch_size, 1, 1, 1) < 0.5).to(reference.device), boxes)

    def flip(self, images: Tensor) -> Tensor:
        """Flip the selected images horizontally (equation 6). The operation is its own inverse."""
        return torch.where(self.flipped, images.flip(-1), images)

    def cutmix(self, images: Tensor) -> Tensor:
        """Fill each box from the adjacent image of the batch (equation 5), at any resolution."""
        return torch.where(
            _downsample_like(self.boxes.float(), images) > 0.5, images.roll(1, 0), images
        )

    @torch.no_grad()
    def compute_target(
        self, network: Callable[..., Prediction], rgb: Tensor, tir: Tensor
    ) -> Prediction:
        """Run the network on the Flip view, and align its outputs with the CutMix view."""
        flipped = network(self.flip(rgb), self.flip(tir))
        assert flipped.features is not None
        fire, features = (
            self.cutmix(self.flip(output)) for output in (flipped.fire, flipped.features)
        )
        return Prediction(fire, features=features)


def _downsample_like(image: Tensor, reference: Tensor) -> Tensor:
    return functional.avg_pool2d(image, image.shape[-1] // reference.shape[-1])


def compute_pcc_terms(
    mixed: Prediction, target: Prediction, in_view: Tensor, pcc: PccSettings
) -> dict[str, Tensor]:
    """Return the unweighted terms, keyed by PccSettings field. `in_view` is 0 in the padding."""
    assert mixed.features is not None and target.features is not None  # noqa: PT018
    cells = _downsample_like(in_view, target.features)[:, 0] > 0.5
    is_fire = _downsample_like(target.fire.sigmoid(), target.features)[:, 0][cells] > 0.5
    mixed_vectors, target_vectors = (
        functional.normalize(features.movedim(1, -1)[cells], dim=1)
        for features in (mixed.features, target.features)
    )
    cosines = (mixed_vectors * target_vectors).sum(1)  # equation 7
    distances = [
        compute_outlier_distance(target_vectors[class_mask], mixed_vectors[class_mask], pcc)
        for class_mask in (is_fire, ~is_fire)
    ]
    return {
        "similarity": (1 - cosines).sum() / max(len(cosines), 1),  # equation 8
        "outliers": torch.stack(distances).mean(),  # equation 11
        "agreement": compute_kl_divergence(
            mixed.fire, target.fire / pcc.temperature, in_view
        ),  # equation 12
    }


def compute_outlier_distance(flip: Tensor, cutmix: Tensor, pcc: PccSettings) -> Tensor:
    """Return one class's term of equation 11, from its (pixels, channels) unit vectors per view."""
    prototype = functional.normalize(flip.sum(0), dim=0)
    inliers = _subsample_vectors(flip[flip @ prototype >= pcc.alpha])  # equation 9
    outliers = _subsample_vectors(cutmix[cutmix @ prototype <= pcc.epsilon])  # equation 10
    # Include the prototype, so that a nearest neighbor exists even if there are no inliers.
    nearest = (outliers @ torch.cat([inliers, prototype[None]]).T).amax(1)
    return (1 - nearest).sum() / max(len(outliers), 1)


def _subsample_vectors(vectors: Tensor) -> Tensor:
    return vectors[:: len(vectors) // _MAX_PAIRWISE_VECTORS + 1]


def compute_kl_divergence(logits: Tensor, target_logits: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean Kullback-Leibler divergence KL(target, prediction)."""
    target = target_logits.sigmoid()
    cross_entropy, entropy = (
        functional.binary_cross_entropy_with_logits(values, target, weights, reduction="sum")
        for values in (logits, target_logits)
    )
    return (cross_entropy - entropy) / weights.sum().clamp(min=1)
