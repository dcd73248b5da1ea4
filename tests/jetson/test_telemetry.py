"""Power and temperature telemetry, with sample files and fakes. No test uses a real sensor."""

import ctypes
import json
import subprocess
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.helpers import require_programs, run_cli
from tests.support.jetson_boards import (
    ORIN_NANO_LINE,
    OVERCURRENT_COUNT_FILE,
    THROTTLE_STATE_FILE,
    FakeJetson,
)
from tests.support.live import wait_until
from tests.support.sinks import create_empty_feed
from wildfire_edge.bench.power import PowerMeter
from wildfire_edge.bench.report import BenchmarkReport
from wildfire_edge.cli.terminal_sink import format_status_line
from wildfire_edge.core.telemetry_sample import TelemetrySample
from wildfire_edge.jetson import board, tegrastats, telemetry
from wildfire_edge.runtime.stats import PipelineStats

SHORT_BENCHMARK = ("--frames", 3, "--rgb-size", "160x90", "--tir-size", "80x64", "--backend", "cpu")
FAKE_NVML_SOURCE = """
int nvmlInitWithFlags() { return 0; }
int nvmlShutdown() { return 0; }
unsigned long long reasons;
int strcmp(const char*, const char*);
int nvmlDeviceGetHandleByPciBusId_v2(char* id, long* gpu) { return strcmp(id, "0:2:0.0") ? 6 : 0; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned* mw) { *mw = 71500; return 0; }
int nvmlDeviceGetEnforcedPowerLimit(long gpu, unsigned* mw) { return 3; /* not supported */ }
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned* c) { *c = 64; return 0; }
int nvmlDeviceGetCurrentClocksEventReasons(long gpu, long* bits) { *bits = reasons; return 0; }
"""


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    return FakeJetson(tmp_path / "board", monkeypatch)


@pytest.mark.parametrize(
    ("line", "power_w", "temperatures_c"),
    [
        (
            ORIN_NANO_LINE,
            8.0,
            {"cpu": 51.5, "soc2": 49.218, "soc0": 49, "gpu": 52.25, "tj": 53.75, "soc1": 48.5},
        ),
        (  # AGX Orin, JetPack 5: VIN_SYS_5V0 includes VDDQ
            "CPU [0%@729] NVJPG1 729 GR3D_FREQ 0%@114 CV0@-256C CPU@43.5C Tdiode@-5C "
            "VDD_GPU_SOC 4000mW/1mW VDD_CPU_CV 800mW/1mW VIN_SYS_5V0 3200mW/1mW NC 0mW/0mW "
            "VDDQ_VDD2_1V8AO 700mW/1mW",
            8.0,
            {"cpu": 43.5, "tdiode": -5},
        ),
        (  # AGX Orin, JetPack 7.2
            "GR3D_FREQ 12%@[1300,1300] gpu@47.625C/60C VDD_GPU_SOC 5000mW/2mW/9000mW "
            "VDD_CPU_CV 3000mW/2mW/9000mW VIN_SYS_5V0 5500mW/2mW/9000mW",
            13.5,
            {"gpu": 47.625},
        ),
        (  # Thor
            "GR3D_FREQ @[314,314,314] soc012@37C VDD_GPU 2000mW/2mW VDD_CPU_SOC_MSS 6000mW/2mW "
            "VIN_SYS_5V0 5000mW/2mW VIN 19780mW/9000mW",
            19.78,
            {"soc012": 37},
        ),
        ("tj@44C VDD_GPU 5500mW VDD_CPU_SOC_MSS 7500mW VIN_SYS_5V0 6000mW\r", 19.0, {"tj": 44}),
        ("IRAM 0/252kB PMIC@100C AO@30C POM_5V_IN 1900/1800 POM_5V_GPU 40/30", 1.9, {"ao": 30}),
        ("GPU 100/1 CPU 300/1 SOC 900/1 CV 0/0 VDDRQ 200/1 SYS5V 1500/1", 3.0, {}),
        ("RAM 1/2MB GR3D_FREQ 0% tj@40C", None, {"tj": 40}),
        ("tj@40C VDD_CPU_GPU_CV 2600mW/1900mW VDD_SOC 1700mW/1650mW", None, {"tj": 40}),
    ],
)
def test_parse_line_returns_total_power_and_valid_temperatures(line, power_w, temperatures_c):
    sample = tegrastats.parse_line(line)
    assert sample.power_w == power_w
    assert sample.temperatures_c == temperatures_c


@given(st.integers(0, len(ORIN_NANO_LINE)))
def test_parse_line_returns_no_wrong_value_for_a_truncated_line(length):
    if sample := tegrastats.parse_line(ORIN_NANO_LINE[:length]):
        assert sample.power_w in (None, 8.0)
        complete = tegrastats.parse_line(ORIN_NANO_LINE)
        assert sample.temperatures_c.items() <= complete.temperatures_c.items()


def test_find_jetson_reads_the_release_file_and_device_tree(jetson):
    nano, compatible_file = board.find_jetson(), "proc/device-tree/compatible"
    assert str(nano) == "NVIDIA Jetson Orin Nano Developer Kit, Jetson Linux 36.4.3 (JetPack 6)"
    assert not nano.has_video_encoder
    assert board.read_power_mode() == "MAXN_SUPER"
    jetson.write_file(compatible_file, "nvidia,p3768-0000+p3767-0001\0nvidia,tegra234\0")
    (jetson.root / "etc/nv_tegra_release").unlink()
    assert board.find_jetson().has_video_encoder
    assert board.find_jetson().l4t_version is None
    jetson.write_file(compatible_file, "raspberrypi,5-model-b\0")
    assert board.find_jetson() is None
    assert telemetry.select_telemetry_source("cpu") is None


def test_tegrastats_reports_throttle_reasons_and_distinguishes_unknown(jetson):
    jetson.write_file(OVERCURRENT_COUNT_FILE, "41")  # Events from before the run do not count.
    with closing(tegrastats.read_samples(0.03, threading.Event())) as samples:
        assert next(samples).throttled_by == ()  # The running fan does not count.
        jetson.write_file(OVERCURRENT_COUNT_FILE, "42")
        assert [next(samples).throttled_by for _ in range(2)] == [("the supply",), ()]
        jetson.write_file(THROTTLE_STATE_FILE, "2")
        assert next(samples).throttled_by == ("heat",)
        (jetson.root / THROTTLE_STATE_FILE).unlink()
        assert next(samples).throttled_by is None
    assert not psutil.pid_exists(int((jetson.root / "pid").read_text()))


@pytest.mark.parametrize("script", ["echo Denied; exit 1", "echo Denied; exec sleep 60"])
def test_failing_telemetry_is_logged_once_and_retried(jetson, monkeypatch, caplog, script):
    working_script = (jetson.root / "bin/tegrastats").read_text()
    jetson.write_script("tegrastats", script)
    monkeypatch.setattr(telemetry, "RETRY_INTERVAL_S", 0.01)
    monkeypatch.setattr(tegrastats, "SAMPLE_TIMEOUT_S", 0.2)
    samples = []
    with telemetry.monitor_telemetry(
        telemetry.select_telemetry_source("cpu"), 0.03, samples.append
    ):
        wait_until(lambda: len(samples) > 1)
        assert caplog.text.count("No power or temperatures: tegrastats") == 1
        jetson.write_script("tegrastats", working_script)
        assert wait_until(lambda: samples[-1]).power_w == 8


def test_status_line_omits_stale_telemetry(monkeypatch):
    stats = PipelineStats(create_empty_feed(is_live=True))
    sample = TelemetrySample(8.0, "VDD_IN", {"cpu": 50, "tj": 98.6}, ("heat",), "15W")
    stats.set_telemetry(sample)
    assert "THROTTLED by heat, 8.0 W, 99 °C, mode 15W" in format_status_line(stats).plain
    assert "400 mJ/frame" in sample.format_summary(rate_hz=20)
    monkeypatch.setattr("wildfire_edge.runtime.stats._TELEMETRY_TIMEOUT_S", 0)
    assert " W" not in format_status_line(stats).plain


def test_nvml_source_reads_a_fake_library_through_pynvml(tmp_path, monkeypatch):
    require_programs("g++")
    pynvml = pytest.importorskip("pynvml")
    argv = ["g++", "-w", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "nvml.so"]
    subprocess.run(argv, input=FAKE_NVML_SOURCE.encode(), check=True)
    library = ctypes.CDLL(tmp_path / "nvml.so")
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr("wildfire_edge.jetson.nvml._get_cuda_bus_id", lambda: "0:2:0.0")
    monkeypatch.setattr(board, "ROOT", tmp_path)
    with closing(telemetry.select_telemetry_source("cuda")(0, threading.Event())) as samples:
        for reason_bits, reasons in {0x3: (), 0x24: ("heat", "the power limit")}.items():
            ctypes.c_ulonglong.in_dll(library, "reasons").value = reason_bits
            assert next(samples) == TelemetrySample(71.5, "the graphics card", {"gpu": 64}, reasons)


def test_power_meter_excludes_settling_time_and_counts_only_frames_with_masks(monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr("wildfire_edge.bench.power.time", clock)
    meter = PowerMeter("cuda")

    def generate_frames():
        for index in range(1, 1000):
            clock.now_s = index / 100
            meter.add_sample(
                TelemetrySample(2.0 if clock.now_s < 1 else 10.0, "VIN", {"tj": 90 - clock.now_s})
            )
            yield index % 2 == 0

    meter.count_frame()
    power = meter.finish(generate_frames())
    assert power.mean_w == 10
    assert power.frame_mj == 200
    assert clock.now_s == 4.5
    assert power.peak_temperatures_c == {"tj": 89.99}
    assert power.throttled_share is None


def test_bench_reports_power_and_compares_it_with_a_baseline(jetson, tmp_path, monkeypatch):
    monkeypatch.setattr("wildfire_edge.bench.power.SETTLE_S", 0)
    monkeypatch.setattr("wildfire_edge.bench.power.WINDOW_S", 0.2)
    monkeypatch.setenv("COLUMNS", "200")
    jetson.write_file(THROTTLE_STATE_FILE, "1")
    new_path, old_path, html_path = (tmp_path / name for name in ("new", "old", "page.html"))
    start_s = time.monotonic()
    outputs = "--json", new_path, "--html", html_path
    output = run_cli("bench", *SHORT_BENCHMARK, "--tiles", 0, *outputs)
    report = BenchmarkReport.load(new_path)
    (run,) = report.runs
    assert len(run.samples_ms) == 3
    assert report.machine["power_mode"] == "MAXN_SUPER"
    assert run.power.of == "VDD_IN"
    assert run.power.mean_w == 8
    assert run.power.throttled_share == 1
    assert 0 < run.power.frame_mj < 8e3 * (time.monotonic() - start_s)
    for text in (output, html_path.read_text("utf-8")):
        for expected in ("mJ/frame", "THROTTLED by heat", "tj 54", "MAXN_SUPER"):
            assert expected in text

    baseline = json.loads(new_path.read_text())
    baseline["runs"][0]["power"]["frame_mj"] /= 2
    old_path.write_text(json.dumps(baseline))
    assert "+100%" in run_cli("bench", "--load", new_path, "--baseline", old_path, exit_code=1)
    del baseline["runs"][0]["power"]  # Version 1 reports have no power data.
    old_path.write_text(json.dumps({**baseline, "version": 1}))
    assert "mJ" not in run_cli("bench", "--load", old_path, "--baseline", new_path)
