"""File feeds: pairing by capture time, freeze detection and paced playback."""

from pathlib import Path

import pytest
from PIL import ExifTags, Image

from tests.support.helpers import read_frame_log, run_cli, write_video
from wildfire_edge import Pairing, State, WildfireError, observe, open_feed
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.simulation.tir_render import to_centikelvin


def test_directories_with_timestamp_filenames_pair_by_time(scene):
    for time_ms in range(0, 400, 33):
        write_image(Path(f"rgb/{1712345678000 + time_ms}.jpg"), scene[0][::4, ::4])
    for time_ms in (5, 120, 231):
        write_image(Path(f"tir/ir_1712345678.{time_ms:03d}.tiff"), scene[1][::4, ::4])
    run_cli("run", "--rgb", "rgb", "--tir", "tir", "--out", "out")
    assert [record["skew_ms"] for record in read_frame_log(Path("out"))[:3]] == [-5, 12, 0]
    assert Path("out/masks/ir_1712345678.120.png").exists()


def test_directories_pair_by_exif_time_on_request(scene):
    capture_times = {"rgb/a": (1, "50"), "rgb/b": (3, "50"), "tir/y": (3, "52"), "tir/z": (1, "49")}
    for name, (second, subseconds) in capture_times.items():
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {
            ExifTags.Base.DateTimeOriginal: f"2026:07:01 12:00:0{second}",
            ExifTags.Base.SubsecTimeOriginal: subseconds,
        }
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(scene[0][..., 0]).save(f"{name}.jpg", exif=exif)
    with pytest.raises(WildfireError, match="folders_by"):
        open_feed("rgb", "tir")
    assert "--pair-by time" in run_cli("run", "--rgb", "rgb", "--tir", "tir", exit_code=1)
    feed = open_feed("rgb", "tir", pairing=Pairing(folders_by="time"))
    assert [(pair.name, pair.skew_ms) for pair in feed] == [("z", 10), ("y", -20)]


def test_time_pairing_keeps_unmatched_photos(scene):
    for camera, seconds in (("rgb", (0, 3, 7, 9)), ("tir", (0, 3, 6, 9))):
        for second in seconds:
            write_image(Path(camera, f"171234560{second}.png"), scene[0][second:40, :40])
    pairs = list(open_feed("rgb", "tir"))
    has_frames = [(pair.rgb is not None, pair.tir is not None) for pair in pairs]
    assert len(pairs) == 5
    assert has_frames[2:4] == [(False, True), (True, False)]


def test_frozen_frames_in_video_are_blind(scene, segment):
    counts = to_centikelvin(scene[1][::4, ::4])
    video = write_video(Path("t.mkv"), [counts + offset for offset in [0, 1, *[2] * 6, 3]], 9)
    states = [observation.result.state for observation in observe(segment, open_feed(tir=video))]
    assert states == [State.OK] * 5 + [State.BLIND] * 3 + [State.OK]


@pytest.mark.alone
def test_paced_playback_counts_every_frame_and_terminates(scene, segment):
    counts = to_centikelvin(scene[1][::4, ::4])
    video = write_video(Path("t.mkv"), [counts + index for index in range(12)], 20)
    with open_feed(tir=video, pairing=Pairing(paced=True)) as feed:
        indices = [
            int(observation.pair.tir[0, 0] - counts[0, 0])
            for observation in observe(segment, feed)
            if observation.pair.tir is not None
        ]
    frame_counts = feed.get_frame_counts()["tir"]
    assert indices == sorted(set(indices))
    assert frame_counts["received"] == 12
    assert frame_counts["used"] == len(indices)
    assert frame_counts["dropped"] == 12 - len(indices)
