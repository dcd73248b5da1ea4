"""wf-run's peers, all on loopback: cameras, an autopilot, a video receiver and an HTTP client."""

import socket
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from benchmarks.endurance.cameras import LoopbackCamera
from benchmarks.endurance.scene import MODEL_INPUT_SIZE, CameraScene, write_small_model
from tests.support.ground_station import (
    RtpReceiver,
    SimulatedAutopilot,
    build_attitude_message,
    build_position_message,
)
from tests.support.live import find_free_port
from wildfire_edge.core.camera import CAMERA_NAMES
from wildfire_edge.core.manifest import Size
from wildfire_edge.simulation.navigation import Site

_VIDEO_SIDE = 240
_PAGE_REQUEST_INTERVAL_S = 1.0


class SceneAutopilot(SimulatedAutopilot):
    """A fake autopilot that reports the scene's poses."""

    period_s = 0.02

    def __init__(self, device: str, scene: CameraScene) -> None:
        self._scene = scene
        super().__init__(device)

    def build_telemetry(self, boot_s: float, elapsed_s: float) -> tuple:
        """Return the position and attitude messages for `elapsed_s` into the flight."""
        pose = self._scene.get_pose(elapsed_s)
        geodetic = Site().to_geodetic_pose(pose, elapsed_s)
        return (
            build_position_message(boot_s, 0.0, (geodetic.latitude_deg, geodetic.longitude_deg)),
            build_attitude_message(boot_s, pose.yaw_deg, pose.pitch_deg, pose.roll_deg),
        )


class LoopbackEnvironment(ExitStack):
    """Starts the peers, and holds the wf-run options that connect to them."""

    def __init__(
        self,
        directory: Path,
        scene: CameraScene,
        rate_hz: float,
        model_input_size: Size = MODEL_INPUT_SIZE,
        *,
        supports_faults: bool = True,
    ) -> None:
        super().__init__()
        self.directory, self.scene = directory, scene
        mavlink_address, self._page_port = (
            f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}",
            find_free_port(),
        )
        self.autopilot = self.enter_context(SceneAutopilot(f"udpout:{mavlink_address}", scene))
        self.receiver = self.enter_context(RtpReceiver((_VIDEO_SIDE, _VIDEO_SIDE)))
        start_s = self.autopilot.started_s
        self.cameras: dict[str, LoopbackCamera] = {}
        for name in CAMERA_NAMES:
            camera = LoopbackCamera(name, scene, rate_hz, start_s, supports_faults=supports_faults)
            self.cameras[name] = self.enter_context(closing(camera))
        self._http_client = build_opener(ProxyHandler({}))
        self._page_load_count, self._last_page_request_s = 0, 0.0
        scene.rig.save(directory / "rig.yaml")
        self.options = {
            **{f"--{name}": camera.url for name, camera in self.cameras.items()},
            "--rig": directory / "rig.yaml",
            "--model": write_small_model(directory / "small.onnx", model_input_size),
            "--backend": "cpu",
            "--view": self._page_port,
            "--video": f"127.0.0.1:{self.receiver.port}",
            "--video-size": f"{_VIDEO_SIDE}x{_VIDEO_SIDE}",
            "--video-fps": 5,
            "--mavlink": f"udpin:{mavlink_address}",
            "--gimbal": "none",
            "--alert-interval": 0.5,
            "--record-floor-gb": 0,
        }

    def poll_network_outputs(self) -> dict[str, int]:
        """Return, for each network output, a counter that increases while the output works."""
        if time.monotonic() > self._last_page_request_s + _PAGE_REQUEST_INTERVAL_S:
            self._last_page_request_s = time.monotonic()
            with suppress(OSError):
                for path in ("status.json", "overlay.jpg"):
                    url = f"http://127.0.0.1:{self._page_port}/{path}"
                    self._http_client.open(url, timeout=1).read()
                self._page_load_count += 1
        return {
            "live page": self._page_load_count,
            "ground station's video": self.receiver.frame_count,
            "MAVLink alerts": len(self.autopilot.received_messages),
        }
