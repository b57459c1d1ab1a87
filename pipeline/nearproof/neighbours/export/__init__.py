"""Writes a class entry as a repository that runs without a host."""
