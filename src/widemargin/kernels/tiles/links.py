"""The link functions, which turn a strip of sums over features into kernel values."""

from typing import Any

from widemargin.core.arrays import Reals, Reals2D
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element, exp2, fma, lanes, load, minimum, store, where_greater
from widemargin.kernels.tiles.shapes import (
    EXP2,
    POWER,
    RATIO,
    TANH2,
    Operand,
    Scratch,
    TileFormula,
    panel_rows,
)

# Enough independent vectors to hide the latency of the polynomial in exp2.
LINK_REGISTERS = 4
# From this argument on, TANH2 is 1 to the last bit of float64. Capping it keeps exp2 in range.
TANH_SATURATION = 59


@inlined
def apply_link(formula: TileFormula, n_rows: int, columns: Operand, scratch: Scratch) -> None:
    """Replace each sum s in the strip by link(scale * s + term(x) + term(z))."""
    # Each call has a constant code, so LLVM removes the choice from the inner loop.
    if formula.link == EXP2:
        _link_strip(EXP2, formula, n_rows, columns, scratch)
    elif formula.link == POWER:
        _link_strip(POWER, formula, n_rows, columns, scratch)
    elif formula.link == TANH2:
        _link_strip(TANH2, formula, n_rows, columns, scratch)
    elif formula.link == RATIO:
        _link_strip(RATIO, formula, n_rows, columns, scratch)
    else:
        raise ValueError("The tiles do not implement this link code.")


@inlined
def _link_strip(
    link: int, formula: TileFormula, n_rows: int, columns: Operand, scratch: Scratch
) -> None:
    strip = scratch.strip
    for lane in range(0, n_rows, lanes(strip, LINK_REGISTERS)):
        row_terms = load(scratch.terms, lane, LINK_REGISTERS)
        for position in range(len(columns.chosen)):
            at = position * panel_rows(strip) + lane
            # Adding the two terms first keeps K(x, z) and K(z, x) equal to the last bit.
            terms = row_terms + element(columns.terms, element(columns.chosen, position))
            store(strip, at, _link(link, formula, load(strip, at, LINK_REGISTERS), terms))


@compiled
def link_block(formula: TileFormula, block: Reals2D, row_terms: Reals, column_terms: Reals) -> None:
    """Replace each sum s in the top left of a block by link(scale * s + term(x) + term(z)).

    `column_terms` is padded, like the block's rows, to a multiple of LINK_REGISTERS registers.
    """
    for row in range(len(row_terms)):
        for column in range(0, len(column_terms), lanes(block, LINK_REGISTERS)):
            at = row * block.shape[1] + column
            terms = load(column_terms, column, LINK_REGISTERS) + row_terms[row]
            store(block, at, _link(formula.link, formula, load(block, at, LINK_REGISTERS), terms))


@inlined
def _link(link: int, formula: TileFormula, sums: Any, terms: Any) -> Any:
    if link == RATIO:
        return where_greater(terms, 0, sums / (terms - sums), 1)
    argument = fma(sums, formula.scale, terms)
    if link == EXP2:
        return exp2(argument)
    if link == POWER:
        return _power(argument, formula.degree)
    if link == TANH2:
        return 1 - 2 / (exp2(minimum(argument, TANH_SATURATION)) + 1)
    raise ValueError("There is no link function with this code.")


@inlined
def _power(base: Any, degree: int) -> Any:
    """Return base**degree for a vector and an integer degree >= 0, by repeated squaring."""
    result = base if degree & 1 else base * 0 + 1
    while degree > 1:
        base = base * base
        degree >>= 1
        if degree & 1:
            result = result * base
    return result
