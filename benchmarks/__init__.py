"""Our index beside the fastest public libraries. docs/benchmarks.md gives the method."""
