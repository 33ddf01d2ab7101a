"""Kernel definitions, and the operators that evaluate them on data."""
