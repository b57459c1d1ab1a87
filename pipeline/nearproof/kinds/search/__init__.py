"""Build an index once, then search it with each probe. `kind.py` ties the parts together."""
