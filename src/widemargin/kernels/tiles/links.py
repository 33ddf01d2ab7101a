"""From a strip of sums to a strip of kernel values."""

from typing import Any

from widemargin.core.jit import inlined
from widemargin.core.simd import element, exp2, fma, lanes, load, minimum, store
from widemargin.kernels.tiles.shapes import (
    EXP2,
    POWER,
    Operand,
    Scratch,
    TileFormula,
    panel_rows,
)

# Enough independent vectors to hide the latency of the polynomial in exp2.
REGISTERS = 4
# tanh is 1 to the last bit of float64 where its base-2 exponent passes this.
TANH_SATURATION = 59


@inlined
def apply_link(formula: TileFormula, count: int, columns: Operand, scratch: Scratch) -> None:
    # A constant first argument takes the choice out of the inner loop.
    if formula.link == EXP2:
        _apply(EXP2 + 0, formula, count, columns, scratch)
    else:
        _apply(formula.link, formula, count, columns, scratch)


@inlined
def _apply(link: int, formula: TileFormula, count: int, columns: Operand, scratch: Scratch) -> None:
    strip = scratch.strip
    for position in range(len(columns.chosen)):
        column_term = element(columns.terms, element(columns.chosen, position))
        for lane in range(0, count, lanes(strip, REGISTERS)):
            at = position * panel_rows(strip) + lane
            # Adding the two terms first keeps K(x, z) and K(z, x) equal to the last bit.
            terms = load(scratch.terms, lane, REGISTERS) + column_term
            argument = fma(load(strip, at, REGISTERS), formula.scale, terms)
            store(strip, at, _link(link, argument, formula.degree))


@inlined
def _link(link: int, argument: Any, degree: int) -> Any:
    if link == EXP2:
        return exp2(argument)
    if link == POWER:
        return _power(argument, degree)
    return 1 - 2 / (exp2(minimum(argument, TANH_SATURATION)) + 1)


@inlined
def _power(base: Any, degree: int) -> Any:
    result = base if degree & 1 else base * 0 + 1
    while degree > 1:
        base, degree = base * base, degree >> 1
        if degree & 1:
            result = result * base
    return result
