"""Split a dataset by flight or scene.

Consecutive frames are nearly identical, so a per-frame split would leak training data into the
held-out set.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from wildfire_edge.data.audit import AuditedFrame

log = logging.getLogger(__name__)

_SAME_VIEW_CORRELATION = 0.9  # thumbnail correlation that links any two frames
_DUPLICATE_CORRELATION = 0.98
# Exceeding either threshold puts two consecutive frames in the same scene.
_ADJACENT_CORRELATION = 0.5
_ADJACENT_COLOR_SIMILARITY = 0.8
_MIN_NAMED_FLIGHTS = 4
_GAP_FRACTION = 0.1


def _infer_flight_names(frames: Sequence[AuditedFrame]) -> list[str] | None:
    """Return file stems without the last number, if they form groups: ridge_1, ridge_2, lake_1."""
    stems = [re.sub(r"\d+\D*$", "", frame.example.path.stem) for frame in frames]
    return stems if _MIN_NAMED_FLIGHTS <= len(set(stems)) <= len(frames) / 2 else None


def assign_scene_ids(frames: Sequence[AuditedFrame]) -> np.ndarray:
    """Return a scene id for each frame.

    Frames without a flight are grouped by file name and image similarity.
    """
    flights, names = [frame.example.flight for frame in frames], _infer_flight_names(frames)
    keys = [
        f"flight {flight}" if flight else f"name {names[index]}" if names else f"frame {index}"
        for index, flight in enumerate(flights)
    ]
    scenes = np.unique(keys, return_inverse=True)[1]
    unassigned = np.flatnonzero([flight is None for flight in flights])
    thumbnails = np.array([frame.thumbnail for frame in frames if frame.example.flight is None])
    histograms = [frame.color_histogram for frame in frames if frame.example.flight is None]
    for start in range(1, len(unassigned), 256):
        correlations = thumbnails[start : start + 256] @ thumbnails[: start + 256].T
        for position, row in enumerate(correlations, start):
            is_similar = row[:position] > _SAME_VIEW_CORRELATION
            current, previous = histograms[position], histograms[position - 1]
            has_panned = not names and current @ previous > _ADJACENT_COLOR_SIMILARITY
            is_similar[-1] = row[position - 1] > _ADJACENT_CORRELATION or has_panned
            linked = np.unique(
                np.append(scenes[unassigned[:position][is_similar]], scenes[unassigned[position]])
            )
            if len(linked) > 1:
                scenes[np.isin(scenes, linked)] = linked[0]
    return scenes


def split_frames(
    frames: Sequence[AuditedFrame], fraction: float, seed: int
) -> tuple[list[AuditedFrame], list[AuditedFrame]]:
    """Return (training, held-out) frames, holding out about `fraction` of the labelled ones.

    A split defined by the dataset takes precedence.
    """
    if any(frame.example.split == "held-out" for frame in frames):
        is_held_out = np.array([frame.example.split == "held-out" for frame in frames])
        training, held_out = _partition_frames(
            frames, is_held_out, is_held_out, "by the dataset's own split"
        )
        if any(frame.fire_fraction for frame in held_out):
            return training, held_out
        training, with_fire = (
            split_frames(training, fraction, seed)
            if any(frame.fire_fraction for frame in training)
            else (training, [])
        )
        return training, held_out + with_fire
    labelled = np.array(
        [frame.fire_fraction is not None or bool(frame.example.boxes) for frame in frames]
    )
    target_count = round(fraction * labelled.sum())
    if target_count < 2:
        return list(frames), []
    scenes = assign_scene_ids(frames)
    members = defaultdict(list)
    for index in np.flatnonzero(labelled):
        members[scenes[index]].append(index)
    rng, selected, selected_count = np.random.default_rng(seed), [], 0
    if _infer_flight_names(frames) or all(frame.example.flight for frame in frames):
        candidates = rng.permutation(sorted(members))
    else:  # Select consecutive scenes: a cut or a fast pan splits one video into several.
        candidates = np.roll(list(members), rng.integers(len(members)))
    for scene in candidates:
        if (
            selected_count < target_count
            and selected_count + len(members[scene]) <= 1.5 * target_count
        ):
            selected.append(scene)
            selected_count += len(members[scene])
    if selected_count >= target_count / 2:
        is_held_out = np.isin(scenes, selected)
        return _partition_frames(
            frames, is_held_out, is_held_out, f"{len(selected)} of {len(members)} flights or scenes"
        )

    # The dataset is one long flight: hold out its last frames, after a gap.
    longest_sequence = max(members.values(), key=len)
    indices, same_scene = np.arange(len(frames)), scenes == scenes[longest_sequence[0]]
    target_count = min(target_count, len(longest_sequence) // 2)
    is_held_out = same_scene & (indices >= longest_sequence[-target_count])
    is_excluded = same_scene & (
        indices >= longest_sequence[-target_count - round(_GAP_FRACTION * target_count)]
    )
    return _partition_frames(
        frames, is_held_out, is_excluded, "the end of one flight, so scores are optimistic"
    )


def remove_held_out_duplicates(
    frames: Sequence[AuditedFrame], held_out: Sequence[AuditedFrame]
) -> list[AuditedFrame]:
    """Remove near-duplicates of held-out frames.

    Labelled frames are often extracted from a video that is also given as unlabelled data.
    """
    if not held_out:
        return list(frames)
    thumbnails = np.array([frame.thumbnail for frame in held_out])
    unique_frames = [
        frame for frame in frames if (thumbnails @ frame.thumbnail).max() < _DUPLICATE_CORRELATION
    ]
    if duplicate_count := len(frames) - len(unique_frames):
        log.info("  excluded: %d duplicates of held-out frames", duplicate_count)
    return unique_frames


def _partition_frames(
    frames: Sequence[AuditedFrame],
    is_held_out: np.ndarray,
    is_excluded: np.ndarray,
    description: str,
) -> tuple[list[AuditedFrame], list[AuditedFrame]]:
    held_out = [frame for frame, selected in zip(frames, is_held_out, strict=True) if selected]
    log.info("  held out: %d frames, %s", len(held_out), description)
    return [
        frame for frame, excluded in zip(frames, is_excluded, strict=True) if not excluded
    ], held_out
