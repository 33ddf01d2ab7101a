"""The Dask back end: the rows stay on a cluster's workers, which compute their kernel values.

The solver runs in the caller's process, and reaches them through a `RemoteOperator`.

backend    the `Backend`: Dask's collections, lazy prediction, and tasks
cluster    the caller's handle on the rows
partition  what one worker holds: consecutive rows
"""
