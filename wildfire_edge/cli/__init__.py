"""The commands: options, signal handling and printing."""
