"""Camera calibration (intrinsics, extrinsics, time offset) and INT8 calibration.

`session.CalibrationSession` is the entry point for camera calibration.
"""
