"""A whole challenge in one folder: `nearproof challenge init`, `judge` and `publish`."""
