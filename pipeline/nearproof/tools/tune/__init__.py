"""Shows the probes that tuning found, and writes them into the submission's file."""
