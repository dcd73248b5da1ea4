"""FLIR SEQ and CSQ recordings as thermal sources."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest

from tests.support.flir_files import encode_fff
from wildfire_edge import WildfireError, open_feed

START_UNIX_S = 1_700_000_000
FRAMES = [np.random.default_rng(seed).uniform(10, 140, (24, 32)) for seed in range(5)]
ENCODERS = {
    "seq": np.ndarray.tobytes,
    "csq": imagecodecs.jpegls_encode,
    "near-lossless csq": lambda counts: imagecodecs.jpegls_encode(counts, level=1),
}


def encode_frames(encoding="seq", times_s=(0, 0.1, 0.2, 0.5, 0.6)):
    return [
        encode_fff(celsius, START_UNIX_S + time_s, ENCODERS[encoding])
        for celsius, time_s in zip(FRAMES, times_s, strict=True)
    ]


def read_pairs(chunks, name="a.seq"):
    Path(name).write_bytes(b"".join(chunks))
    return list(open_feed(tir=name))


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize(("name", "padding"), [("a.CSQ", b""), ("a.bin", bytes(12))])
def test_recording_is_read_as_celsius_with_its_timestamps(encoding, name, padding):
    pairs = read_pairs([chunk + padding for chunk in encode_frames(encoding)], name)
    assert np.allclose([pair.tir for pair in pairs], FRAMES, atol=0.05)
    times_s = [pair.captured_ns / 1e9 for pair in pairs]
    assert times_s == pytest.approx([0, 0.1, 0.2, 0.5, 0.6], abs=1e-3)


def test_timestamps_increase_across_a_clock_reset():
    pairs = read_pairs(encode_frames(times_s=(50, 50.1, 0, 0.1, 0.1)))
    times_s = [pair.captured_ns / 1e9 for pair in pairs]
    assert times_s == pytest.approx([0, 0.1, 0.2, 0.3, 0.4], abs=1e-3)


def test_signature_inside_pixel_data_does_not_split_a_frame():
    chunks = [chunk[:-40] + b"FFF\0" + chunk[-36:] for chunk in encode_frames()]
    assert [pair.has_frame("tir") for pair in read_pairs(chunks)] == [True] * 5


@pytest.mark.parametrize("encoding", ["seq", "csq"])
@pytest.mark.parametrize("corrupt_index", [2, 4])
@pytest.mark.parametrize(
    "corrupt",
    [lambda chunk: chunk[:-300], lambda chunk: chunk[:10], lambda chunk: bytes(len(chunk))],
    ids=["truncated image", "truncated header", "zeroed"],
)
def test_corrupt_frame_is_unreadable_and_the_others_are_kept(encoding, corrupt_index, corrupt):
    chunks = encode_frames(encoding)
    chunks[corrupt_index] = corrupt(chunks[corrupt_index])
    is_readable = [pair.has_frame("tir") for pair in read_pairs(chunks)]
    assert is_readable == [index != corrupt_index for index in range(5)]


def test_recording_is_rejected_as_rgb():
    Path("a.seq").write_bytes(b"".join(encode_frames()))
    with pytest.raises(WildfireError, match="not swapped"):
        open_feed(rgb="a.seq")
