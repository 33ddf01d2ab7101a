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


class SearchCallbacks:
    """The root task of one search. Its subtasks are each round of cells, and the refit."""

    def __init__(self, search: Any, context: CrossValidationContext, root: Any) -> None:
        self._search, self._context, self._root = search, context, root
        weights = context.fit_params.get("sample_weight")
        metadata = None if weights is None else {"sample_weight": weights}
        self.hook_arguments = {
            "estimator": search,
            "X": context.X,
            "y": context.y,
            "metadata": metadata,
        }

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
        results = Parallel(search.n_jobs, pre_dispatch=search.pre_dispatch)(
            delayed(context.ordinary_fit)(grid[cell], split, caller=search, callback_ctx=subtask)
            for (cell, split), subtask in zip(wanted, subtasks, strict=True)
            if time.monotonic() < deadline
        )
        task.call_on_fit_task_end(estimator=search)
        return dict(zip(wanted, results, strict=False))

    @contextmanager
    def refitting(self, best: Any) -> Iterator[None]:
        task = self._root.subcontext(task_name="refit-with-best-params")
        with task.propagate_callback_context(best):
            task.call_on_fit_task_begin(**self.hook_arguments)
            yield
        task.call_on_fit_task_end(**self.hook_arguments)


@contextmanager
def callbacks_of(search: Any, context: CrossValidationContext) -> Iterator[SearchCallbacks | None]:
    """Set up the search's callbacks, and tear them down. None if it has none."""
    if not getattr(search, "_skl_callbacks", None):
        yield None
        return
    has_one_round = search.param_grid is not None and search.max_time is None
    n_subtasks = 1 + bool(search.refit) if has_one_round else None
    support = import_module("sklearn.callback._callback_support")  # new in scikit-learn 1.9
    with support.callback_management_context(search):
        root = search._init_callback_context(max_subtasks=n_subtasks)
        callbacks = SearchCallbacks(search, context, root)
        root.call_on_fit_task_begin(**callbacks.hook_arguments)
        yield callbacks
        root.call_on_fit_task_end(**callbacks.hook_arguments)
