"""The Dask back end: rows and their gradient stay on a cluster's workers."""
