"""Whole jobs, each an unchanged scikit-learn script: `python -m benchmarks.jobs DATA [WORD ...]`.

A job runs plain, under scikit-learn-intelex's patch and under ours, each in a process of its own.
Each takes the better of n_jobs=None and 2, with its workers started. WORDs choose jobs, or one of
the two sets of data: "main", and "other" for data that the code was not tuned on.
"""

import sys
import time
import warnings
from importlib import import_module
from statistics import geometric_mean

import numpy as np

from benchmarks.scripts import JOBS
from benchmarks.tables import print_header, print_row
from benchmarks.timing import own_processes

LIBRARIES = {"widemargin": "widemargin", "scikit-learn": None, "oneDAL": "sklearnex"}
# Runs take turns, for this many rounds. One that has taken the second figure is not repeated.
ROUNDS, LONG_RUN_SECONDS = 3, 2
# A number agrees with scikit-learn's if it is this close.
AGREEMENT = 0.02


def patch(module):
    warnings.simplefilter("ignore")
    if module:
        options = {"verbose": False} if module == "sklearnex" else {}
        import_module(module).patch_sklearn(**options)


def timed(script, data, n_jobs):
    start = time.perf_counter()
    numbers = script(*data, n_jobs)
    return time.perf_counter() - start, np.ravel(numbers)


def race(processes, script, data):
    """Each library's best seconds, and its numbers."""
    runs = [(library, n_jobs) for n_jobs in (None, 2) for library in LIBRARIES]
    seconds, numbers = {run: [] for run in runs}, {}
    for _ in range(ROUNDS):
        for (library, n_jobs), times in seconds.items():
            if max(times, default=0) < LONG_RUN_SECONDS:
                elapsed, numbers[library] = processes[library](timed, script, data, n_jobs)
                times.append(elapsed)
    best = {name: min(seconds[name, None] + seconds[name, 2]) for name in LIBRARIES}
    return best, numbers


def compare(processes, name, script, data):
    """Print a row, and return the faster peer's time over ours."""
    best, numbers = race(processes, script, data)
    ratio = min(best["scikit-learn"], best["oneDAL"]) / best["widemargin"]
    agreement = np.mean(np.abs(numbers["widemargin"] - numbers["scikit-learn"]) <= AGREEMENT)
    print_row(
        [name, *(f"{each:.3g}" for each in best.values()), f"{ratio:.1f}", f"{agreement:.1%}"]
    )
    return ratio


def warm_up(processes, folder):
    """Start the workers, and have every process import what the scripts use."""
    job = JOBS["grid search"]
    for run in processes.values():
        for n_jobs in (None, 2):
            run(timed, job.script, job.main(folder), n_jobs)


def main(folder, *words):
    names = [name for name in JOBS if name in words] or list(JOBS)
    with own_processes(len(LIBRARIES)) as runners:
        processes = dict(zip(LIBRARIES, runners, strict=True))
        for library, module in LIBRARIES.items():
            processes[library](patch, module)
        warm_up(processes, folder)
        for kind in [kind for kind in ("main", "other") if kind in words] or ["main", "other"]:
            print_header([f"job, {kind} data", *(f"{n}, s" for n in LIBRARIES), "ratio", "agree"])
            jobs = ((name, JOBS[name].script, getattr(JOBS[name], kind)(folder)) for name in names)
            ratios = [compare(processes, *job) for job in jobs]
            print(f"\nMean {geometric_mean(ratios):.1f}, lowest {min(ratios):.1f}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
