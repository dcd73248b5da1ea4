"""Compile the package's kernels with NVRTC, so that users need no CUDA compiler."""

import ctypes
import platform
from collections.abc import Sequence
from functools import cache
from importlib import resources

from cuda.bindings import driver, nvrtc

from wildfire_edge.core.errors import BackendError, format_install_hint
from wildfire_edge.cuda.driver import call_driver


def get_nvrtc_install_hint() -> str:
    """Return how to install NVRTC. On a Jetson it comes from JetPack, not from a wheel."""
    if platform.machine() == "aarch64":
        return "Run jetson/setup.sh, or on JetPack 6.2: sudo apt install cuda-nvrtc-12-6"
    return format_install_hint("gpu")


def read_kernel_source(file_name: str) -> bytes:
    """Read a CUDA source file of this package."""
    return resources.files(__package__).joinpath(file_name).read_bytes()


@cache
def compile_kernels(file_name: str, architecture: str, defines: tuple[str, ...] = ()) -> bytes:
    """Compile a source file to a cubin. A driver older than NVRTC would reject PTX."""
    try:
        _, program = nvrtc.nvrtcCreateProgram(
            read_kernel_source(file_name),
            file_name.encode(),
            1,
            [read_kernel_source("half.cuh")],
            [b"half.cuh"],
        )
    except RuntimeError as error:
        raise BackendError(f"NVRTC was not found. {get_nvrtc_install_hint()}") from error
    try:
        options = [
            f"--gpu-architecture={architecture}",
            "--std=c++17",
            *(f"-D{d}" for d in defines),
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            compiler_log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, compiler_log)
            reason = compiler_log.rstrip(b"\0").decode()
            raise BackendError(f"{file_name} does not compile for {architecture}: {reason}")
        binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, binary)
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class CudaModule:
    """A compiled source file, loaded into the current context."""

    def __init__(self, file_name: str, architecture: str, defines: tuple[str, ...] = ()) -> None:
        binary = compile_kernels(file_name, architecture, defines)
        nvrtc_major, driver_major = (
            nvrtc.nvrtcVersion()[1],
            call_driver(driver.cuDriverGetVersion) // 1000,
        )
        if nvrtc_major > driver_major:
            raise BackendError(
                f"NVRTC is from CUDA {nvrtc_major}, but the driver supports CUDA {driver_major}. "
                f'Update the driver, or run: pip install "cuda-bindings<{driver_major + 1}" '
                f"nvidia-cuda-nvrtc-cu{driver_major}"
            )
        self._module = call_driver(driver.cuModuleLoadData, binary)

    def get_kernel(self, name: str, block_count: int, thread_count: int) -> "CudaKernel":
        """Return the kernel `name` with a one-dimensional launch configuration."""
        return CudaKernel(
            call_driver(driver.cuModuleGetFunction, self._module, name.encode()),
            block_count,
            thread_count,
        )

    def close(self) -> None:
        """Unload the module."""
        driver.cuModuleUnload(self._module)


class CudaKernel:
    """A kernel whose arguments are all device addresses, with its launch configuration."""

    def __init__(self, function: object, block_count: int, thread_count: int) -> None:
        self._launch_arguments = (function, block_count, 1, 1, thread_count, 1, 1, 0)

    def enqueue(self, stream: int, addresses: Sequence[int]) -> None:
        """Launch the kernel on `stream` without synchronizing."""
        arguments = (tuple(addresses), (ctypes.c_void_p,) * len(addresses))
        call_driver(driver.cuLaunchKernel, *self._launch_arguments, stream, arguments, 0)
