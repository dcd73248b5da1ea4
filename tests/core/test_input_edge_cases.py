"""Edge cases in reading YAML, CSV tables, older manifests and prefetched images."""

import json
import time
from contextlib import closing

import pytest

from wildfire_edge import WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.core.text_io import read_table
from wildfire_edge.core.threads import prefetch_items
from wildfire_edge.core.yaml_io import parse_yaml


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 5000, "nested"),
        ("a: &a [*a]", "aliases"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50)),
         "aliases"),
        ("day: 2024-13-01", "month"),
        ("a: 1\n---\na: 2", "one YAML document"),
        ("a:\n\tb: 1", "line 2.*never tabs"),
        ("a: é".encode("cp1252"), "UTF-8"),
    ],
    ids=lambda value: str(value)[:12],
)  # fmt: skip
def test_parse_yaml_rejects_invalid_or_unbounded_documents(text, message):
    with pytest.raises(WildfireError, match=message):
        parse_yaml(text, "test.yaml")


def test_parse_yaml_accepts_zero_padded_numbers_and_merge_keys():
    document = parse_yaml("a: &a {x: 0120}\nb: {<<: *a, y: 1}\n---\n", "test.yaml")
    assert document["b"] == {"x": 120, "y": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_table_skips_title_rows_above_header(tmp_path, encoding):
    path = tmp_path / "a.csv"
    path.write_text('sep=;\rRidge, day 2\r\rName;Note\r é ;"x;y"\r;\r', encoding)
    assert read_table(path, ["name"], str.lower)[1] == [(5, {"name": "é", "note": "x;y"})]


def test_prefetch_close_waits_for_item_in_progress():
    decoded = []

    def decode_images():
        yield "small"
        time.sleep(0.4)
        decoded.append("large")
        yield "large"

    with closing(prefetch_items(decode_images())) as images:
        next(images)
    assert decoded == ["large"]


def test_manifest_without_picture_backdrop_defaults_to_zero():
    stored = Manifest(architecture="limnet", input_size=(64, 64), trained=True).model_dump()
    assert Manifest.parse(json.dumps(stored), "model.onnx").normalisation.picture_backdrop < 0
    del stored["normalisation"]["picture_backdrop"]
    assert Manifest.parse(json.dumps(stored), "model.onnx").normalisation.picture_backdrop == 0
