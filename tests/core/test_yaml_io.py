"""Tests for YAML parsing and serialization."""

import pytest

from wildfire_edge import WildfireError
from wildfire_edge.core.yaml_io import dump_yaml, parse_yaml


@pytest.mark.parametrize(
    "text", ["a: 1\nb: 2\nb: 3", "a: &a {x: 1}\nc: {<<: *a, b: 2,\n  b: 3}", "-\n  b: 2\n  b: 3"]
)
def test_parse_yaml_rejects_duplicate_key(text):
    with pytest.raises(WildfireError, match="line 3: duplicate key 'b'"):
        parse_yaml(text, "the rig")


def test_parse_yaml_reads_padded_integers_and_exponents_as_decimal():
    assert parse_yaml("[0120, -007, 1e-6]", "the rig") == [120, -7, 1e-6]


def test_dump_yaml_round_trips_in_key_order():
    document = {"version": 1, "tir": {"source": "0120", "row": [1e-6, 2.0]}, "name": "Crête"}
    parsed = parse_yaml(dump_yaml(document), "the rig")
    assert list(parsed.items()) == list(document.items())
