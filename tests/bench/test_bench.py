"""wf-bench's reports. No test depends on the speed of the machine."""

import json
import shlex
from datetime import datetime, timezone
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from tests.support.helpers import (
    BUNDLED_ONNX,
    require_programs,
    run_cli,
    write_modified_model,
    write_pairs,
)
from wildfire_edge.bench import frames
from wildfire_edge.bench.alert_latency import AlertLatencySink
from wildfire_edge.bench.report import BenchmarkReport
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.runtime.model_store import find_model

SMALL_RUN = ("--frames", 6, "--rgb-size", "320x180", "--tir-size", "160x128")
MARKUP_NAME = "<img src=x>[bold]"


@pytest.fixture(scope="module")
def bench_outputs(tmp_path_factory):
    """The files, console output and report of a benchmark with sinks and an external model."""
    directory = tmp_path_factory.mktemp("bench")
    external_model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        any (float[N,3,H,W] x, int64[2] k) => (float[N,3,H,W] y) { [own] y = Relu(x) }""")
    onnx.save(external_model, directory / f"{MARKUP_NAME}.onnx")
    json_path, html_path = directory / "r.json", directory / "r.html"
    start_time = datetime.now(timezone.utc).replace(microsecond=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WF_STORE", str(directory / "store"))
        output = run_cli(
            *("bench", *SMALL_RUN, "--backend", "cpu", "--sinks", "--rate", 5000, "--layers", 3),
            *("--onnx", directory / f"{MARKUP_NAME}.onnx", "--rgb-format", "nv12"),
            *("--json", json_path, "--html", html_path),
        )
    return SimpleNamespace(
        json_path=json_path,
        html_path=html_path,
        output=output,
        report=BenchmarkReport.load(json_path),
        start_time=start_time,
    )


def test_back_to_back_run_reports_stages_layers_and_deadline_misses(bench_outputs):
    run = bench_outputs.report.runs[0]
    assert bench_outputs.report.frames == "simulated, NV12 320x180 and thermal 160x128"
    assert run.name == "bfcnet-tiny-640x512, cpu fp32, arrays"
    assert {"check", "preprocess", "network", "mask"} <= set(run.stages)
    assert run.total.worst == max(run.samples_ms) >= run.stages["network"].worst
    assert sum("(Conv)" in layer for layer in run.layers_ms) > 10
    assert len(run.samples_ms) == 6
    assert run.deadline_misses == 6  # No CPU meets a deadline of 0.2 ms.
    assert run.dropped == 0
    for text in ("frames to mask", "others", "MISSED"):
        assert text in bench_outputs.output


def test_tiles_are_timed_in_a_separate_run(bench_outputs):
    mask_only, with_tiles = bench_outputs.report.runs[:2]
    assert mask_only.tiles_per_frame == 0
    assert "tiles" not in mask_only.stages
    assert with_tiles.name == "bfcnet-tiny-640x512, cpu fp32, with tiles"
    assert with_tiles.tiles_per_frame == 1
    assert "tiles" in with_tiles.stages
    assert "RGB-only tiles per frame, after the mask: 1" in bench_outputs.output


def test_paced_run_reports_drops_and_capture_to_alert(bench_outputs):
    back_to_back, _, paced, _ = bench_outputs.report.runs
    assert paced.span == "capture to mask"
    assert paced.dropped > 0
    assert set(paced.sink_drops) == {"masks", "overlay video"}
    assert paced.capture_to_alert.worst > paced.total.worst
    assert back_to_back.capture_to_alert is None
    assert "capture to alert" in bench_outputs.output


def test_alert_latency_starts_at_first_of_three_results_with_mask(monkeypatch):
    monkeypatch.setattr(
        "wildfire_edge.bench.alert_latency.time", SimpleNamespace(monotonic_ns=lambda: 10**9)
    )
    sink = AlertLatencySink()
    for index, mask in enumerate([True, None, True, True, True]):
        result = SimpleNamespace(mask=mask)
        sink.write(SimpleNamespace(index=index, time_ns=index * 10**8, result=result, tracks=()))
    assert sink.latencies_ms == {3: 1000, 4: 800}


def test_external_model_gets_bundled_input_size(bench_outputs):
    run = bench_outputs.report.runs[3]
    assert "1x3x512x640" in run.model
    assert list(run.layers_ms) == ["own (Relu)"]
    assert MARKUP_NAME in bench_outputs.output


def test_stage_means_add_up_to_total(bench_outputs):
    for run in bench_outputs.report.runs[:3]:
        assert sum(run.stage_means_ms.values()) == pytest.approx(fmean(run.samples_ms), abs=0.001)
        assert min(run.stage_means_ms.values()) >= 0


def test_report_records_date_command_and_load(bench_outputs):
    report = bench_outputs.report
    assert bench_outputs.start_time <= report.date <= datetime.now(timezone.utc)
    assert report.command.startswith("wf-bench ")
    assert "--rgb-format nv12" in report.command
    assert {"--sinks", str(bench_outputs.json_path)} < set(shlex.split(report.command))
    assert len(report.load_average) == 3
    assert report.runs[0].background_cpu_cores >= 0
    for text in (bench_outputs.output, bench_outputs.html_path.read_text("utf-8")):
        for label in ("Date: ", "Command: wf-bench", "Load average", "Verdict: "):
            assert label in text


def test_recorded_command_has_no_password(tmp_path):
    run_cli("bench", *SMALL_RUN, "--json", path := tmp_path / "password=hunter2")
    assert BenchmarkReport.load(path).command.count("password=***") == 1
    assert "hunter2" not in path.read_text()


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"deadline_misses": 1}, True),
        ({"deadline_misses": 2}, False),
        ({"deadline_misses": 0, "dropped": 2}, False),
        ({"deadline_misses": 1, "blind": 1}, False),
    ],
)
def test_verdict_allows_one_percent_of_missed_frames(bench_outputs, counts, expected):
    run = bench_outputs.report.runs[0].model_copy(update={"samples_ms": [1.0] * 100, **counts})
    assert json.loads(run.model_dump_json())["meets_deadline"] is expected


def test_existing_report_is_not_overwritten(bench_outputs):
    assert "exists" in run_cli("bench", "--json", bench_outputs.json_path, exit_code=1)


def test_html_page_charts_every_run_and_makes_no_requests(bench_outputs, browser):
    page = browser.new_page()
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(url := bench_outputs.html_path.as_uri())
    assert requested_urls == [url]
    assert page.locator("svg").count() == 8
    assert page.locator("img").count() == 0
    assert MARKUP_NAME in page.locator("h2").last.inner_text()
    assert page.locator("section").first.locator("circle.late").count() == 6
    for width in (1200, 380):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("modify_run", "exit_code", "message"),
    [
        (lambda run: run["total"].update(p50=run["total"]["p50"] * 1.05), 0, "+5%"),
        (lambda run: run["total"].update(p50=run["total"]["p50"] * 1.2), 1, "REGRESSION"),
        (lambda run: run["total"].update(p99=run["total"]["p99"] * 1.5), 1, "+50%"),
        (lambda run: run.update(resident_mib=run["resident_mib"] * 2), 1, "+100%"),
        (lambda run: run.update(blind=30), 1, "20.0%"),
        (lambda run: run.update(degraded=30), 1, "25.0%"),
        (lambda run: run.update(sink_drops={"masks": 60}), 1, "50.0%"),
        (lambda run: run.update(name="another"), 1, "missing"),
        (lambda run: run.pop("total"), 1, "Expected a report"),
    ],
)
def test_baseline_comparison_detects_regression(
    bench_outputs, tmp_path, monkeypatch, modify_run, exit_code, message
):
    monkeypatch.setenv("COLUMNS", "200")
    report = json.loads(bench_outputs.json_path.read_text())
    report["runs"][0]["samples_ms"] *= 20
    (tmp_path / "old").write_text(json.dumps(report))
    modify_run(report["runs"][0])
    (tmp_path / "new").write_text(json.dumps(report))
    options = ("--load", tmp_path / "new", "--baseline", tmp_path / "old")
    assert message in run_cli("bench", *options, exit_code=exit_code)


def test_report_without_samples_is_rejected(tmp_path):
    (tmp_path / "old").write_text(json.dumps({"version": 1, "latency_ms": {}}), "utf-16")
    assert "Run wf-bench again" in run_cli("bench", "--baseline", tmp_path / "old", exit_code=1)


def test_different_workload_is_saved_but_not_compared(bench_outputs, tmp_path):
    options = ("--baseline", bench_outputs.json_path, "--json", tmp_path / "new")
    assert "same options" in run_cli("bench", *SMALL_RUN, *options, exit_code=1)
    assert BenchmarkReport.load(tmp_path / "new").runs


def test_all_flag_times_available_variants_and_lists_others(tmp_path, store):
    model_directory = store / find_model(None).manifest.model_id
    model_directory.mkdir()
    write_modified_model(model_directory / "bfcnet-tiny.int8-cpu.onnx", precision="int8-cpu")
    run_cli(
        "bench",
        *SMALL_RUN,
        "--tiles",
        0,
        "--all",
        "--model",
        "bfcnet-tiny",
        "--json",
        tmp_path / "r",
    )
    report = BenchmarkReport.load(tmp_path / "r")
    assert [run.precision for run in report.runs if run.backend == "cpu"] == ["fp32", "int8-cpu"]
    assert "wf-export --engine fp16" in report.skipped[0]
    assert any("cuda" in text for text in (*report.skipped, *(run.backend for run in report.runs)))


def test_files_are_timed_unless_every_result_is_blind(tmp_path, monkeypatch):
    data = write_pairs(tmp_path, [2], labelled=False, size=(160, 128))
    output = run_cli("bench", "--frames", 3, "--rgb", data / "rgb", "--tir", data / "tir")
    assert "from files, RGB 160x128 and thermal 160x128" in output
    write_image(tmp_path / "blank.png", np.full((128, 160), 7000, np.uint16))
    sources = ("--rgb", next((data / "rgb").iterdir()), "--tir", tmp_path / "blank.png")
    assert "3 (tir_blank)" in run_cli("bench", "--frames", 3, *sources)
    monkeypatch.setattr("wildfire_edge.bench.timing.CONNECT_TIMEOUT_S", 0.1)
    write_image(tmp_path / "black.png", np.zeros((8, 8, 3), np.uint8))
    assert "rgb_blank" in run_cli("bench", "--rgb", tmp_path / "black.png", exit_code=1)


@pytest.mark.alone
def test_live_cameras_are_timed_from_capture_with_skew(tmp_path):
    require_programs("gst-launch-1.0")
    camera = "videotestsrc is-live=true pattern=smpte ! video/x-raw,width=320,height=240,format="
    sources = ("--rgb", f"{camera}BGRx", "--tir", f"{camera}GRAY8")
    run_cli("bench", "--frames", 8, *sources, "--json", tmp_path / "r")
    (run,) = BenchmarkReport.load(tmp_path / "r").runs
    assert run.span == "capture to mask"
    assert run.skew is not None
    assert run.total.p50 > run.stages["network"].p50


def test_size_option_exports_bundled_model_again():
    assert "bfcnet-tiny-128x96" in run_cli("bench", *SMALL_RUN, "--size", "128x96")


@pytest.mark.parametrize("fourcc", ["YUYV", "NV12"])
def test_simulated_raw_frames_match_rgb_frames(fourcc):
    def simulate_pair(pixel_format):
        manifest = find_model(None).manifest
        pairs = frames.simulate_model_inputs(manifest, (64, 48), (8, 8), pixel_format)
        return frames.copy_to_frame_pool(pairs)[0]

    assert abs(simulate_pair(fourcc).rgb.astype(int) - simulate_pair("RGB3").rgb).mean() < 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--onnx", "absent.onnx"), "Cannot run absent.onnx"),
        (("--baseline", "absent.json"), "Cannot read the report"),
        (("--rgb", "absent"), "no file or"),
        (("--size", "500x500"), "nearest valid size"),
        (("--size", "64x64", "--model", BUNDLED_ONNX), "pass its checkpoint"),
        (("--load", "r", "--size", "64x64"), "--size has no effect"),
        (("--rgb", "a", "--rgb-format", "nv12"), "--rgb-format has no effect"),
        (("--baseline", "r", "--json", "r"), "would replace"),
        (("--tir-units", "kelvin"), "--tir-units has no effect"),
        (("--rgb-size", "33x33", "--rgb-format", "yuyv"), "even width and height"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    assert message in run_cli("bench", *options, exit_code=1)
