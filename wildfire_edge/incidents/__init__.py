"""Merge ground detections into fire outlines, and group those into numbered incidents."""
