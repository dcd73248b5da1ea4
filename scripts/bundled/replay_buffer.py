"""A buffer of composed samples, each replayed more often if its last loss was high.

Most samples without fire soon become trivial, so uniform sampling would waste most steps.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset

from scripts.bundled.canvas import CROP_SIDE, choose_item
from scripts.bundled.composer import Composer, Sample
from scripts.bundled.source_images import SourceImages

SampleMix = dict[Callable[[Composer], Sample], int]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
autocast = partial(torch.autocast, DEVICE.type, torch.bfloat16, DEVICE.type == "cuda")
CHUNK_SIZE = 64
_MIN_PRIORITY, _MAX_PRIORITY = 0.05, 1.0


class Batch(NamedTuple):
    """Augmented network inputs and targets."""

    rgb: Tensor
    tir: Tensor
    label: Tensor
    """(batch, 1, height, width) uint8."""
    features: Tensor | None
    """The output of the buffer's `compute_features`, if it has one."""
    indices: Tensor


def collate_samples(samples: list[Sample]) -> dict[str, Tensor]:
    """Stack samples into tensors. A missing camera is zeros."""
    shape = (len(samples), CROP_SIDE, CROP_SIDE)
    rgb, tir = np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.float32)
    planes = np.zeros(len(samples), np.int64)
    for index, sample in enumerate(samples):
        if sample.rgb is not None:
            rgb[index] = sample.rgb
        if sample.tir is not None:
            tir[index], planes[index] = sample.tir.values, sample.tir.kind.channel_index
    return {
        "rgb": torch.from_numpy(rgb),
        "tir": torch.from_numpy(tir).half(),
        "plane": torch.from_numpy(planes),
        "label": torch.from_numpy(np.stack([sample.label for sample in samples])),
    }


def expand_inputs(chunk: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Convert collated samples to the network's two (batch, 3, height, width) inputs."""
    one_hot = functional.one_hot(chunk["plane"], 3)[:, None, None]
    tir = chunk["tir"][..., None].float() * one_hot
    return chunk["rgb"].permute(0, 3, 1, 2) / 255, tir.permute(0, 3, 1, 2)


class _SampleStream(IterableDataset):
    def __init__(self, images: SourceImages, mix: SampleMix) -> None:
        self._images, self._mix = images, mix

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        rng = np.random.default_rng(torch.initial_seed())
        composer, methods = Composer(self._images, rng), list(self._mix)
        while True:
            chosen = [
                choose_item(methods, rng, list(self._mix.values())) for _ in range(CHUNK_SIZE)
            ]
            yield collate_samples([compose(composer) for compose in chosen])


class ReplayBuffer:
    """A ring of `capacity` samples. `compute_features` runs once on each new sample's RGB."""

    def __init__(
        self,
        images: SourceImages,
        mix: SampleMix,
        capacity: int,
        compute_features: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.composed_count = 0
        self._capacity = capacity // CHUNK_SIZE * CHUNK_SIZE
        self._compute_features = compute_features
        self._storage: dict[str, Tensor] = {}
        self._priorities = torch.zeros(self._capacity, device=DEVICE)
        worker_count = max(0, len(os.sched_getaffinity(0)) - 2)
        stream, pin_memory = _SampleStream(images, mix), DEVICE.type == "cuda"
        self._chunks = iter(
            DataLoader(stream, None, num_workers=worker_count, pin_memory=pin_memory)
        )

    def fill(self, composed_count: int) -> None:
        """Compose samples, replacing the oldest, until `composed_count` have been composed."""
        while self.composed_count < composed_count:
            chunk = {
                key: value.to(DEVICE, non_blocking=True)
                for key, value in next(self._chunks).items()
            }
            if self._compute_features:
                with autocast():
                    chunk["features"] = self._compute_features(expand_inputs(chunk)[0]).half()
            start = self.composed_count % self._capacity
            for key, value in chunk.items():
                if key not in self._storage:
                    self._storage[key] = value.new_empty((self._capacity, *value.shape[1:]))
                self._storage[key][start : start + CHUNK_SIZE] = value
            self._priorities[start : start + CHUNK_SIZE] = _MAX_PRIORITY
            self.composed_count += CHUNK_SIZE

    def sample_batch(self, batch_size: int) -> Batch:
        """Draw samples by priority, and flip the batch at random."""
        indices = torch.multinomial(self._priorities, batch_size)
        chunk = {key: value[indices] for key, value in self._storage.items()}
        features = chunk["features"].float() if "features" in chunk else None
        if torch.rand(()) < 0.5:
            chunk |= {key: chunk[key].flip(2) for key in ("rgb", "tir", "label")}
            features = None if features is None else features.flip(3)
        rgb, tir = expand_inputs(chunk)
        return Batch(rgb, tir, chunk["label"][:, None], features, indices)

    def update_priorities(self, indices: Tensor, losses: Tensor) -> None:
        """Set each sample's priority from its loss, clamped so label errors cannot dominate."""
        self._priorities[indices] = (_MIN_PRIORITY + losses.detach()).clamp(max=_MAX_PRIORITY)
