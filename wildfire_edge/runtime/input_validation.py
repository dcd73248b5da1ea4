"""Validate frames, select the cameras to run the network on, and compute the coverage mask."""

from dataclasses import dataclass

import numpy as np

from wildfire_edge.core.caching import locked_cached_property
from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.frames import FieldsOfView, RgbPixels, get_image_size
from wildfire_edge.core.health import Flag
from wildfire_edge.core.manifest import Cameras, Manifest, Size
from wildfire_edge.core.rig import MAX_FRAME_SIDE, Rig
from wildfire_edge.core.thermal_units import ThermalKind, ThermalUnits
from wildfire_edge.imaging.geometry import Geometry, build_geometry
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C
from wildfire_edge.imaging.preprocess import align_tir
from wildfire_edge.imaging.remap_tables import RemapTables, build_remap_tables
from wildfire_edge.imaging.rgb_validation import check_rgb, is_rgb_blank
from wildfire_edge.imaging.thermal_frame import ThermalFrame, build_thermal_frame
from wildfire_edge.imaging.thermal_stream import ThermalStream

_CAMERA_DESCRIPTIONS = {"both": "both cameras", "rgb": "RGB alone", "tir": "thermal alone"}


@dataclass(frozen=True)
class BackendInputs:
    """The input of a backend. An unused camera is None."""

    rgb: RgbPixels | None
    thermal: ThermalFrame | None
    tables: RemapTables


@dataclass(frozen=True)
class ValidatedInput:
    """The outcome of validating one frame pair.

    `flags` and `coverage` read the RGB frame on first use, so that this can overlap GPU inference.
    """

    inputs: BackendInputs | None
    """None if no frame is usable."""
    thermal: ThermalFrame | None
    """The thermal frame for hot-spot detection, even if the network cannot use it."""
    geometry: Geometry
    rgb: RgbPixels | None
    """The RGB frame unless it is blank, even if the network cannot use it."""
    known_flags: frozenset[Flag]

    @locked_cached_property
    def _rgb_flag(self) -> Flag | None:
        return None if self.rgb is None else check_rgb(self.rgb)

    @property
    def flags(self) -> frozenset[Flag]:
        """`known_flags`, and the health of the RGB frame."""
        return self.known_flags | {self._rgb_flag} if self._rgb_flag else self.known_flags

    @locked_cached_property
    def coverage(self) -> np.ndarray | None:
        """The mask of where an empty fire mask means "no fire". None if nothing is covered."""
        if self.inputs is None:
            return None
        return _compute_coverage(self.inputs, rgb_is_healthy=self._rgb_flag is None)


class InputValidator:
    """A validator that remembers frame sizes, so that losing a camera does not change the grid."""

    def __init__(
        self,
        manifest: Manifest,
        rig: Rig,
        units: ThermalUnits | None,
        hot_spot_c: float = HOT_SPOT_THRESHOLD_C,
    ) -> None:
        self._manifest, self._rig = manifest, rig
        self.thermal_stream = ThermalStream(units, hot_spot_c)
        self._expects_rgb = self._expects_tir = False
        self._rgb_size: Size | None = None
        self._tir_size: Size | None = None
        self._fov_deg: FieldsOfView = (None, None)
        self._check_model_supports(False, False, units)

    def expect(self, cameras: Cameras) -> None:
        """Set the expected cameras. Raises WildfireError if the model does not support them."""
        has_rgb, has_tir = cameras != "tir", cameras != "rgb"
        self._check_model_supports(has_rgb, has_tir, None)
        self._expects_rgb, self._expects_tir = has_rgb, has_tir
        self._rgb_size = self._rig.rgb.resolution if has_rgb else None
        self._tir_size = self._rig.tir.resolution if has_tir else None
        self._fov_deg = (None, None)
        self.thermal_stream.reset()

    def validate(
        self,
        rgb: RgbPixels | None,
        tir: np.ndarray | None,
        source_units: ThermalUnits | None = None,
        fov_deg: FieldsOfView = (None, None),
    ) -> ValidatedInput:
        """Validate a frame pair. Raises WildfireError, and keeps its state, on invalid input."""
        rgb_size = self._rgb_size if rgb is None else _validate_size("rgb", rgb.shape)
        tir_size = self._tir_size if tir is None else _validate_size("tir", tir.shape)
        is_blank = rgb is not None and is_rgb_blank(rgb)
        reading = None if tir is None else self.thermal_stream.read_frame(tir, source_units)
        thermal = reading.frame if reading else None
        expects_rgb = self._expects_rgb or rgb is not None
        expects_tir = self._expects_tir or tir is not None
        self._check_model_supports(expects_rgb, expects_tir, thermal.units if thermal else None)
        fov_deg = (
            self._fov_deg[0] if rgb is None else fov_deg[0],
            self._fov_deg[1] if tir is None else fov_deg[1],
        )
        geometry = build_geometry(self._manifest.input_size, rgb_size, tir_size, self._rig, fov_deg)
        tables = build_remap_tables(geometry)
        # Update the state last, so that a rejected frame leaves it unchanged.
        self._expects_rgb, self._expects_tir = expects_rgb, expects_tir
        self._rgb_size, self._tir_size, self._fov_deg = rgb_size, tir_size, fov_deg

        conditions = {
            Flag.RGB_LOST: expects_rgb and rgb is None,
            Flag.RGB_BLANK: is_blank,
            Flag.TIR_LOST: expects_tir and tir is None,
            Flag.RGB_ONLY: expects_rgb and not expects_tir,
            Flag.TIR_ONLY: expects_tir and not expects_rgb,
            Flag.UNCALIBRATED: expects_rgb and expects_tir and not self._rig.is_aligned,
            Flag.OUTSIDE_TIR_COVERAGE: tables.rgb_beyond_tir,
        }
        flags = {flag for flag, is_set in conditions.items() if is_set}
        rgb = None if is_blank else rgb
        if reading:
            flags |= reading.flags
            thermal = None if reading.is_blank else thermal

        cameras = self._select_cameras(rgb is not None, thermal is not None)
        if reading and not reading.can_overrule_rgb and rgb is not None and not check_rgb(rgb):
            cameras = self._select_cameras(True, False) or cameras
        if cameras is None:
            if rgb is not None or thermal:
                flags.add(Flag.MODEL_NEEDS_CAMERA)
            return ValidatedInput(None, thermal, geometry, rgb, frozenset(flags))
        if cameras != "both" and rgb is not None and thermal:
            flags.add(Flag.RGB_ONLY if cameras == "rgb" else Flag.TIR_ONLY)
        if cameras == "both" and tables.rgb_beyond_tir and "rgb" not in self._manifest.cameras:
            flags.add(Flag.MODEL_NEEDS_CAMERA)  # The rest of the RGB frame cannot be searched.
        inputs = BackendInputs(
            None if cameras == "tir" else rgb, None if cameras == "rgb" else thermal, tables
        )
        return ValidatedInput(inputs, thermal, geometry, rgb, frozenset(flags))

    def _select_cameras(self, has_rgb: bool, has_tir: bool) -> Cameras | None:
        available: dict[Cameras, bool] = {
            "both": has_rgb and has_tir,
            "tir": has_tir,
            "rgb": has_rgb,
        }
        return next(
            (
                cameras
                for cameras, is_available in available.items()
                if is_available and cameras in self._manifest.cameras
            ),
            None,
        )

    def _check_model_supports(
        self, has_rgb: bool, has_tir: bool, units: ThermalUnits | None
    ) -> None:
        manifest = self._manifest
        if (has_rgb or has_tir) and self._select_cameras(has_rgb, has_tir) is None:
            trained_for = " or ".join(_CAMERA_DESCRIPTIONS[cameras] for cameras in manifest.cameras)
            provided = _CAMERA_DESCRIPTIONS["rgb" if has_rgb else "tir"]
            raise WildfireError(
                f"This model was trained for {trained_for}; it was given {provided}. "
                "Add the other camera, or use another model."
            )
        kinds: tuple[ThermalKind, ...] = manifest.thermal_kinds
        if units and kinds and units.kind not in kinds:
            trained_kinds = " or ".join(kind.value for kind in kinds)
            raise FrameError(
                "tir",
                f"This model was trained on thermal of kind {trained_kinds}; "
                f"found {units}. Correct `tir_units`, or use a model trained on this kind.",
            )


def build_unchecked_inputs(
    manifest: Manifest, rgb: np.ndarray | None, tir: np.ndarray | None
) -> BackendInputs:
    """Build backend inputs without a rig or health checks, for comparing model variants."""
    rgb_size, tir_size = (None if frame is None else get_image_size(frame) for frame in (rgb, tir))
    tables = build_remap_tables(build_geometry(manifest.input_size, rgb_size, tir_size, Rig()))
    return BackendInputs(rgb, None if tir is None else build_thermal_frame(tir, None), tables)


def _validate_size(camera: CameraName, shape: tuple[int, ...]) -> Size:
    if len(shape) < 2 or not all(4 <= side <= MAX_FRAME_SIDE for side in shape[:2]):
        raise FrameError(
            camera,
            f"Expected the {camera} frame's shape to start with its height and width, each 4 to "
            f"{MAX_FRAME_SIDE}; found {tuple(shape)}.",
        )
    return shape[1], shape[0]


def _compute_coverage(inputs: BackendInputs, *, rgb_is_healthy: bool) -> np.ndarray | None:
    """Compute the coverage mask. Dark or featureless RGB adds none: the lens may be covered."""
    tables, thermal = inputs.tables, inputs.thermal
    rgb_coverage = (
        tables.rgb.covered if tables.rgb and inputs.rgb is not None and rgb_is_healthy else None
    )
    if not (thermal and tables.tir):
        return rgb_coverage
    if thermal.missing is None:
        return tables.tir.covered  # RGB coverage is a subset of thermal coverage.
    # The network receives a missing pixel as cold, which overrules RGB: neither camera covers it.
    return tables.tir.covered & ~align_tir(thermal.missing.view(np.uint8), tables.tir).view(bool)
