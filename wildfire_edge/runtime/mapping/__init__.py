"""Geolocation of detections and fire mapping. These modules require the `flight` extra."""
