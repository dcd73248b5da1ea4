"""Render the live page's images at the size that the client requests."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from wildfire_edge.core.camera import CAMERA_NAMES, CameraName
from wildfire_edge.imaging.image_io import encode_image
from wildfire_edge.runtime.observation import Observation
from wildfire_edge.sinks.overlay import BAR_HEIGHT, DEFAULT_PANEL_HEIGHT, draw_overlay, draw_panel

ViewName = CameraName | Literal["overlay"]

# The query's "size" -> (panel height, JPEG quality). page.js adapts it to the link.
_FULL_SIZE = (DEFAULT_PANEL_HEIGHT, 80)
_SETTINGS_BY_SIZE = {"0": (192, 50), "1": (272, 60), "2": (384, 70), "3": _FULL_SIZE}


@dataclass(frozen=True)
class ImageRequest:
    """One image of the live page."""

    view: ViewName
    panel_height: int
    jpeg_quality: int
    is_stacked: bool
    """Whether the overlay has one camera above the other, for a portrait screen."""

    @classmethod
    def from_query(cls, view: ViewName, query: Mapping[str, str]) -> "ImageRequest":
        """Read "size" and "stacked" from a URL's query. The default is the full size."""
        settings = _SETTINGS_BY_SIZE.get(query.get("size", ""), _FULL_SIZE)
        return cls(view, *settings, is_stacked=query.get("stacked") == "1")


def render_jpeg(request: ImageRequest, observation: Observation) -> bytes | None:
    """Return the requested image, or None if the run has no such camera."""
    pair, result, height = observation.pair, observation.result, request.panel_height
    if request.view != "overlay":
        image = draw_panel(request.view, pair, result, height, annotate=False)
    elif not request.is_stacked or (image := _draw_stacked_panels(observation, height)) is None:
        image = draw_overlay(pair, result, height)[BAR_HEIGHT:]
    return None if image is None else encode_image(image, ".jpg", request.jpeg_quality)


def _draw_stacked_panels(observation: Observation, panel_height: int) -> np.ndarray | None:
    panels = [
        panel
        for camera in CAMERA_NAMES
        if (panel := draw_panel(camera, observation.pair, observation.result, panel_height))
        is not None
    ]
    if not panels:
        return None
    # Enlarge the narrower panel, because reducing the wider one would blur its thin outlines.
    width = max(panel.shape[1] for panel in panels)
    return cv2.vconcat(
        [cv2.resize(panel, (width, panel_height * width // panel.shape[1])) for panel in panels]
    )
