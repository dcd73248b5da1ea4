"""Jetson board detection, power and temperature telemetry, and systemd notification."""
