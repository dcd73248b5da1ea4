"""Load an engine and validate it against its reference frame on this GPU."""

from functools import partial

import numpy as np

from wildfire_edge.core.errors import BackendError
from wildfire_edge.core.stopwatch import Stopwatch
from wildfire_edge.cuda.driver import CudaDevice
from wildfire_edge.runtime.backends.gpu import GpuBackend
from wildfire_edge.runtime.backends.tensorrt import TensorRtNetwork
from wildfire_edge.runtime.engine_file import EngineFile
from wildfire_edge.runtime.input_validation import build_unchecked_inputs
from wildfire_edge.runtime.parity import PARITY_TOLERANCES, ParityReport, compare_logits


def open_engine(engine_file: EngineFile) -> tuple[GpuBackend, ParityReport]:
    """Return the engine's backend, and its parity with the reference logits.

    Raises:
        BackendError: If the engine is for another GPU, fails to load or fails validation.
    """
    build = engine_file.manifest.engine
    with CudaDevice() as device:
        if build and build.gpu not in (None, device.name):
            raise BackendError(
                f"the engine was built for {build.gpu}, but this GPU is {device.name}"
            )
        backend = GpuBackend(
            "tensorrt", engine_file.manifest, partial(TensorRtNetwork, engine_file)
        )
    try:
        return backend, _validate_engine(backend, engine_file)
    except BaseException:
        backend.close()
        raise


def _validate_engine(backend: GpuBackend, engine_file: EngineFile) -> ParityReport:
    reference, stopwatch = engine_file.reference, Stopwatch()
    backend.submit(
        build_unchecked_inputs(engine_file.manifest, reference.rgb, reference.tir), stopwatch
    )
    backend.collect(stopwatch)
    parity = compare_logits(reference.logits.astype(np.float32), backend.get_logits())
    # The reference is stored in FP16, so FP32 engines get the FP16 tolerances too.
    tolerances = PARITY_TOLERANCES["int8" if engine_file.manifest.precision == "int8" else "fp16"]
    # Masks of untrained models are not compared: their logits cluster at the threshold.
    if not (
        parity.are_logits_within(tolerances)
        and (parity.are_masks_within(tolerances) or not engine_file.manifest.trained)
    ):
        raise BackendError(f"the engine failed validation on its reference frame ({parity})")
    return parity
