"""The formats of other harnesses' entries, with one file each."""
