"""Keeps the rows of X, y, weights and groups together where any of them is a Dask collection.

A shuffle, as in `merge` or `set_index`, gives its rows in another order each time it is computed.
So all that has a value for each row must come from one computation. Dask is imported only if the
caller has passed one of its collections.
"""

import warnings
from typing import Any


def is_dask_collection(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def in_memory(*by_row: Any) -> tuple[Any, ...]:
    """The arguments, with the Dask collections among them computed in one pass.

    Each has a value for each of the same rows, or is None or a single number.
    """
    return _in_one_pass("compute", by_row)


def persisted(*by_row: Any) -> tuple[Any, ...]:
    """As `in_memory`, but the collections stay collections, and on a cluster stay there."""
    return _in_one_pass("persist", by_row)


def _in_one_pass(function_name: str, by_row: tuple[Any, ...]) -> tuple[Any, ...]:
    if not any(map(is_dask_collection, by_row)):
        return by_row
    import dask

    with warnings.catch_warnings():
        # Dask would rather compute frames and arrays apart.
        warnings.filterwarnings("ignore", "Computing mixed collections")
        _refuse_separate_shuffles(by_row)
        return tuple(getattr(dask, function_name)(*by_row, traverse=False))


def _refuse_separate_shuffles(by_row: tuple[Any, ...]) -> None:
    """Raise ValueError if even one pass would not give the arguments their rows in one order."""
    by_row = tuple(each for each in by_row if hasattr(each, "__len__"))
    if len(by_row) < 2:
        return
    shuffles = _shuffles_behind(list(filter(is_dask_collection, by_row)))
    if not all(map(is_dask_collection, by_row)):
        shuffles.append(frozenset())
    if len(set(shuffles)) > 1:
        raise ValueError(
            "X, y and any weights or groups would not have their rows in the same order. Some come "
            "from a Dask shuffle, as in merge or set_index, whose order changes each time it is "
            "computed, and the others were computed or turned into arrays apart from them. Pass "
            "them all as columns of the one Dask frame, or first call frame = frame.persist()."
        )


def _shuffles_behind(collections: list[Any]) -> list[frozenset[Any]]:
    """For each collection, the shuffles that it needs when all are computed in one pass.

    A shuffle whose order is not fixed, on disk or between workers, has one task called a barrier.
    """
    from dask.base import collections_to_expr
    from dask.core import flatten
    from dask.optimization import cull
    from dask.utils import key_split

    together = collections_to_expr(collections).optimize()
    graph = dict(together.__dask_graph__())
    barriers = frozenset(key for key in graph if key_split(key).endswith("barrier"))
    return [
        barriers and barriers.intersection(cull(graph, list(flatten(keys)))[0])
        for keys in together.__dask_keys__()
    ]
