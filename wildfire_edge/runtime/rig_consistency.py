"""Check that the feed, the segmenter and the locator of one run were given the same rig."""

from operator import attrgetter

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.rig import Rig

# The rig fields that each component applies.
_FEED_FIELDS = (
    "rgb.crop",
    "tir.crop",
    "rgb.time_offset_ms",
    "tir.time_offset_ms",
    "video_offset_ms",
)
_SEGMENTER_FIELDS = ("rgb.lens", "tir.lens", "rgb.bend", "tir.bend", "tir_to_rgb", "pose")
_LOCATOR_FIELDS = ("mount", "rgb.fov_deg", "tir.fov_deg", "rgb.lens", "tir.lens")


def check_feed_rig(feed_rig: Rig | None, segmenter_rig: Rig) -> None:
    """Raise WildfireError if either rig has a setting that the other component would not apply."""
    if feed_rig is not None:
        _check_fields(_FEED_FIELDS, ("segmenter", segmenter_rig), ("feed", feed_rig))
        _check_fields(_SEGMENTER_FIELDS, ("feed", feed_rig), ("segmenter", segmenter_rig))


def check_locator_rig(locator_rig: Rig | None, feed_rig: Rig | None, segmenter_rig: Rig) -> None:
    """Raise WildfireError if geolocation would ignore a setting of another component's rig.

    Without `locator_rig`, geolocation uses `segmenter_rig`.
    """
    consumer = ("locator", locator_rig) if locator_rig else ("segmenter", segmenter_rig)
    _check_fields(_LOCATOR_FIELDS, ("segmenter", segmenter_rig), consumer)
    if feed_rig is not None:
        _check_fields(_LOCATOR_FIELDS, ("feed", feed_rig), consumer)


def _check_fields(
    fields: tuple[str, ...], provider: tuple[str, Rig], consumer: tuple[str, Rig]
) -> None:
    (provider_name, provider_rig), (consumer_name, consumer_rig) = provider, consumer
    for field in fields:
        expected, actual = map(attrgetter(field), (provider_rig, consumer_rig))
        if expected and expected != actual:
            raise WildfireError(
                f"The {provider_name}'s rig has {field}={expected!r}, but the {consumer_name}'s "
                f"rig has {actual!r}. Pass the same rig to both."
            )
