"""`widemargin train` on wide tables, against pandas and scikit-learn: `python -m benchmarks.wide`.

Each is a whole process, on 100 rows of numbers with four decimals. The peer reads the file, and
scores a scaler and an `SVC` on five folds. We do the same, and also fit a model on all rows.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.tables import print_header, print_row

ROWS = 100
PEER = """
import sys, pandas as pd
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
X = pd.read_csv(sys.argv[1])
y = X.pop("kind")
cross_val_score(make_pipeline(StandardScaler(), SVC()), X.to_numpy(), y)
"""


def write_table(path, n_columns):
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write(",".join([*(f"gene{k}" for k in range(n_columns)), "kind\n"]))
        for row in range(ROWS):
            values = rng.normal(0.05 * (row % 2), size=n_columns).round(4).tolist()
            file.write(",".join([*map(str, values), "ill\n" if row % 2 else "well\n"]))


def seconds_and_megabytes(*arguments):
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main(*widths):
    print_header(["columns", "widemargin, s", "peak MB", "peer, s", "peak MB", "ours over theirs"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for n_columns in widths or (5_000, 50_000, 500_000):
            write_table(path, n_columns)
            ours = seconds_and_megabytes("-m", "widemargin", "train", path)
            theirs = seconds_and_megabytes("-c", PEER, path)
            cells = (f"{ours[0]:.1f}", f"{ours[1]:.0f}", f"{theirs[0]:.1f}", f"{theirs[1]:.0f}")
            print_row([f"{n_columns:,}", *cells, f"{ours[0] / theirs[0]:.2f}"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
