"""Multi-object tracking of fire regions and hot spots across video frames."""
