"""The wf-run command: segment files or cameras, and write the selected outputs."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from wildfire_edge.cli.console import configure_cli_logging
from wildfire_edge.cli.help_format import (
    ALLOW_EXTRA_ARGS,
    VerboseOption,
    VersionOption,
    create_app,
    get_explicit_flags,
    make_grouped_help_command,
    reject_extra_args,
)
from wildfire_edge.cli.options.ground_station import GroundStationOptions
from wildfire_edge.cli.options.groups import with_option_groups
from wildfire_edge.cli.options.inputs import InputOptions
from wildfire_edge.cli.options.mapping import MapOptions
from wildfire_edge.cli.options.model import (
    BackendChoice,
    BackendOption,
    ModelOption,
    TilesOption,
    log_model_info,
)
from wildfire_edge.cli.options.recording import RecordingOptions
from wildfire_edge.cli.running import PipelineRunner
from wildfire_edge.cli.terminal_sink import TerminalSink
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.sensitivity import (
    DEFAULT_THRESHOLD,
    SENSITIVITY_NAMES,
    convert_threshold_to_logit,
    parse_tile_limit,
)
from wildfire_edge.export import ensure_onnx_model
from wildfire_edge.imaging.hot_spots import HOT_SPOT_THRESHOLD_C
from wildfire_edge.imaging.thermal_stream import check_hot_spot_c
from wildfire_edge.runtime.model_store import UNTRAINED_ARCHITECTURES
from wildfire_edge.runtime.pipeline import IncompleteRunError, Pipeline
from wildfire_edge.runtime.segmenter import Segmenter, make_untrained_error
from wildfire_edge.runtime.sink import Sink
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.runtime.tracking.tracker import CONFIRM_FRAMES
from wildfire_edge.sinks.factory import create_output_sinks
from wildfire_edge.sinks.web.server import LivePageSink
from wildfire_edge.sources.feed import Feed

log = logging.getLogger(__name__)
app = create_app()

_COMMAND_CLASS = make_grouped_help_command(
    rgb="Sources (docs/cameras.md)",
    out="Masks (docs/results.md)",
    video="Ground station (docs/ground-station.md)",
    map="Map (docs/map.md)",
    record="Recording (docs/recording.md)",
)


@app.command(cls=_COMMAND_CLASS, context_settings=ALLOW_EXTRA_ARGS)
@with_option_groups
def main(
    context: typer.Context,
    *,
    inputs: InputOptions,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write masks, overlays and frames.jsonl to DIR."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier --out, --map or --report.")
    ] = False,
    model: ModelOption = None,
    backend: BackendOption = BackendChoice.auto,
    tiles: TilesOption = "auto",
    threshold: Annotated[
        float,
        typer.Option(metavar="P", help="Mark fire above this probability. Lower finds more."),
    ] = DEFAULT_THRESHOLD,
    min_area: Annotated[
        int,
        typer.Option(
            min=1, metavar="PIXELS", help="Ignore smaller regions, measured on the network's grid."
        ),
    ] = 1,
    hot_spot_c: Annotated[
        float,
        typer.Option(
            metavar="CELSIUS",
            help="Report a hot spot from this temperature, such as 60 for mop-up.",
        ),
    ] = HOT_SPOT_THRESHOLD_C,
    view: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="The live page's address, or 'off'. [default: 127.0.0.1:8640 for live sources]",
        ),
    ] = None,
    max_frames: Annotated[
        int | None, typer.Option(min=1, help="Stop after this many frames.")
    ] = None,
    ground_station: GroundStationOptions,
    mapping: MapOptions,
    recording: RecordingOptions,
    version: VersionOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Segment fire in RGB frames, thermal frames or both. Examples:

    \b
    wf-run --demo
    wf-run /media/card --map fires.geojson --report flight.html
    wf-run --rgb flight/rgb --tir flight/tir --out results
    wf-run --rgb cam0 --tir cam1 --record flights
    """
    with configure_cli_logging(verbose=verbose):
        reject_extra_args(context)
        if recording.repair:
            return recording.repair_recording(set(get_explicit_flags(context).values()))
        if model in UNTRAINED_ARCHITECTURES:
            raise make_untrained_error(model)
        check_hot_spot_c(hot_spot_c)
        convert_threshold_to_logit(threshold)
        tile_limit = parse_tile_limit(tiles)
        recording_sinks = recording.create_sinks(overwrite=overwrite)
        feed, rig, tir_units = inputs.open_input(mapping, recording)
        mavlink, video = ground_station.create_mavlink_sink(), ground_station.create_video_sink()
        outputs = create_output_sinks(out, feed, overwrite=overwrite) if out else []
        optional_sinks: list[Sink | None] = [
            mavlink,
            video,
            ground_station.create_tak_sink(),
            *mapping.create_sinks(overwrite=overwrite),
        ]
        outputs += [*filter(None, optional_sinks), *recording_sinks]
        displays: list[Sink] = [TerminalSink(max_frames, show_overlay=inputs.demo)]
        if view != "off" and (view or feed.is_live):
            displays.append(LivePageSink(view))
        needs_locator = mavlink or ground_station.tak or mapping.map or recording_sinks
        locator = mapping.create_locator(rig, feed) if needs_locator else None

        values = threshold, min_area, hot_spot_c, tile_limit
        sensitivity: dict[str, Any] = dict(zip(SENSITIVITY_NAMES, values, strict=True))
        for name in feed.sensitivity.keys() - get_explicit_flags(context).keys():
            sensitivity[name] = feed.sensitivity[name]
        with Segmenter(
            ensure_onnx_model(model),
            backend=backend.value,
            rig=rig,
            tir_units=tir_units,
            **sensitivity,
        ) as segmenter:
            log_model_info(segmenter)
            _log_if_uncalibrated(feed, rig)
            # An embedding program may call app(obj=pipeline_factory) to add or wrap sinks.
            create_pipeline: Callable[..., Pipeline] = context.obj or Pipeline
            pipeline = create_pipeline(
                feed,
                segmenter,
                [*displays, *outputs],
                pose_provider=mavlink.pose_provider
                if mavlink and feed.is_realtime_capture
                else None,
                locator=locator,
                confirm_frames=CONFIRM_FRAMES if outputs else None,  # The displays show no tracks.
                max_frames=max_frames,
            )
            runner = PipelineRunner(pipeline, feed, segmenter.backend)
            # The inner context converts errors to typer.Exit, which the deadline context needs.
            with runner.enforce_shutdown_deadline(), configure_cli_logging(verbose=verbose):
                try:
                    runner.run()
                except IncompleteRunError:
                    _log_run_summary(feed, pipeline.stats, out, has_outputs=bool(outputs))
                    raise
                _log_run_summary(feed, pipeline.stats, out, has_outputs=bool(outputs))
                # A signal is the normal end of a live run, but leaves a file run incomplete.
                signal_number = None if feed.is_live else runner.signal_number
                raise typer.Exit(128 + signal_number if signal_number else 0)


def _log_if_uncalibrated(feed: Feed, rig: Rig) -> None:
    if feed.cameras == "both" and not rig.is_aligned:
        has_fields_of_view = all(camera.lens or camera.fov_deg for camera in (rig.rgb, rig.tir))
        assumption = "parallel" + (
            ""
            if has_fields_of_view
            else ", and equally wide unless EXIF or --rgb-fov and --tir-fov give their views"
        )
        log.info("Uncalibrated: assuming that the cameras are %s. See wf-calibrate.", assumption)


def _log_run_summary(
    feed: Feed, stats: PipelineStats, output_directory: Path | None, *, has_outputs: bool
) -> None:
    log.info("%s.", stats)
    for camera, counts in feed.get_frame_counts().items():
        summary = ", ".join(f"{count} {counter_name}" for counter_name, count in counts.items())
        log.info("%s frames: %s.", camera, summary)
    for sink in stats.sinks:
        if sink.dropped_count:
            log.info("Results dropped from the %s: %d.", sink.name, sink.dropped_count)
        if not sink.is_closed:
            log.warning("The %s could not be finished in time.", sink.name)
    if not has_outputs:
        log.info("Add --out DIR to save the masks.")
    elif output_directory and stats.latest and not any(sink.error for sink in stats.sinks):
        log.info("Masks and overlays are in %s", output_directory)
