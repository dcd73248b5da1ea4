"""wf-run's options that select the input: a memory card, sources, the demo or a replay."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from wildfire_edge.cli.console import track_progress
from wildfire_edge.cli.options.bag import BagOptions
from wildfire_edge.cli.options.mapping import MapOptions
from wildfire_edge.cli.options.recording import RecordingOptions
from wildfire_edge.cli.options.sources import SourceOptions
from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.simulation.demo import open_demo_feed
from wildfire_edge.sources.bag_feed import open_bag
from wildfire_edge.sources.factory import are_videos, open_feed, resolve_sources
from wildfire_edge.sources.feed import MAX_WAIT_LIMIT_MS, Feed, Pairing
from wildfire_edge.sources.files.card_feed import open_card

log = logging.getLogger(__name__)

_DEFAULT_PAIRING = Pairing()
_REPLAY_COMPATIBLE_OPTIONS = ("rig", "tir_units", "paced", "fps")


class RunInput(NamedTuple):
    """A feed, with the rig and the thermal units that its Segmenter needs."""

    feed: Feed
    rig: Rig
    tir_units: ThermalUnits | str | None = None


@dataclass(frozen=True)
class InputOptions(BagOptions, SourceOptions):
    """The source options, plus those for the rig and for synchronization."""

    card: Annotated[
        str | None,
        typer.Argument(
            metavar="CARD",
            help="A memory card or any directory: all photos and videos in it and below it.",
        ),
    ] = None
    demo: Annotated[bool, typer.Option("--demo", help="Run on a simulated flight.")] = False
    rig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The rig file: the cameras and their calibration."),
    ] = None
    max_skew_ms: Annotated[
        float, typer.Option(min=0, help="The maximum time difference between fused frames.")
    ] = _DEFAULT_PAIRING.max_skew_ms
    max_wait_ms: Annotated[
        float,
        typer.Option(
            min=0,
            max=MAX_WAIT_LIMIT_MS,
            help="The maximum time that a live frame waits for the other camera.",
        ),
    ] = _DEFAULT_PAIRING.max_wait_ms
    paced: Annotated[
        bool, typer.Option("--paced", help="Play files in real time, as a live source.")
    ] = False
    fps: Annotated[
        float, typer.Option(min=0.5, help="With --paced: the frame rate of images paired by name.")
    ] = _DEFAULT_PAIRING.stills_hz

    @property
    def pairing(self) -> Pairing:
        """The synchronization settings."""
        return Pairing(self.max_skew_ms, self.max_wait_ms, self.pair_by.value, self.paced, self.fps)

    def open_input(self, mapping: MapOptions, recording: RecordingOptions) -> RunInput:
        """Open the selected input. Raise WildfireError if the options conflict."""
        if self.card is not None:
            return self._open_card(self.card, mapping, recording)
        if recording.replay:
            return self._open_replay(recording.replay, mapping)
        if self.bag or self.rgb_topic or self.tir_topic:
            return self._open_bag(mapping)
        source_settings = (self.tir_units, self.tir_profile, self.rgb_crop, self.tir_crop)
        has_sources = bool(self.rgb or self.tir or self.rig)
        has_source_settings = any((*source_settings, self.paced, mapping.srt))
        if self.demo == has_sources or (self.demo and has_source_settings):
            raise WildfireError(
                "Expected --rgb, --tir or both; or else a memory card's directory, --replay, or "
                "--demo, which has its own cameras, rig and units. See wf-run --help."
            )
        if self.demo:
            feed, rig = open_demo_feed(self.pairing)
            feed.description = "a simulated flight"
            log.info("Source: %s.", feed.description)
            return RunInput(feed, mapping.apply_to_rig(rig))
        rig = mapping.apply_to_rig(self.load_rig(self.rig))
        feed = open_feed(self.rgb, self.tir, rig, self.pairing, srt=mapping.srt)
        if rig.video_offset_ms and are_videos(*resolve_sources(self.rgb, self.tir, rig)):
            log.warning(
                "Adding the rig's video_offset_ms (%+g) to thermal timestamps. It is valid only "
                "for the files on which it was measured; for others, run 'wf-calibrate time'.",
                rig.video_offset_ms,
            )
        return RunInput(feed, rig, self.tir_units)

    def _open_bag(self, mapping: MapOptions) -> RunInput:
        if not self.bag:
            raise WildfireError("--rgb-topic and --tir-topic need --bag.")
        if self.rgb or self.tir or self.demo or mapping.srt:
            raise WildfireError("Expected --bag without --rgb, --tir, --demo or --srt.")
        rig = mapping.apply_to_rig(self.load_rig(self.rig))
        feed = open_bag(
            self.bag, rig, self.pairing, rgb_topic=self.rgb_topic, tir_topic=self.tir_topic
        )
        return RunInput(feed, rig, self.tir_units)

    def _open_card(self, card: str, mapping: MapOptions, recording: RecordingOptions) -> RunInput:
        value_by_flag = {
            "--rgb": self.rgb,
            "--tir": self.tir,
            "--demo": self.demo,
            "--bag": self.bag or self.rgb_topic or self.tir_topic,
            "--replay": recording.replay,
            "--srt": mapping.srt,
        }
        if flags := [flag for flag, value in value_by_flag.items() if value]:
            raise WildfireError(
                f"Unexpected '{card}' with {' and '.join(flags)}. A card brings its own sources "
                "and poses; any other source must follow --rgb or --tir."
            )
        rig = mapping.apply_to_rig(self.load_rig(self.rig))
        feed = open_card(
            card, rig, self.pairing, tir_units=self.tir_units, track_progress=track_progress
        )
        return RunInput(feed, rig)

    def _open_replay(self, path: Path, mapping: MapOptions) -> RunInput:
        conflicting_flags = [
            f"--{name.replace('_', '-')}"
            for name, value in vars(self).items()
            if name not in _REPLAY_COMPATIBLE_OPTIONS and value != getattr(InputOptions, name)
        ]
        if mapping.srt:
            conflicting_flags.append("--srt")
        if conflicting_flags:
            raise WildfireError(
                f"Expected --replay without {' or '.join(conflicting_flags)}: recorded frames are "
                "already cropped and paired, and include their poses."
            )
        with require_extra("flight", "--replay"):
            from wildfire_edge.recording.replay_feed import open_replay

        feed = open_replay(path, self.rig, self.pairing)
        feed.rig = mapping.apply_to_rig(feed.rig)
        return RunInput(feed, feed.rig, self.tir_units or feed.tir_units)
