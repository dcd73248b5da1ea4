"""Inference backends: TensorRT, ONNX Runtime on CUDA, and ONNX Runtime on the CPU."""
