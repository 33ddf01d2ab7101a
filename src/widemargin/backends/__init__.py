"""Operators whose rows live elsewhere: on a Dask cluster, or on a PyTorch device.

The gradient lives with the rows. A round of the solver sends a `Move` of its working set there, and
gets the next `Candidates` back, so its traffic does not grow with the data.
"""
