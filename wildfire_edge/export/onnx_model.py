"""A model's ONNX variants, each validated against the FP32 model before it is written."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from wildfire_edge.core.architectures import IMPORTED
from wildfire_edge.core.atomic_write import write_files_atomically
from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.manifest import (
    MANIFEST_KEY,
    Manifest,
    Precision,
    Size,
    check_input_size,
)
from wildfire_edge.export.accuracy_check import AccuracyCheck
from wildfire_edge.export.fp16 import FP16_MAX, convert_to_fp16, insert_fp16_rounding
from wildfire_edge.export.fp16_diagnostics import (
    find_imprecise_layers,
    find_overflowing_layers,
    format_layer_list,
)
from wildfire_edge.export.graph_editing import IR_VERSION
from wildfire_edge.export.onnx_file import load_onnx_file
from wildfire_edge.export.plugin_graph import expand_plugin_node, insert_plugin_node
from wildfire_edge.export.validation_frames import (
    generate_validation_frames,
    generate_validation_samples,
)
from wildfire_edge.runtime.backends.base import NetworkFunction
from wildfire_edge.runtime.backends.cpu import CpuNetwork
from wildfire_edge.runtime.engine_file import (
    ENGINE_SUFFIX,
    ReferenceOutput,
    list_engine_files,
    read_engine_manifest,
)
from wildfire_edge.runtime.model_store import (
    CHECKPOINT_SUFFIX,
    UNTRAINED_ARCHITECTURES,
    find_model,
    get_onnx_file_name,
    is_torch_source,
    read_onnx_manifest,
)

log = logging.getLogger(__name__)


def create_cpu_emulation(graph: onnx.ModelProto, precision: Precision) -> NetworkFunction:
    """Return a network that runs `graph` on the CPU with the rounding of its target device."""
    if precision in ("fp16", "int8"):
        graph = insert_fp16_rounding(expand_plugin_node(graph))
    return CpuNetwork(graph.SerializeToString(), fuse_int8=precision == "int8-cpu")


@dataclass
class OnnxModel:
    """An FP32 graph and the variants derived from it that have passed the accuracy checks."""

    manifest: Manifest
    fp32_graph: onnx.ModelProto
    accuracy_checks: list[AccuracyCheck]
    """`accuracy_checks[0]` uses the simulated validation frames."""
    variants: dict[tuple[Precision, str], onnx.ModelProto] = field(default_factory=dict)
    """The accepted graphs, keyed by precision and CLM implementation ("standard" or "plugin")."""
    fp32_qdq_graph: onnx.ModelProto | None = None
    """The INT8 variant before its conversion to FP16, for the builder's fallback strategies."""
    references: dict[Precision, ReferenceOutput] = field(default_factory=dict)
    """Precomputed reference outputs."""

    @classmethod
    def load(cls, source: str | Path | None, size: Size | None = None) -> "OnnxModel":
        """Load a checkpoint, an FP32 ONNX file, a model directory or an architecture by name.

        None selects the bundled model. `size` is the input's (width, height) in pixels.
        """
        if is_torch_source(source):
            if size:
                check_input_size(size)
            with require_extra("train", "Reading a checkpoint"):
                from wildfire_edge.export.torch_export import trace_network
            log.info("Tracing %s.", source)
            graph, manifest, fp32_network = trace_network(
                UNTRAINED_ARCHITECTURES.get(str(source)) or Path(str(source)),
                size,
            )
        else:
            path, manifest = _find_fp32_file(source, size)
            graph = load_onnx_file(path)
            fp32_network = CpuNetwork(path)
        graph.ir_version = IR_VERSION
        samples = generate_validation_samples(manifest)
        check = AccuracyCheck(
            "simulated frames", fp32_network, samples, is_trained=manifest.trained
        )
        model = cls(manifest, graph, [check])
        model.add_variant("fp32", graph)
        if manifest.trained and not check.has_detections:
            log.warning("The model detects none of the simulated fires. It may need more training.")
        return model

    def add_fp16(self) -> None:
        """Add the FP16 variant. Raise WildfireError if it overflows or fails an accuracy check."""
        if ("fp16", "standard") not in self.variants:
            self.check_fp16_range()
            self.add_variant("fp16", convert_to_fp16(self.fp32_graph))

    def try_add_fp16(self) -> None:
        """Add the FP16 variant, or log a warning if it is rejected."""
        try:
            self.add_fp16()
        except WildfireError as error:
            log.warning("%s", error)

    def add_plugin_variant(self, precision: Precision) -> None:
        """Add the CLM plugin variant of the existing variant of `precision`."""
        self.add_variant(
            precision, insert_plugin_node(self.variants[precision, "standard"]), "plugin"
        )

    def check_fp16_range(self) -> None:
        """Raise WildfireError if any layer's output overflows FP16."""
        if self._overflowing_layers:
            raise WildfireError(
                f"The model overflows FP16 at {format_layer_list(self._overflowing_layers)}; the "
                f"FP16 maximum is {FP16_MAX:.0f}. Use `engine='fp32'`."
            )

    @cached_property
    def _overflowing_layers(self) -> list[str]:
        return find_overflowing_layers(self.fp32_graph, self.accuracy_checks[0].samples[0])

    def list_failures(
        self, network: NetworkFunction, precision: Precision, *, log_name: str = ""
    ) -> list[str]:
        """Run every accuracy check on `network`. With `log_name`, also log the measurements."""
        failures = []
        for check in self.accuracy_checks:
            report = check.evaluate_variant(network)
            failures += [f"on {check.name}, {text}" for text in report.list_failures(precision)]
            if log_name:
                log.info("%s against the FP32 model, on %s: %s.", log_name, check.name, report)
        return failures

    def add_variant(
        self, precision: Precision, graph: onnx.ModelProto, clm: str = "standard"
    ) -> None:
        """Validate `graph`, embed its manifest and add it to `variants`.

        Raises:
            WildfireError: If it fails an accuracy check. The message has each value and limit.
        """
        onnx.checker.check_model(graph, full_check=True)
        name = precision if clm == "standard" else f"{precision} CLM plugin"
        if self.accuracy_checks and (
            failures := self.list_failures(
                create_cpu_emulation(graph, precision), precision, log_name=name
            )
        ):
            hint = ""
            if precision == "fp16":
                layers = find_imprecise_layers(self.fp32_graph, self.accuracy_checks[0].samples[0])
                hint = f" Its error grows most at {format_layer_list(layers)}. Use `engine='fp32'`."
            raise WildfireError(
                f"The {name} model fails the accuracy check: {'; '.join(failures)}.{hint}"
            )
        manifest = self.manifest.replace(precision=precision, clm=clm)
        onnx.helper.set_model_props(graph, {MANIFEST_KEY: manifest.model_dump_json()})
        self.variants[precision, clm] = graph

    def get_reference(self, precision: Precision) -> ReferenceOutput:
        """Return the validation frame with the most fire and the variant's logits for it."""
        if precision in self.references:
            return self.references[precision]
        check = self.accuracy_checks[0]
        index = int((check.expected_logits > 0).sum(axis=(1, 2)).argmax())
        sample = check.samples[index]
        network = create_cpu_emulation(self.variants[precision, "standard"], precision)
        logits = network(sample.rgb[None], sample.tir[None]).astype(np.float16)
        return ReferenceOutput(*generate_validation_frames(self.manifest)[index], logits)

    def write(self, directory: Path, *, overwrite: bool = False) -> list[Path]:
        """Write every variant to `directory` atomically and return the paths.

        A directory holds one model. With `overwrite`, another model's exports are deleted.

        Raises:
            WildfireError: If `directory` contains another model and `overwrite` is False.
        """
        conflicts = self._find_conflicting_files(directory)
        if conflicts and not overwrite:
            raise WildfireError(
                f"{conflicts[0]} contains another model. Choose another `output_directory`, "
                "or pass `overwrite=True`."
            )
        contents = {}
        for (precision, clm), graph in self.variants.items():
            name = get_onnx_file_name(self.manifest.replace(precision=precision, clm=clm))
            contents[directory / name] = graph.SerializeToString()
        write_files_atomically(contents)
        for stale in set(conflicts) - set(contents):
            for path in list_engine_files(stale) if stale.suffix == ENGINE_SUFFIX else [stale]:
                path.unlink(missing_ok=True)
        return list(contents)

    def _find_conflicting_files(self, directory: Path) -> list[Path]:
        """Return exports of other weights, and files without a manifest whose names collide."""
        readers = {ENGINE_SUFFIX: read_engine_manifest, ".onnx": read_onnx_manifest}
        conflicts = []
        for path in sorted(directory.glob("[!.]*")):
            if path.suffix not in readers:
                continue
            try:
                is_conflict = readers[path.suffix](path).model_id != self.manifest.model_id
            except WildfireError:
                is_conflict = path.name.startswith(f"{self.manifest.architecture}.")
            if is_conflict:
                conflicts.append(path)
        return conflicts


def _find_fp32_file(source: str | Path | None, size: Size | None) -> tuple[Path, Manifest]:
    files = find_model(source)
    if "fp32" not in files.onnx:
        raise WildfireError(
            f"Expected a checkpoint or an FP32 ONNX file, got {source}. Every other variant is "
            "validated against the FP32 model, so the export must start from it."
        )
    path, (width, height) = files.onnx["fp32"], files.manifest.input_size
    if size not in (None, (width, height)):
        checkpoint = path.with_name(files.manifest.architecture + CHECKPOINT_SUFFIX)
        is_imported = files.manifest.architecture == IMPORTED
        raise WildfireError(
            f"The input size of {path} is fixed at {width}x{height}. To change `size`, pass the "
            + ("original model." if is_imported else f"checkpoint, such as {checkpoint}")
        )
    return path, files.manifest.replace(precision="fp32")
