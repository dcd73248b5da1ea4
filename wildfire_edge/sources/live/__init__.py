"""Live sources: V4L2, GStreamer, network streams and paced playback."""
