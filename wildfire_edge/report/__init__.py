"""A single-page HTML flight report. Its memory use is bounded for any flight duration."""
