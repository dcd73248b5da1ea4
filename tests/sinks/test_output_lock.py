"""Concurrent runs that share an output name, unwritable outputs and full disks."""

import json
import subprocess
import sys

import pytest

from tests.incidents.scenes import observe_two_incidents, open_sinks, run_sinks
from tests.support.helpers import limit_file_size, run_cli
from tests.support.recording import write_image_pairs
from wildfire_edge import GeoJsonSink, ReportSink, WildfireError

LOCK_HOLDER = """
import sys, pathlib
from wildfire_edge.sinks.output_lock import OutputLock
locks = [OutputLock(pathlib.Path(path), "it", 1, overwrite=False) for path in sys.argv[1:]]
print(flush=True)
sys.stdin.read()
"""


def test_runs_started_together_in_one_directory_write_separate_maps(tmp_path):
    sinks = [GeoJsonSink(tmp_path / "maps") for _ in range(3)]
    for sink in sinks[:2]:
        open_sinks([sink])
    run_sinks(sinks[2:], [observe_two_incidents("2")])
    for index, sink in enumerate(sinks[:2]):
        sink.write(observe_two_incidents(str(index)))
        sink.close()
    maps = [json.loads(path.read_text()) for path in sorted((tmp_path / "maps").iterdir())]
    assert [collection["features"][-1]["properties"]["last_frame"] for collection in maps] == [
        "0",
        "1",
        "2",
    ]


@pytest.mark.parametrize(("sink_type", "name"), [(ReportSink, "a.html"), (GeoJsonSink, "a.json")])
def test_second_run_with_the_same_new_name_is_rejected_during_and_after_the_first(
    tmp_path, sink_type, name
):
    first, late = sink_type(tmp_path / name), sink_type(tmp_path / name)
    context = open_sinks([first])
    with pytest.raises(WildfireError, match="already being written"):
        open_sinks([sink_type(tmp_path / name, overwrite=True)])
    context.stats.add_observation(observe_two_incidents())
    first.write(context.stats.latest)
    first.close()
    with pytest.raises(WildfireError, match="exists"):
        open_sinks([late])
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_another_process_locks_its_output_names_until_it_is_killed(tmp_path):
    report_path, map_path = tmp_path / "r.html", tmp_path / "maps/map-0001.geojson"
    arguments = "run", *write_image_pairs(tmp_path, 1)[2:], "--map", map_path.parent
    command = [sys.executable, "-c", LOCK_HOLDER, report_path, map_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        output = run_cli(*arguments, "--report", report_path, exit_code=1)
        assert f"{report_path} is already being written" in output
        assert "map-0002.geojson" in output
        process.kill()
    run_cli(*arguments, "--report", report_path)
    assert report_path.exists()
    assert [path.name for path in map_path.parent.iterdir()] == [map_path.name]


@pytest.mark.parametrize(("flag", "name"), [("--report", "r.html"), ("--map", "m.kmz")])
def test_unwritable_output_is_rejected_before_the_first_frame(tmp_path, flag, name):
    source, path = write_image_pairs(tmp_path, 1)[2:], tmp_path / "file" / name
    path.parent.write_text("not a directory")
    output = run_cli("run", *source, flag, path, exit_code=1)
    assert "Cannot write the" in output
    assert str(path) in output
    assert "1 frame" not in output


@pytest.mark.parametrize(("sink_type", "name"), [(ReportSink, "a.html"), (GeoJsonSink, "a.json")])
def test_full_disk_is_rejected_at_the_start_and_names_the_file(tmp_path, sink_type, name):
    with pytest.raises(OSError, match="Cannot write the") as raised, limit_file_size(1000):
        open_sinks([sink_type(tmp_path / name)])
    assert raised.value.filename == str(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_disk_that_fills_during_the_run_names_the_file(tmp_path):
    sink = GeoJsonSink(tmp_path / "a.json")
    open_sinks([sink])
    with pytest.raises(OSError, match=r"a\.json") as raised, limit_file_size(100):
        sink.write(observe_two_incidents())
    assert raised.value.filename == str(sink.path)
    sink.close()
    assert json.loads(sink.path.read_text())["features"]
