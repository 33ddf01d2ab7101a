"""Solvers for the linear machines, which work on w itself and are judged by the duality gap."""
