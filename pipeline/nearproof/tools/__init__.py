"""The work behind the commands other than `run`, with one module or folder for each."""
