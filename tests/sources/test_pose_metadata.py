"""Poses parsed from DJI subtitles and from the EXIF and XMP tags of photos."""

from datetime import datetime

import pytest

from tests.support.file_poses import FRAME_SPACING_M, format_cue
from tests.support.mapping import to_local_meters
from wildfire_edge import WildfireError
from wildfire_edge.core.pose import Attitude, NoPose, compute_rotation_matrix
from wildfire_edge.simulation.navigation import Site
from wildfire_edge.sources.files.exif_pose import read_photo_pose
from wildfire_edge.sources.files.subtitle_poses import SubtitlePoses


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_srt_interpolates_poses_but_not_across_gaps(tmp_path, encoding, newline):
    site = Site(10, 179.99998)
    text = "".join(
        format_cue(index, 1, f"[gb_yaw: {yaw} gb_pitch: -85.0 gb_roll: 0.0]", site)
        for index, yaw in {0: 178, 1: -176, 2: -90, 7: 0, 8: 0}.items()
    )
    truncated_length = text.rindex("[longitude:") + len("[longitude: -179.9")
    (tmp_path / "a.srt").write_text(text[:truncated_length], encoding, newline=newline)
    subtitles = SubtitlePoses.read_file(tmp_path / "a.srt")
    pose = subtitles.interpolate_pose(0.5)
    assert to_local_meters(pose.latitude_deg, pose.longitude_deg, site) == pytest.approx(
        (2.5, 0), abs=0.1
    )
    assert pose.attitude == Attitude(-179, -85, 0, "gimbal")
    assert pose.position_error_m == pytest.approx(FRAME_SPACING_M / 2, rel=0.05)
    assert "turned" in subtitles.interpolate_pose(1.5).reason
    assert all(
        isinstance(subtitles.interpolate_pose(time_s), NoPose) for time_s in (-1, 4, 7.5, 8, 20)
    )


@pytest.mark.parametrize(
    ("name", "time_s", "position", "heights_m", "angles_deg", "fov_deg", "date"),
    [
        ("MAVIC3.srt", 0, (3.41531, -3.3744), (-2.4, 0.401), None, 72.2, "2021-12-25 12:27:52.373"),
        ("air2s.srt", 0, (41.424724, 2.234156), (None, 117), None, 72.2, "2022-08-07 13:40:40.774"),
        ("broken_incomplete.SRT", 19, (-34.7383, -58.4563), (7.7, None), None, None,
         "2017-07-03 10:15:21"),
        ("matrice_300.srt", 4, (36.6146, -6.112), (4.1, None), None, None, "2022-06-21 16:06:21"),
        ("mavic_2_style.SRT", 1, (-20.2533, 149.0251), (None, None), None, None,
         "2017-08-05 14:11:52.393"),
        ("mavic_pro.SRT", 3, (-20.2533, 149.0251), (2, None), None, None, "2017-08-05 14:11:53"),
        ("p4_rtk.SRT", 0, (-34.237922, -58.851745), (85.8, None), (110.4, -24.4, 0), None, None),
    ],
)  # fmt: skip
def test_srt_parses_real_files(
    real_data, name, time_s, position, heights_m, angles_deg, fov_deg, date
):
    pose = SubtitlePoses.read_file(real_data / "formats/dji-srt" / name).interpolate_pose(time_s)
    assert (pose.latitude_deg, pose.longitude_deg) == pytest.approx(position, abs=1e-9)
    assert (pose.above_takeoff_m, pose.above_sea_m) == pytest.approx(heights_m)
    attitude = pose.attitude
    actual_angles_deg = attitude and (attitude.yaw_deg, attitude.pitch_deg, attitude.roll_deg)
    assert actual_angles_deg == pytest.approx(angles_deg)
    assert pose.fov_deg == pytest.approx(fov_deg, abs=0.1)
    assert pose.time == (date and datetime.fromisoformat(date))


@pytest.mark.parametrize("name", ["broken_empty.SRT", "mavic_air.SRT"])
def test_srt_rejects_real_files_without_a_position(real_data, name):
    with pytest.raises(WildfireError, match="has none"):
        SubtitlePoses.read_file(real_data / "formats/dji-srt" / name)


def test_h20t_optical_axis_passes_through_its_laser_rangefinder_target(real_data):
    pose = read_photo_pose(real_data / "formats/radiometric-jpeg/dji_h20t_with_pose_T.JPG")
    # The distance, position and altitude are the file's LRFTarget tags.
    north, east, down = 26.628 * compute_rotation_matrix(pose.attitude)[:, 0]
    target_m = to_local_meters(24.1827869, 55.9190216, Site(pose.latitude_deg, pose.longitude_deg))
    assert (east, north, pose.above_sea_m - down) == pytest.approx((*target_m, 343.0), abs=0.2)
    assert pose.time.isoformat() == "2025-05-30T12:15:40+04:00"
    assert pose.fov_deg == pytest.approx(32.5, abs=0.1)


def test_xt2_photo_has_a_pose_without_a_field_of_view(real_data):
    pose = read_photo_pose(real_data / "formats/radiometric-jpeg/dji_xt2.jpg")
    assert (pose.latitude_deg, pose.longitude_deg) == pytest.approx((9.972157, 76.377786), abs=1e-6)
    assert pose.above_takeoff_m == 1.9
    assert pose.fov_deg is None
    assert round(pose.attitude.yaw_deg) == 82


@pytest.mark.parametrize("name", ["dji_m30t_R.JPG", "flir_e40.jpg"])
def test_photo_without_gps_tags_has_no_pose(real_data, name):
    pose = read_photo_pose(real_data / "formats/radiometric-jpeg" / name)
    assert pose == NoPose("the image holds no position")
