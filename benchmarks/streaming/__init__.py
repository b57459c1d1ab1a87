"""How fast an index is while rows come and go. See `python -m benchmarks.streaming --help`."""
