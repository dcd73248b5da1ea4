"""Prepare a benchmark's input frames: simulated, or read from files."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

import cv2
import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frame_pool import FramePool
from wildfire_edge.core.frames import NS_PER_S, FramePair, get_image_size
from wildfire_edge.core.manifest import Manifest, Size, get_camera_combination
from wildfire_edge.core.thermal_units import ThermalKind, ThermalUnits
from wildfire_edge.imaging.raw_frame import RawFrame
from wildfire_edge.simulation import Flight, SimulatedCamera
from wildfire_edge.simulation.tir_render import apply_random_agc, to_centikelvin
from wildfire_edge.sources.feed import Feed

_SIMULATED_PAIR_COUNT = 4  # Enough that no frame is still in the CPU cache when it is reused.
_MAX_FILE_PAIRS = 16
_SIMULATED_HZ = 30


@cache
def _render_frames() -> list[tuple[np.ndarray, np.ndarray]]:
    flight = Flight(
        2, SimulatedCamera((640, 360), 50), SimulatedCamera((640, 512), 50), light="day"
    )
    times_s = (1 + index / _SIMULATED_HZ for index in range(_SIMULATED_PAIR_COUNT))
    return [
        (flight.shoot_rgb(time_s).pixels, flight.shoot_tir(time_s).celsius) for time_s in times_s
    ]


def simulate_frame_pairs(rgb_size: Size, tir_size: Size) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (uint8 RGB, uint16 centikelvin) frames of a fire front. Sizes are (width, height)."""
    return [
        (cv2.resize(rgb, rgb_size), to_centikelvin(cv2.resize(celsius, tir_size)))
        for rgb, celsius in _render_frames()
    ]


def simulate_model_inputs(
    manifest: Manifest, rgb_size: Size, tir_size: Size, fourcc: str
) -> list[FramePair]:
    """Simulate frames in the most informative thermal kind that the model accepts.

    `fourcc` is the RGB frames' pixel format: RGB3, YUYV or NV12.
    """
    kinds, pairs = manifest.thermal_kinds, simulate_frame_pairs(rgb_size, tir_size)
    units = "counts" if ThermalKind.COUNTS in kinds else "grey"
    if not kinds or ThermalKind.TEMPERATURE in kinds:
        units = "centikelvin"
    elif units == "grey":
        rng = np.random.default_rng(0)
        pairs = [(rgb, apply_random_agc(tir / 100 - 273.15, rng)) for rgb, tir in pairs]
    return [
        FramePair(
            f"{index:06d}", _encode_rgb(rgb, fourcc), tir, tir_units=ThermalUnits.parse(units)
        )
        for index, (rgb, tir) in enumerate(pairs)
    ]


def _encode_rgb(rgb: np.ndarray, fourcc: str) -> np.ndarray | RawFrame:
    if fourcc == "RGB3":
        return rgb
    height, width = rgb.shape[:2]
    if (width | height) % 2:
        raise WildfireError(f"{fourcc} needs an even width and height, got {width}x{height}.")
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    chroma = planes[height:].reshape(2, -1).T.reshape(height // 2, width)
    luma = planes[:height]
    content = (
        np.vstack([luma, chroma]) if fourcc == "NV12" else np.dstack([luma, chroma.repeat(2, 0)])
    )
    return RawFrame(content, fourcc, (width, height))


def read_first_pairs(feed: Feed) -> list[FramePair]:
    """Decode the first complete pairs in advance, so that disk and codec time is excluded."""
    with feed:
        pairs = list(islice(feed, _MAX_FILE_PAIRS))
    complete = [pair for pair in pairs if not (pair.error_messages or pair.flags)]
    cameras: tuple[CameraName, ...] = ("rgb", "tir") if feed.cameras == "both" else (feed.cameras,)
    if complete := [pair for pair in complete if all(map(pair.has_frame, cameras))]:
        return [replace(pair, raw_rgb=pair.rgb) for pair in complete]
    errors = [error for pair in pairs for error in pair.error_messages]
    raise WildfireError(
        errors[0]
        if errors
        else "None of the first frames has a matching frame from the other camera."
    )


def copy_to_frame_pool(pairs: Sequence[FramePair]) -> list[FramePair]:
    """Copy the frames into `FramePool` buffers, as a live source delivers them."""
    pool, copies = FramePool(), []
    for pair in pairs:
        rgb = pair.raw_rgb
        if isinstance(rgb, RawFrame):
            lines = pool.copy(rgb.lines)
            rgb = RawFrame(lines, rgb.code, get_image_size(rgb), lines.shape[1])
        elif rgb is not None:
            rgb = pool.copy(rgb[:])
        tir = None if pair.tir is None else pool.copy(pair.tir)
        copies.append(replace(pair, raw_rgb=rgb, tir=tir))
    return copies


def describe_pair(pair: FramePair) -> str:
    """Describe the formats and sizes of `pair`, as in "NV12 1920x1080 and thermal 640x512"."""
    parts = []
    if pair.raw_rgb is not None:
        pixel_format = pair.raw_rgb.code if isinstance(pair.raw_rgb, RawFrame) else "RGB"
        parts.append("{} {}x{}".format(pixel_format, *get_image_size(pair.raw_rgb)))
    if pair.tir is not None:
        parts.append("thermal {}x{}".format(*get_image_size(pair.tir)))
    return " and ".join(parts)


class LoopedFeed(Feed):
    """A live feed that repeats `pairs` at `rate_hz`, and drops those the consumer is late for."""

    is_live = True

    def __init__(self, pairs: Sequence[FramePair], rate_hz: float) -> None:
        cameras = get_camera_combination(pairs[0].has_frame("rgb"), pairs[0].has_frame("tir"))
        super().__init__(
            self._generate_pairs(pairs, NS_PER_S / rate_hz), cameras, None, rate_hz, iter(())
        )
        self._dropped_count = 0

    def get_frame_counts(self) -> dict[str, dict[str, int]]:
        """Return the number of dropped frames."""
        return {self.cameras: {"dropped": self._dropped_count}}

    def _generate_pairs(self, pairs: Sequence[FramePair], period_ns: float) -> Iterator[FramePair]:
        start_ns, index = time.monotonic_ns(), 0
        while True:
            newest = max(index, int((time.monotonic_ns() - start_ns) / period_ns))
            self._dropped_count += newest - index
            due_ns, index = start_ns + round(newest * period_ns), newest + 1
            pair = pairs[newest % len(pairs)]
            pair = replace(pair, name=f"{newest:06d}", captured_ns=due_ns)
            time.sleep(max(0, due_ns - time.monotonic_ns()) / NS_PER_S)
            yield pair
