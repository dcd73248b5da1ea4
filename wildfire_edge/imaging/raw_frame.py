"""RGB frames in a camera's native pixel format. A GPU backend converts them while resampling."""

from typing import NamedTuple

import cv2
import numpy as np

from wildfire_edge.core.errors import FrameError
from wildfire_edge.core.manifest import Size


class PixelLayout(NamedTuple):
    """The memory layout of the R, G, B or Y, U, V channels. Must match the struct in frame.cu."""

    first: int
    second: int
    third: int
    """Byte offsets of the first sample of each of the three channels."""
    pitch: int
    step: int
    """Row stride and pixel stride of the first channel, in bytes."""
    chroma_pitch: int
    chroma_step: int
    """Row stride and pixel stride of the other two channels, in bytes."""
    subsampled_x: int = 0
    """1 if chroma is subsampled horizontally, as in all supported YUV formats."""
    subsampled_y: int = 0
    """1 if chroma is subsampled vertically (4:2:0)."""


class YuvToRgbMatrix(NamedTuple):
    """YUV-to-RGB coefficients with 20 fractional bits. Must match the struct in frame.cu."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int

    @classmethod
    def from_luma_coefficients(
        cls, red: float, blue: float, *, is_full_range: bool
    ) -> "YuvToRgbMatrix":
        """Build the matrix from the luma coefficients Kr (`red`) and Kb (`blue`)."""
        black, luma, chroma = (0, 1, 2) if is_full_range else (16, 255 / 219, 255 / 112)
        red_v, blue_u, green = chroma * (1 - red), chroma * (1 - blue), 1 - red - blue
        gains = (luma, red_v, -blue_u * blue / green, -red_v * red / green, blue_u)
        return cls(black, *(round(gain * 2**20) for gain in gains))

    @property
    def affine(self) -> np.ndarray:
        """The (3, 4) float matrix for `cv2.transform`."""
        chroma = [[0, self.red_v], [self.green_u, self.green_v], [self.blue_u, 0]]
        gains = np.c_[[self.luma] * 3, chroma] / 2**20
        return np.c_[gains, -gains @ (self.black, 128, 128)]


OPENCV_MATRIX = YuvToRgbMatrix(16, 1220542, 1673527, -409993, -852492, 2116026)
"""Limited-range BT.601, with OpenCV's rounding."""

# V4L2 FourCC -> (bytes per pixel in the first plane, OpenCV conversion to RGB).
RAW_FORMATS = {
    "RGB3": (3, None),
    "BGR3": (3, cv2.COLOR_BGR2RGB),
    "XR24": (4, cv2.COLOR_BGRA2RGB),
    "YUYV": (2, cv2.COLOR_YUV2RGB_YUYV),
    "UYVY": (2, cv2.COLOR_YUV2RGB_UYVY),
    "NV12": (1, cv2.COLOR_YUV2RGB_NV12),
    "YU12": (1, cv2.COLOR_YUV2RGB_I420),
}


def get_pixel_layout(code: str, pitch: int, height: int) -> PixelLayout:
    """Return the layout of a frame with FourCC `code` and a row stride of `pitch` bytes."""
    luma = pitch * height
    return PixelLayout(
        *{
            "RGB3": (0, 1, 2, pitch, 3, pitch, 3),
            "BGR3": (2, 1, 0, pitch, 3, pitch, 3),
            "XR24": (2, 1, 0, pitch, 4, pitch, 4),
            "YUYV": (0, 1, 3, pitch, 2, pitch, 4, 1),
            "UYVY": (1, 0, 2, pitch, 2, pitch, 4, 1),
            "NV12": (0, luma, luma + 1, pitch, 1, pitch, 2, 1, 1),
            "YU12": (0, luma, luma + luma // 4, pitch, 1, pitch // 2, 1, 1, 1),
        }[code]
    )


class RawFrame:
    """An unconverted frame that `Segmenter` accepts instead of an RGB array.

    `frame[:]` converts it to that array.

    Args:
        content: The frame's bytes: either flat or as an array of rows.
        code: "YUYV", "UYVY", "NV12" or "YU12" (BT.601, limited range); "BGR3", "XR24" or "RGB3".
        size: Width and height.
        stride: Bytes per row, if rows are padded. Without it, `content` must be the exact size.
    """

    dtype = np.dtype(np.uint8)
    matrix = OPENCV_MATRIX

    def __init__(
        self, content: np.ndarray, code: str, size: Size, stride: int | None = None
    ) -> None:
        if code not in RAW_FORMATS:
            raise FrameError(
                "rgb", f"Expected code to be one of {', '.join(RAW_FORMATS)}; got {code!r}."
            )
        (width, height), (self._bytes_per_pixel, self._conversion) = size, RAW_FORMATS[code]
        content, requires_exact_size = np.asarray(memoryview(content)), not stride  # type: ignore[arg-type]
        stride = stride or width * self._bytes_per_pixel
        self.code, self.shape = code, (height, width, 3)
        self._layout = layout = get_pixel_layout(code, stride, height)
        rows = height + height // 2 * layout.subsampled_y
        has_odd_size = (
            width % 2 * layout.subsampled_x or (height | stride) % 2 * layout.subsampled_y
        )
        is_too_small = content.size < rows * stride or stride < width * self._bytes_per_pixel
        # A wrong size, format or stride would scramble the image and hide any fire in it.
        has_wrong_size = (requires_exact_size and content.size != rows * stride) or (
            content.ndim > 1 and content.size != len(content) * stride
        )
        if (
            content.dtype != np.uint8
            or min(size) < 1
            or has_odd_size
            or is_too_small
            or has_wrong_size
        ):
            raise FrameError(
                "rgb",
                f"Expected a {width}x{height} {code} frame as {rows} rows of {stride} uint8, with "
                f"even sides for YUV; found {content.shape} of {content.dtype}. Check its size and "
                f"format, and for padded rows pass a stride above {width * self._bytes_per_pixel}.",
            )
        self.lines = (
            np.ascontiguousarray(content).reshape(-1)[: rows * stride].reshape(rows, stride)
        )
        """(rows, stride) uint8: all planes of the frame."""

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        """Convert rows to (rows, width, 3) uint8 RGB. Not cached, so queued frames stay small."""
        return self._convert_frame() if rows == slice(None) else self._convert_rows(rows)

    def _convert_rows(self, rows: slice) -> np.ndarray:
        if not self._layout.subsampled_y:
            return self._convert_packed(self.lines[rows])
        layout, (height, width, _) = self._layout, self.shape
        row_indices = np.arange(height)[rows]
        yuyv = np.empty((len(row_indices), width, 2), np.uint8)
        yuyv[..., 0] = self.lines[row_indices, :width]
        chroma_shape, strides = (height // 2, width // 2), (layout.chroma_pitch, layout.chroma_step)
        for column, offset in enumerate((layout.second, layout.third)):
            plane = np.ndarray(chroma_shape, np.uint8, self.lines, offset, strides)
            yuyv[:, column::2, 1] = plane[row_indices // 2]
        return cv2.cvtColor(yuyv, cv2.COLOR_YUV2RGB_YUYV)

    def _convert_frame(self) -> np.ndarray:
        if self._layout.subsampled_y:
            # Convert the row padding too, because the chroma planes' offsets depend on it.
            return cv2.cvtColor(self.lines, self._conversion)[:, : self.shape[1]]
        return self._convert_packed(self.lines)

    def _convert_packed(self, lines: np.ndarray) -> np.ndarray:
        width = self.shape[1]
        pixels = lines[:, : width * self._bytes_per_pixel].reshape(-1, width, self._bytes_per_pixel)
        return pixels if self._conversion is None else cv2.cvtColor(pixels, self._conversion)
