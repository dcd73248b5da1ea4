"""No dependency collects telemetry."""

import os
import subprocess
import sys


def test_onnx_runtime_writes_no_device_id_or_telemetry_report(tmp_path):
    """With its telemetry enabled, it writes both under the home directory."""
    environment = dict(os.environ, HOME=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))
    environment.pop("ORT_DISABLE_TELEMETRY", None)
    script = "from wildfire_edge import Segmenter; Segmenter(backend='cpu').close()"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert list(tmp_path.rglob("*")) == []
