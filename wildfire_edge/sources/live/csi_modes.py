"""Choose a frame rate that a Jetson's CSI sensor supports.

nvarguscamerasrc picks a sensor mode that covers the requested size and rate. If there is none it
falls back to mode 0, and fails if the requested rate exceeds that mode's. It defaults to 30 Hz.
"""

from collections.abc import Sequence

from wildfire_edge.core.errors import WildfireError
from wildfire_edge.core.manifest import Size
from wildfire_edge.sources.live import v4l2_devices
from wildfire_edge.sources.live.v4l2_devices import CaptureMode

MAX_RATE_HZ = 30
_CSI_CARD_PREFIX = "vi-output"  # Tegra's video input driver, as in "vi-output, imx219 9-0010".
_RATE_TOLERANCE_HZ = 0.01  # Sensor modes of 30 Hz can be listed as 29.999999 Hz.


def select_csi_rate_hz(modes: Sequence[CaptureMode], size: Size) -> int:
    """Return the highest integer rate, up to MAX_RATE_HZ, at which a sensor delivers `size`."""
    covering = [mode for mode in modes if mode.size[0] >= size[0] and mode.size[1] >= size[1]]
    rate_hz = max((mode.rate_hz for mode in covering or modes[:1]), default=0) or MAX_RATE_HZ
    return max(1, min(int(rate_hz + _RATE_TOLERANCE_HZ), MAX_RATE_HZ))


def probe_csi_rate_hz(size: Size) -> int:
    """List the CSI sensors' modes through V4L2 and return a rate that all support at `size`.

    Argus sensor IDs follow the device tree and need not match V4L2's order, so the slowest sensor
    sets the rate. Return MAX_RATE_HZ if the modes cannot be read.
    """
    rate_hz = MAX_RATE_HZ
    try:
        for device in v4l2_devices.list_cameras():
            if device.card.startswith(_CSI_CARD_PREFIX):
                with v4l2_devices.open_device(device.path) as descriptor:
                    modes = v4l2_devices.list_modes(descriptor)
                rate_hz = min(rate_hz, select_csi_rate_hz(modes, size))
    except (OSError, WildfireError):
        pass  # Argus runs as a daemon and can work without this process's access to /dev/video*.
    return rate_hz
