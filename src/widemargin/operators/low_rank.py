"""A tall matrix F with F F' = K, for kernels of low rank."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from widemargin.core.arrays import Floats, Indices, scattered_order
from widemargin.core.threads import one_blas_thread
from widemargin.operators.base import Operator

# An interior-point step costs rows * rank^2. Past these ranks, working sets are the better bet.
LARGEST_GIVEN_RANK, LARGEST_FOUND_RANK = 2048, 384
RANK_SAMPLE = 512
# A factor is complete when it leaves this share of the diagonal: K's own rounding.
EXACT_RESIDUE = 1e-13
# One that leaves this share still gives a start that Newton steps can finish from.
USEFUL_RESIDUE = 1e-8
# Definiteness is tested on this many rows, and forgives the rounding of a matrix made in float32.
DEFINITENESS_SAMPLE, DEFINITENESS_SLACK = 512, 1e-6


def largest_factor(operator: Operator, size: int) -> int:
    """The most bytes that a factor for `size` of the operator's rows can take."""
    return 8 * size * max(min(operator.rank or 0, LARGEST_GIVEN_RANK), LARGEST_FOUND_RANK)


def low_rank(operator: Operator, memory: int) -> int | None:
    """The width that a factor would have, judging by a sample of rows; None if too wide."""
    fitting = memory // (8 * operator.size)
    if operator.rank and operator.rank <= min(fitting, LARGEST_GIVEN_RANK):
        return operator.rank
    if operator.definite is False:
        return None
    sample = operator.restrict(scattered_order(operator.size)[:RANK_SAMPLE])
    sample = sample.at_higher_precision() or sample if sample.dtype == np.float32 else sample
    rows = np.arange(sample.size)
    block = sample.block(rows, rows)
    with one_blas_thread():
        rank = scipy.linalg.lapack.dpstrf(block, USEFUL_RESIDUE * block.diagonal().max())[2]
    # The rows outside the sample will need more.
    return int(rank) if 0 < 1.5 * rank <= min(fitting, LARGEST_FOUND_RANK) else None


def low_rank_factor(operator: Operator, memory: int, stop: Callable[[], bool]) -> Floats | None:
    """The operator's own factor, or else a pivoted Cholesky one; None if neither fits `memory`."""
    fitting = memory // (8 * operator.size)
    if operator.rank and operator.rank <= min(fitting, LARGEST_GIVEN_RANK):
        return operator.factor()
    with one_blas_thread():
        return _pivoted_cholesky(operator, min(fitting, LARGEST_FOUND_RANK), stop)


def _pivoted_cholesky(operator: Operator, most: int, stop: Callable[[], bool]) -> Floats | None:
    """Each step takes out the row that the factor so far explains worst."""
    everything, residue = np.arange(operator.size), operator.diagonal().copy()
    columns, scale, rank = np.empty((most, operator.size)), residue.max(), 0
    while rank < most and residue.max() > EXACT_RESIDUE * scale and not stop():
        pivot = int(residue.argmax())
        row = operator.matvec(everything, np.array([pivot]), np.ones(1))
        columns[rank] = (row - columns[:rank, pivot] @ columns[:rank]) / np.sqrt(residue[pivot])
        residue -= columns[rank] ** 2
        rank += 1
    return columns[:rank].T if rank and np.abs(residue).max() <= USEFUL_RESIDUE * scale else None


def looks_definite(operator: Operator, support: Indices) -> bool:
    """Whether K has no clearly negative curvature on (a sample of) these rows, where sum(a) = 0."""
    rows = support[:: len(support) // DEFINITENESS_SAMPLE + 1]
    if len(rows) < 2:
        return True
    block = np.array(operator.block(rows, rows), np.float64)
    slack = DEFINITENESS_SLACK * np.abs(block).max() * len(rows) ** 0.5
    block -= block.mean(axis=0)
    block -= block.mean(axis=1, keepdims=True)
    block[np.diag_indices_from(block)] += slack
    with one_blas_thread():
        return not slack or not scipy.linalg.lapack.dpotrf(block)[1]
