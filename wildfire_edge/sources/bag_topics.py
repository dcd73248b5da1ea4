"""List a bag's image topics, and select the RGB and the thermal camera's."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import median
from typing import TYPE_CHECKING

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.sources.bag_reader import read_topic_messages
from wildfire_edge.sources.ros_images import IMAGE_TYPES, get_stamp_ns

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

log = logging.getLogger(__name__)

NO_TOPIC = "none"
"""The topic name that disables a camera."""
_PROBE_MESSAGE_COUNT = 9
_THERMAL_NAME_PATTERN = re.compile(r"therm|infrared|boson|lepton|(?<![a-z])(t|lw|mw)?ir(?![a-z])")
# Depth, near-infrared and derived images have the encodings of the two cameras.
_OTHER_NAME_PATTERN = re.compile(r"depth|disparity|infra\d|mask|overlay")
_THERMAL_ENCODING_PATTERN = re.compile(r"mono16|16UC1|32FC1")
_GRAY_ENCODING_PATTERN = re.compile(r"mono8|8UC1")


@dataclass(frozen=True)
class ImageTopic:
    """An image topic of a bag, described by its first messages."""

    name: str
    encoding: str
    """An Image's encoding, or a CompressedImage's format."""
    message_count: int
    rate_hz: float
    first_stamp_ns: int
    delay_ns: int
    """The minimum of the time of receipt minus the header's timestamp."""

    @property
    def is_other_image(self) -> bool:
        """Whether the name identifies an image that is neither camera's, such as depth."""
        return bool(_OTHER_NAME_PATTERN.search(self.name.lower()))

    @property
    def camera(self) -> CameraName | None:
        """The camera that the name or the encoding implies. None for 8-bit gray."""
        is_thermal_name = _THERMAL_NAME_PATTERN.search(self.name.lower())
        if is_thermal_name or _THERMAL_ENCODING_PATTERN.match(self.encoding):
            return "tir"
        return None if _GRAY_ENCODING_PATTERN.match(self.encoding) else "rgb"

    def __str__(self) -> str:
        return f"{self.name} ({self.encoding}, {self.message_count} messages)"


def list_image_topics(reader: "AnyReader") -> list[ImageTopic]:
    """Return the Image and CompressedImage topics that have messages, sorted by name."""
    topics = []
    for name, info in reader.topics.items():
        if info.msgtype not in IMAGE_TYPES or not info.msgcount:
            continue
        entries = list(islice(read_topic_messages(reader, [name]), _PROBE_MESSAGE_COUNT))
        if not entries:
            continue
        first, stamps_ns = entries[0].message, [get_stamp_ns(entry.message) for entry in entries]
        rate_hz = _estimate_rate_hz(stamps_ns) or _estimate_rate_hz(
            [entry.received_ns for entry in entries]
        )
        delays_ns = [entry.received_ns - get_stamp_ns(entry.message) for entry in entries]
        topics.append(
            ImageTopic(
                name,
                first.format if hasattr(first, "format") else first.encoding,
                info.msgcount,
                rate_hz or 1.0,
                stamps_ns[0],
                min(delays_ns) if stamps_ns[0] else delays_ns[0],
            )
        )
    return topics


def _estimate_rate_hz(times_ns: Sequence[int]) -> float | None:
    intervals_ns = [end - start for start, end in pairwise(times_ns) if end > start]
    return NS_PER_S / median(intervals_ns) if intervals_ns else None


def select_topics(
    topics: Sequence[ImageTopic], requested_names: Mapping[CameraName, str | None]
) -> dict[CameraName, ImageTopic]:
    """Return each camera's topic: the requested one, or else the only one that fits.

    Raises:
        WildfireError: A name is unknown, or the choice is ambiguous. The message lists `topics`.
    """
    if not topics:
        raise WildfireError("The bag has no Image or CompressedImage messages.")
    listing = "The bag's image topics:" + "".join(f"\n  {topic}" for topic in topics)
    topic_by_name = {topic.name.lstrip("/"): topic for topic in topics}
    selected: dict[CameraName, ImageTopic] = {}
    for camera, name in requested_names.items():
        if name not in (None, NO_TOPIC):
            if (topic := topic_by_name.get(str(name).lstrip("/"))) is None:
                raise WildfireError(f"`{camera}_topic` is {name!r}, which is not found. {listing}")
            selected[camera] = topic
    # image_transport publishes one camera as both NAME and NAME/compressed.
    topic_by_stream = {_get_stream_name(topic): topic for topic in reversed(topics)}
    for topic in selected.values():
        topic_by_stream.pop(_get_stream_name(topic), None)
    remaining = [topic for topic in topic_by_stream.values() if not topic.is_other_image]
    for camera in CAMERA_NAMES:
        if requested_names[camera] is not None:
            continue
        candidates = [topic for topic in remaining if topic.camera == camera]
        if len(candidates) == 1:
            selected[camera] = candidates[0]
        elif candidates or any(topic.camera is None for topic in remaining):
            raise WildfireError(
                f"The {camera} topic is ambiguous. Set `{camera}_topic` to a topic, or to "
                f"'{NO_TOPIC}'. {listing}"
            )
    if not selected:
        raise WildfireError(f"Expected `rgb_topic`, `tir_topic` or both to be a topic. {listing}")
    if unused := [topic.name for topic in remaining if topic not in selected.values()]:
        log.info("Image topics that are not used: %s.", ", ".join(sorted(unused)))
    return {camera: selected[camera] for camera in CAMERA_NAMES if camera in selected}


def _get_stream_name(topic: ImageTopic) -> str:
    return topic.name.removesuffix("/compressed")
