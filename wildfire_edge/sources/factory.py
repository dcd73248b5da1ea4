"""Open a feed from the source strings that wf-run accepts."""

import os
import re
import time
from functools import cache
from pathlib import Path

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.redaction import redact
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.base import Source
from wildfire_edge.sources.feed import Feed, Pairing, resolve_feed_settings
from wildfire_edge.sources.files.file_feed import FileFeedBuilder, is_video
from wildfire_edge.sources.files.image_directory import is_shared_source
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.live.live_feed import LiveFeed
from wildfire_edge.sources.live.paced_playback import PacedSource

_LIVE_SOURCE_PATTERN = re.compile(r"(cam|csi)\d+|\w+://.*|(gst|env):.*", re.DOTALL)
_FILE_PLAYBACK_PATTERN = re.compile(
    r"filesrc\b|\bfile://|^(https?|ftp)://[^?#]*\.(mp4|m4v|mov|mkv|avi|webm)([?#]|$)", re.IGNORECASE
)


def open_feed(
    rgb: str | Path | None = None,
    tir: str | Path | None = None,
    rig: Rig | str | Path | None = None,
    pairing: Pairing | None = None,
    *,
    srt: str | Path | None = None,
) -> Feed:
    """Open one or two sources as a feed. Cameras are connected when iteration starts.

    Args:
        rgb: camN, a device path, csiN, a URL, a GStreamer pipeline, a video, an image or a
            directory of images. "env:NAME" is the URL or pipeline in that environment variable.
            A Path is always a file, a directory or a device.
        tir: The thermal source, in the same forms. If both are None, the rig's sources are used.
        rig: A Rig, or the path of a rig file. Pass the same one to the Segmenter.
        pairing: The synchronization settings.
        srt: DJI or Autel subtitles with a video's poses. Default: the file beside the video, or
            else its subtitle track. Images carry their poses in their metadata.

    Raises:
        WildfireError: An argument is invalid, or a file does not exist.
    """
    _validate_source_types(rgb, tir)
    rig, pairing = resolve_feed_settings(rig, pairing)
    rgb, tir = resolve_sources(rgb, tir, rig)
    if "" in (rgb, tir):  # For example, an unset shell variable.
        name = "rgb" if rgb == "" else "tir"
        raise WildfireError(f"`{name}` is empty. Specify a source, or omit it.")
    sources = {
        camera: _expand_environment_source(source)
        for camera, source in zip(CAMERA_NAMES, (rgb, tir), strict=True)
        if source
    }
    if not sources:
        raise WildfireError(
            "Expected `rgb`, `tir` or both, or a rig file that names its sources; got neither."
        )
    feed = _create_feed(
        sources,
        rig.apply_video_offset() if are_videos(rgb, tir) else rig,
        pairing,
        Path(srt) if srt else None,
    )
    feed.rig = rig
    feed.is_realtime_capture = all(map(is_realtime_capture, sources.values()))
    feed.description = " and ".join(redact(str(source)) for source in sources.values())
    return feed


def _validate_source_types(rgb: object, tir: object) -> None:
    for name, source in (("rgb", rgb), ("tir", tir)):
        if not isinstance(source, str | Path | None):
            raise WildfireError(
                f"`{name}` must be a str such as 'cam0', a Path or None, got "
                f"{type(source).__name__}. For frames in memory, use PushFeed."
            )


def _expand_environment_source(source: str | Path) -> str | Path:
    """Replace "env:NAME" with the variable's value, which no error message may contain."""
    if isinstance(source, Path) or not source.startswith("env:"):
        return source
    name = source.removeprefix("env:")
    if not re.fullmatch(r"\w+", name):
        raise WildfireError("Expected env: and a variable's name, such as env:CAMERA_URL.")
    value = os.environ.get(name, "").strip()
    if not is_live_source(value) or value.startswith("env:"):
        raise WildfireError(
            f"Expected a URL, a GStreamer pipeline or a camera in the environment variable {name}; "
            f"it is {'none of these' if value else 'unset or empty'}."
        )
    return value


def _create_feed(
    sources: dict[CameraName, str | Path], rig: Rig, pairing: Pairing, srt: Path | None
) -> Feed:
    names = {camera: str(source) for camera, source in sources.items()}
    paths = {
        camera: Path(source) for camera, source in sources.items() if not is_live_source(source)
    }
    for path in paths.values():
        if not path.exists():
            raise WildfireError(
                f"There is no file or directory at {redact(str(path))}. Check the path, or specify "
                "camN, csiN, a URL or a GStreamer pipeline."
            )
    is_shared = is_shared_source(names)
    if is_shared and not ((rig.rgb.crop and rig.tir.crop) or any(map(Path.is_dir, paths.values()))):
        raise WildfireError(
            f"`rgb` and `tir` are both {redact(names['rgb'])}. Give each camera its own source, or "
            "for a side-by-side image set the rig's two crops (`rgb_crop` and `tir_crop`)."
        )
    if srt and not any(map(is_video, paths.values())):
        raise WildfireError(
            "`srt` requires a video file, because its timestamps are relative to the video's start."
        )
    files = FileFeedBuilder(paths, rig, pairing) if paths else None
    if files and not pairing.paced:
        if len(paths) < len(names):
            raise WildfireError(
                "One source is live and the other is a file. Use `paced=True` to play the file in "
                "real time."
            )
        pose_provider, feed = files.build_pose_provider(srt), files.build_feed()
        feed.pose_provider = pose_provider
        return feed

    live_sources: list[tuple[Source, list[FrameLayout]]] = []
    get_start_ns = cache(time.monotonic_ns)
    for camera, sequence in (files.open_sequences() if files else {}).items():
        paced_source = PacedSource(names[camera], sequence, get_start_ns)
        live_sources.append((paced_source, [FrameLayout.from_rig(camera, rig)]))
    for camera in (camera for camera in names if camera not in paths):
        layout = FrameLayout.from_rig(camera, rig)
        if is_shared and live_sources:
            live_sources[0][1].append(layout)
        else:
            source = _create_live_source(
                names[camera], layout, select_camera(rig, camera).resolution
            )
            live_sources.append((source, [layout]))
    feed = LiveFeed(live_sources, rig, pairing)
    feed.pose_provider = files.build_pose_provider(srt, get_start_ns) if files else None
    return feed


def resolve_sources(
    rgb: str | Path | None, tir: str | Path | None, rig: Rig
) -> tuple[str | Path | None, str | Path | None]:
    """Return the RGB and thermal sources after applying the rig's defaults and camera names."""
    if rgb is None and tir is None:
        return rig.rgb.source, rig.tir.source
    for name, source, other_camera in (("rgb", rgb, rig.tir), ("tir", tir, rig.rgb)):
        if source and source == other_camera.name and rgb != tir and rig.rgb.name != rig.tir.name:
            raise WildfireError(
                f"`{name}` is {source}, which the rig file names as the other camera. Swap `rgb` "
                "and `tir`, or omit both to use the rig's sources."
            )
    source_by_name: dict[object, str | None] = {
        camera.name: camera.source for camera in (rig.rgb, rig.tir) if camera.name
    }
    return source_by_name.get(rgb, rgb), source_by_name.get(tir, tir)


def are_videos(*sources: str | Path | None) -> bool:
    """Return whether every source is a video file."""
    return all(
        source and not is_live_source(source) and is_video(Path(source)) for source in sources
    )


def is_live_source(source: str | Path) -> bool:
    """Return whether `source` is a device, a URL or a GStreamer pipeline, rather than a file."""
    if re.match(r"/dev/(?!shm/|fd/|stdin)", str(source)):
        return True
    if isinstance(source, Path):
        return False
    # Path.exists raises for a string that is longer than a file name can be.
    is_pipeline = " ! " in source and not os.path.exists(source)  # noqa: PTH110
    return is_pipeline or bool(_LIVE_SOURCE_PATTERN.fullmatch(source))


def is_realtime_capture(source: str | Path) -> bool:
    """Return whether `source` is a camera, and not a file or a URL or pipeline that plays one."""
    return is_live_source(source) and not _FILE_PLAYBACK_PATTERN.search(str(source))


def _create_live_source(source: str, layout: FrameLayout, resolution: Size | None) -> Source:
    if source.startswith("/dev/") or re.fullmatch(r"cam\d+", source):
        from wildfire_edge.sources.live.v4l2 import V4l2Source

        return V4l2Source(source, layout, resolution)
    if re.match(r"\w+://", source):
        from wildfire_edge.sources.live.network_stream import NetworkSource

        return NetworkSource(source, layout)
    from wildfire_edge.sources.live.gstreamer import CsiSource, GStreamerSource

    if re.fullmatch(r"csi\d+", source):
        return CsiSource(source, int(source[3:]), None if layout.crop else resolution, layout)
    return GStreamerSource(source, source.removeprefix("gst:"), layout)
