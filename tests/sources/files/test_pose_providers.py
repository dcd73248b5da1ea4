"""Loading a video's sidecar SRT file."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Barrier, BrokenBarrierError

from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.files import pose_providers
from wildfire_edge.sources.files.subtitle_poses import SubtitlePoses


def test_video_pose_provider_parses_sidecar_once_for_concurrent_callers(monkeypatch):
    Path("a.SRT").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\n[latitude: 47.5] [longitude: 8.5]\n"
    )
    parsed_paths, barrier = [], Barrier(2)
    read_file = SubtitlePoses.read_file

    def parse_after_barrier(path):
        parsed_paths.append(path)
        with suppress(BrokenBarrierError):
            barrier.wait(0.2)  # Lets the second thread enter, unless a lock excludes it.
        return read_file(path)

    monkeypatch.setattr(SubtitlePoses, "read_file", parse_after_barrier)
    provider = pose_providers.VideoPoseProvider({"rgb": Path("a.mp4")}, None, lambda *_: 0.0, Rig())
    with ThreadPoolExecutor(2, "pose-caller") as executor:
        poses = list(executor.map(provider, [FramePair("0"), FramePair("1")]))
    assert [pose.latitude_deg for pose in poses] == [47.5, 47.5]
    assert parsed_paths == [Path("a.SRT")]
