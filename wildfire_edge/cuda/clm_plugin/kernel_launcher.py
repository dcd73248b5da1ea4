"""The host side of clm.cu."""

from collections.abc import Sequence
from functools import cache

from wildfire_edge.cuda.clm_plugin.operator import get_workspace_layout
from wildfire_edge.cuda.driver import CudaDevice
from wildfire_edge.cuda.nvrtc import CudaKernel, CudaModule

_WARPS_PER_BLOCK = 2


class ClmKernels:
    """The three CLM kernels, compiled for one feature shape."""

    def __init__(self, channels: int, tokens: int) -> None:
        self._device = CudaDevice()  # Never released: the context must outlive the module.
        defines = (f"CHANNELS={channels}", f"TOKENS={tokens}")
        module = CudaModule("clm.cu", self._device.architecture, defines)
        padded_tokens, self._projection_bytes, _ = get_workspace_layout(channels, tokens)

        def get_tiled_kernel(name: str, tiles_per_row: int) -> CudaKernel:
            block_count = padded_tokens // 16 * tiles_per_row // _WARPS_PER_BLOCK
            return module.get_kernel(name, block_count, 32 * _WARPS_PER_BLOCK)

        self._project = get_tiled_kernel("project", channels // 16)
        self._correlate = get_tiled_kernel("correlate", padded_tokens // 16)
        self._attend = get_tiled_kernel("attend", channels // 32)

    def enqueue(self, stream: int, inputs: Sequence[int], output: int, workspace: int) -> None:
        """Launch the kernels without allocating or synchronizing, so that a graph can capture them.

        `inputs` holds the device addresses of the RGB features, thermal features, weight and gain.
        """
        rgb, tir, weight, gain = inputs
        scores = workspace + self._projection_bytes
        self._project.enqueue(stream, (tir, weight, workspace))
        self._correlate.enqueue(stream, (rgb, workspace, gain, scores))
        self._attend.enqueue(stream, (rgb, tir, scores, output))


@cache
def get_clm_kernels(channels: int, tokens: int) -> ClmKernels:
    """Return the cached kernels for this shape, since TensorRT clones a plugin many times."""
    return ClmKernels(channels, tokens)
