"""What runs inside the container. It imports numpy and the standard library only.

`supervisor` is the first process. It reports the limits in force, forks the worker and measures it.
The worker runs a program: a module with `serve(channel)`, which alone calls the submission.
"""
