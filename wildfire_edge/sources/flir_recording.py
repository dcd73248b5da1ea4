"""Read a FLIR SEQ or CSQ recording as a sequence of frames in °C."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.imaging.flir_sequence import FlirFrameEntry, index_flir_sequence
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence

_DEFAULT_PERIOD_S = 1 / 30


def open_flir_recording(path: Path, camera: CameraName) -> FrameSequence:
    """Open a recording as a FrameSequence with timestamps relative to its first frame.

    Raise WildfireError if `camera` is not thermal. A corrupt frame raises FrameError from its
    `decode()`.
    """
    if camera != "tir":
        raise WildfireError(
            f"Expected a color video; {path} is a FLIR thermal recording. Check that `rgb` and "
            "`tir` are not swapped."
        )
    entries = index_flir_sequence(path) or [None]
    times_s = [entry.unix_s for entry in entries if entry and entry.unix_s]
    intervals_s = [later - earlier for earlier, later in pairwise(times_s) if later > earlier]
    period_s = median(intervals_s) if intervals_s else _DEFAULT_PERIOD_S
    return FrameSequence(_build_frames(path, entries, period_s), 1 / period_s, len(entries))


def _build_frames(
    path: Path, entries: list[FlirFrameEntry | None], period_s: float
) -> Iterator[Frame]:
    origin_s, previous_s = None, -period_s
    for entry in entries:
        time_s = previous_s + period_s
        if entry and entry.unix_s:
            if origin_s is None or entry.unix_s - origin_s <= previous_s:  # The clock was reset.
                origin_s = entry.unix_s - time_s
            time_s = entry.unix_s - origin_s
        yield Frame(round(time_s * NS_PER_S), partial(_decode_entry, path, entry, time_s))
        previous_s = time_s


def _decode_entry(path: Path, entry: FlirFrameEntry | None, time_s: float) -> np.ndarray:
    if entry is None:
        raise FrameError("tir", f"{path} is damaged at {time_s:.1f} s: a frame is incomplete.")
    try:
        return entry.read_celsius(path)
    except (OSError, ValueError) as error:
        raise FrameError("tir", f"Cannot read {path} at {time_s:.1f} s: {error}.") from error
