"""Starts a stage, limits it and measures it. It knows nothing of tasks."""
