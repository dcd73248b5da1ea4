"""The wf-calibrate command: options and console output for CalibrationSession."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from wildfire_edge.calibration.output import validate_overlay_output, validate_rig_output
from wildfire_edge.calibration.points import COLUMNS
from wildfire_edge.calibration.session import (
    ALIGN_SECONDS,
    BOARD_SECONDS,
    MAX_SECONDS,
    MIN_BOARD_SIDE,
    MIN_DISTANCE_M,
    MIN_SECONDS,
    MIN_SPACING_MM,
    MIN_UNIT_MM,
    TIME_OFFSET_SECONDS,
    CalibrationSession,
)
from wildfire_edge.cli.console import configure_cli_logging, parse_size
from wildfire_edge.cli.help_format import (
    ALLOW_EXTRA_ARGS,
    VerboseOption,
    VersionOption,
    create_app,
    make_grouped_help_command,
    reject_extra_args,
)
from wildfire_edge.cli.options.bag import BagOptions
from wildfire_edge.cli.options.groups import with_option_groups
from wildfire_edge.cli.options.sources import SourceOptions
from wildfire_edge.core.calibration_target import TargetPattern
from wildfire_edge.core.rig import DEFAULT_DISTANCE_M
from wildfire_edge.sources.feed import Feed

log = logging.getLogger(__name__)
app = create_app(no_args_is_help=True)

_DEFAULT_RIG_PATH = Path("rig.yaml")

OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")]
StartOption = Annotated[
    float, typer.Option(min=0, metavar="S", help="Seconds to skip at the start of a video.")
]
SecondsOption = Annotated[
    float,
    typer.Option(
        min=MIN_SECONDS, max=MAX_SECONDS, metavar="S", help="Seconds of video or live feed to use."
    ),
]
DistanceOption = Annotated[
    float,
    typer.Option(min=MIN_DISTANCE_M, metavar="M", help="Distance to the ground during flight."),
]
CameraNameOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="This camera's name in the files, if it is ambiguous."),
]
ResolutionOption = Annotated[
    str | None,
    typer.Option(metavar="WxH", help="This camera's resolution, if the files do not specify it."),
]


class FisheyeChoice(str, Enum):
    """The values of --fisheye."""

    rgb = "rgb"
    tir = "tir"
    both = "both"


class LensModelChoice(str, Enum):
    """The values of --lens-model."""

    pinhole = "pinhole"
    fisheye = "fisheye"


@dataclass(frozen=True)
class RigOptions:
    """The rig file to write and the rig file to start from."""

    out: Annotated[Path, typer.Option(metavar="FILE", help="The rig file to write.")] = (
        _DEFAULT_RIG_PATH
    )
    overwrite: OverwriteOption = False
    rig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep this rig's sources, intrinsics and settings."),
    ] = None


@dataclass(frozen=True)
class CalibrationSourceOptions(BagOptions, SourceOptions):
    """The two cameras' sources, or a bag that holds both."""


@app.callback()
def main(version: VersionOption = False) -> None:
    """Calibrate the alignment and time offset of the two cameras. Start with 'align'."""


def _register_command(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    register = app.command(
        name,
        cls=make_grouped_help_command(rgb="Sources", verbose="About"),
        context_settings=ALLOW_EXTRA_ARGS,
    )
    return lambda function: register(with_option_groups(function))


@contextmanager
def _close_on_interrupt(feed: Feed) -> Iterator[None]:
    """Make Ctrl-C end a live capture early, so that the frames captured so far are used."""
    log.info("Press Ctrl-C to end the capture early.")
    previous_handler = signal.signal(signal.SIGINT, lambda *_: feed.close())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _create_session(
    context: typer.Context, sources: CalibrationSourceOptions, rig_path: Path | None
) -> CalibrationSession:
    reject_extra_args(context)
    return CalibrationSession(
        sources.rgb,
        sources.tir,
        sources.load_rig(rig_path),
        tir_units=sources.tir_units,
        pairing=sources.pairing,
        bag=sources.bag,
        rgb_topic=sources.rgb_topic,
        tir_topic=sources.tir_topic,
        live_capture_context=_close_on_interrupt,
    )


@_register_command("align")
def align_cameras(
    context: typer.Context,
    *,
    files: RigOptions,
    sources: CalibrationSourceOptions,
    start: StartOption = 0.0,
    seconds: SecondsOption = ALIGN_SECONDS,
    verbose: VerboseOption = False,
) -> None:
    """Align from images, videos or live cameras, without a target."""
    with configure_cli_logging(verbose=verbose):
        validate_rig_output(files.out, overwrite=files.overwrite)
        session = _create_session(context, sources, files.rig)
        session.align(start=start, seconds=seconds).save(files.out, overwrite=files.overwrite)


@_register_command("board")
def calibrate_board(
    context: typer.Context,
    *,
    size: Annotated[
        str,
        typer.Option(metavar="COLSxROWS", help="Number of inner corners or circles, such as 6x4."),
    ],
    spacing_mm: Annotated[
        float,
        typer.Option(
            min=MIN_SPACING_MM, metavar="MM", help="Distance between adjacent points of a row."
        ),
    ],
    pattern: Annotated[
        TargetPattern, typer.Option(help="The board's pattern. Its marks may be hot or cold.")
    ] = TargetPattern.CHECKERBOARD,
    distance_m: DistanceOption = DEFAULT_DISTANCE_M,
    fisheye: Annotated[
        FisheyeChoice | None,
        typer.Option(help="Use the fisheye model for these cameras (wider than about 110°)."),
    ] = None,
    files: RigOptions,
    sources: CalibrationSourceOptions,
    start: StartOption = 0.0,
    seconds: SecondsOption = BOARD_SECONDS,
    verbose: VerboseOption = False,
) -> None:
    """Calibrate intrinsics and extrinsics from a heated board."""
    with configure_cli_logging(verbose=verbose):
        validate_rig_output(files.out, overwrite=files.overwrite)
        calibration = _create_session(context, sources, files.rig).calibrate_board(
            parse_size(size, "--size", "6x4", MIN_BOARD_SIDE),
            spacing_mm,
            pattern=pattern,
            distance_m=distance_m,
            fisheye=fisheye.value if fisheye else None,
            start=start,
            seconds=seconds,
        )
        calibration.save(files.out, overwrite=files.overwrite)


@_register_command("points")
def align_from_points(
    context: typer.Context,
    *,
    table: Annotated[
        Path, typer.Argument(metavar="CSV", help=f"A file with the header {','.join(COLUMNS)}.")
    ],
    files: RigOptions,
    sources: CalibrationSourceOptions,
    verbose: VerboseOption = False,
) -> None:
    """Align from four or more point pairs selected in the images --rgb and --tir."""
    with configure_cli_logging(verbose=verbose):
        validate_rig_output(files.out, overwrite=files.overwrite)
        session = _create_session(context, sources, files.rig)
        session.align_from_points(table).save(files.out, overwrite=files.overwrite)


@_register_command("import")
def import_files(
    context: typer.Context,
    *,
    paths: Annotated[list[Path], typer.Argument(metavar="FILE", help="The files to import.")],
    rgb_camera: CameraNameOption = None,
    tir_camera: CameraNameOption = None,
    rgb_size: ResolutionOption = None,
    tir_size: ResolutionOption = None,
    lens_model: Annotated[
        LensModelChoice | None,
        typer.Option(help="The distortion model, if the files do not specify it."),
    ] = None,
    unit_mm: Annotated[
        float | None,
        typer.Option(min=MIN_UNIT_MM, metavar="MM", help="The unit of OpenCV's translation T."),
    ] = None,
    distance_m: DistanceOption = DEFAULT_DISTANCE_M,
    files: RigOptions,
    sources: CalibrationSourceOptions,
    start: StartOption = 0.0,
    seconds: SecondsOption = ALIGN_SECONDS,
    verbose: VerboseOption = False,
) -> None:
    """Import Kalibr, ROS or OpenCV files. With --rgb and --tir, validate them on those frames."""
    with configure_cli_logging(verbose=verbose):
        validate_rig_output(files.out, overwrite=files.overwrite)
        calibration = _create_session(context, sources, files.rig).import_files(
            *paths,
            rgb_camera=rgb_camera,
            tir_camera=tir_camera,
            rgb_size=parse_size(rgb_size, "--rgb-size") if rgb_size else None,
            tir_size=parse_size(tir_size, "--tir-size") if tir_size else None,
            lens_model=lens_model.value if lens_model else None,
            unit_mm=unit_mm,
            distance_m=distance_m,
            start=start,
            seconds=seconds,
        )
        calibration.save(files.out, overwrite=files.overwrite)
        if not calibration.rig.is_aligned:
            log.info(
                "The files contain no extrinsics, so the rig is not aligned yet. "
                "Run 'wf-calibrate align --rig %s' on frames from these cameras.",
                files.out,
            )
        elif not calibration.rig.residuals:
            log.info(
                "The rig is not validated. "
                "Run 'wf-calibrate check --rig %s' on frames from these cameras.",
                files.out,
            )


@_register_command("time")
def measure_time_offset(
    context: typer.Context,
    *,
    files: RigOptions,
    sources: CalibrationSourceOptions,
    start: StartOption = 0.0,
    seconds: SecondsOption = TIME_OFFSET_SECONDS,
    verbose: VerboseOption = False,
) -> None:
    """Measure only the time offset, from motion that both cameras observe."""
    with configure_cli_logging(verbose=verbose):
        if not files.rig and files.overwrite and files.out.is_file():
            files = replace(files, rig=files.out)  # Keep the alignment of the file being replaced.
        validate_rig_output(files.out, overwrite=files.overwrite)
        session = _create_session(context, sources, files.rig)
        calibration = session.measure_time_offset(start=start, seconds=seconds)
        calibration.save(files.out, overwrite=files.overwrite)


@_register_command("check")
def check_rig(
    context: typer.Context,
    *,
    rig: Annotated[
        Path, typer.Option(metavar="FILE", help="The rig file to validate.")
    ] = _DEFAULT_RIG_PATH,
    out: Annotated[Path | None, typer.Option(metavar="PNG", help="Write an overlay image.")] = None,
    overwrite: OverwriteOption = False,
    sources: CalibrationSourceOptions,
    start: StartOption = 0.0,
    seconds: SecondsOption = ALIGN_SECONDS,
    verbose: VerboseOption = False,
) -> None:
    """Validate a rig file on new frames. Fail if the cameras have moved."""
    with configure_cli_logging(verbose=verbose):
        if out:
            validate_overlay_output(out, overwrite=overwrite)
        session = _create_session(context, sources, rig)
        validation = session.validate_rig(start=start, seconds=seconds)
        if out:
            validation.save_overlay(out, overwrite=overwrite)
        validation.require_valid()
        log.info("The rig file fits these frames.")
