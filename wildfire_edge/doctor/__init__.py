"""Hardware and installation checks for wf-doctor."""
