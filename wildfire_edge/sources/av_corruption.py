"""Decode packets with PyAV, and withhold every frame that is corrupt or predicted from one."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass

import av
import numpy as np
from av.codec.context import ThreadType

from wildfire_edge.sources.av_decode import get_first_plane

_MAX_DECODER_DELAY_FRAMES = 64
_MAX_REORDERED_FRAMES = 16
_SYNTHETIC_PTS_OFFSET = -(2**60)
_START_CODE = b"\0\0\1"
_FIRST_NON_SLICE_NAL_TYPE = 32
_SLICE_SUFFIX = bytes(4 + 151 * index % 251 for index in range(1, 65))  # Holds no start code.


def get_error_detection_options(codec: str) -> dict[str, str]:
    """Return the decoder options that make `codec` report corrupt frames.

    The MJPEG and HEVC decoders conceal errors by default. Some other decoders reject valid
    streams with err_detect=explode, so they get no options.
    """
    return {"err_detect": "explode"} if codec in ("mjpeg", "hevc") else {}


def needs_truncation_check(decoder: av.VideoCodecContext) -> bool:
    """Return whether neither the container nor the decoder can detect a truncated frame.

    That is H.265 with start codes, as in MPEG-TS and RTP. MP4 and Matroska store NAL unit lengths.
    """
    return decoder.name == "hevc" and (decoder.extradata or b"\0\0").startswith(b"\0\0")


def decode_packets(
    packets: Iterable[av.Packet], decoder: av.VideoCodecContext, *, check_truncation: bool
) -> Iterator[av.VideoFrame | None]:
    """Yield each decoded frame in display order, or None in place of a corrupt frame.

    Frames after a corrupt one may reference it, so they count as corrupt until the next keyframe.
    `check_truncation` decodes an H.265 stream twice; see `needs_truncation_check`.
    """
    tracker = _ReferenceTracker(decoder)
    checker = _TruncationChecker(decoder) if check_truncation else None
    with closing(checker) if checker else nullcontext():
        for packet in packets:
            tracker.add_packet(packet)
            if checker:
                checker.submit_packet(packet)
            try:
                frames = packet.decode()
            except av.FFmpegError:
                yield from tracker.add_decode_error()
                continue
            for frame in frames:
                assert isinstance(frame, av.VideoFrame)
                is_truncated = checker is not None and checker.is_truncated(frame)
                yield from tracker.add_frame(frame, is_corrupt=frame.is_corrupt or is_truncated)
    yield from tracker.release_frames()


@dataclass(frozen=True)
class _PendingPacket:
    decode_index: int
    pts: int


class _ReferenceTracker:
    """A tracker that propagates corruption in decode order, while frames arrive in display order.

    A B-frame is displayed before a frame that it references, so it is buffered until that frame
    has been checked. A stream without B-frames gets no added latency.
    """

    def __init__(self, decoder: av.VideoCodecContext) -> None:
        self._decoder = decoder
        self._decode_index, self._awaits_keyframe = -1, False
        self._pending: deque[_PendingPacket] = deque(maxlen=_MAX_DECODER_DELAY_FRAMES)
        self._buffered: list[tuple[int, av.VideoFrame]] = []
        self._corrupt_indices: set[int] = set()

    def add_packet(self, packet: av.Packet) -> None:
        """Register a packet before it is decoded."""
        if not packet.size:  # An empty packet flushes the decoder.
            return
        self._decode_index += 1
        if packet.pts is None:  # The frame inherits its packet's pts, which identifies it.
            packet.pts = _SYNTHETIC_PTS_OFFSET - self._decode_index
        self._pending.append(_PendingPacket(self._decode_index, packet.pts))
        if packet.is_corrupt:
            # FFmpeg's parser emits a frame when the next one starts, with the next one's flag.
            self._corrupt_indices |= {self._decode_index, self._decode_index + 1}

    def add_decode_error(self) -> Iterator[av.VideoFrame | None]:
        """Register a packet that failed to decode, and yield the frames that this releases."""
        self._mark_decoder_error(self._decode_index)
        if self._has_frame_threads:  # Frame threading reports an error several packets late.
            for packet in self._pending:
                self._mark_decoder_error(packet.decode_index)
        yield from self.release_frames()
        yield None

    def add_frame(
        self, frame: av.VideoFrame, *, is_corrupt: bool
    ) -> Iterator[av.VideoFrame | None]:
        """Register a decoded frame, and yield the frames whose references are now all checked."""
        source = next((packet for packet in self._pending if packet.pts == frame.pts), None)
        index = source.decode_index if source else self._decode_index
        if source:
            self._pending.remove(source)
        if frame.key_frame:
            while self._pending and self._pending[0].decode_index < index:
                self._pending.popleft()  # These packets produced no frame.
        if is_corrupt:
            self._mark_decoder_error(index)
        if frame.pts is not None and frame.pts <= _SYNTHETIC_PTS_OFFSET:
            frame.pts = None
        self._buffered.append((index, frame))
        if len(self._buffered) > _MAX_REORDERED_FRAMES or not self._awaits_reference(frame):
            yield from self.release_frames()

    def release_frames(self) -> Iterator[av.VideoFrame | None]:
        """Yield the buffered frames, with None in place of each corrupt one."""
        buffered, self._buffered = self._buffered, []
        for index, frame in buffered:
            if frame.key_frame:
                self._corrupt_indices = {other for other in self._corrupt_indices if other >= index}
                self._awaits_keyframe = False
            self._awaits_keyframe |= any(other <= index for other in self._corrupt_indices)
            # In an open GOP, frames displayed before a keyframe are not referenced after it.
            self._corrupt_indices.discard(index)
            yield None if self._awaits_keyframe else frame

    @property
    def _has_frame_threads(self) -> bool:
        return self._decoder.thread_type == ThreadType.FRAME

    def _mark_decoder_error(self, decode_index: int) -> None:
        self._corrupt_indices.add(decode_index)
        if self._decoder.name == "h264":
            # An error in CAVLC data also corrupts the same thread's next frame, even a keyframe.
            thread_count = self._decoder.thread_count if self._has_frame_threads else 1
            self._corrupt_indices.add(decode_index + thread_count)

    def _awaits_reference(self, frame: av.VideoFrame) -> bool:
        """Return whether a packet that precedes a buffered frame has yet to produce its frame."""
        last_index = max(index for index, _ in self._buffered)
        return self._decoder.has_b_frames and any(
            packet.decode_index < last_index and (frame.pts is None or packet.pts > frame.pts)
            for packet in self._pending
        )


class _TruncationChecker:
    """A second H.265 decoder that detects reads past the end of a slice.

    FFmpeg decodes the missing end of a truncated slice from its zero padding, with no error. This
    decoder gets each packet with other bytes after the last slice. A complete slice never reads
    them, so the two outputs differ only if the slice is truncated.
    """

    def __init__(self, primary: av.VideoCodecContext) -> None:
        primary.thread_type = "SLICE"  # With frame threads, an error desynchronizes the decoders.
        self._decoder = av.VideoCodecContext.create("hevc", "r")
        self._decoder.extradata, self._decoder.options = primary.extradata, dict(primary.options)
        self._decoder.thread_type = "SLICE"
        self._executor = ThreadPoolExecutor(1, "H.265 truncation check")
        self._frames: deque[av.VideoFrame] = deque(maxlen=_MAX_REORDERED_FRAMES + 1)
        self._decoding: Future[None] | None = None

    def submit_packet(self, packet: av.Packet) -> None:
        """Start decoding a copy of `packet`, in parallel with the primary decoder."""
        self._wait_for_decoder()
        content = bytes(packet) if packet.size else b""
        self._decoding = self._executor.submit(self._decode, content, packet.pts)

    def is_truncated(self, frame: av.VideoFrame) -> bool:
        """Return whether the primary decoder's `frame` differs from this decoder's."""
        self._wait_for_decoder()
        other = next((other for other in self._frames if other.pts == frame.pts), None)
        if other is None:
            return True
        while self._frames.popleft() is not other:
            pass
        return not np.array_equal(get_first_plane(frame), get_first_plane(other))

    def close(self) -> None:
        """Stop the decoding thread."""
        self._executor.shutdown()

    def _wait_for_decoder(self) -> None:
        if self._decoding:
            self._decoding.result()

    def _decode(self, content: bytes, pts: int | None) -> None:
        packet = av.Packet(_append_slice_suffix(content)) if content else None
        if packet is not None:
            packet.pts = pts
        with suppress(av.FFmpegError):  # `is_truncated` reports the missing frame.
            self._frames.extend(self._decoder.decode(packet))


def _append_slice_suffix(content: bytes) -> bytes:
    """Insert _SLICE_SUFFIX after the last slice NAL unit of an H.265 access unit."""
    end = len(content)
    while (start := content.rfind(_START_CODE, 0, end)) >= 0:
        header = content[start + len(_START_CODE) : end][:1]
        if header and header[0] >> 1 < _FIRST_NON_SLICE_NAL_TYPE:
            return content[:end].rstrip(b"\0") + _SLICE_SUFFIX + content[end:]
        end = start
    return content
