"""Read the timed text of SRT files, ASS files and a video's embedded subtitle track."""

import re
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.text_io import MIB, read_text

MAX_SRT_BYTES = 128 * MIB
SUBTITLE_SUFFIXES = (".srt", ".ass")

_SRT_START = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[,.](\d{3})\s{0,9}-->")
_ASS_START = re.compile(r"^Dialogue:[^,\n]{0,20},(\d{1,3}):(\d\d):(\d\d)\.(\d{1,3}),", re.MULTILINE)
_DATETIME = re.compile(r"(\d{4})[-.](\d\d?)[-.](\d\d?) (\d\d?):(\d\d):(\d\d)(?:[.,](\d{3}))?")


class Cue(NamedTuple):
    """One subtitle, and its start time in seconds from the video's first frame."""

    start_s: float
    text: str


def find_sidecar_subtitles(video: Path) -> list[Path]:
    """Return the subtitle files that have the directory and stem of `video`."""
    candidates = (
        video.with_suffix(variant)
        for suffix in SUBTITLE_SUFFIXES
        for variant in (suffix.upper(), suffix, suffix.title())
    )
    return list(filter(Path.is_file, candidates))


def read_subtitle_file(path: Path) -> list[Cue]:
    """Read an SRT or ASS file, as identified by its content."""
    text = read_text(path, "SRT file", MAX_SRT_BYTES)
    # A cue ends at the next timecode, because a DJI H20T writes blank lines inside its cues.
    if matches := list(_SRT_START.finditer(text)) or list(_ASS_START.finditer(text)):
        spans = pairwise([*(match.start() for match in matches), len(text)])
        return [
            Cue(_parse_timecode_s(match), text[start:end].replace("\\N", "\n"))
            for match, (start, end) in zip(matches, spans, strict=True)
        ]
    # Some Mavic 2 files have dates but no timecodes.
    blocks = re.split(r"\n\s*\n", text)
    dated = [(date, block) for block in blocks if (date := parse_cue_datetime(block))]
    return [Cue((date - dated[0][0]).total_seconds(), block) for date, block in dated]


def read_subtitle_track(video: Path) -> list[Cue]:
    """Read the first subtitle track of an MP4, MOV or MKV file. Return [] if there is none."""
    import av  # PyAV imports slowly.

    try:
        container = av.open(f"file:{video.resolve()}", options={"format_whitelist": "mov,matroska"})
    except av.FFmpegError:
        return []
    cues, byte_count = [], 0
    with container:
        if not container.streams.subtitles:
            return []
        track = container.streams.subtitles[0]
        for stream in container.streams:  # Otherwise the whole video is read from the card.
            if stream.index != track.index:
                stream.discard = av.stream.Discard.all
        is_mp4 = "mov" in container.format.name
        try:
            for packet in container.demux(track):
                content = bytes(packet)
                if is_mp4:  # 3GPP timed text: a 16-bit length, the text, then style boxes.
                    content = content[2 : 2 + int.from_bytes(content[:2], "big")]
                if (byte_count := byte_count + len(content)) > MAX_SRT_BYTES:
                    raise WildfireError(
                        f"{video} has over {MAX_SRT_BYTES // MIB} MiB of subtitles."
                    )
                if content and packet.pts is not None and packet.time_base:
                    text = content.decode(errors="replace").replace("\\N", "\n")
                    cues.append(Cue(float(packet.pts * packet.time_base), f"{text}\n"))
        except av.FFmpegError:  # The video reader reports the corruption. Earlier cues are valid.
            return cues
    return cues


def parse_cue_datetime(text: str) -> datetime | None:
    """Return the first date and time in a cue's text, or None."""
    if not (match := _DATETIME.search(text)):
        return None
    year, month, day, hour, minute, second, ms = (int(group or 0) for group in match.groups())
    try:
        return datetime(year, month, day, hour, minute, second, ms * 1000)
    except ValueError:
        return None


def _parse_timecode_s(match: re.Match[str]) -> float:
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(f"{match[3]}.{match[4]}")
