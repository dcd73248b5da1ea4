"""Stream the overlay to a ground station as live RTP video."""

import logging
import math
import threading
import time
from contextlib import closing
from typing import Literal

import cv2
import numpy as np

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.frames import get_image_size
from wildfire_edge.core.health import State
from wildfire_edge.core.manifest import Size
from wildfire_edge.ground_station.endpoints import parse_video_address
from wildfire_edge.ground_station.h264_encoders import (
    MIN_BITS_PER_PIXEL,
    EncoderError,
    HardwareEncoder,
    RtpStreamConfig,
    SoftwareEncoder,
    convert_to_i420,
)
from wildfire_edge.ground_station.health_alerts import HealthSnapshot, LatestObservation
from wildfire_edge.jetson.board import find_jetson
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.runtime.sink import RunContext
from wildfire_edge.sinks.overlay import STATE_COLORS, draw_overlay, draw_placeholder, draw_text

log = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 1.0
_CLOSE_TIMEOUT_S = 5.0
_MIN_SIDE, _MAX_SIDE = 240, 1920
_MIN_FPS, _MAX_FPS = 5, 30
_MIN_BITRATE_KBPS, _MAX_BITRATE_KBPS = 200, 50_000
# A receiver buffers one or two frames and keeps displaying the last, so repeat the final frame.
_FINAL_FRAME_COUNT, _FINAL_FRAME_INTERVAL_S = 4, 0.03
_FOOTER_FRACTION = 0.06
_STOPPED_HEALTH = HealthSnapshot(State.BLIND, "stopped")


class RtpVideoSink:
    """A sink that streams the overlay to a ground station as RTP/H.264 over UDP.

    Its own thread sends "CANNOT SEE" frames when no observation arrives. Unless the feed is a
    real-time capture, the video is labeled REPLAY.

    Args:
        address: The ground station's "HOST" or "HOST:PORT". The default port is 5600.
        video_size: Width and height, in multiples of 8.
        bitrate_kbps: The maximum sent in any one second, including headers.
        video_encoder: "auto" uses a Jetson module's hardware encoder if it has one, else x264.
    """

    name = "ground station's video"
    queue_size = 4

    def __init__(
        self,
        address: str,
        *,
        video_size: Size = (1280, 720),
        video_fps: int = 15,
        bitrate_kbps: int = 2000,
        video_encoder: Literal["auto", "hardware", "software"] = "auto",
    ) -> None:
        if video_encoder not in ("auto", "hardware", "software"):
            raise WildfireError(
                f"Expected `video_encoder` as auto, hardware or software, got {video_encoder!r}."
            )
        self.config = _build_stream_config(address, video_size, video_fps, bitrate_kbps)
        self._use_hardware = video_encoder == "hardware"
        self._allow_fallback = video_encoder == "auto"

    def open(self, context: RunContext) -> None:
        """Select the encoder and start sending."""
        if self._allow_fallback:
            self._use_hardware = bool((jetson := find_jetson()) and jetson.has_video_encoder)
        log.info(
            "Video: to %s, at most %d kbit/s, with %s.",
            self.config.address,
            self.config.bits_per_s // 1000,
            "the hardware encoder" if self._use_hardware else "x264",
        )
        self._label = "" if context.feed.is_realtime_capture else "REPLAY, not live  "
        self._pipeline_stopping = context.stopping
        self._latest_observation, self._started_s = LatestObservation(), time.monotonic()
        initial_health = self._latest_observation.get_health(self._started_s)
        self._cached_render = initial_health, self._render_screen(initial_health)
        self._last_error: str | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="rtp video", daemon=True)
        self._thread.start()

    def write(self, observation: Observation) -> None:
        """Store `observation` for the sender thread."""
        self._latest_observation.update(observation, time.monotonic())

    def close(self) -> None:
        """Send the final "stopped" frames and close the encoder."""
        self._stop.set()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _run_loop(self) -> None:
        while not self._stop.is_set():
            try:
                self._send_until_stopped()
            except Exception as error:  # No error may stop the retry loop.
                if isinstance(error, EncoderError) and self._allow_fallback:
                    log.warning("The hardware encoder failed: %s. Using x264.", error)
                    self._use_hardware = False
                    continue
                if str(error) != self._last_error:
                    address = self.config.address
                    log.warning("Video to %s: %s. Retrying.", address, error)
                self._last_error = str(error)
                self._stop.wait(_RETRY_INTERVAL_S)

    def _send_until_stopped(self) -> None:
        encoder_class = HardwareEncoder if self._use_hardware else SoftwareEncoder
        with closing(encoder_class(self.config)) as encoder:
            opened_s = next_frame_s = time.monotonic()
            while not self._stop.wait(next_frame_s - time.monotonic()):
                now_s = time.monotonic()
                frame = self._compose_frame(self._get_health(now_s), now_s)
                encoder.send_frame(frame, now_s - opened_s)
                next_frame_s = (
                    max(next_frame_s, now_s - 0.25 / self.config.rate_hz) + 1 / self.config.rate_hz
                )
                if self._last_error and now_s - opened_s > _RETRY_INTERVAL_S:
                    log.info("Video to %s resumed.", self.config.address)
                    self._last_error = None
            for _ in range(_FINAL_FRAME_COUNT):
                now_s = time.monotonic()
                encoder.send_frame(self._compose_frame(_STOPPED_HEALTH, now_s), now_s - opened_s)
                time.sleep(_FINAL_FRAME_INTERVAL_S)

    def _get_health(self, now_s: float) -> HealthSnapshot:
        if self._pipeline_stopping.is_set():  # The process may be killed before close() runs.
            return _STOPPED_HEALTH
        return self._latest_observation.get_health(now_s)

    def _compose_frame(self, health: HealthSnapshot, now_s: float) -> np.ndarray:
        """Return the I420 frame, with an elapsed-time footer that makes a frozen stream visible."""
        cached, frame = self._cached_render
        if cached.observation is not health.observation or cached.reason != health.reason:
            self._cached_render = _, frame = health, self._render_screen(health)
        height = self.config.size[1]
        luma = frame[:height]
        luma[-round(_FOOTER_FRACTION * height) :] = 0
        minutes, tenths = divmod(int(10 * (now_s - self._started_s)), 600)
        footer = f"{self._label}{minutes}:{tenths / 10:04.1f}"
        _draw_centered_text(luma, footer, 1 - _FOOTER_FRACTION / 4, height / 800)
        return frame

    def _render_screen(self, health: HealthSnapshot) -> np.ndarray:
        try:
            screen = draw_screen(health, self.config.size)
        except Exception as error:  # Never leave a stale overlay on the screen.
            screen = draw_screen(HealthSnapshot(State.BLIND, repr(error)[:60]), self.config.size)
        return convert_to_i420(screen)


def _build_stream_config(address: str, size: Size, fps: int, bitrate_kbps: int) -> RtpStreamConfig:
    width, height = size
    if any(side % 8 or not _MIN_SIDE <= side <= _MAX_SIDE for side in size):
        raise WildfireError(
            f"Expected `video_size` in multiples of 8, from {_MIN_SIDE} to {_MAX_SIDE}; got "
            f"{width}x{height}."
        )
    if fps not in range(_MIN_FPS, _MAX_FPS + 1):
        raise WildfireError(f"Expected `video_fps` from {_MIN_FPS} to {_MAX_FPS}, got {fps}.")
    min_kbps = max(_MIN_BITRATE_KBPS, math.ceil(width * height * fps * MIN_BITS_PER_PIXEL / 1000))
    if not min_kbps <= bitrate_kbps <= _MAX_BITRATE_KBPS:
        raise WildfireError(
            f"Expected `bitrate_kbps` from {min_kbps} to {_MAX_BITRATE_KBPS} for {width}x{height} "
            f"at {fps} Hz, got {bitrate_kbps}. A lower `video_size` or `video_fps` needs less."
        )
    return RtpStreamConfig(
        parse_video_address(address), (width, height), int(fps), round(bitrate_kbps * 1000)
    )


def draw_screen(health: HealthSnapshot, size: Size) -> np.ndarray:
    """Letterbox the overlay to `size` and add a banner if BLIND. Return (H, W, 3) uint8 RGB."""
    width, height = size
    if health.observation:
        overlay = draw_overlay(health.observation.pair, health.observation.result)
        viewport = width, height * (1 - _FOOTER_FRACTION)
        scale = np.divide(viewport, get_image_size(overlay)).min()
        scaled_width, scaled_height = np.multiply(get_image_size(overlay), scale).astype(int)
        left, top = (width - scaled_width) // 2, int(viewport[1] - scaled_height) // 2
        screen = np.zeros((height, width, 3), np.uint8)
        resized = cv2.resize(overlay, (scaled_width, scaled_height))
        screen[top : top + scaled_height, left : left + scaled_width] = resized
    else:
        screen = draw_placeholder("", size)
    if health.state is State.BLIND:
        screen[round(0.38 * height) : round(0.62 * height)] = STATE_COLORS[State.BLIND]
        _draw_centered_text(screen, "CANNOT SEE", 0.52, width / 500)
        _draw_centered_text(screen, health.reason, 0.59, width / 1400)
    screen[-round(_FOOTER_FRACTION * height) :] = 0
    return screen


def _draw_centered_text(screen: np.ndarray, text: str, y_fraction: float, scale: float) -> None:
    thickness = max(1, round(2 * scale))
    (text_width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
    origin = (screen.shape[1] - text_width) // 2, round(y_fraction * len(screen))
    draw_text(screen, text, origin, scale, thickness)
