"""Import a third-party segmentation model by wrapping it in this package's tensor interface."""
