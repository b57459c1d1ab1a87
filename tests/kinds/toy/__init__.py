"""A third kind of task, in a folder of its own: an entry guesses the sum of each row."""
