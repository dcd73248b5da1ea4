"""Read a photo's pose, capture time and field of view from its XMP and EXIF metadata."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from wildfire_edge.core.pose import Attitude, NoPose, Pose, is_valid_position
from wildfire_edge.imaging.file_probe import TABLE_SUFFIXES
from wildfire_edge.imaging.image_validation import DECODE_ERRORS, open_for_metadata
from wildfire_edge.sources.files.digital_zoom import ZoomedPose
from wildfire_edge.sources.files.xmp import XmpPacket

_FILM_DIAGONAL_MM = math.hypot(36, 24)
_AXES = ("Yaw", "Pitch", "Roll")
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


def read_photo_pose(path: Path) -> Pose | NoPose:
    """Read the pose from the metadata of `path`, without decoding any pixels."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        return NoPose("the image holds no position")
    try:
        with open_for_metadata(path) as image:
            return _parse_pose(image)
    except DECODE_ERRORS:
        return NoPose("the image's metadata cannot be read")


def read_photo_fov_deg(path: Path) -> float | None:
    """Read the horizontal field of view of the upright image. Return None if it is unknown."""
    try:
        with open_for_metadata(path) as image:
            # Reading a PNG's EXIF can decode all of its pixels.
            return None if image.format == "PNG" else _compute_fov_deg(image, XmpPacket(image))
    except DECODE_ERRORS:
        return None


def _parse_pose(image: Image.Image) -> Pose | NoPose:
    exif = image.getexif()
    gps, tags, xmp = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif), XmpPacket(image)
    latitude = _parse_first_float(
        xmp.get("GpsLatitude"), _parse_coordinate(gps, GPS.GPSLatitude, GPS.GPSLatitudeRef)
    )
    longitude = _parse_first_float(
        xmp.get("GpsLongitude"), _parse_coordinate(gps, GPS.GPSLongitude, GPS.GPSLongitudeRef)
    )
    if latitude is None or longitude is None or not is_valid_position(latitude, longitude):
        return NoPose("the image holds no position")
    if xmp.get("GpsStatus") == "Invalid" or gps.get(GPS.GPSStatus) == "V":
        return NoPose("the image was taken without a GPS fix")
    if exif.get(Base.Orientation, 1) > 1:
        return NoPose("the image is rotated by its EXIF orientation, so its top edge is unknown")

    altitude_m = _parse_first_float(gps.get(GPS.GPSAltitude))
    if altitude_m and gps.get(GPS.GPSAltitudeRef) in (1, b"\x01"):
        altitude_m = -altitude_m
    laser_range_m = _parse_first_float(xmp.get("LRFTargetDistance")) or 0
    has_laser_range = xmp.get("LRFStatus") == "Normal" and laser_range_m > 0
    return (ZoomedPose if _is_zoomed(tags) else Pose)(
        "xmp",
        latitude,
        longitude,
        above_takeoff_m=_parse_first_float(
            *map(xmp.get, ("RelativeAltitude", "AboveGroundAltitude", "MAVRelativeAltitude"))
        ),
        above_sea_m=_parse_first_float(xmp.get("AbsoluteAltitude"), altitude_m),
        attitude=_parse_attitude(xmp),
        time=_parse_capture_time(tags, xmp),
        fov_deg=_compute_fov_deg(image, xmp),
        laser_range_m=laser_range_m if has_laser_range else None,
    )


def _parse_attitude(xmp: XmpPacket) -> Attitude | None:
    def parse_angles(values: Iterable[str | None]) -> tuple[float, float, float] | None:
        yaw, pitch, roll = map(_parse_first_float, values)
        return None if yaw is None or pitch is None else (yaw, pitch, roll or 0)

    if angles := (
        parse_angles(xmp.get(f"Gimbal{axis}Degree") for axis in _AXES)  # DJI and Autel
        or parse_angles(xmp.get(f"Camera{axis}Degree") for axis in _AXES)  # Parrot
        or parse_angles(map(xmp.get_struct("CameraOrientationNED").get, _AXES))  # Skydio
    ):
        return Attitude(*angles, "gimbal")
    # A FLIR camera copies the autopilot's attitude, and writes zeros if it has no connection.
    angles = parse_angles(xmp.get(f"MAV{axis}") for axis in _AXES)
    return Attitude(*angles, "airframe") if angles and any(angles) else None


def _parse_first_float(*candidates: Any) -> float | None:
    """Return the first candidate that is a finite number or an XMP rational, or None."""
    for candidate in candidates:
        with suppress(TypeError, ValueError, ZeroDivisionError):
            numerator, _, denominator = str(candidate).partition("/")
            if math.isfinite(number := float(numerator) / float(denominator or 1)):
                return number
    return None


def _parse_coordinate(gps: dict[int, Any], value_tag: int, hemisphere_tag: int) -> float | None:
    """Convert EXIF degrees, minutes and seconds to signed decimal degrees."""
    if value_tag not in gps or hemisphere_tag not in gps:
        return None
    degrees = sum(float(value) / 60**index for index, value in enumerate(gps[value_tag]))
    return -degrees if gps[hemisphere_tag][:1] in ("S", "W") else degrees


def _parse_capture_time(tags: dict[int, Any], xmp: XmpPacket) -> datetime | None:
    """Return EXIF DateTimeOriginal, timezone-aware if EXIF or XMP has a UTC offset."""
    utc_offset = re.search(
        r"[+-]\d\d:\d\d$", f"{xmp.get('CreateDate')}{tags.get(Base.OffsetTimeOriginal, '')}"
    )
    subseconds = str(tags.get(Base.SubsecTimeOriginal, "")).strip("\0 ")[:6] or "0"
    text = f"{tags.get(Base.DateTimeOriginal)}.{subseconds}{utc_offset[0] if utc_offset else ''}"
    with suppress(ValueError):
        return datetime.strptime(text, "%Y:%m:%d %H:%M:%S.%f" + "%z" * bool(utc_offset))
    return None


def _is_zoomed(tags: dict[int, Any]) -> bool:
    return (_parse_first_float(tags.get(Base.DigitalZoomRatio)) or 1) != 1


def _compute_fov_deg(image: Image.Image, xmp: XmpPacket) -> float | None:
    """Return the upright image's horizontal field of view, or None if unknown or zoomed."""
    exif, (width, height) = image.getexif(), image.size
    tags = exif.get_ifd(IFD.Exif)
    if _is_zoomed(tags):
        return None
    # Skydio's calibration is in pixels, so it is valid only while it is centered on the image.
    focal_px = _parse_first_float(xmp.get_struct("CalibratedFocalLength").get("X"))
    center_px = _parse_first_float(xmp.get_struct("CalibratedOpticalCenter").get("X")) or 0
    if not (focal_px and math.isclose(2 * center_px, width, rel_tol=0.1)):
        # An aspect ratio wider than 3:2 is a full-width crop of the sensor.
        width_mm = min(_FILM_DIAGONAL_MM * width / math.hypot(width, height), 36)
        focal_mm = _parse_first_float(tags.get(Base.FocalLengthIn35mmFilm)) or 0
        focal_px = focal_mm * width / width_mm
    side_px = height if exif.get(Base.Orientation) in _TRANSPOSED_ORIENTATIONS else width
    return math.degrees(2 * math.atan(side_px / 2 / focal_px)) if focal_px > 0 else None
