"""A short simulated flight, written as DJI subtitles and geotagged photos."""

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from wildfire_edge.simulation import SimulatedCamera, SimulatedPose
from wildfire_edge.simulation.navigation import Site

SITE = Site()
CAMERA = SimulatedCamera((160, 128), 47.3)  # The field of view of a 40 mm equivalent lens.
FIRE_POSITION_M = (12, -7)
FRAME_SPACING_M = 5
GIMBAL_ANGLES = "[gb_yaw: 30.0 gb_pitch: -85.0 gb_roll: 0.0]"


def get_pose(index):
    return SimulatedPose(FRAME_SPACING_M * index, 0, 100, 30, -85)


def render_celsius(index):
    pose = get_pose(index)
    rays = CAMERA.compute_rays(pose)
    east, north = np.moveaxis(rays[..., :2] * 100 / -rays[..., 2:], -1, 0)
    is_fire = np.hypot(east + pose.east_m - FIRE_POSITION_M[0], north - FIRE_POSITION_M[1]) < 3
    return np.where(is_fire, 300, np.random.default_rng(index).normal(20, 2, is_fire.shape))


def format_cue(index, rate_hz=10, angles=GIMBAL_ANGLES, site=SITE):
    pose = site.to_geodetic_pose(get_pose(index), 0)
    start, end = (f"00:00:{n / rate_hz:06.3f}".replace(".", ",") for n in (index, index + 1))
    return (
        f'{index + 1}\n{start} --> {end}\n<font size="28">FrameCnt: {index}\n'
        f"2026-08-01 12:00:{index / rate_hz:06.3f}\n[focal_len: 40.00] [dzoom_ratio: 1.00], "
        f"[latitude: {pose.latitude_deg:.6f}] [longitude: {pose.longitude_deg:.6f}] "
        f"[rel_alt: 100.000 abs_alt: 912.500] {angles} </font>\n\n"
    )


def write_photo(path, index):
    pose = SITE.to_geodetic_pose(get_pose(index), 0)
    exif = Image.Exif()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: (44, 12, 0),
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: (121, 53, (-pose.longitude_deg - 121) * 3600 - 53 * 60),
    }
    exif[IFD.Exif] = {Base.FocalLengthIn35mmFilm: 24, Base.DateTimeOriginal: "2026:08:01 12:00:00"}
    xmp = (
        b'http://ns.adobe.com/xap/1.0/\0<rdf:Description drone-dji:RelativeAltitude="+100.0" '
        b"drone-dji:GimbalYawDegree='+30.00'><drone-dji:GimbalPitchDegree>-85</drone-dji:"
        b"GimbalPitchDegree></rdf:Description>"
    )
    app1_segment = b"\xff\xe1" + (len(xmp) + 2).to_bytes(2, "big") + xmp
    pixels = np.random.default_rng(index).integers(0, 120, (120, 160, 3), np.uint8)
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif, extra=app1_segment)
