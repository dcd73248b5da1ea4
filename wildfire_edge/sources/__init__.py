"""Frame sources (cameras, streams and files) and RGB-thermal synchronization."""
