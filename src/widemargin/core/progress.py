"""A progress bar on standard error, for work made of equal parts that end at unknown times."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Told a part's number and the fraction of it that is done.
Report = Callable[[int, float], None]


@contextmanager
def progress_bar(title: str, parts: int, shown: bool, time_left: bool = False) -> Iterator[Report]:
    if not shown:
        yield lambda _part, _fraction: None
        return
    # Rich takes longer to import than most fits take to run.
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[: None if time_left else -1], TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, redirect_stdout=False, transient=console.is_terminal
    ) as bar:
        task, done, lock = bar.add_task(title, total=parts), [0.0] * parts, threading.Lock()

        def report(part: int, fraction: float) -> None:
            with lock:
                gain = max(fraction - done[part], 0.0)
                done[part] += gain
                bar.advance(task, gain)

        yield report


@contextmanager
def spinner(title: str, shown: bool = True) -> Iterator[None]:
    """For work of unknown length. It shows only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(title):
        yield


def convergence(report: Report, part: int) -> Callable[[float], None]:
    """Turn a falling multiple of the goal into progress: the share of its decades that are gone."""
    worst = 1.0

    def tell(excess: float) -> None:
        nonlocal worst
        if excess <= 1:
            report(part, 1.0)
        elif excess < math.inf:
            worst = max(worst, excess)
            report(part, 1 - math.log(excess) / math.log(worst))

    return tell
