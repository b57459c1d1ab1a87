"""Projects what our entry would need at a larger size."""
