"""Scores on the validation split, for following a run and for choosing the threshold."""

import json
import logging

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.bundled.canvas import FIRE_LABEL, IGNORE_LABEL, LabelledImage
from scripts.bundled.composer import Composer
from scripts.bundled.replay_buffer import DEVICE, collate_samples, expand_inputs
from scripts.bundled.source_images import SourceImages
from scripts.bundled.thermal_sensors import encode_plane

log = logging.getLogger(__name__)

THRESHOLDS = (-0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
"""Logit thresholds."""
_MAX_ALARM_RATE = 0.025
_GRID = (640, 512)
_BATCH_SIZE = 16
_COMPOSED_COUNT = 192
_COMPOSED_KINDS = (
    Composer.compose_pasted_flames,
    Composer.compose_night_town,
    Composer.compose_hidden_fire_pair,
    Composer.compose_negative_pair,
)


class ValidationSet:
    """Whole real images on the network's grid, and composed crops for what has no real images."""

    def __init__(self, images: SourceImages) -> None:
        real = {
            "ground flames": images.ground_flames,
            "wildfires": images.wildfires,
            "forests": images.forests + images.aerial,
            "streets": images.streets + images.flowers,
            "thermal fire": images.thermal_fire[::2],
            "thermal no fire": images.thermal_no_fire,
        }
        groups = {name: _letterbox_all(group) for name, group in real.items() if group}
        composer = Composer(images, np.random.default_rng(0))
        for compose in _COMPOSED_KINDS:
            samples = [compose(composer) for _ in range(_COMPOSED_COUNT)]
            groups[compose.__name__] = collate_samples(samples)
        self._groups = {
            name: {key: value.to(DEVICE) for key, value in group.items()}
            for name, group in groups.items()
        }

    @torch.no_grad()
    def score(self, network: nn.Module) -> dict[str, dict[str, list]]:
        """Log and return each group's fire IoU and alarm rate at each of THRESHOLDS.

        An image raises an alarm if some 6x6 window holds 12 marked pixels or more.
        """
        scores = {}
        for name, group in self._groups.items():
            totals = torch.zeros(len(THRESHOLDS), 3, device=group["label"].device)
            for start in range(0, len(group["label"]), _BATCH_SIZE):
                chunk = {key: value[start : start + _BATCH_SIZE] for key, value in group.items()}
                logits = network(*expand_inputs(chunk)).fire[:, 0]
                for index, threshold in enumerate(THRESHOLDS):
                    totals[index] += _count_pixels(logits > threshold, chunk["label"])
            intersection, union, alarm_count = totals.cpu().double().numpy().T
            scores[name] = {"alarm_rate": (alarm_count / len(group["label"])).round(3).tolist()}
            if (group["label"] == FIRE_LABEL).any():
                scores[name]["iou"] = (intersection / union).round(3).tolist()
            log.info("  %s: %s", name, json.dumps(scores[name]))
        return scores


def choose_threshold(scores: dict[str, dict[str, list]]) -> float:
    """Return the lowest threshold whose mean alarm rate without fire is acceptable."""
    alarm_rates = [group["alarm_rate"] for group in scores.values() if "iou" not in group]
    return THRESHOLDS[np.sum(np.mean(alarm_rates, axis=0)[:-1] > _MAX_ALARM_RATE)]


def _count_pixels(mask: Tensor, label: Tensor) -> Tensor:
    fire, marked = label == FIRE_LABEL, mask & (label != IGNORE_LABEL)
    has_alarm = functional.avg_pool2d(mask.float(), 6, 2).amax((1, 2)) >= 1 / 3
    return torch.stack([(marked & fire).sum(), (marked | fire).sum(), has_alarm.sum()])


def _letterbox_all(images: list[LabelledImage]) -> dict[str, Tensor]:
    shape = (len(images), *_GRID[::-1])
    rgb, tir, labels = np.zeros((*shape, 3), "u1"), np.zeros(shape, "f2"), np.zeros(shape, "u1")
    planes = np.zeros(len(images), np.int64)
    for index, (pixels, label, _) in enumerate(images):
        size = (np.array(label.shape[::-1]) * min(np.divide(_GRID, label.shape[::-1]))).astype(int)
        left, top = (np.array(_GRID) - size) // 2
        area = np.s_[index, top : top + size[1], left : left + size[0]]
        labels[area] = cv2.resize(label, size, interpolation=cv2.INTER_NEAREST_EXACT)
        if pixels.ndim == 3:
            rgb[area] = cv2.resize(pixels, size)
        else:
            tir[area], kind = encode_plane(cv2.resize(pixels, size), "grey")
            planes[index] = kind.channel_index
    arrays = {"rgb": rgb, "tir": tir, "plane": planes, "label": labels}
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
