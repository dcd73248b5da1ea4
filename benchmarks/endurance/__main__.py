"""python -m benchmarks.endurance frames|faults [COUNT] [--json FILE]. All data is simulated."""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path

from benchmarks.endurance import checks
from benchmarks.endurance.environment import LoopbackEnvironment
from benchmarks.endurance.faults import Fault, generate_faults, run_with_faults
from benchmarks.endurance.run_process import RunProcess, RunRecord
from benchmarks.endurance.scene import FlatScene
from wildfire_edge.bench.system_info import describe_machine


def run_long_trial(
    directory: Path, frame_count: int, rate_hz: float, deadline_s: float
) -> tuple[RunRecord, dict[str, int]]:
    """Run for `frame_count` results. Return the record and each camera's sent frame count."""
    scene = FlatScene(fires_per_tile=12)
    with LoopbackEnvironment(directory, scene, rate_hz, supports_faults=False) as environment:
        process = RunProcess(environment, "run", segment_mb=frame_count / 5000)
        process.wait_until_ready()
        results = process.record.results
        while len(results) < frame_count and process.is_alive and time.monotonic() < deadline_s:
            time.sleep(0.2)
        return process.drain_and_stop()


def run_fault_trial(directory: Path, faults: Iterable[Fault], rate_hz: float) -> list[RunRecord]:
    """Inject `faults`, and return one record for each wf-run process."""
    with LoopbackEnvironment(directory, FlatScene(fires_per_tile=0), rate_hz) as environment:
        return run_with_faults(environment, faults, segment_mb=1)


def report_long_trial(directory: Path, count: int, rate_hz: float, deadline_s: float) -> dict:
    """Run the "frames" trial and return its report."""
    record, sent_counts = run_long_trial(directory, count, rate_hz, deadline_s)
    (directory / "console.txt").write_text(record.console_output)
    results = record.results
    return {
        "results": Counter(result.state for result in results),
        "with_fire": sum(result.shows_fire for result in results),
        "seconds": round(results[-1].result_s - results[0].result_s),
        "cpu_s": round(record.cpu_s),
        "sent": sent_counts,
        **record.totals,
        "recorded": len(record.recorded_indices),
        "segments": len(list(directory.glob("*/recording/*"))),
        "deciles": checks.summarize_by_decile(record),
        "failures": checks.check_long_run(record, sent_counts, count),
    }


def report_fault_trial(
    directory: Path, count: int, rate_hz: float, deadline_s: float, seed: int
) -> dict:
    """Run the "faults" trial and return its report."""
    faults = list(generate_faults(count, seed))
    faults_before_deadline = takewhile(lambda _: time.monotonic() < deadline_s, faults)
    records = run_fault_trial(directory, faults_before_deadline, rate_hz)
    faults = [fault for fault in faults if fault.start_s]
    (directory / "console.txt").write_text("\n".join(record.console_output for record in records))
    results = [result for record in records for result in record.results]
    states_by_kind: dict[str, Counter] = defaultdict(Counter)
    for fault in faults:
        affected_results = {
            result
            for result in results
            if fault.start_s < result.exposure_s < fault.end_s
            or (fault.start_s < result.result_s < fault.end_s and result.state != "ok")
        }
        states_by_kind[fault.kind].update(
            ["faults", *(result.state for result in affected_results)]
        )
    gap_durations_s = [
        duration_s
        for record in records
        for _, duration_s in checks.find_recording_gaps(record, faults)
    ]
    return {
        "seed": seed,
        "starts": len(records),
        "seconds": round(results[-1].result_s - results[0].result_s),
        "results": len(results),
        "ok_without_fire": sum(map(checks.is_all_clear, results)),
        "states_by_fault_kind": states_by_kind,
        "max_recording_gap_s": round(max(gap_durations_s, default=0), 2),
        "failures": {
            "completed": [f"only {len(faults)} faults"] if len(faults) < count else [],
            **checks.check_fault_runs(records, faults),
        },
    }


def main() -> None:
    """Run the selected trial, print its report, and exit with 1 if any check failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["frames", "faults"])
    parser.add_argument("count", type=int, nargs="?", help="default: 100,000 frames or 200 faults")
    parser.add_argument("--rate-hz", type=float, help="camera rate; default: 150, or 15 for faults")
    parser.add_argument("--seed", type=int, default=0, help="random seed of the faults")
    parser.add_argument("--minutes", type=float, default=60, help="fail after this time")
    parser.add_argument("--json", type=Path, help="also write the report to this file")
    parser.add_argument("--keep", type=Path, help="keep wf-run's output in this new directory")
    args = parser.parse_args()
    if args.keep:
        args.keep.mkdir(parents=True)
    with nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory() as directory_name:
        directory, deadline_s = Path(directory_name).resolve(), time.monotonic() + 60 * args.minutes
        if args.trial == "frames":
            report = report_long_trial(
                directory, args.count or 100_000, args.rate_hz or 150, deadline_s
            )
        else:
            report = report_fault_trial(
                directory, args.count or 200, args.rate_hz or 15, deadline_s, args.seed
            )
    text = json.dumps({"data": "simulated", **report, "machine": describe_machine()})
    print(text)
    if args.json:
        args.json.write_text(text)
    sys.exit(any(report["failures"].values()))


if __name__ == "__main__":
    main()
