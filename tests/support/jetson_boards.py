"""A fake Jetson: a root file system and a scriptable tegrastats."""

import os
import sys

# The format is the Orin Nano's. The values are invented.
ORIN_NANO_LINE = (
    "03-14-2025 10:00:01 RAM 2100/7620MB (lfb 3x4MB) SWAP 0/3810MB (cached 0MB) "
    "CPU [12%@1510,3%@1510,off,off] EMC_FREQ 4%@2133 GR3D_FREQ 41%@[624] NVDEC off VIC off APE 200 "
    "cpu@51.5C soc2@49.218C soc0@49C gpu@52.25C tj@53.75C soc1@48.5C "
    "VDD_IN 8000mW/7100mW VDD_CPU_GPU_CV 2600mW/1900mW VDD_SOC 1700mW/1650mW"
)
THROTTLE_STATE_FILE = "sys/class/thermal/cooling_device0/cur_state"
OVERCURRENT_COUNT_FILE = "sys/class/hwmon/hwmon3/oc3_event_cnt"
DEFAULT_FILES = {
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n# KERNEL\n",
    "etc/nvpmodel.conf": (
        "# < POWER_MODEL ID=2 NAME=IN_A_COMMENT >\n< POWER_MODEL ID=0 NAME=15W >\n"
        "CPU_ONLINE CORE_4 0\n"
        "< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n#< POWER_MODEL ID=2 NAME=OLD >\n"
    ),
    "var/lib/nvpmodel/status": "pmode:0002 fmode:quiet",
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "proc/device-tree/compatible": "nvidia,p3768-0000+p3767-0005\0nvidia,tegra234\0",
    "sys/class/thermal/cooling_device0/type": "cpufreq-cpu0\n",
    THROTTLE_STATE_FILE: "0\n",
    "sys/class/thermal/cooling_device1/type": "pwm-fan\n",
    "sys/class/thermal/cooling_device1/cur_state": "3\n",
    OVERCURRENT_COUNT_FILE: "0\n",
}


class FakeJetson:
    """An Orin Nano under `root`, which replaces `board.ROOT` and is prepended to PATH."""

    def __init__(self, root, monkeypatch):
        self.root = root
        for name, text in {**DEFAULT_FILES, "line": ORIN_NANO_LINE}.items():
            self.write_file(name, text)
        self.write_script(
            "tegrastats",
            f'echo $$ >{root}/pid; while echo "$(cat {root}/line)"; do sleep .03; done',
        )
        monkeypatch.setattr("wildfire_edge.jetson.board.ROOT", root)
        monkeypatch.setenv("PATH", f"{root / 'bin'}:{os.environ['PATH']}")

    def write_file(self, name, text):
        """Write a file atomically, because another thread may be reading it."""
        path, temporary_path = self.root / name, self.root / "temporary"
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.write_text(text)
        temporary_path.replace(path)

    def write_script(self, name, body):
        """Install a shell script on PATH."""
        self.write_file(f"bin/{name}", f"#!/bin/sh\n{body}\n")
        (self.root / "bin" / name).chmod(0o755)

    def build_run_command(self, preamble=""):
        """Return the argv of a wf-run process on this board that first executes `preamble`."""
        set_root = f"from wildfire_edge.jetson import board; board.ROOT /= {str(self.root)!r}"
        script = f"{set_root}\n{preamble}\nfrom wildfire_edge.cli.run import app; app()"
        return [sys.executable, "-c", script]
