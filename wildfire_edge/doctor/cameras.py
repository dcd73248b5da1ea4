"""Check GStreamer and the V4L2 cameras. No capture is started, so a running service is safe."""

import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence

from wildfire_edge.core.camera import CameraName
from wildfire_edge.core.errors import WildfireError
from wildfire_edge.doctor.check_result import CheckResult, make_note, make_ok, make_problem
from wildfire_edge.jetson import board
from wildfire_edge.sources.base import SourceError
from wildfire_edge.sources.frame_layout import FrameLayout, detect_usb_profile, get_profile
from wildfire_edge.sources.live import v4l2_devices
from wildfire_edge.sources.live.gstreamer import GStreamerSource, build_csi_pipeline
from wildfire_edge.sources.live.v4l2_devices import (
    CaptureMode,
    V4l2Device,
    choose_mode,
    find_persistent_path,
)


def _can_build_pipeline(pipeline: str) -> bool:
    try:
        GStreamerSource(pipeline, pipeline, FrameLayout("rgb"))
    except WildfireError:
        return False
    return True


def check_gstreamer() -> Iterator[CheckResult]:
    """Check GStreamer and, on a Jetson, its Argus and hardware encoder elements."""
    jetson = board.find_jetson()
    if not _can_build_pipeline("videotestsrc"):
        yield make_problem(
            "Not installed; csiN sources and custom pipelines require it",
            "sudo apt install gstreamer1.0-plugins-base gstreamer1.0-plugins-good",
            is_required=bool(jetson),
        )
    elif jetson and not _can_build_pipeline(build_csi_pipeline(0, None)):
        yield make_note(
            "The Argus plugin is missing; csiN sources require it",
            "sudo apt install nvidia-l4t-gstreamer",
        )
    else:
        yield make_ok("Installed" + (", with Argus for csiN sources" if jetson else ""))
    if jetson and jetson.has_video_encoder:
        command = ["gst-inspect-1.0", "--exists", "nvv4l2h264enc"]
        if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
            yield make_problem(
                "nvv4l2h264enc is missing, so video streaming cannot use the hardware encoder",
                "sudo apt install gstreamer1.0-tools nvidia-l4t-gstreamer",
            )


def check_cameras() -> Iterator[CheckResult]:
    """Yield one result for each connected V4L2 camera."""
    try:
        cameras = v4l2_devices.list_cameras()
    except WildfireError as error:
        message, _, fix = str(error).partition(". ")
        yield make_problem(message, fix)
        return
    if not cameras:
        yield make_note("No camera is connected. Files and network streams do not require one")
    for index, camera in enumerate(cameras):
        with v4l2_devices.open_device(camera.path) as descriptor:
            modes = v4l2_devices.list_modes(descriptor)
        yield describe_camera(f"cam{index}", camera, modes)


def describe_camera(name: str, camera: V4l2Device, modes: Sequence[CaptureMode]) -> CheckResult:
    """List a camera's stable paths, its modes, and the mode that each role would select."""
    profile = detect_usb_profile(camera.usb_id, (mode.size for mode in modes))
    lines = [f"{name} is {camera}" + (f", with the thermal profile {profile}" if profile else "")]
    links = (link for link in board.ROOT.glob("dev/wildfire/*") if link.resolve() == camera.path)
    lines += [
        f"Stable name: {path}" for path in (*links, find_persistent_path(camera.path)) if path
    ]
    selected_modes = []
    roles: list[CameraName] = ["tir"] if profile else ["rgb", "tir"]
    for role in roles:
        try:
            mode = choose_mode(modes, FrameLayout(role, profile=get_profile(profile)), None)
        except SourceError:
            continue
        selected_modes.append(f"As --{role}: {mode}")
    message = "\n".join([*lines, *selected_modes, *_format_modes(modes)])
    if selected_modes:
        return make_ok(message)
    if board.find_jetson() and not camera.usb_id:
        return make_note(message, "A Bayer sensor requires Argus: use the source csi0 or csi1.")
    return make_problem(message, "No pixel format is supported. Use a GStreamer pipeline source.")


def _format_modes(modes: Sequence[CaptureMode]) -> Iterator[str]:
    """List each size's highest frame rate. Pixel formats with equal lists share a line."""
    fastest_modes: dict[str, dict[tuple[int, int], CaptureMode]] = defaultdict(dict)
    for mode in sorted(modes, key=lambda mode: (mode.size, mode.rate_hz)):
        fastest_modes[mode.fourcc][mode.size] = mode
    codes_by_listing: dict[str, list[str]] = defaultdict(list)
    for code, mode_by_size in fastest_modes.items():
        listing = ", ".join(str(mode).partition(" ")[2] for mode in mode_by_size.values())
        codes_by_listing[listing].append(code.strip())
    return (f"Supports {' '.join(codes)}: {listing}" for listing, codes in codes_by_listing.items())
