"""Write masks and frames.jsonl to a directory. docs/results.md describes the format."""

import errno
import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from wildfire_edge.core.atomic_write import write_atomically
from wildfire_edge.core.camera import CameraName, select_camera
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import NS_PER_S
from wildfire_edge.imaging.image_io import encode_image, write_image
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.regions import Region
from wildfire_edge.runtime.result import Result
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.runtime.tracking.tracks import FireTrack, split_tracked_regions
from wildfire_edge.sinks.output_paths import find_overlay_videos, validate_output_directory
from wildfire_edge.sinks.overlay import draw_overlay

log = logging.getLogger(__name__)

LOG_VERSION = 1
LOG_NAME = "frames.jsonl"
_SUFFIX_BY_SUBDIRECTORY = {"masks": ".png", "tir_masks": ".png", "seen": ".png", "overlays": ".jpg"}
_STILL_IMAGE_QUEUE_SIZE = 2  # Photos are large, and a file run waits for the queue anyway.


class MaskDirectorySink:
    """Writes frames.jsonl, masks and coverage masks; for still images, also overlay images.

    Nothing is created or deleted before the first observation, so a run that fails to start leaves
    earlier results intact.

    Args:
        overwrite: Replace an earlier run's results. Other files are never deleted.

    Raises:
        WildfireError: The directory holds files that the run would replace.
    """

    name = "masks"
    queue_size = 8

    def __init__(self, output_directory: str | Path, *, overwrite: bool = False) -> None:
        self._directory = Path(output_directory)
        validate_output_directory(self._directory)
        self._obsolete_paths = _find_previous_results(self._directory, overwrite=overwrite)
        self._writes_overlays = False
        self._log_file: BinaryIO | None = None
        self._coverage_cache: tuple[object, object, bytes] = (None, None, b"")
        self._has_written_thermal_mask = False

    def open(self, context: RunContext) -> None:
        """Enable overlay images if the feed is still images."""
        if context.feed.is_still_images:
            self._writes_overlays, self.queue_size = True, _STILL_IMAGE_QUEUE_SIZE
            self._obsolete_paths[:0] = find_overlay_videos(self._directory)

    def write(self, observation: Observation) -> None:
        """Append the observation to frames.jsonl and write its images."""
        pair, result, directory = observation.pair, observation.result, self._directory
        self._log_file = self._log_file or self._create_log()
        camera: CameraName = "rgb" if pair.has_frame("rgb") else "tir"
        # Log first: a later run with `overwrite` deletes only the images that the log lists.
        _append_line(self._log_file, json.dumps(build_frame_record(observation, camera)))
        if (mask := result.mask_on(camera)) is not None:
            write_image(directory / "masks" / f"{pair.name}.png", mask)
            if coverage_png := self._encode_coverage(result, camera):
                write_atomically(directory / "seen" / f"{pair.name}.png", coverage_png)
            if camera == "rgb" and result.fire_pixels_outside_rgb:
                self._write_thermal_mask(pair.name, result)
        if self._writes_overlays:
            write_image(directory / "overlays" / f"{pair.name}.jpg", draw_overlay(pair, result))

    def close(self) -> None:
        """Close frames.jsonl."""
        if self._log_file:
            self._log_file.close()

    def _write_thermal_mask(self, name: str, result: Result) -> None:
        path, mask = self._directory / "tir_masks" / f"{name}.png", result.mask_on("tir")
        assert mask is not None
        write_image(path, mask)
        if not self._has_written_thermal_mask:
            self._has_written_thermal_mask = True
            log.warning("Fire outside the RGB frame is not in masks/. It is in %s.", path.parent)

    def _create_log(self) -> BinaryIO:
        for path in self._obsolete_paths:
            path.unlink(missing_ok=True)
        self._directory.mkdir(parents=True, exist_ok=True)
        return (self._directory / LOG_NAME).open("xb", buffering=0)

    def _encode_coverage(self, result: Result, camera: CameraName) -> bytes:
        """Return the coverage mask as PNG, or b"" if the grid alone covers the whole frame."""
        transform, tiles = select_camera(result.geometry, camera), result.tiles
        # Without a covering tile, the tiles' fire pixels can be the only coverage that they add.
        tile_key = tiles.covering or (tiles.fire.pixels_by_tile and tiles)
        key = transform, result.cameras, tile_key
        cached_coverage, cached_key, png = self._coverage_cache
        if cached_coverage is not result.seen or cached_key != key:
            coverage = result.seen_on(camera)
            is_needed = not coverage.all() or (camera == "rgb" and tiles.covering)
            png = encode_image(coverage, ".png") if is_needed else b""
            self._coverage_cache = result.seen, key, png
        return png


def _append_line(file: BinaryIO, text: str) -> None:
    """Write the whole line or nothing: a partial line on a full disk would corrupt the next one."""
    line, start_offset = f"{text}\n".encode(), file.tell()
    if file.write(line) < len(line):
        file.truncate(file.seek(start_offset))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def build_frame_record(observation: Observation, camera: CameraName) -> dict[str, Any]:
    """Return the observation's entry in frames.jsonl. The mask is saved on `camera`'s pixels."""
    pair, result = observation.pair, observation.result
    tracks_by_region = observation.get_tracks_by_region()

    def build_region_records(regions: tuple[Region, ...] | None) -> list[dict[str, Any]] | None:
        if regions is None:
            return None
        listed, _ = split_tracked_regions(regions)
        return [_build_region_record(region, tracks_by_region.get(region)) for region in listed]

    tracks = observation.tracks if observation.is_tracked else None
    return {
        "version": LOG_VERSION,
        "name": pair.name,
        "state": result.state,
        "flags": result.flags,
        "fire_pixels": result.fire_area,
        "fire_pixels_outside_mask": result.fire_pixels_outside_rgb if camera == "rgb" else 0,
        "tiles": len(result.tiles.searched),
        "skew_ms": None if pair.skew_ms is None else round(pair.skew_ms, 3),
        "latency_ms": round(observation.latency_ms, 3),
        "processing_ms": round(result.latency_ms, 3),
        "time_s": None if pair.captured_ns is None else round(pair.captured_ns / NS_PER_S, 6),
        "dropped": observation.dropped,
        "mask_camera": None if result.mask is None else camera,
        "regions": build_region_records(result.regions),
        "hot_spots": build_region_records(result.hot_spots),
        "region_count": None if result.regions is None else len(result.regions),
        "hot_spot_count": None if result.hot_spots is None else len(result.hot_spots),
        "tracks": None if tracks is None else [_build_track_record(track) for track in tracks],
    }


def _build_region_record(region: Region, track: FireTrack | None) -> dict[str, Any]:
    return {
        "area": region.area,
        "box": region.box,
        "rgb_box": region.rgb_box,
        "tir_box": region.tir_box,
        "confidence": region.confidence,
        "peak_c": region.peak_c,
        "clipped": region.clipped,
        "cameras": region.cameras,
        "found_by": region.found_by,
        "outline": region.outline.round(1).tolist(),
        "track": track.id if track else None,
    }


def _build_track_record(track: FireTrack) -> dict[str, Any]:
    return {
        "id": track.id,
        "kind": track.kind,
        "status": track.status,
        "confirmed": track.confirmed,
        "centre": track.centre,
        "frames": track.frames,
        "first_s": round(track.first_s, 6),
        "last_s": round(track.last_s, 6),
        "merged_into": track.merged_into,
        "split_from": track.split_from,
    }


def _find_previous_results(directory: Path, *, overwrite: bool) -> list[Path]:
    """Return an earlier run's images and log. Raise if the directory has unlisted output files."""
    log_path = directory / LOG_NAME
    image_paths = [
        path
        for subdirectory, suffix in _SUFFIX_BY_SUBDIRECTORY.items()
        for path in (directory / subdirectory).glob(f"[!.]*{suffix}")
    ]
    has_log = log_path.exists()
    logged_names = _read_frame_names(log_path) if has_log else set()
    unlisted_paths = [path for path in image_paths if path.stem not in logged_names]
    if not has_log:
        unlisted_paths += find_overlay_videos(directory)
    if unlisted_paths:
        raise WildfireError(
            f"{unlisted_paths[0]} could be overwritten, and an earlier run did not write it. "
            "Choose another `output_directory`."
        )
    if has_log and not overwrite:
        raise WildfireError(
            f"{directory} holds earlier results. Choose another `output_directory`, or use "
            "`overwrite=True`."
        )
    return [*image_paths, log_path] if has_log else []


def _read_frame_names(log_path: Path) -> set[str]:
    names = set()
    with log_path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # A killed run truncates its last line.
                names.add(json.loads(line)["name"])
    return names
