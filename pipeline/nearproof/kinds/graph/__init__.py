"""Find each row's nearest other rows, in the least time. `kind.py` ties the parts together."""
