from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wildfire_edge.data.audit import AuditedFrame, audit_dataset
from wildfire_edge.data.discovery import find_examples
from wildfire_edge.data.example import Example
from wildfire_edge.data.splits import split_frames


def make_scene_frames(lengths, rng, *, named):
    """Return frames and their scene ids. The thumbnails of one scene follow a random walk."""
    frames, scenes = [], []
    for scene, length in enumerate(lengths):
        thumbnail = rng.normal(size=256)
        for _ in range(length):
            thumbnail = thumbnail / np.linalg.norm(thumbnail) + rng.normal(size=256) / 100
            example = Example(
                Path(f"{len(frames)}.jpg"), None, flight=f"f{scene}" if named else None
            )
            frames.append(
                AuditedFrame(
                    example, "", None, 0.1, (), *[thumbnail / np.linalg.norm(thumbnail)] * 2
                )
            )
            scenes.append(scene)
    return frames, scenes


@given(
    st.lists(st.integers(3, 9), min_size=8, max_size=20),
    st.integers(0, 99),
    st.sampled_from(["named", "in order", "shuffled"]),
)
def test_split_frames_keeps_scenes_disjoint(lengths, seed, ordering):
    rng = np.random.default_rng(seed)
    frames, scenes = make_scene_frames(lengths, rng, named=ordering == "named")
    scene_by_frame = dict(zip(frames, scenes, strict=True))
    if ordering == "shuffled":
        rng.shuffle(frames)
    training, held_out = split_frames(frames, 0.25, seed)
    assert len(frames) / 9 <= len(held_out) <= len(frames) * 0.4
    assert len(training) + len(held_out) == len(frames)
    assert not {scene_by_frame[frame] for frame in training} & {
        scene_by_frame[frame] for frame in held_out
    }


def test_split_frames_adds_fire_to_fire_free_split():
    frames, _ = make_scene_frames([5] * 10, np.random.default_rng(0), named=True)
    fire_free = replace(
        frames[0], example=Example(Path("q.jpg"), None, split="held-out"), fire_fraction=0
    )
    assert [frame.fire_fraction for frame in split_frames([fire_free, *frames], 0.2, 0)[1]] == [
        0
    ] + [0.1] * 10


def test_split_frames_splits_single_flight_with_gap():
    frames, _ = make_scene_frames([100], np.random.default_rng(0), named=False)
    assert split_frames(frames, 0.2, 0) == (frames[:78], frames[80:])


def test_split_frames_groups_real_videos_by_similarity(real_data):
    frames = audit_dataset(find_examples(real_data / "open/ground-flames"))
    video_by_frame = {frame: index // 30 for index, frame in enumerate(frames)}
    leaked = []
    for seed in range(10):
        training, held_out = split_frames(frames, 0.2, seed)
        leaked += np.isin(
            [video_by_frame[frame] for frame in held_out],
            [video_by_frame[frame] for frame in training],
        ).tolist()
    assert np.mean(leaked) < 0.3  # A per-frame split would leak every video.
