"""Fit a frozen transform, verify it and audit it. `kind.py` ties the parts together."""
