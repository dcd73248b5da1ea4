"""Compute the metrics in docs/model-card.md on frames that the bundled model did not train on."""

import argparse
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from scripts.bundled.canvas import dilate_mask
from scripts.bundled.flames import extract_sprites
from scripts.bundled.open_data import OpenData, get_mask_path, read_boxes
from wildfire_edge import Segmenter, read_rgb, read_tir
from wildfire_edge.data.labels import read_mask
from wildfire_edge.evaluation.metrics import MetricCounts, score_against_boxes, score_against_mask
from wildfire_edge.simulation.dataset import write_dataset
from wildfire_edge.simulation.textures import blend
from wildfire_edge.sources.files.filename_matching import list_images, match_by_name

Metrics = Iterator[tuple[str, str]]
SIMULATED_FRAME_COUNT, EVALUATION_SEED = 360, 1
THRESHOLDS_C = range(60, 301, 10)
_LOGO_REGION = np.s_[:90, 440:]


class ModelRunner:
    """Segmenters with default settings, one per camera combination.

    Blind frames give empty masks.
    """

    def __init__(self, path: Path | None, tiles: str = "auto") -> None:
        self._segmenters = {
            name: Segmenter(path, backend="cpu", tiles=tiles) for name in ("both", "rgb", "tir")
        }

    def predict_tir_mask(self, rgb: np.ndarray | None, tir: np.ndarray) -> np.ndarray:
        """Return the fire mask at the resolution of `tir`."""
        mask = self._segmenters["tir" if rgb is None else "both"](rgb, tir).mask_on("tir")
        return np.zeros(tir.shape[:2], bool) if mask is None else mask

    def predict_rgb_mask(self, rgb: np.ndarray) -> np.ndarray:
        """Return the RGB-only fire mask at the resolution of `rgb`."""
        mask = self._segmenters["rgb"](rgb).mask_on("rgb")
        return np.zeros(rgb.shape[:2], bool) if mask is None else mask

    def predict_tir_mask_from_rgb(self, rgb: np.ndarray) -> np.ndarray | None:
        """Return the RGB-only mask at the previous pair's thermal resolution, or None if blind."""
        return self._segmenters["both"](rgb, None).mask_on("tir")

    def has_detection(self, rgb: np.ndarray | None, tir: np.ndarray | None) -> bool | None:
        """Return whether there is a region on the grid or at camera resolution. None if blind."""
        cameras = "tir" if rgb is None else "rgb" if tir is None else "both"
        result = self._segmenters[cameras](rgb, tir)
        if result.mask is None:
            return None
        masks = result.mask, result.mask_on("tir" if rgb is None else "rgb")
        return any(score_against_boxes(mask, []).false_alarms for mask in masks)


def match_image_paths(first_directory: Path, second_directory: Path) -> Iterable[tuple[Path, Path]]:
    """Pair the images of two directories by file name."""
    return match_by_name(list_images(first_directory), list_images(second_directory)).items()


def simulate_raw_counts(celsius: np.ndarray) -> np.ndarray:
    """Convert °C to 14-bit counts linear in radiance at 10 µm, a response not used in training."""
    radiance = 1 / np.expm1(1439 / (celsius + 273.15))
    return (2500 + 1.2e5 * radiance).clip(0, 16383).astype(np.uint16)


def equalize_histogram(celsius: np.ndarray) -> np.ndarray:
    """Convert °C to 8 bits by rank, as an equalizing AGC does."""
    ranks = np.searchsorted(np.sort(celsius, axis=None), celsius, "right")
    return (255 * ranks // celsius.size).astype(np.uint8)


def evaluate_aerial_pairs(model: ModelRunner, directory: Path) -> Metrics:
    """Yield the recall of regions above 150 °C on FLAME 3, for each thermal encoding."""
    pairs = match_image_paths(directory / "rgb", directory / "celsius")
    frames = [
        (read_rgb(rgb_path), read_tir(tir_path), read_tir(directory / "palette" / rgb_path.name))
        for rgb_path, tir_path in pairs
    ]
    for kind, convert_tir in {
        "°C": lambda celsius, palette: celsius,
        "°C, clipped at 160": lambda celsius, palette: np.minimum(celsius, 160),
        "counts linear in kelvin": lambda celsius, palette: ((celsius + 273.15) * 25).astype("u2"),
        "counts linear in radiance": lambda celsius, palette: simulate_raw_counts(celsius),
        "palette JPEG": lambda celsius, palette: palette,
        "8 bits, equalized": lambda celsius, palette: equalize_histogram(celsius),
    }.items():
        counts, predicted_pixels, warm_pixels = MetricCounts(), 0, 0
        for rgb, celsius, palette in frames:
            mask = model.predict_tir_mask(rgb, convert_tir(celsius, palette))
            counts += score_against_mask(mask, celsius > 150, None)
            predicted_pixels += mask.sum()
            warm_pixels += (mask & dilate_mask(celsius > 50, 2)).sum()
        warm_summary = f"{warm_pixels / max(predicted_pixels, 1):.1%} on warm ground"
        yield (
            f"FLAME 3, RGB + {kind}",
            f"{counts.fires_found} of {counts.fires} hot regions; {warm_summary}",
        )


def evaluate_boxed_fires(model: ModelRunner, paths: list[Path]) -> Metrics:
    """Yield recall and false alarms on AGC images, with and without the camera's logo."""
    for name, mask_logo in ("Boxed fires, 8-bit thermal", False), ("The same, logo hidden", True):
        counts = MetricCounts()
        for path in paths:
            image = read_tir(path).copy()
            image[_LOGO_REGION] *= not mask_logo
            counts += score_against_boxes(model.predict_tir_mask(None, image), read_boxes(path))
        recall_summary = f"{counts.fires_found} of {counts.fires} found"
        alarm_summary = f"{counts.false_alarms} regions outside boxes in {counts.frames} frames"
        yield name, f"{recall_summary}; {alarm_summary}"


def summarize_fire_iou(model: ModelRunner, pairs: Iterable[tuple[Path, Path]]) -> str:
    """Return the RGB-only fire IoU over (image path, mask path) `pairs` as text."""
    metric_counts = [
        score_against_mask(
            model.predict_rgb_mask(read_rgb(image_path)), read_mask(mask_path).fire, None
        )
        for image_path, mask_path in pairs
    ]
    iou = sum(metric_counts, MetricCounts()).compute_scores()["fire_iou"]
    missed_count = sum(
        counts.false_negatives > 0 and counts.true_positives + counts.false_positives == 0
        for counts in metric_counts
    )
    return f"fire IoU {iou:.3f} over {len(metric_counts)} frames; {missed_count} with an empty mask"


def summarize_detections(detections: Iterable[bool | None]) -> str:
    """Return the number of frames with a detection as text."""
    detections = list(detections)
    blind = f"; {count} blind" if (count := detections.count(None)) else ""
    return f"a region in {detections.count(True)} of {len(detections)} frames{blind}"


def evaluate_real_data(model: ModelRunner, data_directory: Path) -> Metrics:
    """Yield (name, value) for each metric on real data."""
    held_out = OpenData(data_directory / "open", is_validation=True)
    evaluation_directory = data_directory / "evaluate-only"
    yield from evaluate_unseen_sets(model, evaluation_directory)
    yield from evaluate_small_flames(model, data_directory)
    yield from evaluate_aerial_pairs(model, evaluation_directory / "flame3")
    yield from evaluate_boxed_fires(model, held_out.thermal_fire)
    detections = (model.has_detection(None, read_tir(path)) for path in held_out.thermal_no_fire)
    yield "No fire, 8-bit thermal", summarize_detections(detections)

    ground_pairs = ((path, get_mask_path(path)) for path in held_out.ground_flames)
    yield "Ground flames", summarize_fire_iou(model, ground_pairs)
    flame1_directory = evaluation_directory / "flame1"
    flame1_pairs = match_image_paths(flame1_directory / "images", flame1_directory / "masks")
    yield "FLAME 1", summarize_fire_iou(model, flame1_pairs)

    street_directory = evaluation_directory / "road-no-fire"
    street_pairs = list(match_image_paths(street_directory / "rgb", street_directory / "tir"))
    for name, paths in {
        "Photos of wildfires": held_out.wildfires,
        "No fire, forests and sunsets": held_out.forests,
        "No fire, aerial photos": held_out.aerial,
        "No fire, vehicles, people and flowers": held_out.streets + held_out.flowers,
        "No fire, streets' RGB alone": [rgb_path for rgb_path, _ in street_pairs],
    }.items():
        detections = (model.has_detection(read_rgb(path), None) for path in paths)
        yield name, summarize_detections(detections)
    detections = (
        model.has_detection(read_rgb(rgb_path), read_tir(tir_path))
        for rgb_path, tir_path in street_pairs
    )
    yield "No fire, street pairs", summarize_detections(detections)


def evaluate_unseen_sets(model: ModelRunner, directory: Path) -> Metrics:
    """Yield (name, value) for the sets that influenced no choice of data or constants."""

    def list_labelled(name: str) -> list[tuple[Path, Path]]:
        return list(match_image_paths(directory / name / "images", directory / name / "masks"))

    bowfire = list_labelled("bowfire")
    fires = [pair for pair in bowfire if pair[0].stem.startswith("fire")]
    yield "BoWFire's fires", summarize_fire_iou(model, fires)
    yield "Large flames", summarize_fire_iou(model, list_labelled("missed-flames"))
    for name, paths in {
        "BoWFire's look-alikes": [pair[0] for pair in bowfire if pair not in fires],
        "Towns at night": list_images(directory / "aerial-night-no-fire"),
    }.items():
        yield name, summarize_detections(model.has_detection(read_rgb(p), None) for p in paths)
    pairs = match_image_paths(directory / "street-no-fire/rgb", directory / "street-no-fire/tir")
    detections = (model.has_detection(read_rgb(rgb), read_tir(tir)) for rgb, tir in pairs)
    yield "Street pairs with dark thermal", summarize_detections(detections)
    paths = list_images(directory.with_name("formats") / "dji-rjpeg")
    detections = (model.has_detection(None, read_tir(path)) for path in paths)
    yield "No fire, DJI R-JPEGs", summarize_detections(detections)


def evaluate_small_flames(model: ModelRunner, data_directory: Path) -> Metrics:
    """Yield the recall of BoWFire's flames when pasted into a 4K mosaic of aerial photos."""
    photos = [read_rgb(path)[:720] for path in OpenData(data_directory / "open").aerial[:27:3]]
    mosaic = np.vstack([np.hstack(photos[start : start + 3]) for start in (0, 3, 6)])
    directory = data_directory / "evaluate-only/bowfire"
    pairs = list(match_image_paths(directory / "images", directory / "masks"))
    sprites = [
        max(sprites, key=np.size)
        for image, mask in pairs
        if (sprites := list(extract_sprites(read_rgb(image), read_mask(mask).fire)))
    ][:40]
    for width in (16, 32, 64):
        image, boxes = mosaic.copy(), []
        for index, sprite in enumerate(sprites):
            height = min(200, round(len(sprite) * width / sprite.shape[1]))
            flame = cv2.resize(sprite, (width, height), interpolation=cv2.INTER_AREA)
            left, top = 170 + 470 * (index % 8), 130 + 410 * (index // 8)
            boxes.append(box := np.s_[top : top + height, left : left + width])
            image[box] = blend(image[box], flame[..., :3], flame[..., 3] / 255)
        mask = model.predict_rgb_mask(image)
        found_count = sum(mask[box].any() for box in boxes)
        yield f"Flames {width} px wide in 4K", f"{found_count} of {len(boxes)} found"


def evaluate_simulated_data(model: ModelRunner, directory: Path) -> Metrics:
    """Yield metrics on simulated pairs, with an oracle temperature threshold as the baseline."""
    metric_counts: dict[str | int, MetricCounts] = {}
    for rgb_path, tir_path in match_image_paths(directory / "rgb", directory / "tir"):
        rgb, celsius, fire = (
            read_rgb(rgb_path),
            read_tir(tir_path),
            read_mask(get_mask_path(rgb_path)).fire,
        )
        masks: dict[str | int, np.ndarray | None] = {
            "both cameras": model.predict_tir_mask(rgb, celsius),
            "RGB alone": model.predict_tir_mask_from_rgb(rgb),
            "thermal alone": model.predict_tir_mask(None, celsius),
        }
        masks |= {threshold_c: celsius >= threshold_c for threshold_c in THRESHOLDS_C}
        for name, mask in masks.items():
            frame_counts = score_against_mask(mask, fire, None)
            metric_counts[name] = metric_counts.get(name, MetricCounts()) + frame_counts
    best_threshold_c = max(
        THRESHOLDS_C,
        key=lambda threshold_c: metric_counts[threshold_c].compute_scores()["fire_iou"] or 0,
    )
    metric_counts[f"the best threshold, {best_threshold_c} °C"] = metric_counts[best_threshold_c]
    for name, counts in metric_counts.items():
        if isinstance(name, str):
            yield (
                f"Simulated, {name}",
                f"fire IoU {counts.compute_scores()['fire_iou']:.3f}; "
                f"{counts.fires_found} of {counts.fires} "
                f"fires; {counts.false_alarms} false regions in {counts.frames} frames",
            )


def main() -> None:
    """Print the metrics of each model on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains open/ and evaluate-only/")
    parser.add_argument("models", type=Path, nargs="*", help="ONNX files [default: bundled model]")
    parser.add_argument("--tiles", default="auto", help="as for wf-run")
    parser.add_argument("--real-only", action="store_true", help="skip the simulated pairs")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        if not arguments.real_only:
            write_dataset(Path(temporary_directory), SIMULATED_FRAME_COUNT, EVALUATION_SEED)
        for path in arguments.models or [None]:
            print(path or "The bundled model")
            model = ModelRunner(path, arguments.tiles)
            metrics = evaluate_real_data(model, arguments.data)
            if not arguments.real_only:
                pairs_directory = Path(temporary_directory, "pairs")
                metrics = chain(metrics, evaluate_simulated_data(model, pairs_directory))
            for name, value in metrics:
                print(f"  {name}: {value}", flush=True)


if __name__ == "__main__":
    main()
