"""Network architectures and their building blocks. Requires the `train` extra."""
