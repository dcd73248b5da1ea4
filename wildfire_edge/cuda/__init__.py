"""CUDA through cuda-python, in the primary context. Requires the `gpu` extra."""
