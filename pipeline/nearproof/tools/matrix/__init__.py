"""Runs submissions on tasks, one job at a time on each machine: this one, or a cluster's."""
