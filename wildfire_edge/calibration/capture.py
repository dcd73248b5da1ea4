"""Read calibration frames from a feed with bounded memory use."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from wildfire_edge.calibration.edges import (
    equalize_histogram,
    limit_image_size,
    read_thermal_values,
)
from wildfire_edge.calibration.frame_set import FrameSet, StereoSample
from wildfire_edge.calibration.motion import ImageMotion
from wildfire_edge.calibration.result import UnreliableFitError
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.frames import NS_PER_S, Frame, FramePair, get_image_size
from wildfire_edge.core.health import Flag
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.sampling import sample_evenly
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.palettes import detect_palette
from wildfire_edge.imaging.rgb_validation import check_rgb
from wildfire_edge.sources.base import CONNECT_TIMEOUT_S
from wildfire_edge.sources.feed import Feed

log = logging.getLogger(__name__)

_MAX_STILL_SIDE, _MAX_CLIP_SIDE, _TRACKING_SIDE = 1920, 1280, 320
_MIN_FRAME_INTERVAL_S = 1 / 45
_MAX_THERMAL_FRAMES = 64
_MAX_SKEW_S = 0.1
_MIN_CHROMA = 1.0  # Mean range of a pixel's 8-bit channel values.
_CAMERA_LABELS = {"rgb": "RGB", "tir": "thermal"}


@dataclass(frozen=True)
class TimeWindow:
    """The time range of a video or a live feed to use."""

    start_s: float = 0.0
    duration_s: float = 30.0


def require_constant_size(
    camera: CameraName, expected: Size | None, pixels: np.ndarray, name: str
) -> Size:
    """Return the size of `pixels`. Raise WildfireError if it differs from `expected`."""
    size = get_image_size(pixels)
    if expected and expected != size:
        raise WildfireError(
            f"Expected {_CAMERA_LABELS[camera]} frames of one size, {expected[0]}x{expected[1]}; "
            f"{name} is {size[0]}x{size[1]}. Use frames from a single camera at a single "
            "resolution."
        )
    return size


def _reject_swapped_cameras(rgb: np.ndarray, tir: np.ndarray, units: ThermalUnits | None) -> None:
    """Raise WildfireError if `rgb` is grayscale and `tir` looks like a color photo.

    Nothing else detects this: a desaturated photo is accepted as tinted thermal, and edge matching
    is symmetric.
    """
    if units or tir.ndim != 3 or check_rgb(rgb) not in (None, Flag.RGB_GREY):
        return
    rgb_chroma, tir_chroma = (np.ptp(image[::8, ::8], axis=2).mean() for image in (rgb, tir))
    if rgb_chroma < _MIN_CHROMA < tir_chroma / 2 and detect_palette(tir) == "white-hot":
        raise WildfireError(
            "`rgb` is grayscale, and the colors of `tir` match no thermal palette. Swap them, or "
            "set `tir_units='white-hot'` if they are correct."
        )


def iter_complete_pairs(
    feed: Feed, window: TimeWindow, units: ThermalUnits | None, max_count: int
) -> Iterator[FramePair]:
    """Yield the pairs that have both frames. Raise WildfireError if there are none.

    For a video or a live feed, yield all pairs in `window`. For still images, yield up to
    `max_count` evenly spaced pairs.
    """
    has_timestamps = feed.unpaired_frames is not None
    stride = 1 if has_timestamps else max(1, (feed.length or 1) / max_count)
    errors: list[str] = []
    first_ns, next_index = None, 0.0
    for index, pair in enumerate(feed):
        if has_timestamps:
            first_ns = first_ns or pair.captured_ns or 1
            elapsed_s = ((pair.captured_ns or 0) - first_ns) / NS_PER_S - window.start_s
            if elapsed_s > window.duration_s:
                break
            if elapsed_s < -1e-6:
                continue
        errors += pair.error_messages
        if pair.rgb is None or pair.tir is None or index < next_index:
            continue
        if not next_index:
            _reject_swapped_cameras(pair.rgb, pair.tir, units)
        next_index += stride
        yield pair
    if not next_index:
        raise WildfireError(
            " ".join(errors[:1])
            or "No pair has a frame from both cameras. Check both sources and `start`."
        )
    if errors:
        log.warning("Skipped %d frames. First error: %s", len(errors), errors[0])


def make_sample(pair: FramePair, units: ThermalUnits | None) -> StereoSample:
    """Convert a pair with both frames to a calibration sample."""
    assert pair.rgb is not None
    assert pair.tir is not None
    return StereoSample(
        limit_image_size(pair.rgb, _MAX_STILL_SIDE),
        equalize_histogram(read_thermal_values(pair.tir, units)),
    )


def read_still_pairs(
    feed: Feed, window: TimeWindow, units: ThermalUnits | None, max_count: int
) -> list[FrameSet]:
    """Read up to `max_count` pairs, as one FrameSet each because their sizes may differ."""
    frame_sets = []
    for pair in iter_complete_pairs(feed, window, units, max_count):
        sizes = [get_image_size(frame) for frame in (pair.rgb, pair.tir) if frame is not None]
        frame_sets.append(FrameSet([make_sample(pair, units)], *sizes))
        if len(frame_sets) == max_count:
            break
    return frame_sets


def drop_blank_samples(frame_set: FrameSet) -> FrameSet:
    """Remove samples with a blank frame. Raise UnreliableFitError if none remains."""
    samples = list(frame_set.samples)
    for camera, is_blank in (
        ("rgb", lambda sample: check_rgb(sample.rgb) in (Flag.RGB_BLANK, Flag.RGB_FEATURELESS)),
        ("tir", lambda sample: not np.ptp(sample.tir)),
    ):
        if not (samples := [sample for sample in samples if not is_blank(sample)]):
            raise UnreliableFitError(
                f"The {_CAMERA_LABELS[camera]} frames are blank. Uncover the lens, and point both "
                "cameras at a scene with detail, in daylight."
            )
    return FrameSet(samples, frame_set.rgb_size, frame_set.tir_size)


@dataclass
class _ClipFrameBuffer:
    """One camera's frames: a grayscale thumbnail of each, and a larger copy of some."""

    camera: CameraName
    size: Size | None = None
    latest: np.ndarray | None = None
    times_s: list[float] = field(default_factory=list)
    gray_frames: list[np.ndarray] = field(default_factory=list)
    stored_frames: dict[int, np.ndarray] = field(default_factory=dict)
    """The frames by index: JPEG bytes for RGB, float32 values for thermal."""
    stride: int = 1

    def add(self, frame: Frame, units: ThermalUnits | None) -> None:
        """Append `frame`, unless it is a duplicate or follows the previous frame too closely."""
        time_s, index = frame.captured_ns / NS_PER_S, len(self.times_s)
        if index and time_s - self.times_s[-1] < _MIN_FRAME_INTERVAL_S:
            return
        pixels = frame.decode()
        self.size = require_constant_size(
            self.camera, self.size, pixels, f"frame {frame.name or index}"
        )
        if self.camera == "rgb":
            image = limit_image_size(pixels, _MAX_CLIP_SIDE)
            gray = limit_image_size(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), _TRACKING_SIDE)
            image = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
        else:
            image = read_thermal_values(pixels, units)
            gray = equalize_histogram(limit_image_size(image, _TRACKING_SIDE)).astype(np.uint8)
            if index and np.array_equal(gray, self.gray_frames[-1]):
                return  # A duplicated frame's timestamp is not its capture time.
        self.latest = pixels
        self.times_s.append(time_s)
        self.gray_frames.append(gray)
        if index % self.stride == 0:
            self.stored_frames[index] = image
        if self.camera == "tir" and len(self.stored_frames) > _MAX_THERMAL_FRAMES:
            self.stride *= 2
            self.stored_frames = {
                key: value for key, value in self.stored_frames.items() if key % self.stride == 0
            }

    @cached_property
    def motion(self) -> ImageMotion:
        """The frame-to-frame image motion."""
        assert self.size
        return ImageMotion.from_frames(self.times_s, self.gray_frames, self.size)


class VideoClip:
    """Frames of both cameras, kept unpaired because their time offset is not yet known."""

    def __init__(self, feed: Feed, window: TimeWindow, units: ThermalUnits | None) -> None:
        self.rgb, self.tir = _ClipFrameBuffer("rgb"), _ClipFrameBuffer("tir")
        errors: dict[str, str] = {}
        first_ns = None
        for camera, frame in feed.unpaired_frames or ():
            first_ns = frame.captured_ns if first_ns is None else first_ns
            elapsed_s = (frame.captured_ns - first_ns) / NS_PER_S - window.start_s
            is_camera_missing = not (self.rgb.times_s and self.tir.times_s)
            if elapsed_s > window.duration_s or (
                is_camera_missing and elapsed_s > 2 * CONNECT_TIMEOUT_S
            ):
                if not feed.is_live:
                    log.info(
                        "Using %g s of video from %g s (`seconds`, `start`).",
                        window.duration_s,
                        window.start_s,
                    )
                break
            if elapsed_s >= 0:
                try:
                    (self.rgb if camera == "rgb" else self.tir).add(frame, units)
                except FrameError as error:
                    errors.setdefault(camera, str(error))
        for buffer in (self.rgb, self.tir):
            if not buffer.times_s:
                raise WildfireError(
                    errors.get(buffer.camera)
                    or f"Received no {_CAMERA_LABELS[buffer.camera]} frames. Check that source "
                    "and `start`."
                )
        assert self.rgb.latest is not None
        assert self.tir.latest is not None
        _reject_swapped_cameras(self.rgb.latest, self.tir.latest, units)
        for message in errors.values():
            log.warning("Skipped some frames: %s", message)

    def build_frame_set(self, offset_s: float, max_count: int) -> FrameSet:
        """Pair up to `max_count` thermal frames, shifted by `offset_s`, with RGB frames."""
        return self._pair_frames(
            sample_evenly(self._find_pairable_indices(offset_s), max_count), offset_s
        )

    def select_fastest_frames(self, offsets_s: Sequence[float], max_count: int) -> list[FrameSet]:
        """Return a FrameSet per offset, each of the same thermal frames: those with most motion."""
        indices = np.array(self._find_pairable_indices(*offsets_s))
        times_s = np.array(self.tir.times_s)[indices]
        displacements = np.nan_to_num(
            np.abs(self.tir.motion.compute_displacement(times_s - 0.1, times_s + 0.1))
        )
        segments = np.array_split(np.arange(len(indices)), min(max_count, len(indices)))
        selected = [int(indices[segment[displacements[segment].argmax()]]) for segment in segments]
        return [self._pair_frames(selected, offset_s) for offset_s in offsets_s]

    def _compute_skews_s(self, tir_index: int, offset_s: float) -> np.ndarray:
        return np.abs(np.subtract(self.rgb.times_s, self.tir.times_s[tir_index] + offset_s))

    def _find_pairable_indices(self, *offsets_s: float) -> list[int]:
        indices = [
            index
            for index in self.tir.stored_frames
            if all(
                self._compute_skews_s(index, offset_s).min() <= _MAX_SKEW_S
                for offset_s in offsets_s
            )
        ]
        if not indices:
            raise WildfireError("No pair has a frame from both cameras. Check both sources.")
        return indices

    def _pair_frames(self, tir_indices: Sequence[int], offset_s: float) -> FrameSet:
        rgb, tir, samples = self.rgb, self.tir, []
        for tir_index in tir_indices:
            rgb_index = int(self._compute_skews_s(tir_index, offset_s).argmin())
            pixels = cv2.imdecode(rgb.stored_frames[rgb_index], cv2.IMREAD_COLOR)
            skew_s = rgb.times_s[rgb_index] - tir.times_s[tir_index]
            samples.append(
                StereoSample(
                    pixels,
                    equalize_histogram(tir.stored_frames[tir_index]),
                    skew_s,
                    rgb.motion.compute_homography_rate(rgb_index),
                )
            )
        return FrameSet(samples, rgb.motion.size, tir.motion.size)
