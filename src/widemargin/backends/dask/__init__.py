"""The Dask back end: the rows and their gradient stay on a cluster's workers.

The solver runs in the caller's process, on working sets. See `operators/distributed.py`.

backend    the `Backend`: Dask's collections, lazy prediction, and tasks
cluster    the caller's handle on the rows and the gradient
partition  what one worker holds: consecutive rows
gradient   that worker's part of the gradient
"""
