"""Map projections and polygon operations."""
