"""Read a Jetson's model, release, power mode and throttling state from its file system."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")
MIN_L4T_VERSION = (36, 4)
"""The Jetson Linux release of JetPack 6.1 and 6.2, the first to include TensorRT 10."""

# Part numbers of Orin NX, AGX Orin and Thor. The other p3767 modules are Orin Nanos.
_ENCODER_MODULE_PATTERN = re.compile(r"p3767-000[01]|p3701|p3834")
_JETPACK_BY_L4T_MAJOR = {32: 4, 35: 5, 36: 6, 38: 7, 39: 7}
# Cooling devices that lower a clock. This excludes the fan and the hot-surface alert.
_THROTTLING_DEVICE_PATTERN = re.compile(r"cpufreq|devfreq|throttle-alert")


@dataclass(frozen=True)
class Jetson:
    """The hardware and software identity of a Jetson."""

    model: str
    l4t_version: tuple[int, ...] | None
    """The Jetson Linux release, such as (36, 4, 3). None if unknown."""
    has_video_encoder: bool
    """Inferred from the part number, because probing can hang a board without a video encoder."""

    def __str__(self) -> str:
        if not self.l4t_version:
            return f"{self.model}, unknown Jetson Linux release"
        jetpack = _JETPACK_BY_L4T_MAJOR.get(self.l4t_version[0])
        suffix = f" (JetPack {jetpack})" if jetpack else ""
        return f"{self.model}, Jetson Linux {'.'.join(map(str, self.l4t_version))}{suffix}"


def read_system_file(path: str | Path) -> str:
    """Return the stripped text of a file under ROOT, or "" if it is missing or unreadable."""
    try:
        return (ROOT / path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def find_jetson() -> Jetson | None:
    """Identify this machine, or return None if it is not a Jetson."""
    # A container may expose only the release file, or only the device tree.
    release_text = read_system_file("etc/nv_tegra_release")
    release = re.search(r"R(\d+)\b.*?REVISION: (\d+(?:\.\d+)*)", release_text)
    compatible = read_system_file("proc/device-tree/compatible")
    if not (release or "nvidia,tegra" in compatible):
        return None
    l4t_version = tuple(map(int, [release[1], *release[2].split(".")])) if release else None
    model = read_system_file("proc/device-tree/model") or "A Jetson"
    return Jetson(model, l4t_version, bool(_ENCODER_MODULE_PATTERN.search(compatible)))


def read_power_mode() -> str | None:
    """Return the name of the active nvpmodel power mode. Mode ids differ between boards."""
    if not (match := re.search(r"pmode:(\d+)", read_system_file("var/lib/nvpmodel/status"))):
        return None
    mode_id, config = str(int(match[1])), read_system_file("etc/nvpmodel.conf")
    modes = re.findall(r"(?m)^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", config)
    return dict(modes).get(mode_id, f"number {mode_id}")


def is_thermally_throttled() -> bool | None:
    """Return whether a cooling device is lowering a clock, or None if sysfs exposes none."""
    states = [
        read_system_file(device / "cur_state")
        for device in ROOT.glob("sys/class/thermal/cooling_device*")
        if _THROTTLING_DEVICE_PATTERN.search(read_system_file(device / "type"))
    ]
    return any(state not in ("", "0") for state in states) if any(states) else None


def count_overcurrent_events() -> int | None:
    """Return the overcurrent and undervoltage throttling events since boot, or None if unknown."""
    counts = [read_system_file(path) for path in ROOT.glob("sys/class/hwmon/*/oc[0-9]_event_cnt")]
    return sum(int(count) for count in counts if count.isdigit()) if any(counts) else None
