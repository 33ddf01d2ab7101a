"""`wm-svm-scale`.

A range file has an optional section for the target: `y`, its limits and its range. Then come `x`,
the limits of the features, and `index minimum maximum` for each feature that is not constant.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.app.cli.endings import ending_cleanly
from widemargin.app.libsvm_commands.arguments import Flag, parse
from widemargin.app.libsvm_commands.data import DataFile, read_rows
from widemargin.core.arrays import Floats, Indices
from widemargin.core.atomic import check_outputs
from widemargin.core.errors import DataError
from widemargin.core.streams import ByteStream, TextStream, text_output
from widemargin.core.text import listed
from widemargin.data.rows import select_columns

USAGE = "wm-svm-scale [options] data_file"
FLAGS = {
    "l": Flag((float,), -1.0, "lower: the limit that each feature's minimum gets (default -1)"),
    "u": Flag((float,), 1.0, "upper: the limit that each feature's maximum gets (default 1)"),
    "y": Flag((float, float), None, "lower upper: limits for the target (default: not scaled)"),
    "s": Flag((str,), None, "file: save the ranges there"),
    "r": Flag((str,), None, "file: use the ranges and limits that were saved there"),
}
# Rows are made dense about this many values at a time.
VALUES_PER_BLOCK = 2**20

Limits = tuple[float, float]


class Ranges(NamedTuple):
    """Maps each column from [minimum, maximum] to [lower, upper]."""

    lower: float
    upper: float
    minima: Floats
    maxima: Floats

    def scaled(self, values: Floats) -> Floats:
        """The order of the operations is LIBSVM's, so that the last digits are too."""
        lower, upper, minima, maxima = self
        with np.errstate(invalid="ignore", divide="ignore"):  # for a constant target
            between = lower + (upper - lower) * (values - minima) / (maxima - minima)
        return np.where(values == minima, lower, np.where(values == maxima, upper, between))


class Scaling(NamedTuple):
    """`features` has a range for each of the ascending `indices`. Other features are left out."""

    indices: Indices
    features: Ranges
    target: Ranges | None


def main(arguments: list[str] | None = None) -> None:
    with ending_cleanly():
        flags, _, (data_file,) = parse(arguments, USAGE, FLAGS, n_files=range(1, 2))
        limits = flags["l"], flags["u"]
        if not all(lower < upper for lower, upper in filter(None, [limits, flags["y"]])):
            raise ValueError("A lower limit must be below its upper limit.")
        if flags["r"] and flags["s"]:
            raise ValueError("Pass -s to save ranges or -r to use them, but not both.")
        check_outputs([flags["s"]], [data_file])
        rows = read_rows(data_file)
        scaling = _scaling_of(rows, limits, flags["y"])
        if flags["r"]:
            scaling = _restored(flags["r"], rows.file, scaling)
        if flags["s"]:
            with text_output(flags["s"]) as file:
                file.writelines(_range_lines(scaling))
        _print_rows(rows, scaling)


def _scaling_of(rows: DataFile, limits: Limits, y_limits: Limits | None) -> Scaling:
    """A value that is not written counts as 0."""
    used = np.unique(rows.X.indices)
    X = select_columns(rows.X, used)
    minima, maxima = (f(axis=0).toarray().ravel() if len(used) else used for f in (X.min, X.max))
    varies = minima < maxima
    y_range = rows.y.min(keepdims=True), rows.y.max(keepdims=True)
    target = Ranges(*y_limits, *y_range) if y_limits else None
    return Scaling(used[varies], Ranges(*limits, minima[varies], maxima[varies]), target)


def _range_lines(scaling: Scaling) -> Iterator[str]:
    if target := scaling.target:
        yield f"y\n{target.lower:.17g} {target.upper:.17g}\n"
        yield f"{target.minima[0]:.17g} {target.maxima[0]:.17g}\n"
    lower, upper, minima, maxima = scaling.features
    yield f"x\n{lower:.17g} {upper:.17g}\n"
    for index, minimum, maximum in zip(scaling.indices, minima, maxima, strict=True):
        yield f"{index} {minimum:.17g} {maximum:.17g}\n"


def _restored(path: str, data_file: str, own: Scaling) -> Scaling:
    """The scaling in a range file. `own` is the data's, whose -y holds if the file has none."""
    with ByteStream(path) as content:
        words = "".join(iter(TextStream(content, None).next_block, "")).split()
    try:
        saved = _parse_ranges(words)
    except (ValueError, IndexError):
        raise DataError(
            f"{path} is not a range file, or is cut short. Write one with -s."
        ) from None
    if len(unseen := np.setdiff1d(own.indices, saved.indices)):
        warnings.warn(
            f"{path} has no range for the indices {listed(unseen)} of {data_file}, so those "
            "features are left out.",
            stacklevel=1,
        )
    return saved._replace(target=saved.target or own.target)


def _parse_ranges(words: list[str]) -> Scaling:
    target = None
    if words[0] == "y":
        lower, upper, minimum, maximum = map(float, words[1:5])
        target, words = Ranges(lower, upper, np.array([minimum]), np.array([maximum])), words[5:]
    lower, upper = map(float, words[1:3])
    table = np.array(words[3:], np.float64).reshape(-1, 3)
    if words[0] != "x" or not np.isfinite([lower, upper, *table.flat]).all():
        raise ValueError
    indices, minima, maxima = table[np.argsort(table[:, 0])].T
    varies = minima != maxima
    features = Ranges(lower, upper, minima[varies], maxima[varies])
    return Scaling(indices[varies].astype(np.intp), features, target)


def _print_rows(rows: DataFile, scaling: Scaling) -> None:
    X, n_written = select_columns(rows.X, scaling.indices), 0
    y = scaling.target.scaled(rows.y) if scaling.target else rows.y
    step = VALUES_PER_BLOCK // (len(scaling.indices) + 1) + 1
    for first in range(0, len(y), step):
        block = sp.csr_array(scaling.features.scaled(X[first : first + step].toarray()))
        indices, values = scaling.indices[block.indices].tolist(), block.data.tolist()
        pairs, starts = list(map("{}:{:g} ".format, indices, values)), block.indptr.tolist()
        for at, label in enumerate(y[first : first + step].tolist()):
            sys.stdout.write(f"{label:.17g} {''.join(pairs[starts[at] : starts[at + 1]])}\n")
        n_written += block.nnz
    if n_written > rows.X.nnz:
        warnings.warn(
            f"Scaling made {n_written:,} values out of {rows.X.nnz:,}. If the features are sparse "
            "and not negative, -l 0 keeps their zeros.",
            stacklevel=1,
        )
