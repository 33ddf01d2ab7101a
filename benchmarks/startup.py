"""Import, a first fit and a prediction: `python -m benchmarks.startup PYTHON`.

PYTHON is the interpreter of an environment with the wheel installed. Each run is a new process with
an empty, read-only home, timed from its start to its exit. The libraries take turns.
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.tables import print_header, print_row

LIBRARIES, ROUNDS = ("widemargin", "sklearn.svm"), 15
PROGRAM = """
import sys
import numpy as np
import scipy.sparse as sp
from {library} import {estimator}
X = np.random.default_rng(0).normal(size=(150, 20))
y = (X[:, 0] > 0).astype(int)
X = sp.csr_matrix(X * (X > 1)) if {sparse} else X
{estimator}().fit(X, y).predict(X)
assert "numba" not in sys.modules, "it compiled"
"""


def seconds(python, home, **fields):
    environment = {"HOME": home, "PATH": os.environ["PATH"]}
    start = time.perf_counter()
    subprocess.run([python, "-I", "-c", PROGRAM.format(**fields)], env=environment, check=True)
    return time.perf_counter() - start


def main(python):
    """The ratio is the median over pairs of runs, which a drift in speed hardly moves."""
    print_header(["estimator", "input", "widemargin, s", "scikit-learn, s", "ours over theirs"])
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o555)
        for estimator, sparse in product(("SVC", "SVR", "LinearSVC"), (False, True)):
            fields = {"estimator": estimator, "sparse": sparse}
            pairs = [
                [seconds(python, home, library=library, **fields) for library in LIBRARIES]
                for _ in range(ROUNDS)
            ]
            times = (f"{median(own):.2f}" for own in zip(*pairs, strict=True))
            ratio = median(ours / theirs for ours, theirs in pairs)
            print_row([estimator, "sparse" if sparse else "dense", *times, f"{ratio:.2f}"])


if __name__ == "__main__":
    main(sys.argv[1])
