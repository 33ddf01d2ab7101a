"""A kernel as a sum of terms, each of which is a sum or a product over the players.

The RBF, Laplacian and χ² kernels are products over features, and the linear and intersection
kernels sums. Sums and products of them are multiplied out. A sum over features that is multiplied
by anything else gives a term for each of its players.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice, product
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widemargin.core.arrays import Indices
from widemargin.core.errors import TooLargeError
from widemargin.explaining.players import Players, not_covered
from widemargin.kernels.base import Kernel
from widemargin.kernels.combined import ColumnKernel, CombinedKernel, KernelProduct, KernelSum
from widemargin.kernels.tiles.shapes import (
    ABSOLUTE_DIFFERENCE,
    MINIMUM,
    PRODUCT,
    SQUARED_DIFFERENCE,
)

# Each term takes about a millisecond to set up.
MOST_TERMS = 20_000
# combine(x, x), as another combine of x and 0. The intersection kernel's x is not negative.
ON_DIAGONAL = {PRODUCT: SQUARED_DIFFERENCE, MINIMUM: ABSOLUTE_DIFFERENCE}

Item = TypeVar("Item")


class Part(NamedTuple):
    """s = scale * sum(combine(x_j, z_j)) over the columns j; or 2^s if it `is_exponential`."""

    columns: Indices
    combine: int
    scale: float
    is_exponential: bool


class Term(NamedTuple):
    """The weight times the product of the parts.

    If it `is_sum`, it has one part, which is not exponential. Otherwise each such part lies within
    one player.
    """

    weight: float
    parts: list[Part]
    is_sum: bool = False


def refuse_other_kernels(kernel: Any) -> None:
    if not isinstance(kernel, Kernel | CombinedKernel):
        raise not_covered("a kernel function" if kernel else "the precomputed kernel")
    records = [kernel] if isinstance(kernel, Kernel) else [p._record() for p in kernel._parts()]
    for record in records:
        if not record.over_features:
            raise not_covered(f"the {record.name} kernel, which is no sum or product over features")


def kernel_terms(kernel: Any, players: Players) -> list[Term]:
    if isinstance(kernel, Kernel):
        products = [Term(1.0, [_part(kernel, np.arange(len(players.of_feature)))])]
    else:
        products = _multiplied_out(kernel)
    return _limited(chain.from_iterable(_by_players(each, players) for each in products))


def diagonal_terms(terms: list[Term]) -> list[Term]:
    """Those of K(x, x), as a function of x and of the vector 0. An exponential part is 1 there."""
    diagonal = []
    for term in terms:
        sums = [part for part in term.parts if not part.is_exponential]
        if parts := [part._replace(combine=ON_DIAGONAL[part.combine]) for part in sums]:
            diagonal.append(term._replace(parts=parts))
    return diagonal


def _part(record: Kernel, columns: Indices) -> Part:
    formula = record.tile_formula(expanded=False)
    return Part(columns, formula.combine, formula.scale, record.over_features == "product")


def _multiplied_out(kernel: CombinedKernel) -> list[Term]:
    if isinstance(kernel, ColumnKernel):
        return [Term(float(kernel.weight), [_part(kernel._record(), kernel.columns)])]
    if isinstance(kernel, KernelSum):
        return _limited(chain.from_iterable(map(_multiplied_out, kernel._operands(KernelSum))))
    return _limited(
        Term(math.prod(term.weight for term in chosen), [p for term in chosen for p in term.parts])
        for chosen in product(*map(_multiplied_out, kernel._operands(KernelProduct)))
    )


def _by_players(term: Term, players: Players) -> Iterator[Term]:
    if len(term.parts) == 1:
        yield term._replace(is_sum=not term.parts[0].is_exponential)
        return
    choices = ([part] if part.is_exponential else _split(part, players) for part in term.parts)
    yield from (Term(term.weight, list(parts)) for parts in product(*choices))


def _split(part: Part, players: Players) -> list[Part]:
    own = players.of_feature[part.columns]
    return [part._replace(columns=part.columns[own == player]) for player in np.unique(own)]


def _limited(terms: Iterable[Item]) -> list[Item]:
    kept = list(islice(terms, MOST_TERMS + 1))
    if len(kept) > MOST_TERMS:
        raise TooLargeError(
            f"Multiplied out, this kernel has over {MOST_TERMS:,} terms, which is too many for "
            "exact Shapley values. For an estimate, use shap.KernelExplainer."
        )
    return kept
