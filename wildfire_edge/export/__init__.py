"""Export checkpoints and third-party models to validated ONNX files and TensorRT engines.

Importing this package needs no optional dependency. Only `torch_export` imports PyTorch.
"""

from wildfire_edge.export.preprocessor import NetworkInputs, Preprocessor, preprocess_pair
from wildfire_edge.export.workflow import ensure_onnx_model, export_model

__all__ = ["NetworkInputs", "Preprocessor", "ensure_onnx_model", "export_model", "preprocess_pair"]
