"""Dense rows whose entries are whole multiples of one step, such as pixels, counts or genotypes.

As 16-bit integers their dot products are exact, and take half the instructions of float32's.
As bytes, where they fit and the processor has the instruction, they take a quarter.
"""

import numpy as np

from widemargin.core.arrays import Array, Floats, Int16s, Int32s, UInt8s
from widemargin.core.instruction_sets import AVX2, AVX512, INSTRUCTION_SET, multiplies_bytes
from widemargin.core.jit import compiled, inlined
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
    return _step_of(_sample(rows))


def suits_bytes(rows: Rows, step: float) -> bool:
    """Whether bytes can be multiplied, and a sample of the rows has only multiples 0 to 255."""
    return multiplies_bytes() and bool(as_bytes(_sample(rows), step, 1)[1].sum() < np.inf)


def _sample(rows: Rows) -> Rows:
    return rows.take(slice(None, None, rows.n_samples * rows.n_features // SAMPLED_ENTRIES + 1))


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
    for_row_ranges(_to_integers, source, step, integers, norms, threads=threads)
    return consecutive_rows(integers.view(np.float32), n_samples, n_pairs), norms


def as_bytes(source: Rows, step: float, threads: int) -> tuple[Rows, Floats]:
    """Like `as_integers`, with four unsigned bytes in the place of each float32.

    Before them comes one int32 with 128 times their sum, which `simd.add_byte_products` leaves out.
    """
    n_samples, n_words = source.n_samples, 1 + (source.n_features + 3) // 4
    words, norms = np.empty(n_samples * n_words + SQUARE_BYTES, np.int32), np.empty(n_samples)
    for_row_ranges(_to_bytes, source, step, words, words.view(np.uint8), norms, threads=threads)
    return consecutive_rows(words.view(np.float32), n_samples, n_words), norms


@compiled
def _to_integers(
    source: DoubleRows, step: float, out: Int16s, norms: Floats, first: int, last: int
) -> None:
    stride = source.n_features + source.n_features % 2
    for row in range(first, last):
        out[row * stride + stride - 1] = 0
        norms[row] = _divide(source, row, step, (-LONGEST_ROW, LONGEST_ROW), out[row * stride :])[0]


@compiled
def _to_bytes(
    source: DoubleRows,
    step: float,
    words: Int32s,
    same_as_bytes: UInt8s,
    norms: Floats,
    first: int,
    last: int,
) -> None:
    stride = 1 + (source.n_features + 3) // 4
    for row in range(first, last):
        words[row * stride + stride - 1] = 0
        out = same_as_bytes[4 * (row * stride + 1) :]
        norms[row], total = _divide(source, row, step, (0, 255), out)
        words[row * stride] = 128 * total


@inlined
def _divide(
    source: Rows, row: int, step: float, bounds: tuple[int, int], out: Array
) -> tuple[float, int]:
    """Put the row over `step` in `out`. Return its squared norm, and the sum of its integers."""
    start, norm, total, misses = source.starts[row], 0, 0, 0
    for column in range(source.n_features):
        exact = element(source.values, start + column) * (1 / step)
        rounded = np.rint(min(max(exact, bounds[0]), bounds[1]))
        misses += not abs(exact - rounded) <= LARGEST_MISS * abs(exact)
        integer = np.int32(rounded)
        put(out, column, int(integer))
        norm, total = norm + int(np.int32(integer * integer)), total + int(integer)
    return (norm * step * step if norm < LONGEST_ROW**2 and not misses else np.inf), total
