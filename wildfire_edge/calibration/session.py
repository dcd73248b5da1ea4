"""Camera calibration workflows: open the sources, fit a rig and report its errors."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Literal

import numpy as np

from wildfire_edge.calibration.align import MAX_SAMPLES
from wildfire_edge.calibration.align_images import align_images
from wildfire_edge.calibration.capture import (
    TimeWindow,
    VideoClip,
    iter_complete_pairs,
    read_still_pairs,
)
from wildfire_edge.calibration.external_formats import read_cameras
from wildfire_edge.calibration.output import Calibration
from wildfire_edge.calibration.overlay import OverlayColumn
from wildfire_edge.calibration.points import fit_points, read_points
from wildfire_edge.calibration.result import CalibrationResult
from wildfire_edge.calibration.rig_import import assign_camera_roles, build_imported_rig
from wildfire_edge.calibration.rig_update import store_live_sources, store_time_offset
from wildfire_edge.calibration.stereo_calibration import MAX_VIEWS, collect_detections, fit_board
from wildfire_edge.calibration.time_offset import (
    MAX_OFFSET_ERROR_S,
    MOTION_INSTRUCTIONS,
    align_clip,
    estimate_time_offset,
)
from wildfire_edge.calibration.validation import RigValidation, measure_residuals, require_aligned
from wildfire_edge.core.calibration_target import CalibrationTarget, TargetPattern
from wildfire_edge.core.camera import select_camera
from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.lens import LensModel
from wildfire_edge.core.manifest import Size
from wildfire_edge.core.rig import DEFAULT_DISTANCE_M, Rig
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.sources.bag_feed import open_bag
from wildfire_edge.sources.factory import are_videos, open_feed, resolve_sources
from wildfire_edge.sources.feed import Feed, Pairing

log = logging.getLogger(__name__)

ALIGN_SECONDS, BOARD_SECONDS, TIME_OFFSET_SECONDS = 30.0, 120.0, 15.0
MIN_SECONDS, MAX_SECONDS = 1, 180
MIN_DISTANCE_M, MIN_SPACING_MM, MIN_UNIT_MM, MIN_BOARD_SIDE = 0.1, 1, 1e-3, 3


class CalibrationSession:
    """Calibrates one RGB camera and one thermal camera.

        CalibrationSession("rgb.mp4", "thermal.mkv").align().save("rig.yaml")

    `rgb`, `tir` and `pairing` are as for `open_feed`. `rig`, a Rig or the path of a rig file,
    supplies the sources, intrinsics and settings to keep. Each live capture runs inside the context
    manager `live_capture_context(feed)`; closing that feed ends the capture early.

    `bag`, `rgb_topic` and `tir_topic` are as for `open_bag`, and replace `rgb` and `tir`.

    In every method, `start` and `seconds` select the time range of a video or live feed to use. A
    method raises UnreliableFitError, a WildfireError, rather than return an inaccurate calibration.
    """

    def __init__(
        self,
        rgb: str | Path | None = None,
        tir: str | Path | None = None,
        rig: Rig | str | Path | None = None,
        *,
        tir_units: str | None = None,
        pairing: Pairing | None = None,
        bag: str | Path | None = None,
        rgb_topic: str | None = None,
        tir_topic: str | None = None,
        live_capture_context: Callable[[Feed], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        if bag and (rgb or tir):
            raise WildfireError("Expected `bag` without `rgb` or `tir`.")
        if (rgb_topic or tir_topic) and not bag:
            raise WildfireError("`rgb_topic` and `tir_topic` need `bag`.")
        rig = Rig.load(rig) if isinstance(rig, str | Path) else rig or Rig()
        self.rig = rig.with_camera("tir", units=ThermalUnits.parse(tir_units)) if tir_units else rig
        self._rgb, self._tir, self._pairing = rgb, tir, pairing
        self._bag, self._rgb_topic, self._tir_topic = bag, rgb_topic, tir_topic
        self._live_capture_context = live_capture_context

    def align(self, *, start: float = 0.0, seconds: float = ALIGN_SECONDS) -> Calibration:
        """Align the cameras without a target. Moving cameras also yield the time offset."""
        result = self._fit_alignment(self.rig, _make_window(start, seconds))
        return self._finalize(result, self.rig)

    def calibrate_board(
        self,
        size: tuple[int, int],
        spacing_mm: float,
        *,
        pattern: TargetPattern = TargetPattern.CHECKERBOARD,
        distance_m: float = DEFAULT_DISTANCE_M,
        fisheye: Literal["rgb", "tir", "both"] | None = None,
        start: float = 0.0,
        seconds: float = BOARD_SECONDS,
    ) -> Calibration:
        """Calibrate intrinsics and extrinsics from a heated board, for scenes at `distance_m`.

        `size` is the (columns, rows) of inner corners or circles, and `spacing_mm` the distance
        between adjacent points of a row. `fisheye` selects the cameras that use the fisheye model.
        """
        _require_range("size", min(size), MIN_BOARD_SIDE)
        _require_range("spacing_mm", spacing_mm, MIN_SPACING_MM)
        _require_range("distance_m", distance_m, MIN_DISTANCE_M)
        _require_choice("pattern", pattern, [member.value for member in TargetPattern])
        _require_choice("fisheye", fisheye, ["rgb", "tir", "both", None])
        window, units = _make_window(start, seconds), self.rig.tir.units
        board = CalibrationTarget(*size, spacing_mm / 1e3, TargetPattern(pattern))
        with self._open_feed(
            self.rig, window, "Hold the board still in a series of poses."
        ) as feed:
            pairs = iter_complete_pairs(feed, window, units, 3 * MAX_VIEWS)
            is_video = feed.unpaired_frames is not None
            detections = collect_detections(pairs, board, units, require_stationary=is_video)
        rgb_model: LensModel = "fisheye" if fisheye in ("rgb", "both") else "pinhole"
        tir_model: LensModel = "fisheye" if fisheye in ("tir", "both") else "pinhole"
        result = fit_board(detections, board, self.rig, distance_m, (rgb_model, tir_model))
        _log_baseline(result.rig)
        return self._finalize(result, self.rig)

    def align_from_points(self, path: str | Path) -> Calibration:
        """Align the first frame pair from a CSV file with columns rgb_x, rgb_y, tir_x and tir_y."""
        points, window = read_points(Path(path)), TimeWindow()
        with self._open_feed(self.rig, window, "Only the first pair is used.") as feed:
            frame_set = read_still_pairs(feed, window, self.rig.tir.units, 1)[0]
        return self._finalize(fit_points(points, frame_set, self.rig), self.rig)

    def import_files(
        self,
        *paths: str | Path,
        rgb_camera: str | None = None,
        tir_camera: str | None = None,
        rgb_size: Size | None = None,
        tir_size: Size | None = None,
        lens_model: LensModel | None = None,
        unit_mm: float | None = None,
        distance_m: float = DEFAULT_DISTANCE_M,
        start: float = 0.0,
        seconds: float = ALIGN_SECONDS,
    ) -> Calibration:
        """Import the calibration files of Kalibr, ROS or OpenCV.

        If the session was given sources, imported extrinsics are validated on their frames, and
        missing extrinsics are estimated as in `align`. The camera names, sizes, `lens_model` and
        `unit_mm` (the unit of OpenCV's T) are needed only where the files do not specify them.
        """
        if not paths:
            raise WildfireError("Expected at least one calibration file in paths.")
        _require_choice("lens_model", lens_model, ["pinhole", "fisheye", None])
        _require_range("distance_m", distance_m, MIN_DISTANCE_M)
        if unit_mm is not None:
            _require_range("unit_mm", unit_mm, MIN_UNIT_MM)
        window = _make_window(start, seconds)
        candidates = read_cameras([Path(path) for path in paths], lens_model)
        cameras = assign_camera_roles(candidates, {"rgb": rgb_camera, "tir": tir_camera})
        unit_m = None if unit_mm is None else unit_mm / 1e3
        rig = build_imported_rig(
            self.rig, cameras, {"rgb": rgb_size, "tir": tir_size}, distance_m, unit_m
        )
        for role, camera in sorted(cameras.items()):
            resolution = "x".join(map(str, select_camera(rig, role).resolution or ()))
            log.info("%s is %s: %s, %s.", role, camera.name, camera.lens.model, resolution)
        _log_baseline(rig)
        if not (self._rgb or self._tir or self._bag):
            return Calibration(rig)
        result = self._fit_alignment(rig, window)
        if not rig.pose:
            return self._finalize(result, rig)
        residuals = measure_residuals(result, rig, "import")
        require_aligned(result, residuals)
        rig = store_live_sources(rig.replace_fields(residuals=residuals), *self._resolve_sources())
        return Calibration(rig, result.build_overlay_columns(before=Rig(), after=rig))

    def measure_time_offset(
        self, *, start: float = 0.0, seconds: float = TIME_OFFSET_SECONDS
    ) -> Calibration:
        """Measure the time offset from motion that both cameras observe. Keep the alignment."""
        window = _make_window(start, seconds)
        with self._open_feed(self.rig, window, MOTION_INSTRUCTIONS) as feed:
            if feed.unpaired_frames is None:
                raise WildfireError(
                    "Expected videos, live cameras or images with timestamps as names, at 4 Hz or "
                    "more; found still images, which contain no motion."
                )
            clip = VideoClip(feed, window, self.rig.tir.units)
        offset_s, error_s, overlay_rig = estimate_time_offset(clip, self.rig)
        sources = self._resolve_sources()
        rig = store_live_sources(self.rig, *sources)
        rig = store_time_offset(rig, offset_s, error_s, from_videos=are_videos(*sources))
        before, after = clip.select_fastest_frames((0.0, offset_s), 3)
        columns = {
            "before": OverlayColumn(before, overlay_rig),
            "after": OverlayColumn(after, overlay_rig, offset_s),
        }
        return Calibration(rig, columns)

    def validate_rig(self, *, start: float = 0.0, seconds: float = ALIGN_SECONDS) -> RigValidation:
        """Measure the session's rig on new frames. Call `require_valid` on the return value."""
        result = self._fit_alignment(self.rig, _make_window(start, seconds))
        return RigValidation(self.rig, measure_residuals(result, self.rig, "check"), result)

    def _resolve_sources(self) -> tuple[str | Path | None, str | Path | None]:
        return (None, None) if self._bag else resolve_sources(self._rgb, self._tir, self.rig)

    def _open_sources(self, rig: Rig) -> Feed:
        if self._bag:
            feed = open_bag(
                self._bag, rig, self._pairing, rgb_topic=self._rgb_topic, tir_topic=self._tir_topic
            )
            if feed.cameras != "both":
                raise WildfireError(
                    f"Expected both cameras in the bag; found only {feed.cameras}. Set `rgb_topic` "
                    "and `tir_topic`."
                )
            return feed
        if None in self._resolve_sources():
            raise WildfireError("Expected both `rgb` and `tir`, or a `rig` with both sources.")
        return open_feed(self._rgb, self._tir, rig, self._pairing)

    @contextmanager
    def _open_feed(self, rig: Rig, window: TimeWindow, instructions: str) -> Iterator[Feed]:
        """Open both sources. For live cameras, log `instructions` for the operator."""
        with self._open_sources(rig) as feed:
            if feed.is_live:
                log.info("Capturing for %g s. %s", window.duration_s, instructions)
            with self._live_capture_context(feed) if feed.is_live else nullcontext():
                yield feed

    def _fit_alignment(self, rig: Rig, window: TimeWindow) -> CalibrationResult:
        instructions = "Pan slowly back and forth over a scene at least 20 m away."
        with self._open_feed(rig, window, instructions) as feed:
            if feed.unpaired_frames is None:
                pairs, clip = read_still_pairs(feed, window, rig.tir.units, MAX_SAMPLES), None
            else:
                clip = VideoClip(feed, window, rig.tir.units)
        log.info("Matching RGB and thermal edges.")
        return align_clip(clip, rig) if clip else align_images(pairs, rig)

    def _finalize(self, result: CalibrationResult, initial_rig: Rig) -> Calibration:
        """Log the errors of `result`, and add the sources and the time offset to its rig."""
        sources = self._resolve_sources()
        rig = store_live_sources(result.rig, *sources)
        try:
            initial_errors_px = result.compute_errors_px(initial_rig)
        except FrameError:  # The initial rig has a different aspect ratio.
            initial_rig = Rig()
            initial_errors_px = result.compute_errors_px(initial_rig)
        log.info(
            "Error on held-out %s, in thermal pixels: %s.",
            result.held_out_description,
            rig.residuals,
        )
        log.info("Median error before calibration: %.1f px.", np.median(initial_errors_px))
        log.info("Standard error of the alignment: %.2f px.", result.uncertainty_px)
        if result.offset_error_s <= MAX_OFFSET_ERROR_S:
            rig = store_time_offset(
                rig, result.offset_s, result.offset_error_s, from_videos=are_videos(*sources)
            )
        elif any(sample.homography_rate is not None for sample in result.frame_set.samples):
            log.info("The motion does not determine the time offset. See 'wf-calibrate time'.")
        columns = result.build_overlay_columns(before=initial_rig, after=result.overlay_rig or rig)
        return Calibration(rig, columns)


def _make_window(start: float, seconds: float) -> TimeWindow:
    _require_range("start", start, 0)
    _require_range("seconds", seconds, MIN_SECONDS, MAX_SECONDS)
    return TimeWindow(start, seconds)


def _require_range(name: str, value: float, minimum: float, maximum: float = math.inf) -> None:
    if not (math.isfinite(value) and minimum <= value <= maximum):
        limits = f"finite and >= {minimum}" if maximum == math.inf else f"{minimum} to {maximum}"
        raise WildfireError(f"`{name}` must be {limits}, got {value}.")


def _require_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise WildfireError(f"`{name}` must be one of {choices}, got {value!r}.")


def _log_baseline(rig: Rig) -> None:
    if rig.pose:
        baseline_mm = 1e3 * np.linalg.norm(rig.pose.translation_m)
        log.info("Baseline: %.0f mm. Working distance: %g m.", baseline_mm, rig.pose.distance_m)
