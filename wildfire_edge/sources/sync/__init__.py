"""Frame synchronization and camera health checks. No I/O: callers pass in the current time."""
