"""Marks the public classes and functions."""

from typing import TypeVar

Public = TypeVar("Public")


def public(value: Public) -> Public:
    """Say that it lives in `widemargin`, so that pickles never name a private module."""
    value.__module__ = "widemargin"
    return value
