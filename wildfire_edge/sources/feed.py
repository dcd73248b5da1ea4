"""The Feed base class and its synchronization settings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import Frame, FramePair
from wildfire_edge.core.manifest import Cameras, Manifest, get_camera_combination
from wildfire_edge.core.pose import Ground, PoseErrors, PoseProvider
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.sync.live_synchronizer import DEFAULT_MAX_WAIT_MS
from wildfire_edge.sources.sync.offline_synchronizer import (
    FrameSequence,
    interleave_sequences,
    pair_sequences,
)
from wildfire_edge.sources.sync.pair_builder import DEFAULT_MAX_SKEW_MS

MAX_WAIT_LIMIT_MS = 1000
FeedT = TypeVar("FeedT", bound="Feed")

MIN_SEQUENCE_RATE_HZ = 4.0
"""Images at a lower rate are independent photos, and are not tracked."""


@dataclass(frozen=True)
class Pairing:
    """How a feed synchronizes RGB and thermal frames. An invalid value raises WildfireError."""

    max_skew_ms: float = DEFAULT_MAX_SKEW_MS
    """Frames whose capture times differ by more than this are not fused."""
    max_wait_ms: float = DEFAULT_MAX_WAIT_MS
    """The maximum time for which a live frame waits for the other camera's."""
    folders_by: Literal["auto", "name", "time"] = "auto"
    """How image directories are paired. "auto": by name, unless the names are differing times."""
    paced: bool = False
    """Play files in real time, as a live feed."""
    stills_hz: float = 10.0
    """With `paced`, the frame rate of images that have no timestamps."""

    def __post_init__(self) -> None:
        # Each comparison is False for NaN, which would otherwise disable the limit.
        if not (isinstance(self.max_skew_ms, Real) and 0 <= self.max_skew_ms < math.inf):
            raise WildfireError(f"`max_skew_ms` must be finite and >= 0, got {self.max_skew_ms!r}.")
        if not (isinstance(self.max_wait_ms, Real) and 0 <= self.max_wait_ms <= MAX_WAIT_LIMIT_MS):
            raise WildfireError(
                f"`max_wait_ms` must be from 0 to {MAX_WAIT_LIMIT_MS}, got {self.max_wait_ms!r}."
            )
        if not (isinstance(self.stills_hz, Real) and 0 < self.stills_hz < math.inf):
            raise WildfireError(f"`stills_hz` must be finite and > 0, got {self.stills_hz!r}.")
        if self.folders_by not in ("auto", "name", "time"):
            raise WildfireError(
                f"folders_by must be 'auto', 'name' or 'time', got {self.folders_by!r}."
            )


def resolve_feed_settings(
    rig: Rig | str | Path | None, pairing: Pairing | None
) -> tuple[Rig, Pairing]:
    """Validate a feed's `rig` and `pairing` arguments, load a rig file and apply the defaults."""
    if not isinstance(rig, Rig | str | Path | None):
        raise WildfireError(f"`rig` must be a Rig, a path or None, got {type(rig).__name__}.")
    if not isinstance(pairing, Pairing | None):
        raise WildfireError(f"pairing must be a Pairing or None, got {type(pairing).__name__}.")
    return Rig.load(rig) if isinstance(rig, str | Path) else rig or Rig(), pairing or Pairing()


@dataclass(frozen=True)
class GeolocationSettings:
    """The arguments of a feed's default `Locator`."""

    ground: Ground = Ground()  # noqa: RUF009
    pose_errors: PoseErrors = PoseErrors()  # noqa: RUF009
    heading_deg: float | None = None


@dataclass(frozen=True)
class SkippedFile:
    """A file or directory of a memory card that is not analyzed."""

    path: Path
    """The path relative to the card's root directory."""
    reason: str
    """User-facing text that is equal for files of one kind, so that they can be grouped."""


class Feed:
    """A stream of synchronized frame pairs. Iterate over it once, inside a `with` block.

    Args:
        length: The number of pairs, if known.
        rate_hz: The nominal frame rate. None for still images.
        unpaired: An alternative to `pairs`, for calibration: each frame with its camera's name
            and its corrected timestamp. Only a frame sequence has one.
    """

    is_live = False
    """Whether frames arrive in real time, and are dropped if the consumer is slow."""
    is_realtime_capture = False
    """Whether cameras are capturing the frames now. False for a paced file, which has `is_live`.

    Only such a feed may raise real alerts or use the aircraft's current pose.
    """
    is_replay = False
    """Whether the frames come from a recording, and so include the cameras' failures."""
    is_card = False
    """Whether the frames come from a memory card's photos and videos, each with its own state."""
    is_closed = False
    rig: Rig | None = None
    """The rig that the frames were cropped and synchronized with, if any."""
    pose_provider: PoseProvider | None = None
    """The provider of the poses that come with the frames, if any."""
    geolocation = GeolocationSettings()
    sensitivity: Mapping[str, Any] = MappingProxyType({})
    """The Segmenter arguments that the frames were recorded with, such as `threshold`."""
    description = "frames supplied by the application"
    """The source, for reports. It contains no password."""
    skipped_files: tuple[SkippedFile, ...] = ()

    def __init__(
        self,
        pairs: Iterator[FramePair],
        cameras: Cameras,
        length: int | None,
        rate_hz: float | None,
        unpaired_frames: Iterator[tuple[CameraName, Frame]] | None = None,
    ) -> None:
        self._pairs, self.cameras, self.length = pairs, cameras, length
        self.rate_hz, self.unpaired_frames = rate_hz, unpaired_frames

    @property
    def is_frame_sequence(self) -> bool:
        """Whether consecutive frames are close enough in time for tracking, unlike photos."""
        return self.unpaired_frames is not None

    @property
    def is_still_images(self) -> bool:
        """Whether the frames are image files with no frame rate, each of which gets an overlay."""
        return self.rate_hz is None

    def __iter__(self) -> Iterator[FramePair]:
        return self._pairs

    def get_frame_counts(self) -> dict[str, dict[str, int]]:
        """Return each live camera's frame counts by outcome, such as "used" and "dropped"."""
        return {}

    def describe_model_change(self, manifest: Manifest) -> str | None:
        """Return a warning if the frames were recorded with another model than `manifest`."""
        return None

    def close(self) -> bool:
        """End the feed, and return whether all of its sources have stopped."""
        self._pairs, self.is_closed = iter(()), True
        return True

    def __enter__(self: FeedT) -> FeedT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def create_sequence_pair_feed(
    rgb: FrameSequence | None,
    tir: FrameSequence | None,
    rig: Rig,
    pairing: Pairing,
    *,
    decodes_in_parallel: bool = False,
) -> Feed:
    """Create a feed that pairs timestamped frame sequences at the slower one's rate.

    `decodes_in_parallel` needs frames whose `decode` is thread-safe and independent of the others.
    """
    slower = min(filter(None, (tir, rgb)), key=lambda sequence: sequence.rate_hz)
    pairs = pair_sequences(rgb, tir, rig, pairing.max_skew_ms, in_parallel=decodes_in_parallel)
    unpaired = interleave_sequences(rgb, tir, rig)
    return Feed(pairs, get_camera_combination(rgb, tir), slower.length, slower.rate_hz, unpaired)
