"""Image I/O, geometry and preprocessing, shared by training and inference."""
