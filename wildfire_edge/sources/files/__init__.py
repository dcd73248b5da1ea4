"""File sources: image directories, videos and their pose metadata."""
