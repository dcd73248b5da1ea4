"""TakSink against a taky server on loopback, with a second client that receives the events."""

import json
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely

from tests.incidents.scenes import (
    MARKUP_NAME,
    NO_POSE,
    draw_discs,
    observe_mask,
    observe_two_incidents,
    open_sinks,
    play_video,
    run_sinks,
)
from tests.support.file_poses import format_cue, render_celsius
from tests.support.helpers import require_programs, run_cli, write_video
from tests.support.live import find_free_port, wait_until
from tests.support.mapping import get_properties, to_local_meters
from wildfire_edge import TakSink, WildfireError
from wildfire_edge.ground_station import health_alerts
from wildfire_edge.ground_station.tak import sink as sink_module
from wildfire_edge.ground_station.tak.connection import parse_tak_endpoint
from wildfire_edge.ground_station.tak.cot import encode_ping
from wildfire_edge.simulation.tir_render import to_centikelvin


class TakClient:
    """A client that collects the events that the server relays."""

    def __init__(self, port, server=None):
        self.port, self.events, self._server = port, [], server
        self._socket = wait_until(self._try_connect, "the TAK server")
        self._parser = ElementTree.XMLPullParser()
        self._parser.feed("<stream>")
        self._socket.sendall(encode_ping(datetime.now(timezone.utc)))
        self._socket.settimeout(0.05)
        wait_until(self.receive_events, "the server's reply to a ping")

    def _try_connect(self):
        assert self._server is None or self._server.poll() is None, "taky exited"
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", self.port))

    def receive_events(self):
        with suppress(TimeoutError):
            self._parser.feed(self._socket.recv(2**20))
        self.events += [
            element for _, element in self._parser.read_events() if element.tag == "event"
        ]
        return self.events

    def wait_for_event(self, path, text=""):
        """Return the first event that has the element `path`, and whose remarks contain `text`."""

        def find_events():
            events = (event for event in self.receive_events() if event.find(path) is not None)
            return [event for event in events if text in event.findtext(".//remarks", "")]

        return wait_until(find_events, lambda: str(list(map(ElementTree.tostring, self.events))))[0]

    def wait_for_callsign(self, callsign):
        return self.wait_for_event(f"detail/contact[@callsign='{callsign}']")

    def wait_for_chat(self, text):
        return self.wait_for_event("detail/__chat", text)

    def close(self):
        self._socket.close()


@contextmanager
def run_server(directory, port, extra_config="", client_port=None):
    """Run taky on 127.0.0.1, and yield a connected client."""
    (directory / "taky.conf").write_text(
        f"[taky]\nbind_ip=127.0.0.1\nroot_dir=.\n[cot_server]\nport={port}\n{extra_config}"
    )
    command = [Path(sys.executable).with_name("taky"), "-l", "error", "-c", "taky.conf"]
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            with closing(TakClient(client_port or port, process)) as client:
                yield client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server_port(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("taky"), find_free_port()) as client:
        yield client.port


@pytest.fixture
def client(server_port):
    with closing(TakClient(server_port)) as client:
        client.events.clear()
        yield client


def get_position_m(event):
    point = event.find("point")
    return to_local_meters(float(point.get("lat")), float(point.get("lon")))


def test_server_relays_markers_perimeter_spot_fire_and_user_text(client):
    located = observe_two_incidents(MARKUP_NAME)
    located = located.with_pose(replace(located.pose, time=None))
    run_sinks([TakSink(f"127.0.0.1:{client.port}")], [located, located.with_pose(NO_POSE)])
    marker = client.wait_for_callsign("REPLAY FIRE 1")
    assert get_position_m(marker) == pytest.approx((-60, 20), abs=0.3)
    assert 5 < float(marker.find("point").get("ce")) < 50
    assert "Spot fires: 1\n" in marker.findtext(".//remarks")
    assert marker.findtext(".//remarks").endswith(f"450 °C\nLast seen: frame {MARKUP_NAME[:-2]}??")
    perimeter = client.wait_for_callsign("REPLAY FIRE 1 perimeter")
    ring_deg = np.array([link.get("point").split(",") for link in perimeter.iter("link")], float)
    assert perimeter.get("type") == "u-d-f"
    assert (ring_deg[0] == ring_deg[-1]).all()
    assert shapely.Polygon(to_local_meters(*ring_deg.T)).area == pytest.approx(314, rel=0.05)
    spot = client.wait_for_callsign("REPLAY FIRE 1 spot 1")
    assert get_position_m(spot) == pytest.approx((-30, 20), abs=0.3)
    client.wait_for_chat(f"REPLAY FIRE 3 seen, no location: {NO_POSE.reason}")
    client.wait_for_chat("Could not see in 0 of 2 frames")


def test_live_run_reports_blindness_and_deletes_a_merged_incident(client, monkeypatch):
    monkeypatch.setattr(health_alerts, "MAX_RESULT_AGE_S", 0.5)
    monkeypatch.setattr(health_alerts, "_DEBOUNCE_WINDOW_S", 0.6)
    discs = [(-40, 0, 5), (40, 0, 3)]
    scenes = [observe_mask(draw_discs(scene_discs)) for scene_discs in (discs, [*discs, (0, 0, 2)])]
    frames = list(play_video([scenes[0]] * 3 + [scenes[1]] * 3))
    open_sinks([sink := TakSink(f"tcp://127.0.0.1:{client.port}")], is_live=True)
    with closing(sink):
        for observation in frames[:3]:
            sink.write(observation)
        merged_uid = client.wait_for_callsign("FIRE 2").get("uid")
        client.wait_for_chat("CANNOT SEE fire: results have stopped")
        status = client.wait_for_callsign("CANNOT SEE fire: results have stopped")
        assert get_position_m(status) == pytest.approx((0, 0), abs=0.1)
        for observation in frames[3:]:
            sink.write(observation)
    assert client.wait_for_event(f"detail/link[@uid='{merged_uid}']").get("type") == "t-x-d-d"
    client.wait_for_event("detail/contact[@callsign='FIRE 1']", "Includes incidents: 2")
    client.wait_for_chat("CANNOT SEE fire: stopped")


def test_live_run_sends_all_incidents_when_the_server_starts_and_when_it_restarts(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sink_module, "_RETRY_INTERVAL_S", 0.1)
    monkeypatch.setattr(sink_module, "_REFRESH_INTERVAL_S", 0.5)  # The client may connect second.
    port = find_free_port()
    open_sinks([sink := TakSink(f"127.0.0.1:{port}")], is_live=True)
    sink.write(observe_two_incidents())
    for _ in range(2):
        with run_server(tmp_path, port) as client:
            client.wait_for_callsign("HOT 2")
    with pytest.raises(WildfireError, match="did not reach"):
        sink.close()


def test_tls_authenticates_both_sides(tmp_path):
    require_programs("openssl")
    for name in ("trusted", "other"):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout - -out -"
        )
        (tmp_path / f"{name}.pem").write_bytes(subprocess.check_output(command.split()))
    trusted, other = tmp_path / "trusted.pem", tmp_path / "other.pem"
    port, monitor_port = find_free_port(), find_free_port()
    config = (
        f"mon_ip=127.0.0.1\nmon_port={monitor_port}\n[ssl]\nenabled=true\n"
        f"ca={trusted}\ncert={trusted}\nkey={trusted}\ncert_db=cert-db.txt\n"
    )
    address, observations = f"tls://127.0.0.1:{port}", [observe_two_incidents()]
    (tmp_path / "cert-db.txt").touch()
    with run_server(tmp_path, port, config, monitor_port) as client:
        with pytest.raises(WildfireError, match="CERTIFICATE_VERIFY_FAILED"):
            run_sinks([TakSink(address, tak_cert=trusted, tak_ca=other)], observations)
        with pytest.raises(WildfireError, match="did not reach"):
            run_sinks([TakSink(address, tak_cert=other, tak_ca=trusted)], observations)
        run_sinks([TakSink(address, tak_cert=trusted, tak_ca=trusted)], observations)
        client.wait_for_callsign("REPLAY FIRE 1")


def test_udp_sends_one_event_per_datagram():
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(10)
        sink = TakSink(f"udp://127.0.0.1:{receiver.getsockname()[1]}")
        run_sinks([sink], [observe_two_incidents()])
        events = [ElementTree.fromstring(receiver.recv(2**16)) for _ in range(3)]
    assert [event.get("type") for event in events] == ["b-m-p-s-m", "u-d-f", "b-m-p-s-m"]


def test_wf_run_gives_an_incident_one_number_and_position_in_tak_map_and_report(client, tmp_path):
    frames = [to_centikelvin(render_celsius(0)) for _ in range(4)]
    frames = [frame + np.uint16(index) for index, frame in enumerate(frames)]
    (tmp_path / "DJI_0001_T.SRT").write_text("".join(map(format_cue, range(4))))
    video = write_video(tmp_path / "DJI_0001_T.mkv", frames, 10)
    outputs = "--map", tmp_path / "a.geojson", "--map", tmp_path / "a.kmz"
    outputs += "--report", tmp_path / "a.html", "--tak", f"127.0.0.1:{client.port}"
    run_cli("run", "--tir", video, "--tir-units", "centikelvin", *outputs)
    (incident,) = get_properties(json.loads((tmp_path / "a.geojson").read_text()), "incident")
    client.wait_for_chat("REPLAY ended: incidents: 1")
    markers = [event for event in client.events if event.get("uid").endswith(".1")]
    assert markers[-1].find("detail/contact").get("callsign") == f"REPLAY {incident['name']}"
    assert float(markers[-1].find("point").get("lat")) == pytest.approx(
        incident["latitude"], abs=1e-6
    )
    assert f">{incident['name']}</td>" in (tmp_path / "a.html").read_text("utf-8")
    assert (tmp_path / "a.kmz").exists()


def test_file_run_is_rejected_at_startup_if_the_server_is_unreachable():
    with pytest.raises(WildfireError, match="Cannot connect to TAK"):
        open_sinks([TakSink(f"127.0.0.1:{find_free_port()}")])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" localhost ", "tcp://localhost:8087"),
        ("SSL://[::1]", "tls://[::1]:8089"),
        ("udp://127.0.0.1:6969", "udp://127.0.0.1:6969"),
    ],
)
def test_parse_tak_endpoint_applies_defaults(text, expected):
    assert str(parse_tak_endpoint(text)) == expected


@pytest.mark.parametrize("text", ["", "8087", "http://localhost", "localhost:0", "local host"])
def test_parse_tak_endpoint_rejects_invalid_addresses(text):
    with pytest.raises(WildfireError, match="Expected `tak`"):
        parse_tak_endpoint(text)
