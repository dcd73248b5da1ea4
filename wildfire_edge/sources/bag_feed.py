"""Open a ROS 1 or ROS 2 bag as a feed."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_MS, NS_PER_S, Frame, FramePair
from wildfire_edge.core.health import Flag
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.bag_poses import BagPoseReader, find_mavros_namespace
from wildfire_edge.sources.bag_reader import Bag, BagReadError
from wildfire_edge.sources.bag_topics import ImageTopic, list_image_topics, select_topics
from wildfire_edge.sources.feed import (
    MIN_SEQUENCE_RATE_HZ,
    Feed,
    Pairing,
    create_sequence_pair_feed,
    resolve_feed_settings,
)
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.live.live_feed import LiveFeed
from wildfire_edge.sources.live.paced_playback import PacedSource
from wildfire_edge.sources.ros_images import build_message_frame, build_unreadable_frame
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence

log = logging.getLogger(__name__)

_MAX_DELAY_DIFFERENCE_NS = NS_PER_S  # Beyond this, two topics' headers are on different clocks.
_MIN_UNIX_NS = 10**9 * NS_PER_S  # September 2001. Simulated and boot clocks start near 0.


def open_bag(
    bag: str | Path,
    rig: Rig | str | Path | None = None,
    pairing: Pairing | None = None,
    *,
    rgb_topic: str | None = None,
    tir_topic: str | None = None,
) -> Feed:
    """Open a ROS 1 or ROS 2 bag as a feed. It needs the `bag` extra, and no ROS installation.

    Frames are paired by their headers' timestamps. Poses come from MAVROS's topics, if recorded.

    >>> with open_bag("flight.bag") as feed, Segmenter() as segmenter:
    ...     Pipeline(feed, segmenter, [MaskDirectorySink("out")]).run()

    Args:
        bag: A .bag, .mcap or .db3 file, or a bag's directory.
        rig: A Rig, or the path of a rig file. Pass the same one to the Segmenter.
        pairing: The synchronization settings.
        rgb_topic: The RGB camera's Image or CompressedImage topic, or "none". Default: the only
            topic whose name and encoding fit.
        tir_topic: The thermal camera's topic, with the same values and default as `rgb_topic`.

    Raises:
        WildfireError: The bag is unreadable, or a topic is unknown or ambiguous.
    """
    if not isinstance(bag, str | Path):
        raise WildfireError(f"`bag` must be a path, got {type(bag).__name__}.")
    rig, pairing = resolve_feed_settings(rig, pairing)
    source = Bag(Path(bag))
    with source.open_reader() as reader:
        image_topics, namespace = list_image_topics(reader), find_mavros_namespace(reader.topics)
    topics = select_topics(image_topics, {"rgb": rgb_topic, "tir": tir_topic})
    if topics.get("rgb") is topics.get("tir") and not (rig.rgb.crop and rig.tir.crop):
        raise WildfireError(
            f"`rgb_topic` and `tir_topic` are both {topics['rgb'].name}. Give each camera its own "
            "topic, or for a side-by-side image set the rig's two crops."
        )
    for camera, topic in topics.items():
        log.info("The %s topic: %s.", camera, topic)

    shifts_ns = _estimate_clock_shifts_ns(topics, rig)
    origin_ns = min(topic.first_stamp_ns + shifts_ns[camera] for camera, topic in topics.items())
    layouts = {camera: FrameLayout.from_rig(camera, rig) for camera in topics}
    sequences = {
        camera: FrameSequence(
            _read_frames(source, topic, layouts[camera], shifts_ns[camera] - origin_ns),
            topic.rate_hz,
            topic.message_count,
        )
        for camera, topic in topics.items()
    }
    get_start_ns = cache(time.monotonic_ns) if pairing.paced else lambda: 0
    feed: Feed
    if pairing.paced:
        paced_sources = [
            (PacedSource(topics[camera].name, sequence, get_start_ns), [layouts[camera]])
            for camera, sequence in sequences.items()
        ]
        feed = LiveFeed(paced_sources, rig, pairing)
    else:
        flags = {Flag.CLOCK_ESTIMATED} if any(shifts_ns.values()) else set()
        feed = _create_offline_feed(sequences, layouts, rig, pairing, origin_ns, flags)
    if namespace is not None:
        poses = BagPoseReader(source, namespace)
        feed.pose_provider = lambda pair: poses.get_pose(
            (pair.captured_ns or 0) - get_start_ns() + origin_ns
        )
    feed.rig, feed.is_realtime_capture, feed.description = rig, False, f"the bag {source.path}"
    return feed


def _estimate_clock_shifts_ns(
    topics: Mapping[CameraName, ImageTopic], rig: Rig
) -> dict[CameraName, int]:
    """Return each topic's offset to the recorder's clock, or 0 if the headers share a clock."""
    delays_ns = [
        topic.delay_ns - select_camera(rig, camera).time_offset_ms * NS_PER_MS
        for camera, topic in topics.items()
    ]
    if max(delays_ns) - min(delays_ns) <= _MAX_DELAY_DIFFERENCE_NS:
        return dict.fromkeys(topics, 0)
    log.warning("The two topics' headers are on different clocks. Pairing by the time of receipt.")
    return {camera: topic.delay_ns for camera, topic in topics.items()}


def _read_frames(
    bag: Bag, topic: ImageTopic, layout: FrameLayout, shift_ns: int
) -> Iterator[Frame]:
    """Yield the topic's frames with increasing timestamps, to which `shift_ns` is added."""
    previous_ns, delay_ns = topic.first_stamp_ns - 1, topic.delay_ns
    try:
        for _, received_ns, message in bag.read_messages([topic.name]):
            frame = build_message_frame(message, layout)
            if frame.captured_ns > previous_ns:
                previous_ns, delay_ns = frame.captured_ns, received_ns - frame.captured_ns
            else:  # The header's timestamp is unset or repeated, or its clock was reset.
                previous_ns = max(previous_ns + 1, received_ns - delay_ns)
            yield replace(frame, captured_ns=previous_ns + shift_ns)
    except BagReadError as error:
        # Add a 1 s gap, so that the synchronizer does not skip this frame as unpaired.
        yield build_unreadable_frame(previous_ns + shift_ns + NS_PER_S, layout.camera, str(error))


def _create_offline_feed(
    sequences: Mapping[CameraName, FrameSequence],
    layouts: Mapping[CameraName, FrameLayout],
    rig: Rig,
    pairing: Pairing,
    origin_ns: int,
    flags: set[Flag],
) -> Feed:
    def annotate_pair(pair: FramePair) -> FramePair:
        unix_ns = origin_ns + (pair.captured_ns or 0) if origin_ns >= _MIN_UNIX_NS else None
        return replace(pair, unix_ns=unix_ns, flags=pair.flags | flags)

    cropped = {
        camera: replace(sequence, frames=map(layouts[camera].apply, sequence.frames))
        for camera, sequence in sequences.items()
    }
    feed = create_sequence_pair_feed(cropped.get("rgb"), cropped.get("tir"), rig, pairing)
    unpaired = feed.unpaired_frames if (feed.rate_hz or 0) >= MIN_SEQUENCE_RATE_HZ else None
    return Feed(map(annotate_pair, feed), feed.cameras, feed.length, feed.rate_hz, unpaired)
