"""Read a Jetson's power and temperatures by running and parsing NVIDIA's tegrastats."""

import re
import select
import subprocess
import threading
import time
from collections.abc import Generator
from dataclasses import replace

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.telemetry_sample import TelemetrySample
from wildfire_edge.jetson import board

SAMPLE_TIMEOUT_S = 5.0
"""The timeout for each sample, after which tegrastats is considered hung."""
_POLL_INTERVAL_S = 0.1

# Each field starts with the instantaneous value, optionally followed by the average and the peak.
_TEMPERATURE_PATTERN = re.compile(r"(?<!\S)([\w-]+)@(-?\d{1,9}(?:\.\d+)?)C")
_RAIL_PATTERN = re.compile(r"(?<!\S)([A-Z]\w*) (\d{1,9})(?:mW\S*|/\d+)(?!\S)")
_MIN_TEMPERATURE_C = -60  # A disabled sensor reports -256.
# The first group whose rails are all present sums to the total power. Other rails are subsets.
_TOTAL_POWER_RAILS = (
    ("VDD_IN",),  # Orin Nano, Orin NX and Xavier NX
    ("VIN",),  # Thor developer kit
    ("POM_5V_IN",),  # Original Nano
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # Thor on a third-party carrier board
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)


def parse_line(line: str) -> TelemetrySample | None:
    """Parse one output line, or return None if it has no data. Unknown rails give no power."""
    temperatures_c = {
        name.lower(): float(value)
        for name, value in _TEMPERATURE_PATTERN.findall(line)
        if float(value) > _MIN_TEMPERATURE_C and name != "PMIC"  # A constant on older boards.
    }
    power_mw_by_rail = {name: int(value) for name, value in _RAIL_PATTERN.findall(line)}
    rails = next((group for group in _TOTAL_POWER_RAILS if set(group) <= set(power_mw_by_rail)), ())
    power_w = sum(power_mw_by_rail[rail] for rail in rails) / 1e3 or None
    return (
        TelemetrySample(power_w, "+".join(rails), temperatures_c)
        if power_w or temperatures_c
        else None
    )


def read_samples(
    interval_s: float, stop_event: threading.Event
) -> Generator[TelemetrySample, None, None]:
    """Yield a sample every `interval_s` until `stop_event` is set.

    Raises:
        WildfireError: If tegrastats exits or stops producing samples.
    """
    event_count = board.count_overcurrent_events()
    # Without stdbuf, output to a pipe is block-buffered and arrives seconds late.
    command = ["stdbuf", "-oL", "tegrastats", "--interval", str(round(1e3 * interval_s))]
    with subprocess.Popen(
        command, bufsize=0, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as process:
        try:
            for sample in _parse_output(process, interval_s + SAMPLE_TIMEOUT_S, stop_event):
                previous_count, event_count = event_count, board.count_overcurrent_events()
                is_throttled = board.is_thermally_throttled()
                reasons: tuple[str, ...] = ("heat",) if is_throttled else ()
                if event_count != previous_count:
                    reasons += ("the supply",)
                throttled_by = reasons or (None if is_throttled is None else ())
                yield replace(sample, throttled_by=throttled_by, power_mode=board.read_power_mode())
        finally:
            process.kill()


def _parse_output(
    process: "subprocess.Popen[bytes]", timeout_s: float, stop_event: threading.Event
) -> Generator[TelemetrySample, None, None]:
    assert process.stdout
    deadline_s, partial_line, last_line = time.monotonic() + timeout_s, b"", "none"
    while not stop_event.is_set():
        if time.monotonic() > deadline_s:
            raise WildfireError(
                f"tegrastats produced no sample for {timeout_s:g} s; last output: {last_line:.200}"
            )
        if not select.select([process.stdout], [], [], _POLL_INTERVAL_S)[0]:
            continue
        if not (chunk := process.stdout.read(65536)):
            raise WildfireError(f"tegrastats exited; last output: {last_line:.200}")
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        for line in lines:
            last_line = line.decode(errors="replace")
            if sample := parse_line(last_line):
                deadline_s = time.monotonic() + timeout_s
                yield sample
