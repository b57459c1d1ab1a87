"""Takes a class entry through its build, its searches and its recheck."""
