"""Tests for reading text and CSV files as Notepad and Excel save them."""

import pytest

from wildfire_edge.core.text_io import read_table, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "°C ±", "name\nCrête, 5 €\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_text_decodes_windows_encodings(tmp_path, encoding, text, newline):
    path = tmp_path / "labels.txt"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_text(path, "label file") == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Name\nDJI 1.jpg", {}),
        ("Name,Flight name\nDJI 1.jpg,A 1", {"flight name": "A 1"}),
        ("Name;Notes, if any\nDJI 1.jpg;1,5", {"notes, if any": "1,5"}),
        ('Name,"Notes, if any"\nDJI 1.jpg,"1,5"', {"notes, if any": "1,5"}),
        ("Name\tPilot's note\nDJI 1.jpg\ta; b", {"pilot's note": "a; b"}),
        ("Name | Flight\nDJI 1.jpg | A", {"flight": "A"}),
    ],
)
def test_read_table_detects_delimiter(tmp_path, text, expected):
    path = tmp_path / "frames.csv"
    path.write_text(f"Ridge, day 2\n{text}")
    _, rows = read_table(path, ["name"], str.lower)
    assert rows == [(3, {"name": "DJI 1.jpg", **expected})]
