"""Runs a stored run again, and says whether it gave the same result."""
