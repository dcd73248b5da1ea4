"""Deterministic flight simulator that renders RGB and thermal frames with ground-truth masks."""

from wildfire_edge.simulation.camera import SimulatedCamera, SimulatedPose
from wildfire_edge.simulation.flight import Flight, RenderedRgbFrame, RenderedTirFrame

__all__ = ["Flight", "RenderedRgbFrame", "RenderedTirFrame", "SimulatedCamera", "SimulatedPose"]
