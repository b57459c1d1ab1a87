"""The time that ranks a run, for searches and graphs alike. docs/timing.md has the reasons."""
