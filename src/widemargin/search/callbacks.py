"""scikit-learn's callbacks in a search, with the same tasks and hooks as in `GridSearchCV`.

A callback may look at each fitted model, so such a search makes ordinary fits.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import product
from typing import Any

from sklearn.utils.parallel import Parallel, delayed

from widemargin.search.folds import CellResult, CrossValidationContext, Parameters

BEGIN, END = "on_fit_task_begin", "on_fit_task_end"


class SearchCallbacks:
    """The root task of one search. Its subtasks are each round of cells, and the refit."""

    def __init__(self, search: Any, root: Any) -> None:
        self._search, self._root = search, root

    def begin(self, context: CrossValidationContext, routed: Any, sample_weight: Any) -> None:
        """`routed` has the metadata of the search, sorted by who is to get it."""
        self._context = context
        if "callback" in routed:  # scikit-learn 1.10 routes metadata to each hook
            self._metadata, self._for_cells = routed.callback, {"callback_params": routed.callback}
        else:
            weights = None if sample_weight is None else {"sample_weight": sample_weight}
            self._metadata, self._for_cells = {BEGIN: weights, END: weights}, {}
        self._call(self._root, BEGIN)

    def end(self) -> None:
        self._call(self._root, END)

    def _call(self, task: Any, hook: str) -> None:
        data = {"X": self._context.X, "y": self._context.y, "metadata": self._metadata[hook]}
        getattr(task, f"call_{hook}")(estimator=self._search, **data)

    def run(self, grid: list[Parameters], deadline: float) -> dict[tuple[int, int], CellResult]:
        """As `Runner.results`."""
        search, context = self._search, self._context
        wanted = list(product(range(len(grid)), range(len(context.splits))))
        task = self._root.subcontext(
            task_name="search", max_subtasks=len(wanted), sequential_subtasks=False
        )
        task.call_on_fit_task_begin(estimator=search)
        subtasks = [
            task.subcontext(task_name="candidate-split-evaluation", task_id=number)
            for number in range(len(wanted))
        ]
        fit = delayed(context.ordinary_fit)
        results = Parallel(search.n_jobs, pre_dispatch=search.pre_dispatch)(
            fit(grid[cell], split, caller=search, callback_ctx=subtask, **self._for_cells)
            for (cell, split), subtask in zip(wanted, subtasks, strict=True)
            if time.monotonic() < deadline
        )
        task.call_on_fit_task_end(estimator=search)
        return dict(zip(wanted, results, strict=False))

    @contextmanager
    def refitting(self, best: Any) -> Iterator[None]:
        task = self._root.subcontext(task_name="refit-with-best-params")
        with task.propagate_callback_context(best):
            self._call(task, BEGIN)
            yield
        self._call(task, END)


@contextmanager
def callbacks_of(search: Any) -> Iterator[SearchCallbacks | None]:
    """Set up the search's callbacks, and tear them down. None if it has none.

    The caller has them `begin`, once it has the data.
    """
    if not getattr(search, "_skl_callbacks", None):
        yield None
        return
    has_one_round = search.param_grid is not None and search.max_time is None
    n_subtasks = 1 + bool(search.refit) if has_one_round else None
    support = import_module("sklearn.callback._callback_support")  # new in scikit-learn 1.9
    with support.callback_management_context(search):
        root = search._init_callback_context(max_subtasks=n_subtasks)
        callbacks = SearchCallbacks(search, root)
        yield callbacks
        callbacks.end()
