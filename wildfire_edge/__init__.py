"""Wildfire segmentation from a drone's RGB and thermal cameras."""

from importlib import import_module
from typing import TYPE_CHECKING

from wildfire_edge.core.errors import WildfireError, require_extra
from wildfire_edge.core.frame_pool import FramePool
from wildfire_edge.core.health import Flag, State
from wildfire_edge.core.pose import Attitude, NoPose, Pose
from wildfire_edge.core.rig import Rig
from wildfire_edge.core.thermal_units import ThermalUnits
from wildfire_edge.imaging.image_io import read_rgb, read_tir
from wildfire_edge.imaging.raw_frame import RawFrame
from wildfire_edge.runtime.observation import Observation, observe
from wildfire_edge.runtime.pipeline import IncompleteRunError, Pipeline
from wildfire_edge.runtime.regions import Region
from wildfire_edge.runtime.result import Result
from wildfire_edge.runtime.segmenter import Segmenter
from wildfire_edge.runtime.sink import RunContext, Sink
from wildfire_edge.runtime.stats import PipelineStats
from wildfire_edge.runtime.tracking.tracker import Tracker
from wildfire_edge.runtime.tracking.tracks import FireTrack
from wildfire_edge.sources.factory import open_feed
from wildfire_edge.sources.feed import Pairing
from wildfire_edge.sources.files.card_feed import open_card
from wildfire_edge.sources.push_feed import PushFeed

if TYPE_CHECKING:
    from wildfire_edge.calibration.session import CalibrationSession
    from wildfire_edge.ground_station.mavlink.sink import MavlinkSink
    from wildfire_edge.ground_station.rtp_sink import RtpVideoSink
    from wildfire_edge.ground_station.tak.sink import TakSink
    from wildfire_edge.recording.mcap_sink import McapSink
    from wildfire_edge.recording.replay_feed import open_replay
    from wildfire_edge.report.sink import ReportSink
    from wildfire_edge.sinks.maps.geojson import GeoJsonSink
    from wildfire_edge.sinks.maps.geopackage import GeoPackageSink
    from wildfire_edge.sinks.maps.geotiff import GeoTiffSink
    from wildfire_edge.sinks.maps.kmz import KmzSink
    from wildfire_edge.sinks.mask_directory import MaskDirectorySink
    from wildfire_edge.sinks.overlay_video import OverlayVideoSink
    from wildfire_edge.sinks.web.server import LivePageSink
    from wildfire_edge.sources.bag_feed import open_bag

    __version__: str

__all__ = [
    "Attitude",
    "CalibrationSession",
    "FireTrack",
    "Flag",
    "FramePool",
    "GeoJsonSink",
    "GeoPackageSink",
    "GeoTiffSink",
    "IncompleteRunError",
    "KmzSink",
    "LivePageSink",
    "MaskDirectorySink",
    "MavlinkSink",
    "McapSink",
    "NoPose",
    "Observation",
    "OverlayVideoSink",
    "Pairing",
    "Pipeline",
    "PipelineStats",
    "Pose",
    "PushFeed",
    "RawFrame",
    "Region",
    "ReportSink",
    "Result",
    "Rig",
    "RtpVideoSink",
    "RunContext",
    "Segmenter",
    "Sink",
    "State",
    "TakSink",
    "ThermalUnits",
    "Tracker",
    "WildfireError",
    "observe",
    "open_bag",
    "open_card",
    "open_feed",
    "open_replay",
    "read_rgb",
    "read_tir",
]

# These are imported on first use: they load PyAV, an HTTP server or the flight extra.
_MODULE_BY_LAZY_NAME = {
    "CalibrationSession": "calibration.session",
    "GeoJsonSink": "sinks.maps.geojson",
    "GeoPackageSink": "sinks.maps.geopackage",
    "GeoTiffSink": "sinks.maps.geotiff",
    "KmzSink": "sinks.maps.kmz",
    "LivePageSink": "sinks.web.server",
    "MaskDirectorySink": "sinks.mask_directory",
    "MavlinkSink": "ground_station.mavlink.sink",
    "McapSink": "recording.mcap_sink",
    "OverlayVideoSink": "sinks.overlay_video",
    "ReportSink": "report.sink",
    "RtpVideoSink": "ground_station.rtp_sink",
    "TakSink": "ground_station.tak.sink",
    "open_bag": "sources.bag_feed",
    "open_replay": "recording.replay_feed",
}

if not TYPE_CHECKING:  # A type checker would accept any misspelled name if it saw this function.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("wildfire-edge")
        if name not in _MODULE_BY_LAZY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with require_extra("flight", name):
            return getattr(import_module(f"{__name__}.{_MODULE_BY_LAZY_NAME[name]}"), name)
