"""Cursor-on-Target output for TAK servers and clients."""
