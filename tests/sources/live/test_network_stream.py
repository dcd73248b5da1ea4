"""Receiving H.264 streams on loopback."""

import socket

import numpy as np
import psutil
import pytest

from tests.support.live import find_free_port, stream_video, wait_for_observation
from wildfire_edge import Flag, State, open_feed

pytestmark = pytest.mark.alone


@pytest.mark.parametrize(("scheme", "container_format"), [("udp", "mpegts"), ("rtp", "rtp")])
def test_udp_source_binds_only_to_requested_address(segment, scheme, container_format):
    port = find_free_port(socket.SOCK_DGRAM) & ~1
    url = f"{scheme}://127.0.0.1:{port}"
    with (
        stream_video(f"{url}?localaddr=127.0.0.1&pkt_size=1316", container_format),
        open_feed(url) as feed,
    ):
        pair = wait_for_observation(
            segment, feed, lambda observation: observation.result.state is State.OK
        ).pair
        bound_addresses = {
            connection.laddr.ip
            for connection in psutil.Process().net_connections("udp")
            if connection.laddr.port in (port, port + 1)
        }
    assert pair.rgb.shape == (256, 320, 3)
    assert bound_addresses == {"127.0.0.1"}


def test_static_image_in_lossy_stream_is_degraded(segment, scene):
    url = f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    rng, image = np.random.default_rng(0), np.ascontiguousarray(scene[0][::2, ::2])

    def add_codec_noise():
        return image | rng.integers(0, 4, image.shape, np.uint8)

    def is_static(observation):
        return Flag.RGB_STILL in observation.result.flags

    with (
        stream_video(f"{url}?localaddr=127.0.0.1", "mpegts", render_frame=add_codec_noise),
        open_feed(url) as feed,
    ):
        assert wait_for_observation(segment, feed, is_static).result.state is State.DEGRADED
