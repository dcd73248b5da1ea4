"""Segment fire in RGB and thermal frames."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

import numpy as np

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import FieldsOfView
from wildfire_edge.core.health import (
    Flag,
    get_camera_flag,
    get_missing_camera_flags,
    sort_flags,
)
from wildfire_edge.core.manifest import Cameras
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.sensitivity import (
    DEFAULT_THRESHOLD,
    TileLimit,
    check_min_area,
    convert_threshold_to_logit,
    parse_tile_limit,
)
from wildfire_edge.core.stopwatch import Stopwatch
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C
from wildfire_edge.imaging.thermal_agc import has_large_hot_area
from wildfire_edge.imaging.thermal_stream import check_hot_spot_c
from wildfire_edge.imaging.tiling.merging import remove_small_components
from wildfire_edge.runtime.backends.base import BackendName, BackendProfile
from wildfire_edge.runtime.backends.selection import open_backend
from wildfire_edge.runtime.input_validation import InputValidator, ValidatedInput
from wildfire_edge.runtime.model_store import UNTRAINED_ARCHITECTURES, find_model, is_torch_source
from wildfire_edge.runtime.result import Result
from wildfire_edge.runtime.tile_search import (
    IMPAIRED_RGB_FLAGS,
    NO_TILES,
    DeferredTileSearch,
    TileSearcher,
    TileSearchResult,
)
from wildfire_edge.sources.frame_layout import load_profiles

_PARTIAL_COVERAGE_FLAGS = {*IMPAIRED_RGB_FLAGS, Flag.TIR_GAPS}
# With no coverage, a smaller detection (as on a "no signal" screen) leaves the result blind.
_MIN_DETECTION_PIXELS = 16


class Segmenter:
    """A fire segmentation model for an RGB frame, a thermal frame, or both.

    >>> with Segmenter() as segment:
    ...     result = segment(rgb, tir)
    >>> result.state, result.fire_area

    Args:
        model: An ONNX file, a TensorRT engine, a checkpoint, or a directory from wf-train or
            wf-export. Defaults to the bundled bfcnet-tiny. A checkpoint needs the `train` extra,
            and is exported to the per-user model store on first use.
        backend: "tensorrt", "cuda", "cpu", or "auto" for the first of those that works. Only
            "auto" falls back.
        rig: A Rig, or the path of a rig file. Without a calibration, the cameras are assumed to
            have the same optical axis, and are scaled by their fields of view if both are known.
        tir_units: Thermal units, such as "centikelvin", or a thermal camera profile whose units
            to use, such as "boson-high-gain". Overrides the rig's units. Only `open_feed` applies
            a profile's byte order and removes its telemetry rows.
        hot_spot_c: The lowest temperature of a hot spot, from 30 to 1500 °C. It applies only to
            thermal frames with temperatures.
        threshold: The fire probability above which a pixel is marked, between 0 and 1.
        min_area: The smallest region to report, in grid pixels. It does not apply to hot spots.
        tiles: The maximum RGB-only tiles per frame, which search outside the thermal view and at
            full resolution. "auto" runs all tiles on a photo and a round-robin subset on a stream.
            "all" runs all tiles on every frame. 0 disables tiling.
        allow_untrained: Accept a model with random weights, for benchmarking.

    Raises:
        WildfireError: If an argument is invalid, or the model or backend cannot be loaded.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        backend: BackendName = "auto",
        rig: Rig | str | Path | None = None,
        tir_units: ThermalUnits | str | None = None,
        hot_spot_c: float = HOT_SPOT_THRESHOLD_C,
        threshold: float = DEFAULT_THRESHOLD,
        min_area: int = 1,
        tiles: TileLimit | str = "auto",
        allow_untrained: bool = False,
    ) -> None:
        _check_type("model", model, str | Path | None, "a path or None")
        _check_type("rig", rig, Rig | str | Path | None, "a Rig, a path or None")
        _check_type("tir_units", tir_units, ThermalUnits | str | None, "a ThermalUnits or a string")
        if backend not in get_args(BackendName):
            choices = ", ".join(get_args(BackendName))
            raise WildfireError(f"`backend` must be one of {choices}; got {backend!r}.")
        check_hot_spot_c(hot_spot_c)
        self.hot_spot_c = float(hot_spot_c)
        convert_threshold_to_logit(threshold)
        check_min_area(min_area)
        self.min_area, self.tiles = int(min_area), parse_tile_limit(tiles)
        self.rig = Rig.load(rig) if isinstance(rig, str | Path) else rig or Rig()
        units = parse_tir_units(tir_units) if isinstance(tir_units, str) else tir_units
        self.tir_units = units or self.rig.tir.units
        if model in UNTRAINED_ARCHITECTURES and not allow_untrained:
            raise make_untrained_error(model)
        files = find_model(_export_if_needed(model))
        if not (files.manifest.trained or allow_untrained):
            raise make_untrained_error(model)
        self._validator = InputValidator(files.manifest, self.rig, self.tir_units, hot_spot_c)
        self._backend, self.backend_notes = open_backend(files, backend)
        self.manifest = self._backend.manifest
        self.backend = self._backend.name
        self.backend_description = self._backend.description
        self._empty_coverage = np.zeros(self.manifest.input_size[::-1], bool)
        self._empty_coverage.flags.writeable = False
        self._lock = threading.Lock()
        self._closed = False
        self._tile_searcher = TileSearcher(self._backend, self._lock, self.tiles, self.min_area)
        self.threshold = threshold

    @property
    def threshold(self) -> float:
        """The fire probability above which a pixel is marked. It can be set between frames."""
        return self._threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        logit = convert_threshold_to_logit(threshold)
        with self._lock:
            self._backend.set_logit_threshold(logit)
            self._threshold, self._logit_threshold = float(threshold), logit

    def expect(self, cameras: Cameras) -> None:
        """Declare the cameras to expect, so that a missing one degrades the result.

        By default, a camera is expected from its first frame on.
        """
        if cameras not in ("both", "rgb", "tir"):
            raise WildfireError(f"cameras must be 'both', 'rgb' or 'tir', got {cameras!r}.")
        with self._lock:
            self._validator.expect(cameras)
            self._tile_searcher.reset_schedule()

    def __call__(
        self,
        rgb: Any = None,
        tir: Any = None,
        *,
        flags: Iterable[Flag] = (),
        source_units: ThermalUnits | None = None,
        fov_deg: FieldsOfView = (None, None),
        sweep_frames: int | None = None,
    ) -> Result:
        """Segment one frame pair. Pass None for a missing frame. Thread-safe.

        Args:
            rgb: A (height, width, 3) uint8 array in RGB order, or a `RawFrame`. Pass an OpenCV
                BGR array as `frame[..., ::-1]`, which makes no copy.
            tir: A (height, width) float, 16-bit or 8-bit array, or a (height, width, 3) uint8
                palette image.
            flags: Health flags for conditions that the caller has detected.
            source_units: The thermal camera's units. `tir_units` and the rig take precedence.
            fov_deg: The horizontal RGB and thermal fields of view. The rig takes precedence.
            sweep_frames: For a stream, the number of frames over which "auto" spreads the tiles.
                The call then returns once `mask` is ready, and the tiles run when the result's
                `tiles`, or anything that includes them, is first read. Leave `rgb` unchanged until
                then. `observe` does all this.

        Raises:
            WildfireError: If an argument or a frame is invalid, or the Segmenter is closed.
        """
        try:
            caller_flags = [Flag(flag) for flag in flags]
        except (TypeError, ValueError):
            raise WildfireError(f"flags must be an iterable of Flag, got {flags!r}.") from None
        fov_deg = _parse_fields_of_view(fov_deg)
        if sweep_frames is not None and not (isinstance(sweep_frames, int) and sweep_frames >= 1):
            raise WildfireError(f"sweep_frames must be an integer >= 1, got {sweep_frames!r}.")
        with self._lock:
            stopwatch = Stopwatch()
            validated = self._validate_frames(rgb, tir, source_units, stopwatch, fov_deg)
            stopwatch.lap("check")
            if validated.inputs:
                self._backend.submit(validated.inputs, stopwatch)
            # Everything before `collect` overlaps with GPU inference.
            result_flags, coverage = {*validated.flags, *caller_flags}, validated.coverage
            stopwatch.lap("check")
            temperatures = self._validator.thermal_stream.find_hot_pixels(validated.thermal)
            temperatures = temperatures and temperatures.detach()
            stopwatch.lap("hot spots")
            output = self._backend.collect(stopwatch) if validated.inputs else None
            if output:
                mask = remove_small_components(output.mask, self.min_area)
                output = replace(output, mask=mask, logit_threshold=self._logit_threshold)
            if self._tile_searcher.pop_deferred_failure():
                result_flags.add(Flag.BACKEND_FAULT)

        for camera in CAMERA_NAMES:
            # A more specific reason from the caller replaces "lost".
            if len(result_flags & get_missing_camera_flags(camera)) > 1:
                result_flags.discard(get_camera_flag(camera, "lost"))
        if validated.inputs and output is None:
            result_flags.add(Flag.BACKEND_FAULT)
        if temperatures and temperatures.is_clipped:
            result_flags.add(Flag.TIR_CLIPPED)
        if (
            temperatures
            and temperatures.hot_threshold is None
            and not (output and output.mask.any())
        ):
            temperatures = replace(temperatures, values=None)  # No region needs its peak.
            if output and has_large_hot_area(validated.thermal):
                result_flags.add(Flag.TIR_AGC_AMBIGUOUS)
        missing_pixel_count = 0
        if output and result_flags & _PARTIAL_COVERAGE_FLAGS:
            # Detected fire counts as covered, even where the image around it does not.
            min_pixels = (
                1
                if coverage is not None or Flag.RGB_DARK in result_flags
                else _MIN_DETECTION_PIXELS
            )
            coverage = output.mask.copy() if coverage is None else coverage | output.mask
            missing_pixel_count = min_pixels - int(np.count_nonzero(coverage))
        stopwatch.lap("mask")

        tile_search: TileSearchResult | DeferredTileSearch = NO_TILES
        if output and self.tiles != 0:
            frame = validated, output, frozenset(result_flags), sweep_frames
            # Without coverage there is no mask to deliver, unless a tile shows fire.
            if sweep_frames and missing_pixel_count <= 0:
                tile_search = self._tile_searcher.defer_search(*frame)
            elif (tile_search := self._tile_searcher.search(*frame)) is not NO_TILES:
                missing_pixel_count -= len(tile_search.fire.cells)
                if tile_search.has_invalid_output:
                    result_flags.add(Flag.BACKEND_FAULT)
                stopwatch.lap("tiles")
        if missing_pixel_count > 0:
            output, tile_search = None, NO_TILES
        return Result(
            network_output=output,
            seen=self._empty_coverage if output is None or coverage is None else coverage,
            flags=sort_flags(result_flags),
            geometry=validated.geometry,
            tir_units=validated.thermal.units if validated.thermal else None,
            temperatures=temperatures,
            timings_ms=stopwatch.laps_ms,
            cameras=_get_contributing_cameras(validated) if output else (),
            tile_search=tile_search,
        )

    def profile(
        self,
        rgb: Any = None,
        tir: Any = None,
        *,
        runs: int = 20,
        source_units: ThermalUnits | None = None,
    ) -> BackendProfile:
        """Measure the time per layer, and per stage on a GPU, over `runs` runs on these frames."""
        if not isinstance(runs, Integral) or runs < 1:
            raise WildfireError(f"runs must be an integer >= 1, got {runs!r}.")
        with self._lock:
            validated = self._validate_frames(rgb, tir, source_units, Stopwatch())
            if validated.inputs is None:
                flag_names = ", ".join(sort_flags(validated.flags)) or "none"
                raise WildfireError(
                    f"Cannot profile: rgb and tir are both missing or blank (flags: {flag_names})."
                )
            return self._backend.profile(validated.inputs, runs)

    def _validate_frames(
        self,
        rgb: Any,
        tir: Any,
        source_units: ThermalUnits | None,
        stopwatch: Stopwatch,
        fov_deg: FieldsOfView = (None, None),
    ) -> ValidatedInput:
        if self._closed:
            raise WildfireError("This Segmenter is closed. Create a new one.")
        if source_units is not None:
            _check_type("source_units", source_units, ThermalUnits, "a ThermalUnits or None")
        return self._validator.validate(
            *self._backend.prepare_frames(rgb, tir, stopwatch), source_units, fov_deg
        )

    def close(self) -> None:
        """Release the backend. Calling it again has no effect."""
        self._tile_searcher.close()
        with self._lock:
            if not self._closed:
                self._closed = True
                self._backend.close()

    def __enter__(self) -> "Segmenter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _check_type(name: str, value: object, expected_type: Any, description: str) -> None:
    if not isinstance(value, expected_type):
        raise WildfireError(f"{name} must be {description}, got {type(value).__name__}.")


def _parse_fields_of_view(fov_deg: Any) -> FieldsOfView:
    is_pair = isinstance(fov_deg, tuple | list) and len(fov_deg) == 2
    if not is_pair or not all(
        angle is None or (isinstance(angle, Real) and 0 < float(angle) < 180) for angle in fov_deg
    ):
        raise WildfireError(
            f"fov_deg must be (rgb, tir), each None or between 0 and 180, got {fov_deg!r}."
        )
    return fov_deg[0], fov_deg[1]


def _get_contributing_cameras(validated: ValidatedInput) -> tuple[CameraName, ...]:
    inputs = validated.inputs
    if inputs is None or inputs.thermal is None:
        return ("rgb",)
    has_rgb = inputs.rgb is not None and IMPAIRED_RGB_FLAGS.isdisjoint(validated.flags)
    return ("rgb", "tir") if has_rgb else ("tir",)


def parse_tir_units(text: str) -> ThermalUnits | None:
    """Parse units or a profile name. A profile that declares no units gives None."""
    try:
        return ThermalUnits.parse(text)
    except WildfireError as error:
        if profile := load_profiles().get(text.strip().lower()):
            return profile.units
        raise WildfireError(f"{error} Thermal profiles: {', '.join(load_profiles())}.") from error


def _export_if_needed(model: str | Path | None) -> str | Path | None:
    if not is_torch_source(model):
        return model
    # The runtime's only import of a higher layer, allowed in pyproject.toml. It runs only for
    # a checkpoint or an architecture name, so a deployed model never loads PyTorch.
    from wildfire_edge.export import ensure_onnx_model

    return ensure_onnx_model(model)


def make_untrained_error(model: object) -> WildfireError:
    """Return the error for using a model with random weights."""
    return WildfireError(
        f"{model} is untrained, so its masks are meaningless. Train it with wf-train, or "
        "omit `model` to use the bundled one."
    )
