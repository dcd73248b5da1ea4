"""Time the public `Segmenter`, either back to back or behind a feed with sinks."""

import logging
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from wildfire_edge.bench.alert_latency import AlertLatencySink
from wildfire_edge.bench.latency_recorder import BenchmarkLimits, LatencyRecorder
from wildfire_edge.bench.power import PowerMeter
from wildfire_edge.bench.report import BenchmarkResult, LatencyStats
from wildfire_edge.core.errors import BackendError, WildfireError
from wildfire_edge.core.frames import FramePair
from wildfire_edge.core.health import INFORMATIONAL_FLAGS, State
from wildfire_edge.runtime.backends.base import BackendProfile
from wildfire_edge.runtime.observation import LIVE_SWEEP_FRAMES, Observation, observe
from wildfire_edge.runtime.pipeline import reduce_interpreter_pauses
from wildfire_edge.runtime.result import Result
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge.runtime.sink import QueuedSink, RunContext
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.runtime.tracking.tracker import CONFIRM_FRAMES
from wildfire_edge.sinks.factory import create_output_sinks
from wildfire_edge.sources.base import CONNECT_TIMEOUT_S
from wildfire_edge.sources.feed import Feed

log = logging.getLogger(__name__)

_MAX_PROFILE_RUNS = 30
_SINK_CLOSE_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class _RunSetup:
    """How frames reach the segmenter in one run, and where the results go."""

    label: str
    span: str
    remainder_stage: str
    """The name for the part of each latency that the segmenter's own stages do not cover."""
    sinks: Sequence[QueuedSink] = ()
    alert_sink: AlertLatencySink | None = None
    runs_tiles: bool = True


@dataclass
class _FrameStatistics:
    """Totals over the results that follow the warm-up."""

    stage_times_ms: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    skews_ms: list[float] = field(default_factory=list)
    failure_flags: set[str] = field(default_factory=set)
    indices: list[int] = field(default_factory=list)
    blind_count: int = 0
    degraded_count: int = 0
    tile_count: int = 0

    def add_observation(self, observation: Observation, remainder_stage: str) -> None:
        result = observation.result
        remainder_ms = observation.latency_ms - result.latency_ms
        stages_ms = {remainder_stage: 0.0, **result.timings_ms}
        stages_ms[remainder_stage] += remainder_ms
        for stage, time_ms in stages_ms.items():
            self.stage_times_ms[stage].append(time_ms)
        self.indices.append(observation.index)
        self.degraded_count += result.state is State.DEGRADED
        self.failure_flags.update(
            flag.value for flag in result.flags if flag not in INFORMATIONAL_FLAGS
        )
        if observation.pair.skew_ms is not None:
            self.skews_ms.append(abs(observation.pair.skew_ms))


def segment_stream_pair(segmenter: Segmenter, pair: FramePair) -> Result:
    """Segment `pair` as a frame of a live stream, whose tiles run only when they are read."""
    return segmenter(
        pair.raw_rgb,
        pair.tir,
        source_units=pair.tir_units,
        fov_deg=pair.fov_deg,
        sweep_frames=LIVE_SWEEP_FRAMES,
    )


def time_pairs(
    segmenter: Segmenter,
    pairs: Sequence[FramePair],
    label: str,
    limits: BenchmarkLimits,
    *,
    with_tiles: bool = False,
) -> BenchmarkResult:
    """Time `segmenter` on `pairs` as a stream, starting each call when the previous one returns.

    Each sample ends at the mask, or `with_tiles` after the frame's RGB-only tiles.
    """

    def segment_pairs() -> Iterator[Observation]:
        for pair in cycle(pairs):
            start_s = time.perf_counter()
            result = segment_stream_pair(segmenter, pair)
            if with_tiles and (error := result.tiles.error):
                raise error
            yield Observation(pair, result, (time.perf_counter() - start_s) * 1e3)

    span, remainder_stage = (
        ("frames to last tile", "tiles") if with_tiles else ("frames to mask", "call overhead")
    )
    setup = _RunSetup(label, span, remainder_stage, runs_tiles=with_tiles)
    with PowerMeter(segmenter.backend) as meter:
        return _measure_run(segmenter, segment_pairs(), setup, limits, meter)


def time_feed(
    segmenter: Segmenter, feed: Feed, label: str, limits: BenchmarkLimits, *, with_sinks: bool
) -> BenchmarkResult:
    """Time `segmenter` from capture on a live `feed`.

    `with_sinks` adds tracking and the sinks of an output directory, which is then deleted, and
    measures the time from capture to alert.
    """
    with ExitStack() as stack:
        sinks: list[QueuedSink] = []
        alert_sink = AlertLatencySink() if with_sinks else None
        if alert_sink:
            output_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for sink in (*create_output_sinks(output_directory, feed), alert_sink):
                sink.open(RunContext(feed, segmenter, PipelineStats(feed)))
                sinks.append(QueuedSink(sink, lossless=False))
                stack.callback(_close_sink, sinks[-1])
        stack.enter_context(reduce_interpreter_pauses())
        confirm_frames = CONFIRM_FRAMES if with_sinks else None
        observations = observe(segmenter, stack.enter_context(feed), confirm_frames=confirm_frames)
        stack.enter_context(closing(observations))
        meter = stack.enter_context(PowerMeter(segmenter.backend))
        setup = _RunSetup(label, "capture to mask", "queueing", sinks, alert_sink)
        return _measure_run(segmenter, observations, setup, limits, meter)


def _close_sink(sink: QueuedSink) -> None:
    sink.request_close()
    sink.join(_SINK_CLOSE_TIMEOUT_S)


def _write_to_sinks(
    observations: Iterator[Observation], sinks: Sequence[QueuedSink]
) -> Iterator[Observation]:
    for observation in observations:
        for sink in sinks:
            sink.write(observation)
        yield observation


def _measure_run(
    segmenter: Segmenter,
    observations: Iterator[Observation],
    setup: _RunSetup,
    limits: BenchmarkLimits,
    meter: PowerMeter,
) -> BenchmarkResult:
    recorder, frames = LatencyRecorder(limits), _FrameStatistics()
    observations = _write_to_sinks(observations, setup.sinks)
    last_observation, last_mask_s, warm_up_drop_count = None, time.monotonic(), 0
    for observation in observations:
        if observation.result.mask is None:
            frames.blind_count += recorder.is_warm
            if time.monotonic() - last_mask_s > CONNECT_TIMEOUT_S:
                break
            continue
        last_observation, last_mask_s = observation, time.monotonic()
        meter.count_frame()
        if recorder.is_warm:
            frames.add_observation(observation, setup.remainder_stage)
            frames.tile_count += len(observation.result.tiles.searched) if setup.runs_tiles else 0
        else:
            warm_up_drop_count = observation.dropped
        recorder.add_sample(observation.latency_ms)
        if recorder.is_complete:
            break
    if last_observation is None or not recorder.samples_ms:
        raise WildfireError(
            f"Too few frames produced a mask to be timed (flags: "
            f"{', '.join(observation.result.flags)}). Check the sources with wf-run."
        )

    statistics, sample_count = recorder.compute_statistics(), len(recorder.samples_ms)
    sink_drops = {
        sink.name: sink.dropped_count for sink in setup.sinks if sink.name != AlertLatencySink.name
    }
    power = meter.finish(observation.result.mask is not None for observation in observations)
    profile = _profile_layers(segmenter, last_observation.pair, sample_count)
    manifest = segmenter.manifest
    model_name = manifest.model_id.rpartition("-")[0]
    variant = manifest.precision + (" with the CLM plugin" if manifest.clm == "plugin" else "")
    return BenchmarkResult(
        name=f"{model_name}, {segmenter.backend} {variant}, {setup.label}",
        model=manifest.model_id + ("" if manifest.trained else ", untrained"),
        backend=segmenter.backend,
        precision=manifest.precision,
        runner=segmenter.backend_description,
        span=setup.span,
        stages={
            stage: LatencyStats.from_samples(times_ms)
            for stage, times_ms in frames.stage_times_ms.items()
        },
        stage_means_ms={
            stage: round(sum(times_ms) / sample_count, 4)
            for stage, times_ms in frames.stage_times_ms.items()
        },
        capture_to_alert=_summarize_alert_latency(setup, frames.indices),
        gpu_stages={
            stage: LatencyStats.from_samples(times_ms)
            for stage, times_ms in profile.stages_ms.items()
        },
        layers_ms={layer: round(time_ms, 4) for layer, time_ms in profile.layers_ms.items()},
        dropped=last_observation.dropped - warm_up_drop_count,
        blind=frames.blind_count,
        degraded=frames.degraded_count,
        tiles_per_frame=round(frames.tile_count / sample_count, 2),
        faults=sorted(frames.failure_flags),
        skew=LatencyStats.from_samples(frames.skews_ms) if frames.skews_ms else None,
        sink_drops=sink_drops,
        gpu_memory_mib=None if segmenter.backend == "cpu" else _get_gpu_memory_mib(),
        power=power,
        **statistics,
    )


def _summarize_alert_latency(setup: _RunSetup, timed_indices: Sequence[int]) -> LatencyStats | None:
    if setup.alert_sink is None:
        return None
    _close_sink(next(sink for sink in setup.sinks if sink.name == AlertLatencySink.name))
    latencies_ms = setup.alert_sink.latencies_ms
    samples_ms = [latencies_ms[index] for index in timed_indices if index in latencies_ms]
    return LatencyStats.from_samples(samples_ms) if samples_ms else None


def _profile_layers(segmenter: Segmenter, pair: FramePair, sample_count: int) -> BackendProfile:
    runs = min(_MAX_PROFILE_RUNS, math.ceil(sample_count / 5))
    try:
        return segmenter.profile(pair.raw_rgb, pair.tir, runs=runs, source_units=pair.tir_units)
    except BackendError as error:  # The latency measurements are still valid.
        log.warning("The layers could not be profiled: %s", error, exc_info=True)
        return BackendProfile({}, {})


def _get_gpu_memory_mib() -> int:
    from wildfire_edge.cuda.driver import CudaDevice

    with CudaDevice() as device:
        return round(device.get_used_bytes() / 2**20)
