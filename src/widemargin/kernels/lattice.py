"""Dense rows whose entries are whole multiples of one step, such as pixels, counts or genotypes.

As 16-bit integers their dot products are exact, and take half the instructions of float32's.
"""

import numpy as np

from widemargin.core.arrays import Floats, Int16s
from widemargin.core.instruction_sets import AVX2, AVX512, INSTRUCTION_SET
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES, element, put
from widemargin.data.rows import DoubleRows, Rows, consecutive_rows, for_row_ranges

# Rows no longer than this many steps have entries that fit 16 bits, and dot products that fit 32.
LONGEST_ROW = 2**15 - 1
# An entry may miss its multiple by this share, as it does if it has been through float32.
LARGEST_MISS = 2.0**-23
# With fewer features the link takes most of the time.
FEWEST_FEATURES = 24
# The step is looked for in about this many entries.
SAMPLED_ENTRIES = 2**12


def lattice_step(rows: Rows) -> float:
    """The step of a sample of the rows, or 0 if they have none or integers would not pay."""
    if rows.sparse or rows.n_features < FEWEST_FEATURES or INSTRUCTION_SET not in (AVX2, AVX512):
        return 0.0
    return _step_of(
        rows.take(slice(None, None, rows.n_samples * rows.n_features // SAMPLED_ENTRIES + 1))
    )


@compiled
def _step_of(rows: DoubleRows) -> float:
    smallest, largest = np.inf, 0.0
    for start in rows.starts:
        for value in rows.values[start : start + rows.n_features]:
            smallest, largest = min(smallest, abs(value) or np.inf), max(largest, abs(value))
    if not 0 < largest < LONGEST_ROW * smallest:
        return 0.0
    step = largest / np.rint(largest / smallest)
    for start in rows.starts:
        for value in rows.values[start : start + rows.n_features]:
            if abs(value - step * np.rint(value / step)) > LARGEST_MISS * abs(value):
                return 0.0
    return float(step)


def as_integers(source: Rows, step: float, threads: int) -> tuple[Rows, Floats]:
    """The rows over `step`, with two int16 in the place of each float32; and their squared norms.

    A row that is off the lattice, or too long, gets an infinite norm.
    """
    n_samples, n_pairs = source.n_samples, (source.n_features + 1) // 2
    integers = np.empty(2 * (n_samples * n_pairs + SQUARE_BYTES), np.int16)
    norms = np.empty(n_samples)
    for_row_ranges(_divide, source, step, integers, norms, threads=threads)
    return consecutive_rows(integers.view(np.float32), n_samples, n_pairs), norms


@compiled
def _divide(
    source: DoubleRows, step: float, out: Int16s, norms: Floats, first: int, last: int
) -> None:
    n_features, stride = source.n_features, source.n_features + source.n_features % 2
    for row in range(first, last):
        start, norm, misses = source.starts[row], 0, 0
        out[row * stride + stride - 1] = 0
        for column in range(n_features):
            exact = element(source.values, start + column) * (1 / step)
            rounded = np.rint(min(max(exact, -LONGEST_ROW), LONGEST_ROW))
            misses += not abs(exact - rounded) <= LARGEST_MISS * abs(exact)
            put(out, row * stride + column, int(np.int32(rounded)))
            norm += int(np.int32(np.int32(rounded) * np.int32(rounded)))
        norms[row] = norm * step * step if norm < LONGEST_ROW**2 and not misses else np.inf
