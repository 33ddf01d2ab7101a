"""Several classes, one against one: a machine per pair, gathered in LIBSVM's layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate
from widemargin.core.errors import NotSeparableError
from widemargin.core.threads import parallel_map
from widemargin.formulations.classification import PairFormulation
from widemargin.formulations.model import BinaryModel, KernelModel
from widemargin.operators.base import Operator
from widemargin.operators.cache import is_worth_caching
from widemargin.operators.class_blocks import ClassBlock, PairOperator
from widemargin.operators.sources import Source
from widemargin.solvers.qp.options import QPSettings
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows
from widemargin.training.memory import MemoryBudget

# Within-class blocks are shared only if they fit in this part of the memory.
SHARED_MEMORY = 0.5
# Below this many multiply-adds for its whole matrix, a pair is mostly Python, and holds the GIL.
LEAST_PARALLEL_WORK = 1e7
# At this slope, a sigmoid of f = ±1 is 0 or 1 to the last bit.
SURE_SLOPE = 40.0


@dataclass(frozen=True)
class Classes:
    """Each row's class, as a position in `labels`, and its weight."""

    of_rows: Indices
    labels: list[Any]
    weights: Floats

    @property
    def count(self) -> int:
        return len(self.labels)


class Pair(NamedTuple):
    """Two classes' samples, as the caller's `rows`. The first `split` are positive."""

    operator: Operator
    rows: Indices
    weights: Floats
    split: int
    settings: QPSettings


def one_vs_one(
    path: Sequence[PairFormulation],
    source: Source,
    classes: Classes,
    context: FitContext,
    finish: Callable[[Pair, BinaryModel], BinaryModel] = lambda _, machine: machine,
) -> list[KernelModel]:
    """A model for each formulation on the path. In the pair (i, j), with i < j, i is positive.

    A pair walks the whole path, and `finish` sees each machine, while its kernel rows are cached.
    """
    layout = _ClassLayout(source, classes)
    samples, members = layout.samples, layout.members
    largest_pair = sum(sorted(map(len, members))[-2:])
    whole = source.operator(
        samples.rows, small=largest_pair <= context.settings.options.small_problem
    )
    plan = _Plan(whole, members, largest_pair, context.settings.memory)
    earlier = samples.pooled(*context.earlier) if context.earlier else None

    def fit_pair(number: int) -> list[BinaryModel]:
        i, j = layout.pairs[number]
        both, split = np.concatenate([members[i], members[j]]), len(members[i])
        if split in (0, len(both)):
            return [_uncontested(len(both), float(np.sign(2 * split - len(both))))] * len(path)
        start = None if earlier is None else layout.of_pair(earlier, i, j)
        operator, settings = plan.allowance.apply(plan.operator(i, j, both), context, start, number)
        pair = Pair(operator, samples.rows[both], samples.weights[both], split, settings)
        try:
            return [finish(pair, step(operator, pair.weights, split, settings)) for step in path]
        except NotSeparableError as error:
            weights = samples.on_rows(both, error.weights, len(classes.weights))
            labels = classes.labels[i], classes.labels[j]
            raise NotSeparableError(weights, labels, error.distance) from None

    numbers = range(len(layout.pairs))
    by_pair = parallel_map(fit_pair, numbers, plan.at_once, context.settings.cancelled.set)
    return [layout.gathered(machines, whole.origin) for machines in zip(*by_pair, strict=True)]


class _ClassLayout:
    """Samples sorted by class. Each has a coefficient for every class but its own, in order."""

    def __init__(self, source: Source, classes: Classes) -> None:
        self._codes = codes = classes.of_rows
        order = np.argsort(codes.astype(np.min_scalar_type(classes.count)), kind="stable")
        self.samples = DistinctRows.merge(source, codes.astype(np.float64), classes.weights, order)
        sizes = np.bincount(codes[self.samples.rows], minlength=classes.count)
        self.members = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        self.pairs = list(combinations(range(classes.count), 2))

    def of_pair(self, coefficients: Floats, i: int, j: int) -> Floats:
        return np.append(coefficients[j - 1, self.members[i]], coefficients[i, self.members[j]])

    def gathered(self, machines: Sequence[BinaryModel], origin: Floats) -> KernelModel:
        members = self.members
        coefficients, bounds = np.zeros((2, len(members) - 1, len(self.samples.rows)))
        for (i, j), machine in zip(self.pairs, machines, strict=True):
            coefficients[j - 1, members[i]] = machine.coefficients[: len(members[i])]
            coefficients[i, members[j]] = machine.coefficients[len(members[i]) :]
            bounds[j - 1, members[i]] = bounds[i, members[j]] = machine.bound
        support, shares = self.samples.share_out(coefficients, bounds)
        sizes = np.bincount(self._codes[support], minlength=len(members))
        return KernelModel.of(machines, support, sizes, shares, origin)


class _Plan:
    """How the pairs divide memory and threads, and which blocks they share."""

    def __init__(self, whole: Operator, members: list[Indices], largest: int, memory: int) -> None:
        self._blocks: list[ClassBlock] = []
        shared = sum(ClassBlock.bytes_for(len(rows), whole.dtype) for rows in members)
        if len(members) > 2 and is_worth_caching(whole) and shared <= SHARED_MEMORY * memory:
            self._blocks = [ClassBlock(len(rows), whole.dtype) for rows in members]
            memory -= shared
        self.allowance = MemoryBudget(memory, whole, largest)
        fitting = memory // max(self.allowance.total, 1)
        pairs = len(members) * (len(members) - 1) // 2
        worthwhile = (
            whole.thread_safe and largest**2 * max(whole.cost_per_value, 32) > LEAST_PARALLEL_WORK
        )
        # Unequal pairs balance only if each thread gets several.
        self.at_once = max(1, min(whole.threads, fitting, pairs // 3)) if worthwhile else 1
        self._whole = whole.on_threads(whole.threads // self.at_once)

    def operator(self, i: int, j: int, both: Indices) -> Operator:
        pair = self._whole if len(both) == self._whole.size else self._whole.restrict(both)
        return PairOperator(pair, self._blocks[i], self._blocks[j]) if self._blocks else pair


def _uncontested(size: int, intercept: float) -> BinaryModel:
    """Against a class without weight, the optimum is w = 0 and an intercept that always wins."""
    certificate, sure = Certificate(0, 0, 0, 0, "optimal"), (-SURE_SLOPE, 0.0)
    return BinaryModel(np.zeros(size), intercept, np.inf, 0.0, 1, certificate, sure)
