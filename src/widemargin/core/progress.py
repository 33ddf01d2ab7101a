"""Progress bars and spinners on standard error."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from widemargin.core.requirements import naming_missing_packages

# After the first of these, work counts as slow if at its pace so far it would take the second.
SECONDS_TO_JUDGE, SLOW_SECONDS = 20, 300
# report(part, fraction) says that this fraction of that part of the work is done.
ProgressCallback = Callable[[int, float], None]


def ignore_progress(_part: int, _fraction: float) -> None:
    """The `ProgressCallback` of work that has no bar."""


_NO_BAR: AbstractContextManager[ProgressCallback] = nullcontext(ignore_progress)


def progress_bar(
    title: str, parts: int, shown: bool, time_left: bool = False, hint_if_slow: str = ""
) -> AbstractContextManager[ProgressCallback]:
    """Show a bar for `parts` equal subproblems, and yield the function that advances it.

    Any thread may call that function. The bar never moves backwards. The hint joins the title
    once the work looks set to take many minutes.
    """
    return _shown_bar(title, parts, time_left, hint_if_slow) if shown else _NO_BAR


@contextmanager
def _shown_bar(title: str, parts: int, time_left: bool, hint: str) -> Iterator[ProgressCallback]:
    # Rich takes longer to import than most fits take to run.
    with naming_missing_packages("The progress bar that `verbose` shows"):
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

    columns = list(Progress.get_default_columns())
    if not time_left:
        columns.pop()  # Rich's last column estimates the time that remains.
    columns.append(TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, redirect_stdout=False, transient=console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=parts)
        done = [0.0] * parts
        lock, started = threading.Lock(), time.monotonic()

        def report(part: int, fraction: float) -> None:
            with lock:
                gain = max(fraction - done[part], 0.0)
                done[part] += gain
                bar.advance(task, gain)
                if hint and _looks_slow(time.monotonic() - started, sum(done) / parts):
                    bar.update(task, description=f"{title}. {hint}")

        yield report


def _looks_slow(seconds: float, share_done: float) -> bool:
    return seconds >= max(SECONDS_TO_JUDGE, share_done * SLOW_SECONDS)


@contextmanager
def spinner(title: str, shown: bool = True) -> Iterator[None]:
    """Show a spinner during work of unknown length, if standard error is a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(title):
        yield


def convergence(report: ProgressCallback, part: int) -> Callable[[float], None]:
    """Return a callback that turns a solver's convergence into the progress of one part.

    The callback takes the stopping measure divided by its tolerance, so 1 means converged.
    Progress is on a log scale: 1 - log(ratio) / log(largest ratio so far).
    """
    largest_ratio = 1.0

    def on_progress(ratio: float) -> None:
        nonlocal largest_ratio
        if ratio <= 1:
            report(part, 1.0)
        elif ratio < math.inf:
            largest_ratio = max(largest_ratio, ratio)
            report(part, 1 - math.log(ratio) / math.log(largest_ratio))

    return on_progress
