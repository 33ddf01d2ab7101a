"""Solvers for the one quadratic program behind every kernel machine."""
