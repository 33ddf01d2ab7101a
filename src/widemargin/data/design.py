"""The design matrix of the linear SVMs, Z = [X, constant], and the products that solvers need.

X is dense or sparse, and is read in place: the constant column, for the intercept, is never stored.
Work is counted in entries, where a pass reads each stored entry of Z once.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np

from widemargin.core.arrays import (
    Floats,
    Floats2D,
    Indices,
)
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element, put
from widemargin.core.threads import parallel_map
from widemargin.data.products import row_norms
from widemargin.data.rows import DoubleRows, Rows, for_row_ranges

# A sum over rows is split into parts of at least this many entries. Their number follows from the
# data alone, so that the result does not depend on the threads.
ENTRIES_PER_PART, MAX_PARTS = 2**19, 16
# The entries of one compiled call, which keeps it short enough for Ctrl-C.
ENTRIES_PER_CALL = 2**24
# Dense rows go to BLAS this many entries at a time, which stay in the second-level cache; but
# never so few rows that adding up the results would outweigh the products.
GRAM_CHUNK, MIN_GRAM_ROWS = 2**16, 256
# BLAS does this many multiply-adds in the time that a pass spends on one entry.
BLAS_SPEED = 12


class DesignMatrix:
    """X with a last column equal to `intercept_scaling`, of shape (n_samples, n_columns)."""

    def __init__(self, rows: Rows, intercept_scaling: float, threads: int) -> None:
        self.rows = rows
        self.intercept_scaling = intercept_scaling
        self.threads = threads
        self.n_samples, self.n_columns = rows.n_samples, rows.n_features + 1

    @cached_property
    def entries(self) -> float:
        """The number of stored entries, with the constant column: the work of one pass."""
        return self.n_samples * (self.rows.entries_per_row + 1)

    @cached_property
    def squared_norms(self) -> Floats:
        """|z|^2 for each row z, with its constant."""
        return row_norms(self.rows, np.empty(0), False, self.threads) + self.intercept_scaling**2

    @cached_property
    def gram_work(self) -> float:
        """The work of `gram` on all rows, in entries of a pass."""
        if not self.rows.sparse:
            return self.entries * (1 + self.n_columns / 2 / BLAS_SPEED)
        return float(np.square(self.rows.ends - self.rows.starts + 1).sum()) / 2

    def take(self, chosen: Indices) -> "DesignMatrix":
        """Return these rows, without copying their values."""
        return DesignMatrix(self.rows.take(chosen), self.intercept_scaling, self.threads)

    def times(self, u: Floats) -> Floats:
        """Return u Z': from (n_outputs, n_columns) weights to (n_outputs, n_samples) values."""
        f = np.empty((len(u), self.n_samples))
        for weights, values in zip(u, f, strict=True):
            arguments = self.intercept_scaling, weights, values
            for_row_ranges(_row_products, self.rows, *arguments, threads=self.threads)
        return f

    def transposed_times(self, a: Floats, squared: bool = False) -> Floats:
        """Return a Z, for a of shape (n_outputs, n_samples).

        If `squared`, Z's entries are squared first. A sample whose a is zero costs next to nothing.
        """

        def add(first: int, last: int, sums: Floats) -> None:
            for weights, out in zip(a, sums, strict=True):
                _add_rows(self.rows, self.intercept_scaling, weights, squared, out, first, last)

        return self._sum_over_rows(add, (len(a), self.n_columns), self.entries * len(a))

    def gram(self, weights: Floats) -> Floats:
        """Return Z' diag(weights) Z, for weights >= 0. Rows of zero weight are not read."""
        chosen = np.flatnonzero(weights)
        part, weights = self.take(chosen), weights[chosen]

        def add(first: int, last: int, sums: Floats) -> None:
            if self.rows.sparse:
                _add_outer_products(part.rows, self.intercept_scaling, weights, sums, first, last)
                return
            chunk_rows = max(GRAM_CHUNK // self.n_columns, MIN_GRAM_ROWS)
            chunk = np.empty((min(chunk_rows, last - first), self.n_columns))
            for start in range(first, last, len(chunk)):
                scaled = chunk[: last - start]
                _gather_scaled(part.rows, self.intercept_scaling, weights, start, scaled)
                sums += scaled.T @ scaled

        work = self.gram_work * len(chosen) / self.n_samples
        sums = part._sum_over_rows(add, (self.n_columns, self.n_columns), work)
        if self.rows.sparse:  # only the upper triangle was filled
            sums = sums + sums.T
            sums.flat[:: self.n_columns + 1] /= 2
        return sums

    def _sum_over_rows(
        self, add: Callable[[int, int, Floats], None], shape: tuple[int, int], work: float
    ) -> Floats:
        """Run `add(first, last, sums)` in threads, on ranges that cover the rows. Return the total.

        `work` is that of all rows, in entries.
        """
        # Each part has sums of its own, and together they may take half the size of the data.
        affordable = self.entries / (2 * shape[0] * shape[1])
        parts = max(1, int(min(work / ENTRIES_PER_PART, MAX_PARTS, affordable)))
        step = max(1, int(self.n_samples * ENTRIES_PER_CALL / max(work, 1)))
        stopped: list[bool] = []

        def part_sum(span: tuple[int, int]) -> Floats:
            sums = np.zeros(shape)
            for first in range(*span, step):
                if not stopped:
                    add(first, min(first + step, span[1]), sums)
            return sums

        spans = list(pairwise(self.n_samples * k // parts for k in range(parts + 1)))
        total, *others = parallel_map(part_sum, spans, self.threads, lambda: stopped.append(True))
        for other in others:
            total += other
        return total


@inlined
def row_dot(rows: Rows, row: int, vector: Floats) -> float:
    """Return x.vector for one row x of X. The constant column is left to the caller."""
    start, end = element(rows.starts, row), element(rows.ends, row)
    if not rows.sparse:
        return dot(rows.values, start, vector, 0, rows.n_features)
    # Four sums, because each addition waits for the last one into the same.
    a = b = c = d = 0.0
    while start + 4 <= end:
        a, b = a + _term(rows, start, vector), b + _term(rows, start + 1, vector)
        c, d = c + _term(rows, start + 2, vector), d + _term(rows, start + 3, vector)
        start += 4
    while start < end:
        a, start = a + _term(rows, start, vector), start + 1
    return (a + b) + (c + d)


@inlined
def _term(rows: Rows, at: int, vector: Floats) -> float:
    term: float = element(rows.values, at) * element(vector, element(rows.features, at))
    return term


@inlined
def add_row(scale: float, rows: Rows, row: int, vector: Floats) -> None:
    """vector += scale * x, for one row x of X. The constant column is left to the caller."""
    if not rows.sparse:
        add_scaled(scale, rows.values, element(rows.starts, row), vector, 0, rows.n_features)
        return
    for at in range(element(rows.starts, row), element(rows.ends, row)):
        feature = element(rows.features, at)
        put(vector, feature, element(vector, feature) + scale * element(rows.values, at))


@compiled
def _row_products(
    rows: DoubleRows, intercept_scaling: float, u: Floats, f: Floats, first: int, last: int
) -> None:
    constant = intercept_scaling * u[rows.n_features]
    for row in range(first, last):
        put(f, row, row_dot(rows, row, u) + constant)


@compiled
def _add_rows(
    rows: DoubleRows,
    intercept_scaling: float,
    weights: Floats,
    squared: bool,
    sums: Floats,
    first: int,
    last: int,
) -> None:
    """sums += weights Z over a range of rows; if `squared`, with Z's entries squared."""
    total = 0.0
    for row in range(first, last):
        weight = element(weights, row)
        if weight == 0:
            continue
        total += weight
        if not squared:
            add_row(weight, rows, row, sums)
            continue
        for at in range(rows.starts[row], rows.ends[row]):
            feature = element(rows.features, at) if rows.sparse else at - rows.starts[row]
            sums[feature] += weight * element(rows.values, at) ** 2
    constant = intercept_scaling * intercept_scaling if squared else intercept_scaling
    sums[rows.n_features] += total * constant


@compiled
def _gather_scaled(
    rows: DoubleRows, intercept_scaling: float, weights: Floats, first: int, out: Floats2D
) -> None:
    """Fill `out` with dense rows of Z from `first` on, each times the root of its weight."""
    for row in range(len(out)):
        root = np.sqrt(weights[first + row])
        start, target = rows.starts[first + row], out[row]
        for column in range(rows.n_features):
            target[column] = root * element(rows.values, start + column)
        target[rows.n_features] = root * intercept_scaling


@compiled
def _add_outer_products(
    rows: DoubleRows,
    intercept_scaling: float,
    weights: Floats,
    upper: Floats2D,
    first: int,
    last: int,
) -> None:
    """Add weight * z z' to the upper triangle, for each sparse row z of Z in a range."""
    n_features = rows.n_features
    for row in range(first, last):
        end = rows.ends[row]
        for at in range(rows.starts[row], end):
            scale = weights[row] * element(rows.values, at)
            line = upper[element(rows.features, at)]
            for other in range(at, end):
                feature = element(rows.features, other)
                put(line, feature, element(line, feature) + scale * element(rows.values, other))
            put(line, n_features, element(line, n_features) + scale * intercept_scaling)
        upper[n_features, n_features] += weights[row] * intercept_scaling * intercept_scaling
