"""Train the packaged bfcnet-tiny from the public data that docs/model-card.md describes.

Each finished stage is kept in the output directory, so repeating the command resumes after it.
"""

import argparse
import json
import logging
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import safetensors.torch
import torch
from torch import nn

from scripts.bundled.labelling import SCREENING_FILE_NAME, train_teacher, write_teacher_labels
from scripts.bundled.open_data import OpenData
from scripts.bundled.source_images import SourceImages
from scripts.bundled.student import train_student
from scripts.bundled.validation import ValidationSet
from wildfire_edge.core.architectures import DEFAULT_INPUT_SIZES
from wildfire_edge.core.atomic_write import ensure_directory
from wildfire_edge.core.manifest import MANIFEST_KEY, Manifest, get_default_normalization
from wildfire_edge.export.bundled_model import write_bundled_reference
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.models.checkpoint import save_checkpoint
from wildfire_edge.runtime.model_store import CHECKPOINT_SUFFIX
from wildfire_edge.simulation.dataset import write_dataset

# Seed 1 is reserved for scripts/evaluate_bundled_model.py.
SIMULATION_SEEDS, FRAMES_PER_SEED = range(2, 30), 36
MANIFEST = Manifest(
    architecture="bfcnet-tiny",
    input_size=DEFAULT_INPUT_SIZES["bfcnet-tiny"],
    normalisation=get_default_normalization("bfcnet-tiny"),
    trained=True,
)


def prepare_images(open_directory: Path, output_directory: Path) -> list[SourceImages]:
    """Return the training and validation images, after simulating and labelling what is missing."""
    splits = [OpenData(open_directory, is_validation) for is_validation in (False, True)]
    images = [SourceImages(split) for split in splits]
    label_directory = output_directory / "labels"
    if not (label_directory / SCREENING_FILE_NAME).exists():
        write_teacher_labels(train_teacher(*images), splits, label_directory)
    with_flames = json.loads((label_directory / SCREENING_FILE_NAME).read_text())
    streets = zip(splits[0].streets, images[0].streets, strict=True)
    images[0].streets = [image for path, image in streets if path.name not in with_flames]
    for split, split_images in zip(splits, images, strict=True):
        split_images.add_wildfires(split.wildfires, label_directory)

    simulate = partial(write_dataset, frame_count=FRAMES_PER_SEED, backgrounds=splits[0].aerial)
    with ProcessPoolExecutor() as pool:
        directories = [output_directory / f"simulated/{seed}" for seed in SIMULATION_SEEDS]
        list(
            pool.map(
                ensure_directory,
                directories,
                (partial(simulate, seed=seed) for seed in SIMULATION_SEEDS),
            )
        )
    images[0].add_simulated(output_directory / "simulated")
    return images


def write_model(network: nn.Module, directory: Path) -> None:
    """Write the checkpoint, the FP32 and FP16 ONNX files and the FP16 reference output."""
    checkpoint = directory / f"{MANIFEST.architecture}{CHECKPOINT_SUFFIX}"
    directory.mkdir(exist_ok=True)
    # FP16 storage halves the checkpoint. The manifest hashes the weights as they are loaded.
    manifest = save_checkpoint(checkpoint, network.half().float(), MANIFEST)
    weights = {name: value.contiguous() for name, value in network.half().state_dict().items()}
    checkpoint.write_bytes(
        safetensors.torch.save(weights, {MANIFEST_KEY: manifest.model_dump_json()})
    )
    model = OnnxModel.load(checkpoint)
    model.add_fp16()
    model.write(directory)
    write_bundled_reference(directory)


def main() -> None:
    """Rebuild the model from the directories on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains open/")
    parser.add_argument("out", type=Path, help="output directory; the model goes to OUT/model")
    parser.add_argument("--steps", type=int, default=10_000, help="the student's step count")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    cv2.setNumThreads(0)  # Its thread pool does not survive a fork.
    torch.manual_seed(0)
    images, validation_images = prepare_images(arguments.data / "open", arguments.out)
    state_path = arguments.out / "student-state.safetensors"
    network = train_student(images, ValidationSet(validation_images), arguments.steps, state_path)
    write_model(network.to("cpu", memory_format=torch.contiguous_format), arguments.out / "model")


if __name__ == "__main__":
    main()
