"""Kernel operators: the ways in which a solver can reach the kernel matrix K."""
