"""Train the teacher, and write its labels for the photos that have none."""

import json
import logging
from pathlib import Path

import cv2
import torch

from scripts.bundled.canvas import FIRE_LABEL, IGNORE_LABEL
from scripts.bundled.composer import TEACHER_MIX
from scripts.bundled.open_data import OpenData
from scripts.bundled.replay_buffer import DEVICE, ReplayBuffer
from scripts.bundled.source_images import SourceImages
from scripts.bundled.teacher import Teacher
from scripts.bundled.training import run_step, set_learning_rates
from wildfire_edge import read_rgb

log = logging.getLogger(__name__)

SCREENING_FILE_NAME = "streets-with-flames.json"
_SAMPLE_COUNT, _STEP_COUNT, _BATCH_SIZE = 1600, 700, 16


def train_teacher(images: SourceImages, validation_images: SourceImages) -> Teacher:
    """Fit the teacher's decoder to a fixed set of samples, whose features are computed once."""
    teacher = Teacher().to(DEVICE, memory_format=torch.channels_last)
    buffer = ReplayBuffer(images, TEACHER_MIX, _SAMPLE_COUNT, teacher.compute_features)
    buffer.fill(_SAMPLE_COUNT)
    decoder = [weight for weight in teacher.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW([{"params": decoder, "peak_lr": 4e-3}], weight_decay=0.1)
    for step in range(_STEP_COUNT):
        set_learning_rates(optimizer, step, _STEP_COUNT)
        run_step(
            lambda batch: (teacher(batch.rgb, batch.features), 0), optimizer, buffer, _BATCH_SIZE
        )
    teacher.eval()
    intersection = union = 0
    for pixels, label, _ in validation_images.ground_flames[::3]:
        marked = (teacher.predict_probabilities(pixels) > 0.5) & (label != IGNORE_LABEL)
        intersection += (marked & (label == FIRE_LABEL)).sum()
        union += (marked | (label == FIRE_LABEL)).sum()
    log.info("The teacher's fire IoU on validation videos is %.3f", intersection / union)
    return teacher


def write_teacher_labels(teacher: Teacher, splits: list[OpenData], directory: Path) -> None:
    """Write a label for each wildfire photo, then the names of the street photos with flames."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in (path for split in splits for path in split.wildfires):
        cv2.imwrite(str(directory / f"{path.stem}.png"), teacher.label_wildfire(read_rgb(path)))
    names = [path.name for path in splits[0].streets if teacher.detect_flames(read_rgb(path))]
    log.info("%d street photos show flames, and are excluded", len(names))
    (directory / SCREENING_FILE_NAME).write_text(json.dumps(names))
