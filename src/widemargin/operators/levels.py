"""K as plain data, which compiled code reads without asking Python."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices, Reals, Reals2D
from widemargin.core.jit import record
from widemargin.data.rows import NO_FEATURES, Rows
from widemargin.kernels.tiles.shapes import POWER, PRODUCT, TileFormula

NO_FLOATS, NO_INDICES = np.empty(0), np.empty(0, np.intp)


@record
class Level(NamedTuple):
    """What compiled code can do with K at one precision. For the rest it asks the operator.

    Attributes
    ----------
    row_error, column_error : (n_samples,), or empty
        K[i, j] is off by about row_error[i] * column_error[j].
    stored, positions : a matrix, and (n_samples,) or empty
        K[i, j] is stored[positions[i], positions[j]].
    formula, rows, terms
        What the tiles need to compute K, unless `terms` is empty.
    """

    row_error: Floats
    column_error: Floats
    stored: Reals2D
    positions: Indices
    formula: TileFormula
    rows: Rows
    terms: Reals


def _empty_level(dtype: Any) -> Level:
    nothing = np.empty(0, dtype)
    rows = Rows(nothing, NO_FEATURES, NO_INDICES, NO_INDICES, 0, False)
    formula = TileFormula(PRODUCT, POWER, 1.0, 1)
    return Level(NO_FLOATS, NO_FLOATS, nothing.reshape(0, 0), NO_INDICES, formula, rows, nothing)


EMPTY_LEVELS: dict[Any, Level] = {dtype: _empty_level(dtype) for dtype in (np.float32, np.float64)}


@record
class SharedKernel(NamedTuple):
    """K on all the samples that a table of tasks uses. Each task has a list of indices into it.

    Attributes
    ----------
    single, double : Level
        K in float32 and in float64. The second is stored only if the first is, or is empty.
    starts_single, operator_is_single : bool
        Whether tasks start in float32, and whether their operators do.
    diagonal : (n_samples,)
    origin_products, origin_squared_norm : (n_samples,) or empty, and float
        For the linear kernel on centred rows: (x - origin).origin, and |origin|^2.
    cost_per_value, rank
        As in `Operator`, with a rank of 0 for none.
    is_indefinite : bool
        Whether K is known not to be positive semidefinite.
    fewest_columns : int
        A product of all rows with fewer columns than this spends too much on starting up.
    wants_focus : bool
        Whether the tasks' operators may have a row cache, which `Operator.focus` steers.
    """

    single: Annotated[Level, np.float32]
    double: Annotated[Level, np.float64]
    starts_single: bool
    operator_is_single: bool
    diagonal: Floats
    origin_products: Floats
    origin_squared_norm: float
    cost_per_value: float
    rank: int
    is_indefinite: bool
    fewest_columns: int
    wants_focus: bool
