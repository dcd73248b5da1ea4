"""The file and web outputs of a Pipeline."""
