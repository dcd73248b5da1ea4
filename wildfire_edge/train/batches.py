"""Build the batch for each training step.

A batch depends only on the seed and the step, so it is the same for any number of workers or
processes, and after a resume.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from wildfire_edge.core.manifest import Manifest
from wildfire_edge.train.augment import TrainingCrop, sample_augmented_crop
from wildfire_edge.train.cache import get_cache_path, read_cached_frame
from wildfire_edge.train.settings import AugmentationSettings, TrainingSettings


@dataclass(frozen=True)
class BatchSource:
    """A range of cached frames, and the number of crops that it contributes to each batch."""

    frame_count: int
    batch_size: int
    first_index: int = 0
    """The cache index of the first frame. Labelled frames come first in the cache."""
    augmentation: AugmentationSettings | None = None
    """Replaces the run's augmentation."""


@lru_cache(maxsize=8)
def _get_epoch_permutation(
    seed: int, source_index: int, epoch: int, frame_count: int
) -> np.ndarray:
    return np.random.default_rng([seed, 0, source_index, epoch]).permutation(frame_count)


@dataclass(frozen=True)
class BatchDataset(Dataset[list[Tensor]]):
    """A dataset indexed by step.

    An item is the stacked TrainingCrop fields for this rank's part of each source, in source order.
    """

    cache_directory: Path
    sources: tuple[BatchSource, ...]
    manifest: Manifest
    settings: TrainingSettings
    rank: int = 0
    world_size: int = 1

    def __getitem__(self, step: int) -> list[Tensor]:
        crops = [
            self._sample_crop(source_index, step * source.batch_size + position)
            for source_index, source in enumerate(self.sources)
            for position in range(self.rank, source.batch_size, self.world_size)
        ]
        return [torch.from_numpy(np.stack(arrays)) for arrays in zip(*crops, strict=True)]

    def _sample_crop(self, source_index: int, index: int) -> TrainingCrop:
        settings, (width, height) = self.settings, self.manifest.input_size
        source = self.sources[source_index]
        epoch, position = divmod(index, source.frame_count)
        order = _get_epoch_permutation(settings.seed, source_index, epoch, source.frame_count)
        frame = read_cached_frame(
            get_cache_path(self.cache_directory, source.first_index + order[position])
        )
        size = min(settings.crop or width, width), min(settings.crop or height, height)
        rng = np.random.default_rng([settings.seed, 1, source_index, index])
        return sample_augmented_crop(
            frame, size, source.augmentation or settings.augment, self.manifest.normalisation, rng
        )

    def create_loader(self, steps: range, worker_count: int, *, pinned: bool = False) -> DataLoader:
        """Return a DataLoader that yields the batch of each step in `steps`."""
        return DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            pin_memory=pinned,
            worker_init_fn=_limit_opencv_threads,
            multiprocessing_context="spawn" if worker_count else None,  # OpenCV hangs after fork
        )


def _limit_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(1)
