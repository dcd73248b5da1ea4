import pytest

from tests.data.datasets import (
    RGB_IMAGE,
    write_files,
)
from wildfire_edge.data.discovery import find_examples


@pytest.mark.parametrize(
    "table",
    [
        "name,flight,source,split,notes\n007.jpg,A 1,UAV,test,windy\n",
        "\ufeffName;Flight;Source;Split;\r\n7; A 1 ;uav;Test;\r\n;;;;\r\n",
        'split\tname\tsource\tflight\r"val"\trgb\\007.JPG\tuav\t"A 1"',
    ],
)
def test_frames_csv_accepts_spreadsheet_dialects(table, tmp_path):
    (example,) = find_examples(
        write_files(tmp_path, {"rgb/007.jpg": RGB_IMAGE, "frames.csv": table})
    ).examples
    assert example.flight == "A 1"
    assert example.source == "uav"
    assert example.split == "held-out"


def test_frames_csv_normalizes_flight_names(tmp_path):
    table = 'name,flight,notes\n1,C\u00f4te 1,"two\nlines"\n2,CO\u0302TE\u00a01'
    write_files(tmp_path, {"rgb/1.jpg": RGB_IMAGE, "rgb/2.jpg": RGB_IMAGE, "frames.csv": table})
    assert [example.flight for example in find_examples(tmp_path).examples] == ["C\u00f4te 1"] * 2
