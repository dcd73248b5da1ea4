"""INT8 calibration: frame selection and activation ranges."""
