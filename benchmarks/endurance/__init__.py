"""Run wf-run with every output, for a long time and under faults. See docs/benchmarks.md."""
