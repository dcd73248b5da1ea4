"""On-board inference: segmentation, tracking and geolocation, without PyTorch."""
