"""Poses from each manufacturer's photo metadata and subtitles."""

from pathlib import Path

import av
import pytest

from tests.support.file_poses import SITE, format_cue
from tests.support.memory_cards import (
    DJI_XMP,
    PARROT_XMP,
    format_skydio_xmp,
    render_palette,
    render_rgb,
    write_tagged_image,
    write_thermal_video,
)
from wildfire_edge import Attitude, NoPose, Rig, open_feed
from wildfire_edge.core.lens import Lens
from wildfire_edge.sources.files.exif_pose import read_photo_fov_deg, read_photo_pose
from wildfire_edge.sources.files.subtitle_poses import SubtitlePoses

PHOTO, VIDEO = Path("a.jpg"), Path("DJI_0001_T.MP4")


def read_poses(**arguments):
    feed = open_feed(**arguments)
    return [feed.pose_provider(pair) for pair in feed]


@pytest.mark.parametrize(
    "xmp",
    [
        DJI_XMP,
        DJI_XMP.replace("drone-dji:", "drone:"),
        PARROT_XMP,
        format_skydio_xmp("COLOR"),
        format_skydio_xmp("COLOR", as_attributes=True),
    ],
    ids=["dji", "autel", "parrot", "skydio elements", "skydio attributes"],
)
def test_photo_pose_has_the_cameras_angles_and_height(xmp):
    write_tagged_image(PHOTO, render_rgb(), 0, xmp)
    pose = read_photo_pose(PHOTO)
    assert pose.attitude == Attitude(30, -85, 0, "gimbal")
    assert pose.above_takeoff_m == 100


@pytest.mark.parametrize(
    ("yaw", "expected"), [("9050/100", Attitude(90.5, 0, 0, "airframe")), ("0/100", None)]
)
def test_flir_photo_has_the_airframes_attitude_unless_it_is_all_zero(yaw, expected):
    fields = {"Yaw": yaw, "Pitch": "0/100", "Roll": "0/100", "RelativeAltitude": "80500/1000"}
    xmp = "".join(f"<FLIR:MAV{key}>{value}</FLIR:MAV{key}>" for key, value in fields.items())
    write_tagged_image(PHOTO, render_rgb(), 0, xmp)
    pose = read_photo_pose(PHOTO)
    assert (pose.attitude, pose.above_takeoff_m) == (expected, 80.5)


@pytest.mark.parametrize(("status", "expected_m"), [("Normal", 101.5), ("TooFar", None)])
def test_photo_pose_has_only_a_valid_laser_range(status, expected_m):
    tags = f' drone-dji:LRFStatus="{status}" drone-dji:LRFTargetDistance="101.5"/>'
    write_tagged_image(PHOTO, render_rgb(), 0, DJI_XMP.replace("/>", tags))
    assert read_photo_pose(PHOTO).laser_range_m == expected_m


@pytest.mark.parametrize(("center_px", "expected_deg"), [(79.5, 90), (2027.5, 46.8)])
def test_skydio_focal_length_applies_only_at_its_resolution(center_px, expected_deg):
    xmp = '<s:CalibratedFocalLength s:X="80"/>' + f'<s:CalibratedOpticalCenter s:X="{center_px}"/>'
    write_tagged_image(PHOTO, render_rgb(), 0, xmp)
    assert read_photo_fov_deg(PHOTO) == pytest.approx(expected_deg, abs=0.1)
    assert next(iter(open_feed(PHOTO))).fov_deg == (read_photo_fov_deg(PHOTO), None)


@pytest.mark.parametrize(
    ("coordinates", "expected_deg"),
    [
        ("W: 97.621475, N: 30.214199", (30.214199, -97.621475)),
        ("E: 151.2, S: 33.8", (-33.8, 151.2)),
    ],
)
def test_autel_ass_file_beside_a_video_gives_its_poses(coordinates, expected_deg):
    write_thermal_video(VIDEO, range(2), has_sidecar=False)
    text = (
        rf"HOME(W: 97.6, N: 30.2) 2026-08-01 12:00:00\NGPS({coordinates}, 161m) \NISO:105 "
        r"F-NUM:2.8\NF.PRY (1.0°, 2.0°, 75.0°), G.PRY (-85.0°, 0.0°, 30.0°)"
    )
    events = (f"Dialogue: 0,0:00:0{n}.00,0:00:0{n + 1}.00,Default,,0,0,0,,{text}" for n in (0, 1))
    VIDEO.with_suffix(".ASS").write_text("\n".join(["[Script Info]", "[Events]", *events, ""]))
    pose = read_poses(tir=VIDEO)[1]
    assert (pose.latitude_deg, pose.longitude_deg) == pytest.approx(expected_deg)
    assert (pose.takeoff_latitude_deg, pose.takeoff_longitude_deg) == (30.2, -97.6)
    assert pose.above_sea_m == 161
    assert pose.attitude == Attitude(30, -85, 0, "gimbal")


def test_subtitle_track_gives_the_same_poses_as_a_sidecar_file():
    write_thermal_video(VIDEO, range(4))
    with (
        av.open(VIDEO) as video,
        av.open(VIDEO.with_suffix(".SRT")) as subtitles,
        av.open("embedded.mkv", "w") as output,
    ):
        sources = (video, subtitles)
        streams = [output.add_stream_from_template(source.streams[0]) for source in sources]
        for source, stream in zip(sources, streams, strict=True):
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    output.mux(packet)
    assert read_poses(tir="embedded.mkv") == read_poses(tir=VIDEO)


def test_mp4_text_track_gives_poses(real_data):
    poses = read_poses(tir=real_data / "formats/failing/embedded-subtitles/DJI_0001_T.MP4")
    assert {(pose.latitude_deg, pose.longitude_deg) for pose in poses} == {(45, -120)}
    assert {pose.attitude for pose in poses} == {Attitude(0, -90, 0, "gimbal")}


@pytest.mark.parametrize(
    ("zoom_fields", "is_zoomed"),
    [
        ("[dzoom: 4.00]", True),
        ("\n\n[dzoom_ratio: 40000, delta: 0]", True),
        ("[dzoom_ratio: 2.00]", True),
        ("[dzoom: 1.00]\n\n[dzoom_ratio: 10000, delta: 0]", False),
    ],
)
def test_digitally_zoomed_cue_has_no_field_of_view(zoom_fields, is_zoomed):
    cue = format_cue(0).replace("[dzoom_ratio: 1.00]", "").replace("</font>", zoom_fields)
    Path("a.srt").write_text(cue)
    pose = SubtitlePoses.read_file(Path("a.srt")).interpolate_pose(0)
    assert (pose.fov_deg is None) == is_zoomed
    assert pose.latitude_deg == pytest.approx(SITE.latitude_deg)


def test_stated_field_of_view_does_not_apply_where_the_zoom_changes():
    write_thermal_video(VIDEO, range(4))
    sidecar, rig = VIDEO.with_suffix(".SRT"), Rig().with_camera("tir", fov_deg=47)
    zoomed_text = sidecar.read_text().replace("dzoom_ratio: 1", "dzoom_ratio: 4")
    sidecar.write_text(zoomed_text)
    assert not any(isinstance(pose, NoPose) for pose in read_poses(tir=VIDEO, rig=rig))
    sidecar.write_text(zoomed_text.replace("dzoom_ratio: 4", "dzoom_ratio: 1", 2))
    is_rejected = [isinstance(pose, NoPose) for pose in read_poses(tir=VIDEO, rig=rig)]
    assert is_rejected == [False, False, True, True]


def test_calibrated_lens_does_not_apply_to_a_zoomed_photo():
    write_tagged_image(PHOTO, render_palette(0), 0, DigitalZoomRatio=2.0)
    rig = Rig().with_camera("tir", resolution=(160, 128), lens=Lens.from_fov((160, 128), 47))
    (pose,) = read_poses(tir=PHOTO, rig=rig)
    assert "zoomed" in pose.reason
