"""Tasks, submissions and limits, as typed values read from YAML."""
