"""Expose a decoder's YUV 4:2:0 planes for conversion on the GPU, at half the size of RGB."""

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.frame_pool import FramePool
from wildfire_edge.imaging.raw_frame import RawFrame, YuvToRgbMatrix
from wildfire_edge.sources.frame_layout import FrameLayout

_AVCOL_SPC_BT709 = 1
_AVCOL_RANGE_JPEG = 2
# Luma coefficients (Kr, Kb) by AVColorSpace. FFmpeg treats 2 (unspecified) as BT.601.
_LUMA_COEFFICIENTS = {
    _AVCOL_SPC_BT709: (0.2126, 0.0722),
    **dict.fromkeys((2, 5, 6), (0.299, 0.114)),
}
_POOL = FramePool()


class DecodedFrame(RawFrame):
    """A RawFrame backed by a PyAV frame. FFmpeg does any full-frame conversion on the CPU."""

    code = "YU12"

    def __init__(self, frame: av.VideoFrame) -> None:
        self._frame, self.shape = frame, (frame.height, frame.width, 3)
        self._is_full_range = (
            frame.format.name == "yuvj420p" or frame.color_range == _AVCOL_RANGE_JPEG
        )
        self.matrix = YuvToRgbMatrix.from_luma_coefficients(
            *_LUMA_COEFFICIENTS[frame.colorspace], is_full_range=self._is_full_range
        )

    @locked_cached_property
    def lines(self) -> np.ndarray:
        """The three planes packed as I420: (height * 3 / 2, width) uint8."""
        height, width, _ = self.shape
        packed, offset = _POOL.empty((height * 3 // 2, width)), 0
        for plane in self._planes:
            packed.reshape(-1)[offset : offset + plane.size].reshape(plane.shape)[:] = plane
            offset += plane.size
        return packed

    @locked_cached_property
    def _planes(self) -> list[np.ndarray]:
        return [
            np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]  # type: ignore[call-overload]
            for plane in self._frame.planes
        ]

    def _convert_rows(self, rows: slice) -> np.ndarray:
        (luma, *chroma), row_indices = self._planes, np.arange(self.shape[0])[rows]
        size = self.shape[1], len(row_indices)
        upsampled = [
            cv2.resize(plane[row_indices // 2], size, interpolation=cv2.INTER_NEAREST)
            for plane in chroma
        ]
        return cv2.transform(cv2.merge([luma[row_indices], *upsampled]), self.matrix.affine)

    def _convert_frame(self) -> np.ndarray:
        # Older PyAV shares one reformatter between threads, so create one per call. It applies the
        # color space only when both ranges are given and differ; dst_range does not affect RGB.
        src_range, dst_range = ("JPEG", "MPEG") if self._is_full_range else ("MPEG", "JPEG")
        converted = VideoReformatter().reformat(
            self._frame,
            format="rgb24",
            src_colorspace="ITU709" if self._frame.colorspace == _AVCOL_SPC_BT709 else "ITU601",
            src_color_range=src_range,
            dst_color_range=dst_range,
        )
        return converted.to_ndarray()


def wrap_av_frame(frame: av.VideoFrame, layout: FrameLayout) -> DecodedFrame | None:
    """Wrap an RGB camera's frame without converting it.

    Return None unless it is unrotated 8-bit YUV 4:2:0 with even dimensions, which covers nearly
    all H.264 and H.265.
    """
    is_supported = (
        layout.camera == "rgb"
        and frame.format.name in ("yuv420p", "yuvj420p")
        and frame.colorspace in _LUMA_COEFFICIENTS
        and frame.width % 2 == frame.height % 2 == 0
        and not frame.rotation
    )
    return DecodedFrame(frame) if is_supported else None
