"""The encoders' bitrate limit, keyframe interval and timeouts."""

import os
import socket
from contextlib import closing

import numpy as np
import pytest

from benchmarks.ground_station import capture_rtp_packets, count_transmitted_bits
from tests.support.live import find_free_port
from wildfire_edge.ground_station import h264_encoders
from wildfire_edge.ground_station.endpoints import Address
from wildfire_edge.ground_station.h264_encoders import (
    EncoderError,
    HardwareEncoder,
    RtpStreamConfig,
)

IDR, SPS, PPS, STAP_A, FU_A = 5, 7, 8, 24, 28  # NAL unit types (RFC 6184).
RTP_HEADER_BYTES = 12


def parse_nal_types(packet):
    payload = packet[RTP_HEADER_BYTES:]
    nal_type = payload[0] & 31
    if nal_type != STAP_A:
        return {payload[1] & 31 if nal_type == FU_A else nal_type}
    nal_types, remaining = set(), payload[1:]
    while remaining:
        nal_types.add(remaining[2] & 31)
        remaining = remaining[2 + int.from_bytes(remaining[:2], "big") :]
    return nal_types


@pytest.mark.parametrize(("kbps", "rate_hz"), [(200, 30), (1000, 15), (1000, 5)])
def test_software_encoder_limits_bitrate_and_sends_keyframe_every_second(kbps, rate_hz):
    rng = np.random.default_rng(0)
    uniform = [np.full((240, 320, 3), 90, np.uint8)] * rate_hz
    noise = [rng.integers(0, 256, (240, 320, 3), np.uint8) for _ in range(2 * rate_hz)]
    frame_bits, is_keyframe = [], []
    for packets in capture_rtp_packets((uniform + noise) * 2, (320, 240), rate_hz, kbps):
        assert {packet[1] & 127 for packet in packets} == {96}
        assert max(map(len, packets)) <= 1200
        frame_bits.append(count_transmitted_bits(packets))
        is_keyframe.append({SPS, PPS, IDR} <= set().union(*map(parse_nal_types, packets)))
    assert 0.4 < np.convolve(frame_bits, np.ones(rate_hz)).max() / (kbps * 1000) <= 1
    assert np.convolve(is_keyframe, np.ones(rate_hz), "valid").min() >= 1


@pytest.mark.parametrize("size", [(240, 240), (1280, 720)])  # Under and over the socket buffer.
def test_hardware_encoder_tolerates_slow_startup_but_detects_later_hang(
    size, tmp_path, monkeypatch
):
    i420 = np.zeros((size[1] * 3 // 2, size[0]), np.uint8)
    launcher = tmp_path / "gst-launch-1.0"  # Starts slowly, reads 20 frames and hangs.
    launcher.write_text(f"#!/bin/sh\nsleep 1.5\nhead -c {20 * i420.size}\nexec sleep 600\n")
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(h264_encoders, "_WRITE_TIMEOUT_S", 1.0)
    monkeypatch.setattr(h264_encoders, "_STARTUP_TIMEOUT_S", 3600)
    config = RtpStreamConfig(
        Address("127.0.0.1", find_free_port(socket.SOCK_DGRAM)), size, 15, 10**6
    )
    with closing(HardwareEncoder(config)) as encoder:
        for index in range(20):
            encoder.send_frame(i420, index / 15)
        with pytest.raises(EncoderError, match="timed out"):  # noqa: PT012
            for index in range(20, 200):
                encoder.send_frame(i420, index / 15)
