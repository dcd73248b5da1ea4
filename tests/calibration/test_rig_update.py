from pathlib import Path

from wildfire_edge import Rig
from wildfire_edge.calibration import rig_update
from wildfire_edge.sources import factory


def test_store_live_sources_saves_side_by_side_camera_under_one_name(monkeypatch):
    monkeypatch.setattr(rig_update, "_find_stable_path", lambda _: Path("/dev/v4l/by-id/duo"))
    rig = rig_update.store_live_sources(Rig(), "cam0", "cam0")
    assert factory.resolve_sources("cam0", "cam0", rig) == ("/dev/v4l/by-id/duo",) * 2
    assert factory.resolve_sources("cam0", None, rig) == ("/dev/v4l/by-id/duo", None)
