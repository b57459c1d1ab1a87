"""Takes an entry through its stages, from its inputs to its verdict."""
