"""Record and replay flights as MCAP files. docs/recording.md specifies the format."""
