"""Cuts the Shapley values of a kernel expansion into small tasks, and runs them on threads.

A task is one term, on some of the rows, some of the background and some of the vectors. The cuts do
not depend on the number of threads, and neither do the results.
"""

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arena import with_arena
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.threads import parallel_map
from widemargin.data.rows import select_columns
from widemargin.diagnostics.functions import dense
from widemargin.explaining.players import Players
from widemargin.explaining.quadrature import LANES, Factors, rules_for, sum_values
from widemargin.explaining.terms import Part, Term
from widemargin.kernels.tiles.shapes import PRODUCT, SQUARED_DIFFERENCE
from widemargin.kernels.tiles.sweep import SparseWeights

# A task has about this many combinations of a row, a background row, a vector and a column. That is
# a few milliseconds, and under a second even at hundreds of nodes, so Ctrl-C gets through.
TASK_SIZE = 2**22
# The background's factors cost about as much as a row's values, so these many rows share them.
ROWS_PER_TASK = 8
# They are to stay in the second-level cache. No array of a task is much larger than this.
CACHED_VALUES = 2**16
# The results of so many tasks for each thread wait to be added up.
TASKS_PER_WAVE = 8


class Game(NamedTuple):
    """The rows to explain and their background, both checked and with the model's features."""

    rows: Matrix
    background: Matrix
    players: Players
    threads: int

    def zeros(self, weights: Matrix) -> Floats:
        """For the values of the functions that are the columns of `weights`."""
        return np.zeros((self.rows.shape[0], weights.shape[1], self.players.n_players))


def add_values(
    values: Floats, game: Game, terms: list[Term], vectors: Matrix, weights: Matrix, tol: float
) -> Floats:
    """Add those of sum(terms)(x, vectors) @ weights to `values`, and return it.

    The errors of a row's values add up to at most half of `tol`.
    """
    weights = sp.csr_array(weights)
    for term in terms if weights.nnz else ():
        job = _TermJob(game, term, vectors, weights, tol / 2 / len(terms))
        tasks = job.tasks()
        while wave := list(islice(tasks, TASKS_PER_WAVE * game.threads)):
            results = parallel_map(job.run, wave, game.threads, stop=lambda: None)
            for (rows, _, _), result in zip(wave, results, strict=True):
                values[rows, :, job.players] += result
    return values


class _TermJob:
    """One term, on the columns that it reads. `players` are those that have any of them."""

    def __init__(
        self, game: Game, term: Term, vectors: Matrix, weights: Matrix, tol: float
    ) -> None:
        columns = np.unique(np.concatenate([part.columns for part in term.parts]))
        self._tables = [_columns(each, columns) for each in (game.rows, game.background, vectors)]
        parts = [p._replace(columns=columns.searchsorted(p.columns)) for p in term.parts]
        weight = term.weight
        for at, part in enumerate(parts):
            if not (part.is_exponential or term.is_sum):  # the error bound needs factors up to 1
                size = self._largest_value(part)
                parts[at], weight = part._replace(scale=part.scale / size), weight * size
        self.players, slots = np.unique(game.players.of_feature[columns], return_inverse=True)
        self._factors = _factors(parts, slots, term.is_sum)
        self._weights, self._scale = weights, weight / game.background.shape[0]
        total_weight = weight * np.bincount(weights.indices, np.abs(weights.data)).max()
        self._rules = rules_for(1 if term.is_sum else len(self.players), tol / (total_weight or 1))

    def _largest_value(self, part: Part) -> float:
        """A bound on the part's size, on all these rows and vectors."""
        sizes = [dense(abs(_columns(each, part.columns)).max(axis=0)) for each in self._tables]
        power = 2 if part.combine in (PRODUCT, SQUARED_DIFFERENCE) else 1
        return float((np.max([each.ravel() for each in sizes], axis=0) ** power).sum()) or 1.0

    def tasks(self) -> Iterator[tuple[slice, ...]]:
        """Each has a slice of the rows, of the background and of the vectors."""
        counts, n_columns = [each.shape[0] for each in self._tables], self._tables[0].shape[1]
        if self._factors.is_sum:  # whose work is the sum of its two numbers of rows
            n_rows = n_background = per_value = 8 * ROWS_PER_TASK
        else:
            n_rows, cached = min(ROWS_PER_TASK, counts[0]), CACHED_VALUES // (n_columns * LANES)
            n_background = max(1, min(cached, counts[1]))
            per_value = n_rows * n_background
        n_values = min(TASK_SIZE // per_value, CACHED_VALUES)
        steps = n_rows, n_background, LANES * max(1, n_values // (n_columns * LANES))
        firsts = product(*(range(0, n, step) for n, step in zip(counts, steps, strict=True)))
        return (tuple(map(slice, first, np.add(first, steps).tolist())) for first in firsts)

    def run(self, task: tuple[slice, ...]) -> Floats:
        """The task's share of the values, of shape (n_rows, n_outputs, len(players))."""
        rows, background, vectors = (
            np.ascontiguousarray(dense(table[some]))
            for table, some in zip(self._tables, task, strict=True)
        )
        # The last panel is filled up with copies, which have no weights.
        padded = vectors[np.minimum(np.arange(-(-len(vectors) // LANES) * LANES), len(vectors) - 1)]
        by_column = padded.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1)
        panels = np.ascontiguousarray(by_column).reshape(len(by_column), -1)
        out = np.zeros((len(rows), self._weights.shape[1] * len(self.players)))
        weights = _of_vectors(self._weights, task[2].start, len(vectors))
        with_arena(sum_values, self._factors, self._rules, rows, background, panels, weights, out)
        out *= self._scale
        return out.reshape(len(rows), -1, len(self.players))


def _columns(X: Matrix, columns: Indices) -> Matrix:
    """`columns` ascend."""
    if len(columns) == X.shape[1]:
        return X
    return select_columns(X, columns) if sp.issparse(X) else X[:, columns]


def _of_vectors(weights: Matrix, first: int, count: int) -> SparseWeights:
    pointers = weights.indptr[first : first + count + 1].astype(np.intp)
    own = slice(pointers[0], pointers[-1])
    return SparseWeights(
        pointers - pointers[0], weights.indices[own].astype(np.intp), weights.data[own]
    )


def _factors(parts: list[Part], slots: Indices, is_sum: bool) -> Factors:
    """`slots` has the term's player for each column."""
    by_slot = [part.columns[np.argsort(slots[part.columns], kind="stable")] for part in parts]
    own_slots, sizes = zip(
        *(np.unique(slots[columns], return_counts=True) for columns in by_slot), strict=True
    )
    _, *by_part = zip(*parts, strict=True)
    combines, scales, is_exponential = (np.repeat(own, list(map(len, sizes))) for own in by_part)
    bounds, columns = np.append(0, np.concatenate(sizes).cumsum()), np.concatenate(by_slot)
    arrays = np.concatenate(own_slots), combines, scales, is_exponential, bounds, columns
    return Factors(*arrays, int(slots.max()) + 1, is_sum)
