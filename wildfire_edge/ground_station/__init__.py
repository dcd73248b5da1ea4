"""Ground station outputs (RTP video and MAVLink alerts) and MAVLink pose input."""
