"""Model training. Requires the `train` extra."""
