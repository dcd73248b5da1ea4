"""Simulated memory cards: photos and videos of one fire, with each manufacturer's metadata."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tests.support.file_poses import SITE, format_cue, get_pose, render_celsius
from tests.support.helpers import write_video

START_TIME = datetime(2026, 8, 1, 12)
DJI_XMP = (
    '<rdf:Description drone-dji:RelativeAltitude="+100.0" drone-dji:GimbalYawDegree="+30.00" '
    'drone-dji:GimbalPitchDegree="-85.00" drone-dji:GimbalRollDegree="+0.00"/>'
)
PARROT_XMP = (
    "<rdf:Description><Camera:Pitch>5</Camera:Pitch>"
    "<Camera:AboveGroundAltitude>6553600/65536</Camera:AboveGroundAltitude>"
    "<drone-parrot:DroneYawDegree>75</drone-parrot:DroneYawDegree>"
    "<drone-parrot:CameraRollDegree>0</drone-parrot:CameraRollDegree>"
    "<drone-parrot:CameraPitchDegree>-85</drone-parrot:CameraPitchDegree>"
    "<drone-parrot:CameraYawDegree>30</drone-parrot:CameraYawDegree></rdf:Description>"
)


def format_skydio_xmp(source, *, as_attributes=False):
    """Return XMP in which other structures, before and after the camera's, reuse its fields."""

    def format_struct(name, **fields):
        if as_attributes:
            attributes = " ".join(f'drone-skydio:{key}="{fields[key]}"' for key in fields)
            return f"<drone-skydio:{name} {attributes}/>"
        elements = "".join(
            f"<drone-skydio:{key}>{value}</drone-skydio:{key}>" for key, value in fields.items()
        )
        return f'<drone-skydio:{name} rdf:parseType="Resource">{elements}</drone-skydio:{name}>'

    return (
        f'<rdf:Description drone-skydio:CameraSource="{source}" '
        'drone-skydio:RelativeAltitude="100">'
        + format_struct("VehicleOrientationNED", Roll=3, Pitch=-8, Yaw=75)
        + format_struct("CameraOrientationNED", Roll=0, Pitch=-85, Yaw=30)
        + format_struct("CameraOrientationFLU", Roll=0, Pitch=85, Yaw=-12)
        + "</rdf:Description>"
    )


@cache
def render_rgb(size=(160, 128)):
    """Return textured green ground."""
    noise = np.random.default_rng(0).integers(0, 60, (size[1] // 4, size[0] // 4, 3), np.uint8)
    return np.array(Image.fromarray(noise + np.uint8([40, 90, 30])).resize(size))


def render_palette(index):
    """Return the white-hot image of `render_celsius`."""
    return np.clip(render_celsius(index) * 4, 0, 255).astype(np.uint8)


def write_tagged_image(path, pixels, index, xmp=DJI_XMP, make="DJI", time_s=None, **exif_tags):
    """Write a JPEG or TIFF with the position, time and field of view of the frame at `index`."""
    pose = SITE.to_geodetic_pose(get_pose(index), 0)
    time = START_TIME + timedelta(seconds=3 * index if time_s is None else time_s)
    exif = Image.Exif()
    exif[Base.Make] = make
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: (44, 12, 0),
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: (121, 53, (-pose.longitude_deg - 121) * 3600 - 53 * 60),
    }
    exif[IFD.Exif] = {
        Base.FocalLengthIn35mmFilm: 39,
        Base.DateTimeOriginal: f"{time:%Y:%m:%d %H:%M:%S}",
        **{Base[name]: value for name, value in exif_tags.items()},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in (".tif", ".tiff"):
        exif[Base.XMLPacket] = xmp.encode()
        Image.fromarray(pixels).save(path, exif=exif.tobytes())
    else:
        packet = b"http://ns.adobe.com/xap/1.0/\0" + xmp.encode()
        app1_segment = b"\xff\xe1" + (len(packet) + 2).to_bytes(2, "big") + packet
        Image.fromarray(pixels).save(path, exif=exif, extra=app1_segment, quality=90)


def write_dji_pair(directory, number, index):
    """Write a wide photo, and a thermal TIFF in °C as DJI's converter does."""
    write_tagged_image(directory / f"DJI_{number:04d}_W.JPG", render_rgb(), index)
    celsius = render_celsius(index).astype(np.float32)
    write_tagged_image(directory / f"DJI_{number:04d}_T.TIFF", celsius, index)


def write_thermal_video(path, indices, *, has_sidecar=True):
    """Write a 10 Hz white-hot video of the frames at `indices`, and its DJI subtitles."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [np.dstack([render_palette(index)] * 3) for index in indices]
    write_video(path, frames, 10, codec="libx264")
    if has_sidecar:
        path.with_suffix(".SRT").write_text("".join(format_video_cues(indices)))


def format_video_cues(indices):
    """Yield one SRT cue per frame at 10 Hz, with the pose of each of `indices`."""
    for frame_index, index in enumerate(indices):
        start, end = (
            f"00:{n // 600:02d}:{n % 600 / 10:06.3f}".replace(".", ",")
            for n in (frame_index, frame_index + 1)
        )
        text = format_cue(index).split("\n", 2)[2]
        yield f"{frame_index + 1}\n{start} --> {end}\n{text}"
