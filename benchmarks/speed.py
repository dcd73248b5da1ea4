"""Time `Segmenter` against its peers, side by side.

    python -m benchmarks.speed --backend cpu|cuda|tensorrt --yolo DIR [--json FILE]

DIR is written by benchmarks/export_yolo.py. The workload is a simulated 1080p frame and a 640x512
16-bit thermal frame in host memory, to a mask in host memory. Each side runs its network once, so
RGB tiles are off. The exit code is 1 if a speedup is below its target or two masks that should
agree do not.
"""

import argparse
import copy
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.peers import (
    UNITS,
    ExpertPyTorch,
    ExpertYolo,
    NetworkOnlyGraph,
    PaperSetup,
    StockYolo,
)
from wildfire_edge import FramePool, Segmenter
from wildfire_edge.bench.frames import simulate_frame_pairs
from wildfire_edge.bench.report import LatencyStats
from wildfire_edge.bench.system_info import describe_machine
from wildfire_edge.core.manifest import Size
from wildfire_edge.export import ensure_onnx_model
from wildfire_edge.export.engines import export_engine
from wildfire_edge.export.onnx_model import OnnxModel
from wildfire_edge.export.validation_frames import preprocess_frames
from wildfire_edge.models.checkpoint import (
    build_untrained_network,
    save_checkpoint,
    wrap_numpy_inference,
)
from wildfire_edge.runtime.backends.cpu import CpuNetwork
from wildfire_edge.runtime.model_store import BUNDLED_NAME, find_model
from wildfire_edge.runtime.parity import compute_iou

PAPER_GRID, BUNDLED_GRID = (512, 512), (640, 512)
# The two sides alternate, so that a change in clock speed or load affects both.
ROUND_COUNT = 10
# Below 1, because random weights leave many logits near the threshold.
MIN_MASK_IOU = 0.95

Workload = tuple[Callable[..., object], Sequence[Sequence[object]]]
"""A function, and the argument lists to cycle through."""


@dataclass(frozen=True)
class Comparison:
    """Two workloads to time against each other."""

    name: str
    ours: Workload
    peer: Workload
    target_speedup: float | None
    compares_masks: bool = False


def time_workloads(workloads: Sequence[Workload], frame_count: int) -> list[LatencyStats]:
    """Time `frame_count` calls of each workload, in alternating rounds after a warm-up round."""
    round_count = min(ROUND_COUNT, frame_count)
    times_ms: list[list[float]] = [[] for _ in workloads]
    for round_index in range(-1, round_count):
        for (function, arguments), samples in zip(workloads, times_ms, strict=True):
            # Skip a round's first calls: caches are cold, and the other side's threads still run.
            for index in range(-min(3, frame_count // ROUND_COUNT), frame_count // round_count):
                start_s = time.perf_counter()
                function(*arguments[index % len(arguments)])
                if min(round_index, index) >= 0:
                    samples.append((time.perf_counter() - start_s) * 1e3)
    return [LatencyStats.from_samples(samples) for samples in times_ms]


def run_comparison(comparison: Comparison, frame_count: int) -> dict:
    """Time both sides and return one row of the report."""
    workloads = (comparison.ours, comparison.peer)
    ours, peer = time_workloads(workloads, frame_count)
    mask_iou = None
    if comparison.compares_masks:
        result, mask = (function(*arguments[0]) for function, arguments in workloads)
        mask_iou = compute_iou(result.mask, mask) or 0.0  # Two empty masks do not show agreement.
    speedup = peer.p50 / ours.p50
    return {
        "name": comparison.name,
        "ours_ms": ours.model_dump(),
        "peer_ms": peer.model_dump(),
        "speedup": round(speedup, 3),
        "target_speedup": comparison.target_speedup,
        "mask_iou": mask_iou,
        "passed": speedup >= (comparison.target_speedup or 0)
        and (mask_iou is None or mask_iou >= MIN_MASK_IOU),
    }


def open_segmenter(model: str, grid: Size, backend: str) -> tuple[Segmenter, dict[str, Path]]:
    """Export `model` for `grid` and `backend`. Return its Segmenter and ONNX files by precision."""
    directory = ensure_onnx_model(model, grid)
    if backend == "tensorrt":
        exported = OnnxModel.load(directory)
        exported.add_fp16()
        export_engine(exported, "fp16", "standard")
    segmenter = Segmenter(
        directory, backend=backend, tir_units=UNITS, allow_untrained=True, tiles=0
    )
    return segmenter, find_model(directory).onnx


def copy_to_pools(pairs: Sequence[Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
    """Copy each frame into a FramePool, whose memory the GPU backend pins in place."""
    return [[FramePool().copy(frame) for frame in pair] for pair in pairs]


def compare_with_yolo(backend: str, yolo_directory: Path, pairs: list) -> Iterator[Comparison]:
    """Yield the bundled model's comparisons with YOLO26n-sem at the same input size."""
    on_gpu, grid = backend != "cpu", BUNDLED_GRID
    path = yolo_directory / f"yolo26n-sem.{'fp16' if on_gpu else 'fp32'}.onnx"
    stock = StockYolo(path, grid, on_gpu=on_gpu)
    segmenter, files = open_segmenter(BUNDLED_NAME, grid, backend)
    with segmenter:
        ours = (segmenter, pairs)
        yield Comparison("bundled vs stock YOLO26n-sem", ours, (stock, pairs), 10 if on_gpu else 2)
        name = "bundled vs YOLO26n-sem, networks only"
        if not on_gpu:
            tensors = np.random.default_rng(0).random((2, 1, 3, *grid[::-1]), np.float32)
            peer = (stock.session.run, [(None, stock.inputs)])
            yield Comparison(name, (CpuNetwork(files["fp32"]), [tensors]), peer, None)
            return
        with NetworkOnlyGraph(files["fp16"]) as network, NetworkOnlyGraph(path) as yolo:
            yield Comparison(name, (network, [()]), (yolo, [()]), None)
        expert = ExpertYolo(path, grid, *pairs[0])
        yield from _compare_with_expert("bundled vs expert YOLO26n-sem", ours, expert, 2)


def compare_with_pytorch(model: str, backend: str, pairs: list) -> Iterator[Comparison]:
    """Yield a published network's comparisons with PyTorch, on the same random weights."""
    device = "cpu" if backend == "cpu" else "cuda"
    network, manifest = build_untrained_network(model)
    manifest = manifest.replace(input_size=PAPER_GRID)
    # Random weights may mark nothing. With the bias shifted they mark half of the frame.
    sample = preprocess_frames(manifest, (pairs[0][0], UNITS.to_celsius(pairs[0][1])))
    logits = wrap_numpy_inference(network)(sample.rgb[None], sample.tir[None])
    network.head.bias.data -= float(np.median(logits))
    with TemporaryDirectory() as directory:
        save_checkpoint(checkpoint := Path(directory, f"{model}.safetensors"), network, manifest)
        segmenter, _ = open_segmenter(str(checkpoint), PAPER_GRID, backend)
    with segmenter:
        ours = (segmenter, pairs)
        if model == "bfcnet":
            paper = PaperSetup(copy.deepcopy(network), PAPER_GRID, device)
            yield Comparison("bfcnet vs the paper's setup", ours, (paper, pairs), None)
        expert = ExpertPyTorch(network, manifest, *pairs[0], device)
        target = 2 if backend == "tensorrt" else None
        yield from _compare_with_expert(f"{model} vs expert PyTorch", ours, expert, target)


def _compare_with_expert(
    name: str, ours: Workload, expert: ExpertPyTorch | ExpertYolo, target: float | None
) -> Iterator[Comparison]:
    (segmenter, pairs), compares_masks = ours, isinstance(expert, ExpertPyTorch)
    yield Comparison(name, ours, (expert, pairs), target, compares_masks)
    if segmenter.backend != "cpu":
        peer = expert.segment_pinned, [expert.pin_frames(*pair) for pair in pairs]
        ours = segmenter, copy_to_pools(pairs)
        yield Comparison(f"{name}, both pinned", ours, peer, target, compares_masks)


def format_row(row: dict) -> str:
    """Return one row of the report as a line of text."""
    line = f"{row['name']}: {row['ours_ms']['p50']:.3f} ms vs {row['peer_ms']['p50']:.3f} ms"
    line += f", {row['speedup']:.2f}x"
    line += "" if row["target_speedup"] is None else f" (target {row['target_speedup']}x)"
    line += "" if row["mask_iou"] is None else f", mask IoU {row['mask_iou']:.3f}"
    return line if row["passed"] else f"{line}: FAILED"


def main() -> int:
    """Run the comparisons that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "tensorrt", "cpu"], default="cuda")
    parser.add_argument("--models", nargs="+", choices=["bundled", "bfcnet", "limnet"])
    parser.add_argument("--yolo", type=Path, metavar="DIR")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    backend = arguments.backend
    models = arguments.models or ["bundled", *(() if backend == "cpu" else ("bfcnet", "limnet"))]
    if "bundled" in models and not arguments.yolo:
        parser.error("--yolo is required to time the bundled model")
    pairs = simulate_frame_pairs((1920, 1080), (640, 512))
    comparisons = chain.from_iterable(
        compare_with_yolo(backend, arguments.yolo, pairs)
        if model == "bundled"
        else compare_with_pytorch(model, backend, pairs)
        for model in models
    )
    rows: list[dict] = []
    report = {"data": "simulated", "backend": backend, "machine": describe_machine(), "rows": rows}
    for comparison in comparisons:
        rows.append(run_comparison(comparison, arguments.frames))
        print(format_row(rows[-1]), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=2))
    return 0 if all(row["passed"] for row in rows) else 1


if __name__ == "__main__":
    raise SystemExit(main())
