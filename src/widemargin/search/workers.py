"""A search's work as tasks on a back end's workers. Each worker gets all the data."""

import time
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any

from sklearn import config_context, get_config

from widemargin.backends.base import Backend
from widemargin.search.folds import CellResult, CrossValidationContext, Parameters
from widemargin.search.plan import plan_paths
from widemargin.search.runner import Runner


def run_on_workers(
    backend: Backend,
    context: CrossValidationContext,
    grid: list[Parameters],
    deadline: float,
    report: Callable[[float], None],
) -> dict[tuple[int, int], CellResult]:
    """As `Runner.results`. A task is one path, or one ordinary cell, on one split."""
    paths, ordinary = plan_paths(context, grid)
    groups = [*(path.cells for path in paths), *([cell] for cell in ordinary)]
    work = [(cells, split) for cells in groups for split in range(len(context.splits))]
    # Only the wall clock means the same on another machine.
    end_time, config = deadline - time.monotonic() + time.time(), get_config()
    tasks = [([grid[cell] for cell in cells], split, config, end_time) for cells, split in work]
    results = {}
    with closing(backend.run_tasks(_run_task, context, tasks)) as outcomes:
        for n_done, (number, (own_results, messages)) in enumerate(outcomes, 1):
            cells, split = work[number]
            results.update({(cells[at], split): each for (at, _), each in own_results.items()})
            for message in messages:
                warnings.warn(message, stacklevel=2)
            report(n_done / len(tasks))
    return results


def _run_task(
    context: CrossValidationContext,
    cells: list[Parameters],
    split: int,
    config: dict[str, Any],
    end_time: float,
) -> tuple[dict[tuple[int, int], CellResult], list[Any]]:
    """The results of some cells on one split, and the warnings that they gave."""
    runner = Runner(context.on_split(split), cells, 1, end_time - time.time() + time.monotonic())
    with config_context(**config), warnings.catch_warnings(record=True) as caught:
        runner.run(lambda _: None, "all")
    return runner.results, [each.message for each in caught]
