"""Import, a first fit and a prediction: `python -m benchmarks.startup PYTHON`.

PYTHON is the interpreter of an environment with the wheel installed. Each run is a new process with
an empty, read-only home, timed from its start to its exit. The libraries take turns.
"""

import os
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.tables import print_header, print_row

LIBRARIES, ROUNDS = ("widemargin", "sklearn.svm"), range(15)
PROGRAM = """
import numpy as np
import scipy.sparse as sp
from {library} import {estimator}
X = np.random.default_rng(0).normal(size=(150, 20))
y = (X[:, 0] > 0).astype(int)
X = sp.csr_matrix(X * (X > 1)) if {sparse} else X
{estimator}().fit(X, y).predict(X)
"""


def seconds_and_megabytes(python, home, **fields):
    """The time of one process, and its peak of resident memory."""
    environment = {"HOME": home, "PATH": os.environ["PATH"]}
    start = time.perf_counter()
    process = os.posix_spawn(python, [python, "-I", "-c", PROGRAM.format(**fields)], environment)
    _, status, usage = os.wait4(process, 0)
    if status:
        sys.exit(f"The program failed with {fields}.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def cells(pairs, digits):
    """Each library's median, and the median ratio, which a drift in speed hardly moves."""
    medians = (f"{median(own):.{digits}f}" for own in zip(*pairs, strict=True))
    return *medians, f"{median(ours / theirs for ours, theirs in pairs):.2f}"


def main(python):
    time_columns = "widemargin, s", "scikit-learn, s", "ours over theirs"
    memory_columns = "widemargin, MB", "scikit-learn, MB", "ours over theirs"
    print_header(["estimator", "input", *time_columns, *memory_columns])
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o555)
        for estimator, sparse in product(("SVC", "SVR", "LinearSVC"), (False, True)):
            run = partial(seconds_and_megabytes, python, home, estimator=estimator, sparse=sparse)
            rounds = [zip(*(run(library=each) for each in LIBRARIES), strict=True) for _ in ROUNDS]
            times, peaks = zip(*rounds, strict=True)
            kind = "sparse" if sparse else "dense"
            print_row([estimator, kind, *cells(times, 2), *cells(peaks, 0)])


if __name__ == "__main__":
    main(sys.argv[1])
