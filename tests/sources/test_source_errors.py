"""Error messages for invalid source strings, and redaction of their passwords."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.helpers import require_programs, run_cli
from wildfire_edge import open_feed
from wildfire_edge.core.redaction import redact, redact_message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rgb", "cam99"], "cam99 is not a camera"),
        (["--rgb", "/dev/null"], "Cannot open /dev/null as a camera"),
        (["--rgb", "gst:nosuchsrc ! queue"], "nosuchsrc"),
        (["--rgb", "rtps://pilot:hunter2@127.0.0.1/a"], "Expected a URL"),
        (["--rgb", "rtsp://pilot:hunter2/x@127.0.0.1/a"], "write / as %2F"),
        (["--rgb", "rtsp//pilot:hunter2@127.0.0.1/a"], "no file or directory"),
        (["--rgb", "pilot:hunter2@127.0.0.1:8554/a"], "no file or directory"),
        (["--demo", "rtsp://pilot:hunter2@127.0.0.1/a"], "Unexpected"),
        (["--rgb", __file__, "--tir", ""], "--tir is empty"),
        (["--tir", "udp://127.0.0.1:5", "--tir-profile", "bosun"], "boson"),
        (["--tir", "udp://127.0.0.1:5", "--tir-crop", "1,2"], "X,Y,W,H"),
        (["--rgb", __file__, "--tir", "udp://127.0.0.1:5"], "--paced"),
    ],
)
def test_wf_run_reports_invalid_source_without_password(arguments, message):
    if "gst:" in arguments[1]:
        require_programs("gst-launch-1.0")
    output = run_cli("run", *arguments, exit_code=1)
    assert message in output
    assert "hunter2" not in output


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://pilot:hunter2@camera/main",
        "rtsp://pilot:hun@ter2@camera:554/main",
        "rtsp://pilot:hun ter2@camera/main",
        "rtsp://me@example.org:hunter2@camera/main",
        "rtsp://camera/user=pilot&password=hunter2&channel=1",
        "rtsp://hunter2@camera/main",
        "http://camera/video.cgi?loginuse=admin&loginpas=hunter2",
        "https://camera/live?auth=hunter2",
        "https://camera/live?channel=1&jwt=hun.ter2==",
        "https://camera/live?hunter2",
        "https://camera/live?hunter2==",
        "https://camera/live#hunter2",
        "camera/live?auth=hunter2",
        'souphttpsrc location="http://camera/a?sig=hunter2" ! decodebin',
        "rtspsrc location=rtsp://camera user-id=hunter2 ! decodebin",
        "rtspsrc location=rtsp://pilot:hunter2@camera ! decodebin",
        'rtspsrc location=rtsp://camera user-pw="hun ter2" ! decodebin',
    ],
)
def test_redact_removes_password_and_keeps_host(source):
    redacted = redact(source)
    assert "hun" not in redacted
    assert "ter2" not in redacted
    assert "camera" in redacted


SECRETS = (
    st.text("QZ79@:?=%+-._/", max_size=8)
    .filter(lambda text: "//" not in text)
    .map(lambda text: f"Q{text}Z")
)


@given(SECRETS, SECRETS, st.sampled_from(["auth", "x", "X-Amz-Signature"]))
def test_redact_removes_user_info_and_query_values(password, value, key):
    url = f"rtsp://Q:{password}@camera/main?a=Z&{key}={value}"
    assert not set(redact(f"Cannot open {url}")) & set("QZ79")
    assert not set(redact_message(f"bad value {value}", url)) & set("QZ79")


@pytest.mark.parametrize(
    "text", ["Is it on? Check a=b.", "rtsp://camera/main: timeout", "rtsp://***@camera?a=***: lost"]
)
def test_redact_keeps_text_without_secrets(text):
    assert redact(text) == text


def test_source_from_the_environment_is_opened_and_redacted(monkeypatch):
    monkeypatch.setenv("CAMERA_URL", "rtsp://hunter2@127.0.0.1:9/main?auth=hunter2\n")
    with open_feed("env:CAMERA_URL") as feed:  # Nothing connects before iteration.
        assert feed.is_realtime_capture
        assert feed.description == "rtsp://***@127.0.0.1:9/main?auth=***"


@pytest.mark.parametrize(
    ("value", "message"), [("", "unset or empty"), ("hunter2", "none of these")]
)
def test_invalid_environment_source_is_reported_without_its_value(monkeypatch, value, message):
    monkeypatch.setenv("CAMERA_URL", value)
    output = run_cli("run", "--rgb", "env:CAMERA_URL", exit_code=1)
    assert message in output
    assert "hunter2" not in output
