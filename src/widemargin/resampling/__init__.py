"""Fits on parts of the rows that reuse each other's work."""
