"""MAVLink transport, alerts and pose."""
