"""Search for the INT8 variant that passes the accuracy check with the fewest unquantized layers."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import onnx

from wildfire_edge.calibration.int8.activation_ranges import ActivationRanges, measure_ranges
from wildfire_edge.calibration.int8.frame_selection import select_calibration_frames
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Precision
from wildfire_edge.core.progress import ProgressCallback, ignore_progress
from wildfire_edge.data.options import DataOptions
from wildfire_edge.export import qdq
from wildfire_edge.export.accuracy_check import AccuracyCheck
from wildfire_edge.export.fp16 import convert_to_fp16
from wildfire_edge.export.fp16_diagnostics import format_layer_list
from wildfire_edge.export.graph_editing import create_tensor_probe
from wildfire_edge.export.onnx_model import OnnxModel, create_cpu_emulation
from wildfire_edge.export.validation_frames import generate_validation_samples
from wildfire_edge.runtime.backends.cpu import CpuNetwork

log = logging.getLogger(__name__)

MAX_UNQUANTIZED_FRACTION = 0.5
"""Above this fraction of unquantized layers, INT8 only adds Q/DQ overhead to the FP16 latency."""
_SENSITIVITY_FRAME_COUNT = 3
_CALIBRATION_TIME_S = 9.0  # A simulation time other than that of the validation frames.

Quantizer = Callable[[Collection[str], ActivationRanges], onnx.ModelProto]


def add_int8_variants(
    model: OnnxModel,
    data_directory: Path,
    options: DataOptions | None = None,
    track_progress: ProgressCallback = ignore_progress,
) -> None:
    """Calibrate on `data_directory` and add the "int8" variant, and "int8-cpu" if it passes too.

    Raises:
        WildfireError: If the frames contain no fire, or "int8" fails the accuracy check.
    """
    model.check_fp16_range()
    if not qdq.list_quantizable_layers(model.fp32_graph):
        raise WildfireError(
            "The model has no dense convolution with 16 or more channels, so INT8 would gain "
            "nothing. Omit `calibration_data`, and use `engine='fp16'`."
        )
    search = _QuantizationSearch(model, data_directory, options, track_progress)
    graph = model.fp32_graph
    layers, ranges = search.select_layers(
        "int8", lambda *selection: convert_to_fp16(qdq.quantize_for_tensorrt(graph, *selection))
    )
    model.fp32_qdq_graph = qdq.quantize_for_tensorrt(graph, layers, ranges)
    model.add_variant("int8", convert_to_fp16(model.fp32_qdq_graph))
    try:
        layers, ranges = search.select_layers(
            "int8-cpu", lambda *selection: qdq.quantize_for_cpu(graph, *selection)
        )
    except WildfireError as error:
        log.warning("%s", error)
    else:
        model.add_variant("int8-cpu", qdq.quantize_for_cpu(graph, layers, ranges))


class _QuantizationSearch:
    """Activation ranges and layer sensitivities, shared by the TensorRT and CPU searches."""

    def __init__(
        self,
        model: OnnxModel,
        data_directory: Path,
        options: DataOptions | None,
        track_progress: ProgressCallback,
    ) -> None:
        self._model, self._track_progress = model, track_progress
        manifest, graph = model.manifest, model.fp32_graph
        network = CpuNetwork(graph.SerializeToString())
        frames = select_calibration_frames(
            data_directory, options, manifest, network, track_progress
        )
        model.accuracy_checks.append(
            AccuracyCheck(
                "your frames", network, frames.validation_samples, is_trained=manifest.trained
            )
        )
        if manifest.trained and not any(check.has_detections for check in model.accuracy_checks):
            raise WildfireError(
                f"The FP32 model detects no fire in {data_directory}, so an INT8 model cannot be "
                "validated against it. Train it longer, or check `tir_units`."
            )
        # Simulated frames add missing cameras and other thermal kinds, which a dataset may lack.
        samples = [
            *frames.calibration_samples,
            *generate_validation_samples(manifest, _CALIBRATION_TIME_S),
        ]
        tensor_names = qdq.list_calibrated_tensors(graph)
        probe = create_tensor_probe(graph, tensor_names)
        activations = map(probe, track_progress(samples, "Measuring ranges", len(samples)))
        self._ranges_by_method = measure_ranges(tensor_names, activations)
        self._layers = qdq.list_quantizable_layers(graph)

    def select_layers(
        self, precision: Precision, quantize: Quantizer
    ) -> tuple[list[str], ActivationRanges]:
        """Return the layers to quantize and the activation ranges to use."""
        ranges = self._ranges_by_method[self._range_method]

        @cache
        def list_failures(excluded: frozenset[str]) -> list[str]:
            layers = [layer for layer in self._layers if layer not in excluded]
            network = create_cpu_emulation(quantize(layers, ranges), precision)
            return self._model.list_failures(network, precision)

        excluded: list[str] = []
        if list_failures(frozenset()):
            ranked = self._layers_by_sensitivity
            counts = range(1, int(MAX_UNQUANTIZED_FRACTION * len(ranked)) + 1)
            index = bisect_left(
                counts, True, key=lambda count: not list_failures(frozenset(ranked[:count]))
            )
            if index == len(counts):
                failures = "; ".join(list_failures(frozenset(ranked[: len(counts)])))
                raise WildfireError(
                    f"The {precision} model fails the accuracy check even with {len(counts)} of "
                    f"{len(ranked)} layers unquantized: {failures}. The most sensitive layers are "
                    f"{format_layer_list(ranked)}. Use `engine='fp16'`, or more varied "
                    "calibration frames."
                )
            excluded = ranked[: counts[index]]
            # Bisection showed that excluded[-1] must stay unquantized. Retest the other layers.
            for layer in self._track_progress(
                excluded[-2::-1], "Retesting layers", len(excluded) - 1
            ):
                if not list_failures(frozenset(excluded) - {layer}):
                    excluded = [name for name in excluded if name != layer]
        quantized = [layer for layer in self._layers if layer not in excluded]
        log.info(
            "%s: %d of %d layers quantized, %s ranges%s.",
            precision,
            len(quantized),
            len(self._layers),
            self._range_method,
            f"; unquantized: {', '.join(excluded)}" if excluded else "",
        )
        return quantized, ranges

    @cached_property
    def _range_method(self) -> str:
        """The calibration method with the lowest error when every layer is quantized."""
        ranges = self._ranges_by_method
        methods = self._track_progress(ranges, "Comparing range methods", len(ranges))
        return min(methods, key=lambda method: self._measure_error(self._layers, ranges[method]))

    @cached_property
    def _layers_by_sensitivity(self) -> list[str]:
        """The layers in descending order of the error caused by quantizing each alone."""
        ranges = self._ranges_by_method[self._range_method]
        errors = {
            layer: self._measure_error([layer], ranges, _SENSITIVITY_FRAME_COUNT)
            for layer in self._track_progress(
                self._layers, "Measuring sensitivity", len(self._layers)
            )
        }
        return sorted(errors, key=errors.__getitem__, reverse=True)

    def _measure_error(
        self, layers: Sequence[str], ranges: ActivationRanges, max_frames: int | None = None
    ) -> float:
        """Return the L1 change in fire probability, relative to the total fire probability."""
        graph = qdq.quantize_for_tensorrt(self._model.fp32_graph, layers, ranges)
        network, total = CpuNetwork(graph.SerializeToString(), fuse_int8=False), 0.0
        for check in self._model.accuracy_checks:
            # tanh(x / 2) = 2 * sigmoid(x) - 1, and it cannot overflow.
            expected = np.tanh(check.expected_logits[:max_frames] / 2)
            actual = np.tanh(check.compute_logits(network, max_frames) / 2)
            total += float(np.abs(actual - expected).sum() / (expected + 1).sum().clip(1))
        return total
