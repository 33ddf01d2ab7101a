"""A search's work as tasks on a Dask cluster. Each worker gets all the data."""

import time
import warnings
from collections.abc import Callable
from typing import Any

from sklearn import config_context, get_config

from widemargin.search.folds import CrossValidationContext, Parameters, Result
from widemargin.search.plan import plan
from widemargin.search.runner import Runner


def run_on_cluster(
    client: Any,
    context: CrossValidationContext,
    grid: list[Parameters],
    deadline: float,
    tell: Callable[[float], None],
) -> dict[tuple[int, int], Result]:
    """As `Runner.results`. A task is one walk, or one ordinary cell, on one split."""
    from distributed import as_completed

    walks, ordinary = plan(context, grid)
    groups = [*(walk.cells for walk in walks), *([cell] for cell in ordinary)]
    # Only the wall clock means the same on another machine.
    surroundings = get_config(), deadline - time.monotonic() + time.time()
    shared, results = client.scatter([[context]], broadcast=True, hash=False)[0], {}
    tasks = {
        client.submit(_task, shared, [grid[c] for c in cells], split, *surroundings, pure=False): (
            cells,
            split,
        )
        for cells in groups
        for split in range(len(context.splits))
    }
    try:
        for done, task in enumerate(as_completed(tasks), 1):
            (cells, split), (own, caught) = tasks[task], task.result()
            results.update({(cells[at], split): result for (at, _), result in own.items()})
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
            tell(done / len(tasks))
    finally:
        client.cancel([*tasks, shared])
    return results


def _task(
    shared: list[CrossValidationContext],
    cells: list[Parameters],
    split: int,
    config: dict[str, Any],
    end: float,
) -> tuple[dict[tuple[int, int], Result], list[Any]]:
    runner = Runner(shared[0].on_split(split), cells, 1, end - time.time() + time.monotonic())
    with config_context(**config), warnings.catch_warnings(record=True) as caught:
        runner.run(lambda _: None, "all")
    return runner.results, [each.message for each in caught]
