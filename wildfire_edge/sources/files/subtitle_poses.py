"""Read poses from the subtitles that DJI and Autel aircraft record with each video."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.pose import Attitude, NoPose, Pose, is_valid_position
from wildfire_edge.sources.files.digital_zoom import ZoomedPose
from wildfire_edge.sources.files.subtitle_cues import Cue, parse_cue_datetime, read_subtitle_file

_MAX_CUE_GAP_S = 1.5  # The slowest aircraft write one cue per second.
_MAX_HOLD_S = 0.1  # How long a cue's pose stays valid without interpolation.
_MAX_ROTATION_STEP_DEG = 20.0
_METERS_PER_DEGREE = 111_000  # Approximate; used only for error estimates.
_FILM_WIDTH_MM = 35.0  # 35 mm equivalent frame width: 34.6 for a 4:3 sensor, 36 for 3:2.
_MIN_EQUIVALENT_FOCAL_MM = 15  # Smaller values are physical focal lengths.

_NUMBER = r"[-+]?\d{1,9}(?:\.\d{1,20})?"
_TRIPLE = rf"\s*\(\s*({_NUMBER})[^,\d]*,\s*({_NUMBER})[^,\d]*,\s*({_NUMBER})([^)\d]*)\)"
# The lookahead rejects a number at the end of the file, which may be truncated.
_FIELD = re.compile(rf"\b([A-Za-z_]{{1,20}})(?:\s?:\s?|[^\S\n])({_NUMBER})(?=[^\d.])")
_GPS, _GIMBAL = re.compile(rf"GPS{_TRIPLE}"), re.compile(rf"G\.PRY{_TRIPLE}")
_HOME = re.compile(rf"HOME\s?\(({_NUMBER}),\s?({_NUMBER})")
# Autel writes unsigned coordinates after their hemispheres: GPS(W: 97.62, N: 30.21, 161).
_HEMISPHERE_POSITION = re.compile(
    rf"(GPS|HOME)\s?\(([EW]):\s?({_NUMBER}),\s?([NS]):\s?({_NUMBER})(?:,\s?({_NUMBER}))?[^)\d]?\)"
)
_ZOOM = re.compile(rf"dzoom(?:_ratio)?\s?:\s?({_NUMBER})(?=[^\d.])")
_UNZOOMED_RATIOS = {0, 1, 10_000}  # Older aircraft write the ratio times 10000.


class SubtitlePoses:
    """A video's poses. Cues are parsed on demand, because a long flight has 100,000 of them.

    The constructor raises WildfireError, naming `path`, if no cue has a position.
    """

    def __init__(self, cues: Iterable[Cue], path: Path) -> None:
        sorted_cues = sorted(cues, key=lambda cue: cue.start_s)
        self._starts_s = [cue.start_s for cue in sorted_cues]
        self._cues = [cue.text for cue in sorted_cues]
        if not any(map(_parse_pose, self._cues)):
            raise WildfireError(
                f"Expected DJI or Autel subtitles with a latitude and longitude; {path} has none. "
                "Record with video captions on and a GPS fix."
            )

    @classmethod
    def read_file(cls, path: Path) -> "SubtitlePoses":
        """Read an SRT or ASS file."""
        return cls(read_subtitle_file(path), path)

    @cached_property
    def has_zoom_changes(self) -> bool:
        """Whether the digital zoom ratio differs between cues."""
        return len({tuple(_ZOOM.findall(cue)) for cue in self._cues} - {()}) > 1

    def interpolate_pose(self, time_s: float) -> Pose | NoPose:
        """Interpolate the pose at `time_s` seconds after the video's first frame."""
        starts_s = self._starts_s
        if not starts_s[0] - _MAX_HOLD_S <= time_s <= starts_s[-1] + _MAX_HOLD_S:
            return NoPose("the frame is before the SRT file's first line or after its last")
        index = max(bisect_right(starts_s, time_s) - 1, 0)
        next_index = min(index + 1, len(starts_s) - 1)
        before, after = _parse_pose(self._cues[index]), _parse_pose(self._cues[next_index])
        gap_s, elapsed_s = starts_s[next_index] - starts_s[index], max(time_s - starts_s[index], 0)
        if before and after and 0 < gap_s <= _MAX_CUE_GAP_S:
            return _interpolate_pose(before, after, elapsed_s / gap_s, gap_s)
        if before and elapsed_s <= _MAX_HOLD_S:
            return before
        return NoPose("the SRT file has no position for the frame's timestamp")


def _parse_pose(cue: str) -> Pose | None:
    fields = {key.lower(): value for key, value in _FIELD.findall(cue)}
    latitude, longitude = fields.get("latitude"), fields.get("longitude", fields.get("longtitude"))
    home = match.group(2, 1) if (match := _HOME.search(cue)) else None
    if gps := _GPS.search(cue):
        # A Matrice writes GPS(lat, lon, <altitude>M); others write GPS(lon, lat, <satellites>).
        is_latitude_first = "M" in gps[4].upper()
        latitude, longitude = gps.group(1, 2) if is_latitude_first else gps.group(2, 1)
        home = None if is_latitude_first else home
    for label, east_west, x, north_south, y, altitude in _HEMISPHERE_POSITION.findall(cue):
        position = _apply_hemisphere(y, north_south), _apply_hemisphere(x, east_west)
        if label == "HOME":
            home = position
        else:
            latitude, longitude = position
            fields |= {"abs_alt": altitude} if altitude else {}
    if not (latitude and longitude and is_valid_position(float(latitude), float(longitude))):
        return None
    home_deg = (float(home[0]), float(home[1])) if home else (0, 0)
    takeoff_deg = home_deg if is_valid_position(*home_deg) else (None, None)

    def get_first_field(*keys: str) -> float | None:
        return next((float(fields[key]) for key in keys if key in fields), None)

    yaw, pitch, roll = (get_first_field(f"gb_{angle}") for angle in ("yaw", "pitch", "roll"))
    if gimbal := _GIMBAL.search(cue):
        pitch, roll, yaw = map(float, gimbal.group(1, 2, 3))
    has_attitude = yaw is not None and pitch is not None
    decimal_places = max(len(text.partition(".")[2]) for text in (latitude, longitude))
    is_zoomed = not _UNZOOMED_RATIOS.issuperset(map(float, _ZOOM.findall(cue)))
    return (ZoomedPose if is_zoomed else Pose)(
        "srt",
        float(latitude),
        float(longitude),
        above_takeoff_m=get_first_field("rel_alt", "barometer", "h"),
        above_sea_m=get_first_field("abs_alt", "altitude"),
        attitude=Attitude(yaw or 0, pitch or 0, roll or 0, "gimbal") if has_attitude else None,
        time=parse_cue_datetime(cue),
        position_error_m=_METERS_PER_DEGREE * 10.0**-decimal_places / 2,
        fov_deg=None if is_zoomed else _compute_fov_deg(fields.get("focal_len", "0")),
        takeoff_latitude_deg=takeoff_deg[0],
        takeoff_longitude_deg=takeoff_deg[1],
    )


def _apply_hemisphere(degrees: str, hemisphere: str) -> str:
    return ("-" if hemisphere in "SW" else "") + degrees.lstrip("+-")


def _compute_fov_deg(focal_length: str) -> float | None:
    """Return the horizontal field of view, or None if it is unknown."""
    # Older aircraft write the focal length in units of 0.1 mm.
    focal_mm = float(focal_length) / (1 if "." in focal_length else 10)
    if focal_mm < _MIN_EQUIVALENT_FOCAL_MM:
        return None
    return math.degrees(2 * math.atan(_FILM_WIDTH_MM / 2 / focal_mm))


def _interpolate_pose(before: Pose, after: Pose, fraction: float, gap_s: float) -> Pose | NoPose:
    def interpolate_altitude(start_m: float | None, end_m: float | None) -> float | None:
        return None if start_m is None or end_m is None else start_m + fraction * (end_m - start_m)

    def get_angles_deg(pose: Pose) -> list[float]:
        attitude = pose.attitude or Attitude(0, 0, 0, "gimbal")
        position = [pose.latitude_deg, pose.longitude_deg]
        return [*position, attitude.yaw_deg, attitude.pitch_deg, attitude.roll_deg]

    deltas = (np.subtract(get_angles_deg(after), get_angles_deg(before)) + 180) % 360 - 180
    has_attitude = before.attitude and after.attitude
    if has_attitude and np.abs(deltas[2:]).max() > _MAX_ROTATION_STEP_DEG:
        return NoPose("the camera turned too far between two lines of the SRT file")
    latitude, longitude, yaw, pitch, roll = (
        (get_angles_deg(before) + fraction * deltas + 180) % 360 - 180
    ).tolist()
    # The sampling time within a cue is unknown, so half the distance adds to the position error.
    east_deg = deltas[1] * math.cos(math.radians(latitude))
    distance_m = _METERS_PER_DEGREE * math.hypot(deltas[0], east_deg)
    return replace(
        after if fraction and isinstance(after, ZoomedPose) else before,
        latitude_deg=latitude,
        longitude_deg=longitude,
        above_takeoff_m=interpolate_altitude(before.above_takeoff_m, after.above_takeoff_m),
        above_sea_m=interpolate_altitude(before.above_sea_m, after.above_sea_m),
        attitude=Attitude(yaw, pitch, roll, "gimbal") if has_attitude else None,
        time=before.time and before.time + timedelta(seconds=fraction * gap_s),
        position_error_m=math.hypot(before.position_error_m or 0, distance_m / 2),
    )
