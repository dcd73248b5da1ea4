"""Read video files, preserving 16-bit and floating-point thermal values."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np

from wildfire_edge.core.errors import FrameError, WildfireError
from wildfire_edge.core.frames import NS_PER_S, Frame
from wildfire_edge.imaging.flir_sequence import is_flir_sequence
from wildfire_edge.imaging.image_validation import MAX_PIXELS, check_image_size
from wildfire_edge.sources.av_corruption import (
    decode_packets,
    get_error_detection_options,
    needs_truncation_check,
)
from wildfire_edge.sources.av_decode import convert_to_array, get_first_plane
from wildfire_edge.sources.av_frame import wrap_av_frame
from wildfire_edge.sources.flir_recording import open_flir_recording
from wildfire_edge.sources.frame_layout import FrameLayout
from wildfire_edge.sources.sync.offline_synchronizer import FrameSequence

log = logging.getLogger(__name__)

_DEFAULT_RATE_HZ = 25.0
_MAX_RATE_HZ = 240
_DURATION_TOLERANCE_S = 1.0  # Containers round their declared duration.
_MAX_REORDERED_FRAMES = 4  # A larger backward timestamp step means concatenated recordings.
_ELEMENTARY_STREAM_FORMATS = ("h264", "hevc", "mjpeg", "m4v", "mpegvideo", "obu")
_CONTAINER_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,mxf,nut,ogg,ivf,dv,gif,yuv4mpegpipe"
# Without the whitelist, FFmpeg also opens text files, playlists and raw photos' thumbnails.
_OPEN_OPTIONS = {
    "format_whitelist": ",".join([_CONTAINER_FORMATS, *_ELEMENTARY_STREAM_FORMATS]),
    "max_pixels": str(MAX_PIXELS),
}


def open_video(path: Path, layout: FrameLayout) -> FrameSequence:
    """Open a video as a FrameSequence with timestamps relative to its first frame.

    Raise WildfireError if the file cannot be opened. A corrupt frame raises FrameError from its
    `decode()`.
    """
    if is_flir_sequence(path):
        return open_flir_recording(path, layout.camera)
    try:
        container = av.open(f"file:{path.resolve()}", options=_OPEN_OPTIONS)
    except av.FFmpegError as error:
        reason = error.strerror if isinstance(error, OSError) else _diagnose_open_failure(path)
        raise WildfireError(
            f"Expected an image, a directory or a video; cannot read {path}: {reason}."
        ) from error
    stream = next(iter(container.streams.video), None)
    if stream is None or not (decoder := stream.codec_context):
        container.close()
        raise WildfireError(
            f"Expected an image, a directory or a video; {path} has no video in a supported codec."
        )
    try:
        check_image_size(decoder.width, decoder.height)
    except ValueError as error:
        container.close()
        raise WildfireError(f"Cannot read {path}: {error}.") from error
    decoder.thread_type = "FRAME"  # Slice threading does not flag corrupt frames.
    decoder.options = {"max_pixels": str(MAX_PIXELS), **get_error_detection_options(decoder.name)}
    rate_hz = float(stream.average_rate or stream.guessed_rate or _DEFAULT_RATE_HZ)
    if container.format.name in _ELEMENTARY_STREAM_FORMATS:
        codec_rate_hz = float(decoder.framerate or 0)  # Some encoders store their time base here.
        rate_hz = codec_rate_hz if 0 < codec_rate_hz <= _MAX_RATE_HZ else rate_hz
        log.warning("%s has no timestamps. Assuming %g frames per second.", path, rate_hz)
    duration_s = (container.duration or 0) / av.time_base
    if stream.duration and stream.time_base:
        duration_s = float(stream.duration * stream.time_base)
    frames = _read_frames(container, path, layout, rate_hz, duration_s)
    return FrameSequence(frames, rate_hz, stream.frames or round(duration_s * rate_hz) or None)


def _diagnose_open_failure(path: Path) -> str:
    if not path.stat().st_size:
        return "it is empty"
    if path.suffix.lower() in (".mp4", ".mov"):
        return (
            "it has no index (moov atom), as when a camera loses power while recording. Repair it "
            "with the camera, or with a tool such as untrunc"
        )
    return "it is damaged or in an unsupported format"


def _read_frames(
    container: av.container.InputContainer,
    path: Path,
    layout: FrameLayout,
    rate_hz: float,
    duration_s: float,
) -> Iterator[Frame]:
    origin_s, next_time_s, intact_until_s, demuxed_until_s = None, 0.0, 0.0, 0.0
    video = container.streams.video[0]
    decoder = video.codec_context

    def read_video_packets() -> Iterator[av.Packet]:
        nonlocal demuxed_until_s
        start_pts = (video.start_time or 0) if video.duration else 0
        # Without a stream duration, `duration_s` may be the audio's, so measure every stream.
        for packet in container.demux(video) if video.duration else container.demux():
            if packet.pts is not None and packet.time_base:
                end_pts = packet.pts + (packet.duration or 0) - start_pts
                demuxed_until_s = max(demuxed_until_s, float(end_pts * packet.time_base))
            if packet.stream == video:
                yield packet

    def build_corrupt_frame(reason: str | None, start_s: float) -> Frame:
        def raise_error() -> np.ndarray:
            raise FrameError(layout.camera, f"{path} is damaged at {start_s:.1f} s: {reason}.")

        return Frame(round(next_time_s * NS_PER_S), raise_error)

    with container:
        try:
            for frame in decode_packets(
                read_video_packets(), decoder, check_truncation=needs_truncation_check(decoder)
            ):
                if frame is None:
                    reason = "frames are unusable until the next keyframe"
                    yield build_corrupt_frame(reason, intact_until_s)
                    next_time_s += 1 / rate_hz
                    continue
                time_s = next_time_s
                if frame.time is not None:
                    min_time_s = next_time_s - _MAX_REORDERED_FRAMES / rate_hz
                    if origin_s is None or frame.time - origin_s < min_time_s:
                        origin_s = frame.time - next_time_s
                    time_s = frame.time - origin_s
                decode = partial(convert_to_array, frame, layout)
                raw = wrap_av_frame(frame, layout)
                yield Frame(round(time_s * NS_PER_S), decode, get_first_plane(frame), raw=raw)
                intact_until_s = next_time_s = time_s + 1 / rate_hz
        except av.FFmpegError as error:
            yield build_corrupt_frame(error.strerror, next_time_s)
        else:
            missing_s = duration_s - max(next_time_s, demuxed_until_s)
            if not next_time_s or missing_s > _DURATION_TOLERANCE_S:
                reason = f"it ends there, but its declared duration is {duration_s:.1f} s"
                yield build_corrupt_frame(reason, next_time_s)
