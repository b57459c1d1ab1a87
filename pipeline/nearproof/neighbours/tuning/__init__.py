"""Chooses probes from trials, however those are measured."""
