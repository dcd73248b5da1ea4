"""Data types shared by all packages: frames, thermal units, the rig, the manifest and errors."""

import os

# Disable ONNX Runtime's telemetry. The variable must be set before onnxruntime is imported, and
# this is the first subpackage to be imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
