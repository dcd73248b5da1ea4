"""wf-run's options for geolocation and the fire map."""

import logging
import math
import re
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wildfire_edge.core.camera import CAMERA_NAMES, select_camera
from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.pose import Ground, PoseErrors
from wildfire_edge.core.rig import Rig
from wildfire_edge.runtime.sink import Sink, create_default_locator
from wildfire_edge.sources.feed import Feed

if TYPE_CHECKING:
    from wildfire_edge.runtime.mapping.locator import Locator

log = logging.getLogger(__name__)

_DEFAULT_POSE_ERRORS = ",".join(f"{deviation:g}" for deviation in astuple(PoseErrors()))
_FOV_HELP = "The {} camera's horizontal field of view, if the rig has no intrinsics."


@dataclass(frozen=True)
class MapOptions:
    """The options that describe the camera mount, the ground and the pose accuracy."""

    map: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Write the incidents and the ground coverage as .geojson, .kmz or .gpkg, or peak "
            "temperatures as .tif. Repeatable. A directory gets a new GeoJSON file per run.",
        ),
    ] = None
    srt: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="DJI subtitles with the poses. [default: the file beside the video]",
        ),
    ] = None
    mount: Annotated[
        str | None,
        typer.Option(
            metavar="YAW,PITCH,ROLL",
            help="The camera's angles on the airframe or gimbal. 0,-90,0 is straight down.",
        ),
    ] = None
    rgb_fov: Annotated[float | None, typer.Option(metavar="DEG", help=_FOV_HELP.format("RGB"))] = (
        None
    )
    tir_fov: Annotated[
        float | None, typer.Option(metavar="DEG", help=_FOV_HELP.format("thermal"))
    ] = None
    heading: Annotated[
        float | None,
        typer.Option(
            metavar="DEG", help="A constant heading from true north, for poses that have none."
        ),
    ] = None
    dem: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="An elevation model: a GeoTIFF or SRTM .hgt file, or a directory of tiles.",
        ),
    ] = None
    takeoff_elevation: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            help="The take-off point's elevation in the vertical datum of --dem. "
            "[default: read from the model, if the take-off position is known]",
        ),
    ] = None
    ground_height: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            help="The height of level ground above the take-off point. [default: triangulated]",
        ),
    ] = None
    ground_elevation: Annotated[
        float | None, typer.Option(metavar="M", help="The ground's height above sea level.")
    ] = None
    ground_error: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            min=0,
            help=f"The standard deviation of the ground's height. [default: {Ground().error_m:g}; "
            f"{Ground().relief_m:g} more where the height is only assumed]",
        ),
    ] = None
    pose_error: Annotated[
        str | None,
        typer.Option(
            metavar="M,DEG,DEG",
            help="The standard deviations of position, tilt and heading. "
            f"[default: {_DEFAULT_POSE_ERRORS}]",
        ),
    ] = None

    def apply_to_rig(self, rig: Rig) -> Rig:
        """Return `rig` with --rgb-fov, --tir-fov and --mount applied."""
        for camera, fov_deg in zip(CAMERA_NAMES, (self.rgb_fov, self.tir_fov), strict=True):
            if fov_deg is not None and not 0 < fov_deg < 180:
                raise WildfireError(f"Expected --{camera}-fov between 0 and 180; got {fov_deg:g}.")
            if fov_deg and select_camera(rig, camera).lens:
                log.warning("The rig has a lens, whose intrinsics override --%s-fov.", camera)
            rig = rig.with_camera(camera, fov_deg=fov_deg)
        if self.mount is None:
            return rig
        yaw, pitch, roll = _parse_three_numbers(self.mount, "--mount", "0,-90,0")
        return rig.replace_fields(mount={"yaw_deg": yaw, "pitch_deg": pitch, "roll_deg": roll})

    def create_locator(self, rig: Rig, feed: Feed) -> "Locator":
        """Return the feed's default locator with these options applied."""
        for name in ("heading", "ground_height", "ground_elevation", "ground_error"):
            if not math.isfinite(value := getattr(self, name) or 0):
                raise WildfireError(f"Expected a number for `{name}`; got {value}.")
        default = create_default_locator(rig, feed)
        return replace(
            default,
            ground=self._override_ground(default.ground),
            errors=self._override_pose_errors(default.errors),
            heading_deg=default.heading_deg if self.heading is None else self.heading,
            dem=self.dem,
            takeoff_elevation_m=self.takeoff_elevation,
        )

    def create_sinks(self, *, overwrite: bool) -> list[Sink]:
        """Return a sink for each --map."""
        if not self.map:
            return []
        with require_extra("flight", "--map"):
            from wildfire_edge.sinks.maps.factory import create_map_sink

        return [create_map_sink(path, overwrite=overwrite) for path in dict.fromkeys(self.map)]

    def _override_ground(self, default: Ground) -> Ground:
        if self.ground_height is not None and self.ground_elevation is not None:
            raise WildfireError("Expected --ground-height or --ground-elevation; got both.")
        error_m = default.error_m if self.ground_error is None else self.ground_error
        if self.ground_height is not None:
            return Ground(self.ground_height, "take-off", error_m, is_stated=True)
        if self.ground_elevation is not None:
            return Ground(self.ground_elevation, "sea level", error_m, is_stated=True)
        if self.dem is not None and default.is_stated:  # A replay's recorded plane.
            default = Ground()
        return (
            default if self.ground_error is None else replace(default, error_m=error_m, relief_m=0)
        )

    def _override_pose_errors(self, default: PoseErrors) -> PoseErrors:
        if self.pose_error is None:
            return default
        deviations = _parse_three_numbers(self.pose_error, "--pose-error", _DEFAULT_POSE_ERRORS)
        if min(deviations) < 0:
            raise WildfireError(f"Expected --pose-error of 0 or more; got '{self.pose_error}'.")
        return PoseErrors(*deviations)


def _parse_three_numbers(text: str, flag: str, example: str) -> list[float]:
    fields = text.split(",")
    if len(fields) != 3 or not all(re.fullmatch(r"\s*[-+]?\d*\.?\d+\s*", f) for f in fields):
        raise WildfireError(f"Expected {flag} as three numbers, such as {example}; got '{text}'.")
    return [float(field) for field in fields]
