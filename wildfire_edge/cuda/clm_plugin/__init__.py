"""The CLM attention as a TensorRT plugin, compiled at run time."""
