"""Check the run records. Each check returns its failures, so an empty list is a pass."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from benchmarks.endurance.faults import Fault
from benchmarks.endurance.run_process import FILE_OUTPUT_PATTERNS, OUTPUTS, ResultRecord, RunRecord

FailuresByCheck = dict[str, list[str]]

MAX_MEMORY_GROWTH_FRACTION = 0.05
MAX_LATENCY_GROWTH_MS = 10.0
MAX_OK_RESULT_AGE_S = 2.1  # The product's 2 s limit, plus the time to report the result.
MAX_FRAME_REUSE_S = 0.5  # One frame may be paired with several of the other camera's.
MAX_OUTPUT_GAP_S = 3.0
MAP_SAVE_INTERVAL_S = 3.0
MAX_RECORDING_GAP_S = 1.0


def summarize_by_decile(record: RunRecord) -> dict[str, list[float]]:
    """Return each metric for ten consecutive, equal parts of the run. The first is the warm-up."""
    samples, results = np.array(record.resource_samples), record.results
    samples = samples[(samples[:, 0] > 0) & (samples[:, 0] < len(results))]
    latencies_ms = np.array([1e3 * (result.result_s - result.exposure_s) for result in results])
    latency_parts = np.array_split(latencies_ms[np.isfinite(latencies_ms)], 10)
    edges = np.searchsorted(samples[:, 0], np.linspace(0, len(results), 11))
    edges = edges.clip(0, len(samples) - 1)
    sample_parts = [samples[start : max(start + 1, end)] for start, end in pairwise(edges)]
    metrics = {
        "resident_mb": [np.median(part[:, 1]) for part in sample_parts],
        # Take the minimum, because each HTTP request briefly adds a thread and a socket.
        "threads": [part[:, 2].min() for part in sample_parts],
        "open_files": [part[:, 3].min() for part in sample_parts],
        **{
            f"latency_p{percentile}_ms": [np.percentile(part, percentile) for part in latency_parts]
            for percentile in (10, 50, 99)
        },
    }
    return {name: [round(float(value), 1) for value in values] for name, values in metrics.items()}


def check_long_run(
    record: RunRecord, sent_counts: dict[str, int], frame_count: int
) -> FailuresByCheck:
    """Check a fault-free run for leaks, latency growth, miscounts, crashes and hangs."""
    metrics = summarize_by_decile(record)
    ok_count = sum(result.state == "ok" for result in record.results)
    is_complete = len(record.results) >= frame_count and ok_count >= 0.9 * frame_count

    def check_growth(name: str, max_growth: float) -> list[str]:
        _, baseline, *later = metrics[name]
        # Memory must stay low throughout. The other metrics may peak under temporary load.
        final = max(later) if name == "resident_mb" else later[-1]
        return [f"{name} rose from {baseline} to {final}"] if final > baseline + max_growth else []

    max_memory_growth_mb = MAX_MEMORY_GROWTH_FRACTION * metrics["resident_mb"][1]
    return {
        "completed": [] if is_complete else [f"{len(record.results)} results, {ok_count} ok"],
        "memory": check_growth("resident_mb", max_memory_growth_mb),
        "latency": check_growth("latency_p10_ms", MAX_LATENCY_GROWTH_MS),
        "threads": check_growth("threads", 0),
        "open files": check_growth("open_files", 0),
        "every frame counted": list(_find_miscounts(record, sent_counts)),
        "no crash": list(_find_crashes(record)),
        "no hang": list(_find_hangs(record, [])),
    }


def check_fault_runs(records: Sequence[RunRecord], faults: Sequence[Fault]) -> FailuresByCheck:
    """Check runs with injected faults for false all-clears, hangs, crashes and recording gaps."""
    checks = {
        "never ok without fire while blind": lambda record: _find_false_all_clears(record, faults),
        "no hang": lambda record: _find_hangs(record, faults),
        "no crash": _find_crashes,
        "no lost recording": lambda record: _find_long_recording_gaps(record, faults),
    }
    failures = {
        name: [failure for record in records for failure in check(record)]
        for name, check in checks.items()
    }
    failures["no hang"] += [
        f"never ok after {fault}" for fault in faults if not fault.has_recovered
    ]
    return failures


def is_all_clear(result: ResultRecord) -> bool:
    """Return whether `result` claims that the camera can see and that there is no fire."""
    return result.state == "ok" and not result.shows_fire


def find_recording_gaps(
    record: RunRecord, faults: Sequence[Fault]
) -> Iterator[tuple[float, float]]:
    """Yield the start and duration of each run of results that were recordable but not recorded."""
    start_s = end_s = None
    for index, result in enumerate(record.results):
        fault = _find_latest_fault(faults, result.result_s)
        was_disabled = (
            fault and result.result_s < fault.end_s and _disables_output(fault, "recording")
        )
        if index not in record.recorded_indices and not was_disabled:
            start_s, end_s = start_s or result.result_s, result.result_s
        elif start_s:
            yield start_s, end_s - start_s
            start_s = None
    if start_s:
        yield start_s, end_s - start_s


def _find_long_recording_gaps(record: RunRecord, faults: Sequence[Fault]) -> Iterator[str]:
    for start_s, duration_s in find_recording_gaps(record, faults):
        if duration_s > MAX_RECORDING_GAP_S:
            yield f"{duration_s:.1f} s, after {_find_latest_fault(faults, start_s)}"


def _find_miscounts(record: RunRecord, sent_counts: dict[str, int]) -> Iterator[str]:
    if not record.totals:
        yield "wf-run reported no totals"
        return
    for camera, counts in record.totals["cameras"].items():
        outcome_total = sum(counts.values()) - counts["received"]
        if not sent_counts[camera] == counts["received"] == outcome_total:
            yield f"{camera} sent {sent_counts[camera]} frames, counted as {counts}"
    for name, (written, dropped) in record.totals["outputs"].items():
        if written + dropped != len(record.results):
            yield f"{name}: {written} written and {dropped} dropped of {len(record.results)}"


def _find_false_all_clears(record: RunRecord, faults: Sequence[Fault]) -> Iterator[str]:
    """An all-clear is valid only from a recent frame that was exposed with no fire in view."""
    first_use_s: dict[float, float] = {}
    for result in filter(is_all_clear, record.results):
        reuse_s = result.result_s - first_use_s.setdefault(result.exposure_s, result.result_s)
        age_s = result.result_s - result.exposure_s
        fault = _find_latest_fault(faults, result.exposure_s)
        if not age_s <= MAX_OK_RESULT_AGE_S or reuse_s > MAX_FRAME_REUSE_S:  # NaN fails too.
            latest_fault = _find_latest_fault(faults, result.result_s)
            yield f"from a frame {age_s:.1f} s old, after {latest_fault}"
        elif fault and result.exposure_s < fault.end_s:
            yield f"with fire in view, during {fault}"


def _find_latest_fault(faults: Sequence[Fault], time_s: float) -> Fault | None:
    index = bisect_right(faults, time_s, key=lambda fault: fault.start_s)
    return faults[index - 1] if index else None


def _disables_output(fault: Fault, output: str) -> bool:
    """Return whether `output` is expected to make no progress during `fault`."""
    is_file = output in FILE_OUTPUT_PATTERNS
    if fault.target in ("network hangs", "network fails"):
        return is_file or output == "results" or fault.target == "network fails"
    return is_file and (fault.kind == "full disk" or fault.target == output)


def _find_hangs(record: RunRecord, faults: Sequence[Fault]) -> Iterator[str]:
    result_times_s = [result.result_s for result in record.results]
    if not result_times_s:
        yield f"no result: {record.console_output}"
        return
    first_result_s = result_times_s[0]
    for output in ("results", *OUTPUTS):
        times_s = result_times_s if output == "results" else record.progress_times_s[output]
        later_times_s = (time_s for time_s in times_s if time_s > first_result_s)
        max_gap_s = MAX_OUTPUT_GAP_S + (MAP_SAVE_INTERVAL_S if output == "map" else 0)
        for start_s, end_s in pairwise([first_result_s, *later_times_s, record.end_s]):
            if end_s - start_s <= max_gap_s:
                continue
            # Split the gap at the faults that disable this output, and check the longest part.
            edges_s = [start_s]
            for fault in faults:
                if (
                    _disables_output(fault, output)
                    and start_s < fault.end_s
                    and fault.start_s < end_s
                ):
                    edges_s += fault.start_s, fault.end_s
            edges_s.append(end_s)
            if (gap_s := max(np.subtract(edges_s[1::2], edges_s[::2]))) > max_gap_s:
                yield f"no {output} for {gap_s:.1f} s, after {_find_latest_fault(faults, start_s)}"


def _find_crashes(record: RunRecord) -> Iterator[str]:
    if record.exit_code not in record.expected_exit_codes or "Traceback" in record.console_output:
        yield f"exit code {record.exit_code}: {record.console_output[-600:]}"
    yield from (f"{name} is corrupt" for name in record.corrupt_files)
