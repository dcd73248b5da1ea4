"""Check each inference component, from the GPU driver to a mask, by running it."""

import ctypes
import os
from collections.abc import Iterator

import numpy as np

from wildfire_edge.core.errors import BackendError, WildfireError
from wildfire_edge.core.onnx_runtime import import_onnxruntime
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.doctor.check_result import CheckResult, make_note, make_ok, make_problem
from wildfire_edge.doctor.system import JETSON_SETUP_HINT, get_install_hint
from wildfire_edge.jetson import board
from wildfire_edge.runtime.backends.onnx_cuda import PROVIDER
from wildfire_edge.runtime.backends.selection import load_validated_engine
from wildfire_edge.runtime.backends.tensorrt import import_tensorrt, list_installed_libraries
from wildfire_edge.runtime.model_store import ModelFiles, get_store_directory
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge_start import format_reinstall_command

_MIN_TENSORRT_VERSION = (10, 3)
_NVIDIA_PCI_VENDOR_ID = "0x10de"
_DISPLAY_CONTROLLER_PCI_CLASS = "0x03"  # Excludes NVIDIA's audio devices and bridges.


def _has_nvidia_gpu() -> bool:
    return any(
        board.read_system_file(device / "vendor") == _NVIDIA_PCI_VENDOR_ID
        and board.read_system_file(device / "class").startswith(_DISPLAY_CONTROLLER_PCI_CLASS)
        for device in board.ROOT.glob("sys/bus/pci/devices/*")
    )


def _is_tensorrt_required() -> bool:
    """Return whether TensorRT is the only way to use this machine's GPU."""
    if board.find_jetson():
        return True
    return PROVIDER not in import_onnxruntime().get_available_providers()


def check_onnxruntime(files: ModelFiles) -> Iterator[CheckResult]:
    """Yield a result only if ONNX Runtime fails to load, or offline CPU cores would abort it."""
    try:
        onnxruntime = import_onnxruntime()
    except BackendError as error:
        if isinstance(error.__cause__, ImportError):
            message = f"onnxruntime does not load: {error.__cause__}"
            yield make_problem(message, format_reinstall_command("onnxruntime"))
        else:
            # Offline cores do not affect a TensorRT engine. The fix names the power modes to use.
            message, _, fix = str(error).partition(". ")
            yield make_problem(message, fix, is_required=not files.engines)
        return
    # Uninstalling one of two conflicting distributions leaves an importable, empty package.
    if not hasattr(onnxruntime, "InferenceSession"):
        message = "onnxruntime does not load: the package has no InferenceSession"
        yield make_problem(message, format_reinstall_command("onnxruntime"))


def check_driver() -> Iterator[CheckResult]:
    """Check that libcuda loads. This uses ctypes, because cuda-bindings is optional."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        if board.find_jetson():
            fix = "sudo apt install nvidia-l4t-cuda; in a container, add --runtime nvidia"
            yield make_problem("libcuda does not load", fix)
        elif _has_nvidia_gpu():
            fix = "Install NVIDIA's driver, 580 or later; in a container, add --gpus all"
            yield make_problem("There is an NVIDIA GPU, but libcuda does not load", fix)
        else:
            yield make_note("There is no NVIDIA GPU, so inference runs on the CPU")
    else:
        yield make_ok(board.read_system_file("sys/module/nvidia/version") or "libcuda loads")


def check_cuda() -> Iterator[CheckResult]:
    """Check that a CUDA context can be created, and that NVRTC compiles a loadable kernel."""
    try:
        from wildfire_edge.cuda.driver import CudaDevice, call_driver, driver
        from wildfire_edge.cuda.nvrtc import CudaModule, nvrtc
    except ImportError as error:
        yield make_problem(f"cuda-bindings does not load: {error}", get_install_hint("gpu"))
        return
    try:
        device = CudaDevice()
    except BackendError as error:
        if board.find_jetson():
            fix = "Run 'sudo usermod -aG video,render $USER' and log in again, or else reboot."
        else:
            fix = "Reboot if the driver was updated. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        yield make_problem(error, fix)
        return
    with device:
        try:
            CudaModule("frame.cu", device.architecture).close()
        except BackendError as error:
            yield make_problem(error, get_install_hint("gpu"))
        else:
            nvrtc_version = ".".join(map(str, nvrtc.nvrtcVersion()[1:]))
            major, minor = divmod(call_driver(driver.cuDriverGetVersion) // 10, 100)
            gpu = f"{device.name} ({device.architecture})"
            yield make_ok(f"{major}.{minor} on {gpu}; kernels compile with NVRTC {nvrtc_version}")


def check_tensorrt() -> Iterator[CheckResult]:
    """Check that a supported version of TensorRT or TensorRT-RTX imports."""
    is_jetson = bool(board.find_jetson())
    fix = JETSON_SETUP_HINT if is_jetson else get_install_hint("rtx")
    if not list_installed_libraries():
        message = "Not installed in this environment"
        yield make_problem(message, fix, is_required=_is_tensorrt_required())
        return
    try:
        trt = import_tensorrt()
    except BackendError as error:
        if "libnvdla_compiler" in str(error):
            fix = "sudo apt install nvidia-l4t-dla-compiler"
        yield make_problem(error, fix)
        return
    version = tuple(map(int, trt.__version__.split(".")[:2]))
    if trt.__name__ == "tensorrt" and version < _MIN_TENSORRT_VERSION:
        fix = "Flash JetPack 6.2 or 7." if is_jetson else get_install_hint("tensorrt")
        yield make_problem(f"Expected 10.3 or later; found {trt.__version__}", fix)
    else:
        yield make_ok(f"{trt.__name__} {trt.__version__}")


def check_engine(files: ModelFiles) -> Iterator[CheckResult]:
    """Check that the model has a TensorRT engine that passes validation."""
    store_directory = get_store_directory()
    sudo = "sudo " if store_directory.exists() and not os.access(store_directory, os.W_OK) else ""
    if not files.engines:
        message = f"{files.manifest.model_id} has no engine in {store_directory}"
        fix = sudo + files.format_export_command()
        yield make_problem(message, fix, is_required=_is_tensorrt_required())
        return
    rejections: list[tuple[str, str]] = []
    validated = load_validated_engine(files, lambda reason, fix: rejections.append((reason, fix)))
    # An outdated engine is harmless if another one passes.
    for reason, fix in rejections:
        yield make_problem(reason, sudo + fix, is_required=not validated)
    if validated:
        backend, parity = validated
        backend.close()
        manifest = backend.manifest
        yield make_ok(f"{manifest.model_id}, {manifest.precision}, passed validation: {parity}")


def _convert_to_thermal(gray: np.ndarray, kind: ThermalKind) -> np.ndarray:
    """Convert a uint8 image to `kind`, because a model rejects kinds that it was not trained on."""
    if kind is ThermalKind.TEMPERATURE:
        return gray.astype(np.float32) / 4
    return gray.astype(np.uint16) + 8000 if kind is ThermalKind.COUNTS else gray


def check_network(model: str | None) -> Iterator[CheckResult]:
    """Check that the default backend produces a mask for a synthetic frame."""
    noise = np.random.default_rng(0).integers(20, 40, (128, 160, 3), np.uint8)
    rgb = noise + np.arange(160, dtype=np.uint8)[:, None]  # Noise alone would count as blank.
    fix = "Fix any problem listed above, or export the model again with wf-export."
    try:
        with Segmenter(model) as segmenter:
            kinds = segmenter.manifest.thermal_kinds
            tir = _convert_to_thermal(rgb[..., 0], kinds[0]) if kinds else None
            result = segmenter(rgb, tir)
    except WildfireError as error:
        yield make_problem(error, fix)
        return
    backend = f"the {segmenter.backend} backend ({segmenter.backend_description})"
    if result.mask is None:
        flags = ", ".join(result.flags)
        yield make_problem(f"A test frame gave no mask on {backend}: {flags}", fix)
    else:
        yield make_ok(f"{segmenter.manifest.model_id} gives a mask on {backend}")
