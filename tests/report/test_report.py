"""The HTML flight report, and the bounded accumulators that it is rendered from."""

import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.incidents.scenes import MARKUP_NAME, observe_two_incidents, open_sinks
from tests.support.helpers import run_cli
from tests.support.recording import (
    PERIOD_NS,
    RIG,
    McapSinkDriver,
    make_frames,
    make_observation,
    make_pose,
    write_image_pairs,
)
from tests.support.sinks import create_context
from wildfire_edge.core.frames import NS_PER_S, MediaStream
from wildfire_edge.core.health import INFORMATIONAL_FLAGS, Flag
from wildfire_edge.core.pose import NoPose
from wildfire_edge.imaging.image_io import write_image
from wildfire_edge.recording import mcap_sink
from wildfire_edge.report import key_frames, map_chart
from wildfire_edge.report.flag_sentences import SENTENCE_BY_FLAG
from wildfire_edge.report.sink import ReportSink
from wildfire_edge.report.timeline import MAX_LISTED_INTERVALS, HealthLevel, Timeline
from wildfire_edge.sources.feed import SkippedFile

LEVEL_BY_KIND = {
    "no_fire": HealthLevel.OK,
    "degraded": HealthLevel.DEGRADED,
    "blind": HealthLevel.BLIND,
    "dropped": HealthLevel.NOT_RECORDED,
}


def open_report(browser, path, width_px=1280):
    """Load a report, and assert that it requests no other resource."""
    page, requested_urls = browser.new_page(viewport={"width": width_px, "height": 844}), []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(path.as_uri())
    assert requested_urls == [path.as_uri()]
    return page


def read_totals(page):
    return dict(text.split("\n")[::-1] for text in page.locator(".tiles div").all_inner_texts())


def test_replay_report_shows_totals_intervals_map_and_key_frames(tmp_path, browser):
    kinds = ["fire"] * 4 + ["degraded"] * 2 + ["blind"] * 3 + [None] * 5 + ["fire"] * 2
    observations = [make_observation(index, kind) for index, kind in enumerate(kinds) if kind]
    # Simulate a backend failure: the recorded result is blind, but the images replay normally.
    observations[1] = replace(observations[1], result=make_observation(1, "blind").result)
    McapSinkDriver(tmp_path / "a.mcap").write(observations)
    run_cli("run", "--replay", tmp_path / "a.mcap", "--report", tmp_path / "r.html")
    page = open_report(browser, tmp_path / "r.html")
    totals = {"in total": "1.6 s", "blind": "0.4 s", "degraded": "0.2 s", "not recorded": "0.5 s"}
    assert totals.items() <= read_totals(page).items()
    text = page.inner_text("body")
    gap_row = "\t0.5 s\tnot recorded\tThe recorder fell behind."
    for expected in (
        gap_row,
        "The RGB camera delivered no image.",
        "truncated",
        "model differs",
        "First fire",
    ):
        assert expected in text
    # The fire keeps its position in the image, so on the ground it follows the aircraft.
    latitude, longitude = map(float, re.search(r"FIRE 1\t([\d.]+), (\S+)", text).groups())
    assert 44.00001 <= latitude <= 44.00018
    assert longitude == pytest.approx(-121, abs=5e-5)
    assert "was stopped" not in text
    for selector in (".track.s1", ".track.s4", ".track.s0", "path.hot_spot", "path.seen_thermal"):
        assert page.locator(f".chart {selector}").first.bounding_box()["height"] > 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 600)")


def test_report_warns_of_fire_without_a_pose_and_escapes_file_names(tmp_path, browser):
    markup_name = '"><img src=x>&amp;'
    for name in (markup_name, "later"):
        write_image(tmp_path / f"tir/{name}.tiff", make_frames()[1])
    run_cli("run", "--tir", tmp_path / "tir", "--report", tmp_path / "r.html", "--max-frames", 1)
    page = open_report(browser, tmp_path / "r.html")
    assert read_totals(page)["in total"] == "1 image"
    assert read_totals(page)["frames show fire"] == "1 of 1"
    warnings = page.locator(".warning").all_inner_texts()
    assert "was stopped" in warnings[0]
    assert f"Fire not geolocated, at {markup_name}," in warnings[1]
    assert page.locator("img").count() == 1
    assert page.locator(".chart").count() == 0


def write_card_report(path):
    """Report on a blind photo, a photo of two incidents, and a later video that goes blind."""
    fire, report = observe_two_incidents(), ReportSink(path)
    blind_result = replace(
        fire.result, network_output=None, temperatures=None, flags=(Flag.TIR_BLANK,)
    )
    blind, video = replace(fire, result=blind_result), MediaStream("video", "tir", 2)
    frames = [
        (blind, MediaStream("a", "tir", None), 0, "14:03:00"),
        (fire, MediaStream("b", "tir", None), 1, "14:05:30"),
        (fire, video, 2, "15:20:00"),
        *((blind, video, 2 + step / 2, f"15:20:{step / 2:06.3f}") for step in (1, 2, 3)),
    ]
    context = open_sinks([report], rate_hz=None)
    context.feed.skipped_files = (
        SkippedFile(Path(MARKUP_NAME + "x" * 80), "not an image or a video"),
        *(SkippedFile(Path(f"DCIM/{index}.LRF"), "a <b>preview</b>") for index in range(300)),
    )
    for index, (base, stream, position_s, clock) in enumerate(frames):
        pair = replace(base.pair, stream=stream, captured_ns=round(position_s * NS_PER_S))
        pose = replace(fire.pose, time=datetime.fromisoformat(f"2026-08-01T{clock}"))
        context.stats.add_observation(replace(base, pair=pair, index=index).with_pose(pose))
        report.write(context.stats.latest)
    context.stats.is_input_complete = True
    report.close()
    return path


def test_card_report_starts_with_incidents_area_and_blind_time_in_a_mobile_viewport(
    tmp_path, browser
):
    page = open_report(browser, write_card_report(tmp_path / "r.html"), 390)
    (incidents, area, blind, *_) = read_totals(page).items()
    assert incidents == ("incidents", "2")
    assert float(area[1].removesuffix(" m²")) == pytest.approx(np.pi * (100 + 4 + 9), rel=0.03)
    assert blind == ("blind", "1 image and 1.5 s")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".tiles").bounding_box()["y"] < 150
    assert page.locator(".chart .number").first.bounding_box()["height"] > 12
    first_row = page.locator("#incidents tr").nth(1).locator("td").all_inner_texts()
    assert first_row[0] == "FIRE 1"
    assert first_row[4:] == ["1", "450 °C", "from 14:05:30 to 15:20:00"]
    assert page.locator("#intervals td").all_inner_texts() == [
        *("14:03:00", "1 image", "blind", "The thermal camera's image was blank."),
        *("15:20:00", "1.5 s", "blind", "The thermal camera's image was blank."),
    ]
    text = page.inner_text("body")
    for expected in (
        "cameras OK",
        "301 files skipped",
        "300 files: a <b>preview</b>",
        MARKUP_NAME[:-2],
    ):
        assert expected in text
    assert "and 100 more" in page.content()
    fill = page.locator("path.seen_thermal").first.evaluate("path => getComputedStyle(path).fill")
    red, green, blue = map(int, re.findall(r"\d+", fill))
    assert green <= max(red, blue)


def test_every_non_informational_flag_has_a_description():
    assert not {flag.value for flag in set(Flag) - INFORMATIONAL_FLAGS} - SENTENCE_BY_FLAG.keys()


def test_report_shows_gaps_in_the_same_runs_recording(tmp_path, browser):
    recording = "--record", tmp_path / "rec", "--record-floor-gb", 1e9
    source, report_path = write_image_pairs(tmp_path, 3), tmp_path / "r.html"
    run_cli("run", *source, *recording, "--report", report_path, exit_code=1)
    assert read_totals(open_report(browser, report_path))["not recorded"] == "3 images"


def test_report_counts_the_gaps_and_intervals_that_it_omits(tmp_path, monkeypatch):
    monkeypatch.setattr(mcap_sink, "_MAX_RETAINED_GAPS", 35)
    driver, report = McapSinkDriver(tmp_path / "rec"), ReportSink(tmp_path / "r.html")
    context = create_context(RIG)
    monkeypatch.setattr(type(context), "find_sink", lambda *_: driver.sink)
    report.open(context)
    for index in range(81):
        context.stats.latest = latest = make_observation(index, "no_fire")
        report.write(latest)
        if index % 2 == 0:
            driver.write([latest])
    driver.close()
    report.close()
    html = (tmp_path / "r.html").read_text("utf-8")
    assert "omits the first 5 gaps" in html
    assert "The 30 longest, of 35; 5 not shown." in html


@given(st.lists(st.tuples(st.sampled_from(list(LEVEL_BY_KIND)), st.integers(1, 60)), min_size=1))
def test_timeline_accounts_for_all_time_and_shows_single_frame_faults(runs):
    kinds = [kind for kind, frame_count in runs for _ in range(frame_count)]
    timeline = Timeline(is_video=True, rate_hz=10)
    for index, kind in enumerate(["no_fire", *kinds]):
        if kind != "dropped":
            timeline.add(make_observation(index, kind))
    timeline.finish(make_observation(len(kinds)))
    bins = timeline.health.bins
    for kind, level in LEVEL_BY_KIND.items():
        frame_count = kinds.count(kind) + (kind == "no_fire")
        assert timeline.health.totals_s[level] == pytest.approx(frame_count / 10)
    for index, kind in enumerate(kinds, 1):
        bin_index = int(index / 10 / bins.bin_width_s)
        assert bins.levels[max(0, bin_index - 1) : bin_index + 2].max() >= LEVEL_BY_KIND[kind]


def test_timeline_counts_time_without_results_as_blind():
    timeline = Timeline(is_video=True, rate_hz=10)
    for index, time_ns in enumerate((0, PERIOD_NS, 70 * PERIOD_NS)):
        timeline.add(make_observation(index, "no_fire", time_ns=time_ns))
    (interval,) = timeline.health.get_longest_intervals()
    assert interval.level is HealthLevel.BLIND
    assert (interval.start_s, interval.end_s) == (0.2, 7)


def test_decimation_of_a_long_flight_keeps_a_single_fire_and_fault(monkeypatch):
    monkeypatch.setattr(key_frames, "draw_overlay", lambda *_: np.zeros((8, 8, 3), np.uint8))
    timeline, path = Timeline(is_video=True, rate_hz=10), map_chart.FlightPath()
    selector = key_frames.KeyFrameSelector()
    for index in range(10_000):
        kind = "fire" if index == 4321 else "no_fire" if index % 50 else "blind"
        timeline.add(latest := make_observation(index, kind))
        selector.add(latest, timeline.end_s)
        pose = NoPose("lost") if index == 77 else make_pose(index)
        path.add(pose, HealthLevel.BLIND if index == 1234 else HealthLevel.OK)
    assert timeline.health.unhealthy_count == 200
    assert len(timeline.health.get_longest_intervals()) == MAX_LISTED_INTERVALS
    times_s = [frame.time_s for _, frame in selector.get_titled_frames()]
    assert 432.1 in times_s
    assert 5 <= len(times_s) <= key_frames.MAX_TIME_BUCKETS + 1
    assert len(path.points) <= map_chart.MAX_PATH_POINTS + 1
    levels = [point.level for point in path.points if point.level != HealthLevel.OK]
    assert levels == [0, HealthLevel.BLIND]
    assert path.points[-1].position_deg == (-121, make_pose(9999).latitude_deg)
