import numpy as np
import pytest

from tests.data.datasets import GRAY, RGB_IMAGE
from tests.support.helpers import write_video
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.samples import load_example
from wildfire_edge.data.video_extraction import extract_frames, find_videos


def test_extract_frames_samples_pairs_at_interval(tmp_path):
    (tmp_path / "raw").mkdir()
    write_video(
        tmp_path / "raw/DJI_0001_W.mkv",
        [np.full_like(RGB_IMAGE, 2 * index) for index in range(90)],
        30,
    )
    write_video(
        tmp_path / "raw/DJI_0001_T.mkv", [GRAY + np.uint16(8000 + index) for index in range(27)], 9
    )
    (videos,) = find_videos(tmp_path / "raw")
    extract_frames(videos, tmp_path / "frames", 1.0)
    loaded = [load_example(example) for example in find_examples(tmp_path / "frames").examples]
    assert [int(pair.tir[0, 0] - GRAY[0, 0]) for pair in loaded] == [8000, 8009, 8018]
    assert [pair.rgb.mean() for pair in loaded] == pytest.approx([0, 60, 120], abs=2)
