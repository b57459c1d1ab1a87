"""One folder for each kind of task. `runs/kind.py` has the interface, and the list of them."""
