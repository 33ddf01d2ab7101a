"""Low-rank factors of a kernel matrix K, by partial pivoted Cholesky, and a test of definiteness.

The interior-point method needs a factor that is exact, and so takes greedy pivots. The ridge
solver's preconditioner needs only a good one of a given rank, and takes random pivots in blocks.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widemargin.core.arena import Arena, new_zeros, with_arena
from widemargin.core.arrays import Floats, Indices, Reals2D, scattered_sample
from widemargin.core.blas import extremes
from widemargin.core.jit import compiled
from widemargin.core.simd import element
from widemargin.core.threads import one_blas_thread, parallel_map
from widemargin.data.triangles import clear_triangle, factorise, new_triangle
from widemargin.operators.base import Operator, empty_block

# An interior-point step costs n_samples * rank^2, so past these ranks decomposition is faster. The
# first is for an operator that has a factor of its own, and the second for one from Cholesky.
MAX_GIVEN_RANK, MAX_CHOLESKY_RANK = 2048, 384
# The rank is estimated on this many samples. All of them are taken to need this many times more.
RANK_SAMPLE, RANK_MARGIN = 400, 1.5
# A factor is exact when it leaves this share of the largest diagonal entry: K's own rounding.
EXACT_RESIDUAL = 1e-13
# One that leaves this share still gives a start that Newton steps can finish from.
USEFUL_RESIDUAL = 1e-8
# In a block of pivots, one that the others explain down to this share is dependent on them.
DEPENDENT_RESIDUAL = 1e-12
# Columns of K for one thread's task. It is fixed, so that threads do not change the result.
COLUMNS_PER_TASK = 2048
# Definiteness is tested on this many samples, and forgives the rounding of a float32 matrix.
DEFINITENESS_SAMPLE, DEFINITENESS_SLACK = 512, 1e-6

# Writes L^-1 times its first argument into its second, for the Cholesky factor L of some pivots.
TriangularSolve = Callable[[Floats, Floats], object]


class PivotRule(ABC):
    """How `pivoted_cholesky` chooses its next pivots, at most `block_size` at a time."""

    block_size: int = 1

    @abstractmethod
    def choose(self, residual: Floats, count: int) -> Indices:
        """Return up to `count` distinct pivots, given the residual diagonal; or none, to stop."""


class GreedyPivots(PivotRule):
    """Takes the sample with the largest residual, until none is over `tol`."""

    def __init__(self, tol: float) -> None:
        self._tol = tol

    def choose(self, residual: Floats, count: int) -> Indices:
        pivot = np.array([residual.argmax()])
        return np.asarray(pivot[residual[pivot] > self._tol])


class RandomPivots(PivotRule):
    """Draws samples with probability in proportion to residual / ridge, from a fixed seed.

    Unlike the greedy rule, it does not spend its rank on outliers. See Chen, Epperly, Tropp and
    Webber, "Randomly pivoted Cholesky". It stops when those ratios sum to less than 1, since their
    sum bounds the condition number that is left when the factor preconditions K + diag(ridge).
    """

    def __init__(self, ridge: Floats, block_size: int) -> None:
        self.block_size = block_size
        self._ridge = ridge
        self._random = np.random.default_rng(0)

    def choose(self, residual: Floats, count: int) -> Indices:
        ratios = np.maximum(residual, 0) / self._ridge
        if ratios.sum() < 1:
            return np.empty(0, np.intp)
        return np.unique(self._random.choice(len(ratios), count, p=ratios / ratios.sum()))


class PartialCholesky(NamedTuple):
    """F, of shape (rank, n_samples), with K ≈ F'F; and the residual diagonal, that of K - F'F.

    The residual is negative only by rounding, or where K is indefinite.
    """

    factor: Floats
    residual: Floats


def pivoted_cholesky(
    operator: Operator, diagonal: Floats, max_rank: int, rule: PivotRule, stop: Callable[[], bool]
) -> PartialCholesky:
    """Factorise K until `max_rank`, until the rule has no pivot left, or until `stop()` is true.

    Of K it needs only the given diagonal and the pivots' rows, so it takes O(n_samples * rank^2)
    operations and never forms K. F'F equals K on those rows.
    """
    factor, residual = np.empty((max_rank, operator.size)), diagonal.copy()
    everything = np.arange(operator.size)
    serial = operator.on_threads(1)

    def eliminate(
        pivots: Indices, kernel_rows: Floats, columns: slice, solve: TriangularSolve
    ) -> None:
        """Write F's new rows, L^-1 (K - F'F)[pivots], where LL' = (K - F'F)[pivots, pivots]."""
        # In place, since these passes are bound by memory.
        buffer = factor[:rank, pivots].T.copy() @ factor[:rank, columns]
        np.subtract(kernel_rows, buffer, out=buffer)
        new = factor[rank : rank + len(pivots), columns]
        solve(buffer, new)
        squares = np.square(new, out=buffer)
        residual[columns] -= squares.sum(axis=0) if len(pivots) > 1 else squares[0]

    def eliminate_one(pivot: Indices) -> int:
        # A block of K is padded to many rows, so one row is much cheaper as a product.
        row = operator.matvec(everything, pivot, np.ones(1))
        root = np.sqrt(residual[pivot[0]])
        eliminate(pivot, row[None], slice(None), lambda rows, out: np.divide(rows, root, out))
        return 1

    def eliminate_block(candidates: Indices) -> int:
        pivots, inverse = _independent_pivots(serial, diagonal, factor[:rank], candidates)

        def task(columns: slice) -> None:
            block = serial.block(pivots, everything[columns])
            eliminate(pivots, block, columns, partial(np.matmul, inverse))

        if len(pivots):
            for_slices(task, operator.size, COLUMNS_PER_TASK, operator)
        return len(pivots)

    rank = 0
    while rank < max_rank and not stop():
        pivots = rule.choose(residual, min(rule.block_size, max_rank - rank))
        if not len(pivots):
            break
        added = eliminate_one(pivots) if rule.block_size == 1 else eliminate_block(pivots)
        if not added:
            break
        rank += added
    return PartialCholesky(factor[:rank], residual)


def _independent_pivots(
    operator: Operator, diagonal: Floats, factor: Floats, candidates: Indices
) -> tuple[Indices, Floats]:
    """Return the candidates that add to F's rank, and L^-1, for LL' their block of K - F'F."""
    known = factor[:, candidates]
    schur_complement = operator.block(candidates, candidates) - known.T @ known
    noise = DEPENDENT_RESIDUAL * float(diagonal[candidates].max())
    if not schur_complement.diagonal().max() > noise:
        return candidates[:0], np.empty((0, 0))
    upper, order, count, _ = scipy.linalg.lapack.dpstrf(schur_complement, noise)
    inverse = np.triu(scipy.linalg.lapack.dtrtri(upper[:count, :count])[0]).T
    return candidates[order[:count] - 1], inverse


def for_slices(work: Callable[[slice], None], count: int, step: int, operator: Operator) -> None:
    """Run `work` on slices of length `step` that cover range(count), on the operator's threads."""
    slices = [slice(first, first + step) for first in range(0, count, step)]
    threads = operator.threads if operator.thread_safe else 1
    parallel_map(work, slices, threads, stop=lambda: None)


def max_factor_bytes(operator: Operator, size: int) -> int:
    """Return the most bytes that `low_rank_factor` can take for `size` of the operator's rows."""
    return 8 * size * max(min(operator.rank or 0, MAX_GIVEN_RANK), MAX_CHOLESKY_RANK)


def estimate_rank(operator: Operator, memory: int) -> int | None:
    """Estimate the rank of K from a sample; None if its factor would be too slow or too large.

    `memory` is the bytes for the factor.
    """
    fitting = memory // (8 * operator.size)
    if operator.rank and operator.rank <= min(fitting, MAX_GIVEN_RANK):
        return operator.rank
    if operator.definite is False:
        return None
    sample = operator.restrict(scattered_sample(operator.size, RANK_SAMPLE))
    if sample.dtype == np.float32:  # whose rounding errors would look like rank
        sample = sample.at_higher_precision() or sample
    rows = np.arange(sample.size)
    block = sample.block(rows, rows)
    residual = USEFUL_RESIDUAL * block.diagonal().max()
    with one_blas_thread():  # the lower factor takes half the time of the upper
        rank = scipy.linalg.lapack.dpstrf(block, residual, lower=True)[2]
    return int(rank) if 0 < RANK_MARGIN * rank <= min(fitting, MAX_CHOLESKY_RANK) else None


def low_rank_factor(operator: Operator, memory: int, stop: Callable[[], bool]) -> Floats | None:
    """Return G of shape (n_samples, rank) with GG' = K, or None if there is none within `memory`.

    It is the operator's own factor, such as X for the linear kernel, or else a greedy Cholesky one.
    """
    fitting = memory // (8 * operator.size)
    if operator.rank and operator.rank <= min(fitting, MAX_GIVEN_RANK):
        return operator.factor()
    diagonal = operator.diagonal()
    scale = diagonal.max()
    rule, max_rank = GreedyPivots(EXACT_RESIDUAL * scale), min(fitting, MAX_CHOLESKY_RANK)
    with one_blas_thread():
        factor, residual = pivoted_cholesky(operator, diagonal, max_rank, rule, stop)
    is_useful = len(factor) and np.abs(residual).max() <= USEFUL_RESIDUAL * scale
    return factor.T if is_useful else None


def looks_definite(operator: Operator, support: Indices) -> bool:
    """Whether a'Ka is not clearly negative for any a with sum(a) = 0, on a sample of these rows."""
    if operator.definite is not None:
        return operator.definite
    rows = support[:: len(support) // DEFINITENESS_SAMPLE + 1]
    if len(rows) < 2:
        return True
    block = empty_block(len(rows), len(rows), operator.dtype)
    operator.fill(block, rows, rows)
    return with_arena(_is_definite_on_zero_sums, block, len(rows))


@compiled
def _is_definite_on_zero_sums(arena: Arena, block: Reals2D, size: int) -> bool:
    """Whether K is 0, or has a Cholesky factor once it is centred and has slack on its diagonal.

    Centring projects it onto sum(a) = 0. K is block[:size, :size].
    """
    upper, means = new_triangle(arena, size), new_zeros(arena, size)
    largest, overall = new_zeros(arena, size), 0.0
    for row in range(size):
        for column in range(size):
            value = element(block, row * block.shape[1] + column)
            means[column] += value * (1 / size)
            largest[column] = max(largest[column], abs(value))
    for mean in means:
        overall += mean / size
    slack = DEFINITENESS_SLACK * extremes(largest)[1] * math.sqrt(size)
    clear_triangle(upper)
    for row in range(size):
        source, target, shift = block[row], upper[row], overall - means[row]
        for column in range(size):
            target[column] = source[column] + (shift - means[column])
        target[row] += slack
    return slack == 0 or factorise(upper, size)
