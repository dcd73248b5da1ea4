"""Measure and report latency, memory and power. This is the library behind wf-bench."""
