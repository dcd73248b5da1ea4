"""The live page, in a real browser and with plain HTTP clients."""

import os
import shutil
import signal
import socket
import threading
import urllib.error
import urllib.request
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.helpers import require_programs, write_video
from tests.support.live import TIMEOUT_S, WfRunProcess, find_free_port, wait_until
from tests.support.sinks import create_context, create_sequence_feed, open_sink
from wildfire_edge import Flag, LivePageSink, Observation, observe
from wildfire_edge.core.frames import FramePair
from wildfire_edge.simulation.tir_render import to_centikelvin
from wildfire_edge.sinks.web import server

pytestmark = pytest.mark.alone

CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def paced_video_arguments(tmp_path, scene):
    """Two minutes of thermal video, and RGB video that ends after 12 s."""
    rgb, counts = scene[0][::2, ::2], to_centikelvin(scene[1][::2, ::2])
    rgb_frames = [np.roll(rgb, index % 2, 1) for index in range(60)]
    rgb_video = write_video(tmp_path / "rgb.mp4", rgb_frames, 5, codec="libx264")
    tir_video = write_video(tmp_path / "tir.mkv", [counts - index % 2 for index in range(600)], 5)
    return "--rgb", rgb_video, "--tir", tir_video, "--tir-units", "centikelvin", "--paced"


def test_page_updates_during_the_run_and_shows_blind_when_the_process_is_killed(
    tmp_path, paced_video_arguments
):
    require_programs("chromium")
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS
        ).new_page()
        hosts, script_errors = set(), []
        page.on(
            "request",
            lambda request: hosts.add(urlsplit(request.url.removeprefix("blob:")).hostname),
        )
        page.on("pageerror", lambda error: script_errors.append(error))
        with WfRunProcess(tmp_path, *paced_video_arguments) as run:
            page.goto(run.wait_for_page_url())
            expect(page.locator("#summary")).to_contain_text("FIRE")
            expect(page.locator("#flags")).to_contain_text("at its ceiling")
            expect(page.locator("#latency")).to_contain_text("ms")
            for image_id, width in (("overlay", 1280), ("rgb", 640), ("tir", 640)):
                expect(page.locator(f"#{image_id}")).to_have_js_property("naturalWidth", width)
            expect(page.locator("#flags")).to_contain_text("The RGB camera is lost")
            expect(page.locator("#state")).to_have_text("degraded")
            if screenshot_directory := os.environ.get("WF_TEST_SCREENSHOTS"):
                page.screenshot(path=f"{screenshot_directory}/page.png", full_page=True)
            run.process.kill()
            expect(page.locator("#summary")).to_contain_text("CANNOT SEE")
            expect(page.locator("#area")).not_to_contain_text("px")
    assert hosts == {"127.0.0.1"}
    assert script_errors == []


@pytest.fixture
def fire_page_url(segment, scene):
    """The live page of a run whose latest result shows a fire, with a 30 Hz latency history."""
    rgb = cv2.resize(scene[0][76:436], (1280, 720))
    rgb = cv2.add(rgb, np.random.default_rng(0).integers(0, 40, rgb.shape, np.uint8))
    pair = FramePair("000000", rgb, scene[1])
    observation = Observation(pair, segment(pair.rgb, pair.tir), 20.0)
    context, sink = create_context(), LivePageSink(0)
    for latency_ms in np.random.default_rng(0).uniform(15, 40, 900).tolist():
        context.stats.add_observation(replace(observation, latency_ms=latency_ms))
    sink.open(context)
    with closing(sink):
        yield sink.url


def test_page_fits_a_mobile_viewport_and_shows_the_overlay_at_750_kbps(fire_page_url):
    require_programs("chromium")
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS
        ).new_page(viewport={"width": 390, "height": 844}, is_mobile=True)
        session, bytes_per_s = page.context.new_cdp_session(page), 750_000 / 8
        conditions = {"downloadThroughput": bytes_per_s, "uploadThroughput": bytes_per_s}
        session.send("Network.enable")
        session.send(
            "Network.emulateNetworkConditions", {"offline": False, "latency": 100, **conditions}
        )
        failed_urls = []
        page.on("requestfailed", lambda request: failed_urls.append(request.url))
        page.goto(fire_page_url)
        for image_id in ("overlay", "rgb", "tir"):
            expect(page.locator(f"#{image_id}")).to_be_visible()
        expect(page.locator("#overlay")).not_to_have_class("outdated")
        expect(page.locator("#summary")).to_contain_text("FIRE")
        expect(page.locator("#camera-state")).to_have_text("Cameras: ok")
        if screenshot_directory := os.environ.get("WF_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{screenshot_directory}/phone.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate("overlay.naturalHeight > overlay.naturalWidth")
        assert failed_urls == []
        descriptions = page.evaluate("flags => flags.map(describeFlag)", list(map(str, Flag)))
        assert [text for text in descriptions if " " not in text] == []


def test_stalled_client_blocks_neither_masks_nor_clients_nor_exit(tmp_path, paced_video_arguments):
    with (
        WfRunProcess(tmp_path, *paced_video_arguments, "--view", port := find_free_port()) as run,
        socket.socket() as client,
    ):
        run.wait_for_state("ok")
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.connect(("127.0.0.1", port))
        client.sendall(b"GET /overlay.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
        initial_count = len(run.read_records())
        wait_until(lambda: len(run.read_records()) > initial_count + 10)
        jpeg = urllib.request.urlopen(f"{run.wait_for_page_url()}tir.jpg").read()
        assert jpeg.startswith(b"\xff\xd8")
        assert run.stop(signal.SIGINT) == 0


def test_close_waits_for_a_request_that_is_rendering(segment, monkeypatch):
    """A thread that is still inside OpenCV when the interpreter exits aborts the process."""
    rendering, may_finish, finished = threading.Event(), threading.Event(), threading.Event()

    def render_until_released(*_):
        rendering.set()
        may_finish.wait()
        finished.set()

    monkeypatch.setattr(server, "render_jpeg", render_until_released)
    context, sink = create_context(is_live=True), LivePageSink(0)
    context.stats.add_observation(*observe(segment, create_sequence_feed(1)))
    sink.open(context)
    with socket.create_connection(("127.0.0.1", urlsplit(sink.url).port)) as client:
        client.sendall(b"GET /overlay.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert rendering.wait(TIMEOUT_S)
        threading.Timer(0.3, may_finish.set).start()
        sink.close()
        assert finished.is_set()
    assert "live page client" not in [thread.name for thread in threading.enumerate()]


def test_server_binds_to_loopback_and_rejects_other_host_names():
    with closing(open_sink(LivePageSink())) as first, closing(open_sink(LivePageSink())) as second:
        assert {urlsplit(sink.url).hostname for sink in (first, second)} == {"127.0.0.1"}
        assert b"CANNOT SEE" in urllib.request.urlopen(f"{second.url}status.json").read()
        for path, host, status in (("", "other.example", 403), ("../server.py", "localhost", 404)):
            request = urllib.request.Request(second.url + path, headers={"Host": host})
            with pytest.raises(urllib.error.HTTPError, match=str(status)):
                urllib.request.urlopen(request)
