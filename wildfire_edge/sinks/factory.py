"""Create the sinks that write an output directory."""

from pathlib import Path

from wildfire_edge.runtime.sink import Sink
from wildfire_edge.sinks.mask_directory import MaskDirectorySink
from wildfire_edge.sources.feed import Feed


def create_output_sinks(
    output_directory: str | Path, feed: Feed, *, overwrite: bool = False
) -> list[Sink]:
    """Create a MaskDirectorySink and, unless `feed` is still images, an OverlayVideoSink.

    The video has its own sink so that, under load, its frames are dropped before the masks.
    """
    mask_sink = MaskDirectorySink(output_directory, overwrite=overwrite)
    if feed.is_still_images:
        return [mask_sink]
    from wildfire_edge.sinks.overlay_video import OverlayVideoSink  # PyAV is slow to import.

    return [mask_sink, OverlayVideoSink(output_directory, overwrite=overwrite)]
