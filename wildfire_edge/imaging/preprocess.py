"""Convert frames to input tensors with OpenCV, for training, export checks and the CPU backend.

cuda/frame.cu does the same on the GPU from the same remap tables, and is tested against this.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from wildfire_edge.core.manifest import Normalization, Size
from wildfire_edge.core.thermal_units import ThermalKind
from wildfire_edge.imaging.remap_tables import RgbTable, TirTable
from wildfire_edge.imaging.thermal_frame import ThermalFrame


def align_rgb(pixels: np.ndarray, table: RgbTable) -> np.ndarray:
    """Resample an RGB frame or its label onto the grid, keeping its dtype. Padding is 0."""
    if table.is_identity:
        return pixels[table.rows, table.columns]
    # Given a channel-reversed view of a BGR array, OpenCV would make a slow full-frame copy.
    if pixels.shape[2:] == (3,) and pixels.strides[2] < 0:
        return cv2.cvtColor(align_rgb(pixels[..., ::-1], table), cv2.COLOR_BGR2RGB)
    pixels = pixels[table.rows, table.columns]
    pad_bottom, pad_right = (-side % 2**table.halvings for side in pixels.shape[:2])
    if pad_bottom or pad_right:
        pixels = cv2.copyMakeBorder(pixels, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
    # INTER_AREA is several times faster at a scale of exactly 1/2.
    for _ in range(table.halvings):
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    aligned = np.zeros(table.covered.shape + pixels.shape[2:], pixels.dtype)
    rows = table.grid_rows
    cv2.remap(pixels, table.corners[rows], table.fractions[rows], cv2.INTER_LINEAR, aligned[rows])
    return aligned


def align_tir(values: np.ndarray, table: TirTable) -> np.ndarray:
    """Resample a thermal frame onto the grid by max pooling, keeping its dtype. Padding is 0."""
    if table.is_identity:
        return values
    if table.window > 1:
        values = cv2.dilate(values, np.ones((table.window,) * 2, np.uint8), anchor=(0, 0))
    return cv2.remap(values, table.corners, None, cv2.INTER_NEAREST)


@dataclass(frozen=True)
class InputTensors:
    """The network's two inputs, each (1, 3, height, width) float32. Zero means no data."""

    rgb: np.ndarray
    tir: np.ndarray
    normalization: Normalization

    @classmethod
    def empty(cls, size: Size, normalization: Normalization) -> "InputTensors":
        """Allocate zeroed tensors for an input `size` of (width, height)."""
        shape = (1, 3, size[1], size[0])
        return cls(np.zeros(shape, np.float32), np.zeros(shape, np.float32), normalization)

    def set_rgb(self, pixels: np.ndarray | None, table: RgbTable | None) -> None:
        """Resample and normalize an RGB frame into `rgb`. None fills it with zeros."""
        if pixels is None or table is None:
            self.rgb.fill(0)
            return
        self.set_aligned_rgb(align_rgb(pixels, table))

    def set_aligned_rgb(self, pixels: np.ndarray) -> None:
        """Normalize (height, width, 3) pixels that are already on the grid into `rgb`."""
        scale = np.float32(self.normalization.rgb_scale)
        for channel, plane in zip(cv2.split(pixels), self.rgb[0], strict=True):
            np.multiply(channel, scale, out=plane)

    def set_tir(self, thermal: ThermalFrame | None, table: TirTable | None) -> None:
        """Resample and normalize a thermal frame into `tir`. None fills it with zeros."""
        if thermal is None or table is None:
            self.tir.fill(0)
            return
        covered = None if table.is_identity else table.covered
        self.set_aligned_tir(thermal, align_tir(thermal.values, table), covered)

    def set_aligned_tir(
        self, thermal: ThermalFrame, values: np.ndarray, covered: np.ndarray | None
    ) -> None:
        """Normalize `values`, the pixels of `thermal` on the grid, into `tir`.

        `covered` is the coverage mask, or None if the frame covers the whole grid.
        """
        channel_index = thermal.units.kind.channel_index
        self.tir[0, :channel_index], self.tir[0, channel_index + 1 :] = 0, 0
        encoding = thermal.get_input_encoding(self.normalization)
        normalized = encoding.encode_values(values, self.tir[0, channel_index])
        if covered is not None:
            normalized *= covered
        if encoding.backdrop:
            plane = self.tir[0, ThermalKind.COUNTS.channel_index]
            np.copyto(plane, encoding.backdrop, where=True if covered is None else covered)
