"""Store the live sources and the measured time offset in a rig."""

import logging
import re
from pathlib import Path

from wildfire_edge.core.camera import CAMERA_NAMES, select_camera
from wildfire_edge.core.redaction import redact
from wildfire_edge.core.rig import Rig
from wildfire_edge.sources.factory import is_live_source

log = logging.getLogger(__name__)


def store_live_sources(rig: Rig, rgb: str | Path | None, tir: str | Path | None) -> Rig:
    """Return `rig` with the live sources among `rgb` and `tir`.

    A V4L2 camera is stored under a path that is stable across reconnects. A URL that contains a
    password is not stored.
    """
    changes: dict[str, object] = {}
    for camera, value in zip(CAMERA_NAMES, (rgb, tir), strict=True):
        source = str(value)
        if source == select_camera(rig, camera).source or not is_live_source(source):
            continue
        name = source if re.fullmatch(r"cam\d+", source) else None
        if redact(source) != source:
            log.info(
                "The %s source may contain a password, so it is not saved. Pass it as env:NAME to "
                "save the name of an environment variable instead.",
                camera,
            )
            changes[camera] = {"source": None, "name": None}
        elif (name or source.startswith("/dev/video")) and (path := _find_stable_path(source)):
            changes[camera] = {"source": str(path), "name": name}
        else:
            changes[camera] = {"source": source, "name": None}
    return rig.replace_fields(**changes)


def store_time_offset(rig: Rig, correction_s: float, error_s: float, *, from_videos: bool) -> Rig:
    """Return `rig` with `correction_s` added to its thermal-minus-RGB time offset.

    The correction is relative, because it was measured on frames with the rig's offsets applied.
    An offset `from_videos` reflects when the recordings started, so it is stored as
    `video_offset_ms` and never applied to live cameras.
    """
    applied = rig.apply_video_offset() if from_videos else rig
    applied_ms = applied.tir.time_offset_ms - applied.rgb.time_offset_ms
    offset_ms = round(applied_ms + 1e3 * correction_s, 1)
    error_ms = round(1e3 * error_s, 1)
    log.info(
        "Time offset: %+.1f ± %.1f ms, added to thermal timestamps.", offset_ms, max(error_ms, 0.1)
    )
    if from_videos:
        log.info("It is saved for videos only. For live cameras, run 'wf-calibrate time' on them.")
        return rig.replace_fields(video_offset_ms=offset_ms, time_residual_ms=error_ms)
    # Shift the camera with more latency backward, so that no timestamp is in the future.
    common_ms = max(rig.rgb.time_offset_ms, rig.tir.time_offset_ms)
    return rig.replace_fields(
        rgb={"time_offset_ms": common_ms - max(offset_ms, 0)},
        tir={"time_offset_ms": common_ms + min(offset_ms, 0)},
        time_residual_ms=error_ms,
    )


def _find_stable_path(source: str) -> Path | None:
    from wildfire_edge.sources.live.v4l2_devices import (  # Linux only
        find_camera,
        find_persistent_path,
    )

    device = find_camera(source)
    return find_persistent_path(device.path) if device else None
