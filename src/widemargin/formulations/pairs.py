"""Several classes, one against one: a machine per pair, gathered in LIBSVM's layout."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate
from widemargin.core.errors import NotSeparableError
from widemargin.core.progress import Report
from widemargin.core.threads import side_by_side
from widemargin.formulations.classification import PairFormulation
from widemargin.formulations.machine import Allowance, Machine, Model
from widemargin.formulations.samples import Samples
from widemargin.kernels.cached import keeping_pays
from widemargin.kernels.operator import Operator
from widemargin.kernels.shared import ClassBlock, PairOperator
from widemargin.kernels.sources import Source
from widemargin.solvers.effort import SMALL_PROBLEM
from widemargin.solvers.problem import Settings

# Within-class blocks are shared only if they fit in this part of the memory.
SHARED_MEMORY = 0.5
# Below this many multiply-adds for its whole matrix, a pair is mostly Python, and holds the GIL.
LEAST_PARALLEL_WORK = 1e7


@dataclass(frozen=True)
class Classes:
    """Each row's class, as a position in `labels`, and its weight."""

    of_rows: Indices
    labels: list[Any]
    weights: Floats

    @property
    def count(self) -> int:
        return len(self.labels)


def one_against_one(
    formulation: PairFormulation,
    source: Source,
    classes: Classes,
    settings: Settings,
    report: Report,
) -> Model:
    """In the pair (i, j), with i < j, class i is the positive one."""
    order = np.argsort(classes.of_rows.astype(np.min_scalar_type(classes.count)), kind="stable")
    samples = Samples.merge(source, classes.of_rows.astype(np.float64), classes.weights, order)
    sizes = np.bincount(classes.of_rows[samples.rows], minlength=classes.count)
    members = np.split(np.arange(len(samples.rows)), np.cumsum(sizes)[:-1])
    largest_pair = int(np.sort(sizes)[-2:].sum())
    operator = source.operator(samples.rows, small=largest_pair <= SMALL_PROBLEM)
    plan = _Plan(operator, members, largest_pair, settings.memory)
    pairs = list(combinations(range(classes.count), 2))

    def fit_pair(number: int) -> Machine:
        i, j = pairs[number]
        both = np.concatenate([members[i], members[j]])
        if not (sizes[i] and sizes[j]):
            return _uncontested(len(both), float(np.sign(sizes[i] - sizes[j])))
        pair, own = plan.allowance.apply(plan.operator(i, j, both), settings, report, number)
        try:
            return formulation(pair, samples.weights[both], int(sizes[i]), own)
        except NotSeparableError as error:
            weights = samples.on_rows(both, error.weights, len(classes.weights))
            labels = classes.labels[i], classes.labels[j]
            raise NotSeparableError(weights, labels, error.distance) from None

    machines = side_by_side(fit_pair, range(len(pairs)), plan.at_once, settings.cancelled.set)
    return _gathered(dict(zip(pairs, machines, strict=True)), members, samples, operator.origin)


class _Plan:
    """How the pairs divide memory and threads, and which blocks they share."""

    def __init__(self, whole: Operator, members: list[Indices], largest: int, memory: int) -> None:
        self._blocks: list[ClassBlock] = []
        shared = sum(ClassBlock.bytes_for(len(rows), whole.dtype) for rows in members)
        if len(members) > 2 and keeping_pays(whole) and shared <= SHARED_MEMORY * memory:
            self._blocks = [ClassBlock(len(rows), whole.dtype) for rows in members]
            memory -= shared
        self.allowance = Allowance(memory, whole, largest)
        fitting = memory // max(self.allowance.total, 1)
        pairs = len(members) * (len(members) - 1) // 2
        worthwhile = (
            whole.thread_safe and largest**2 * max(whole.value_work, 32) > LEAST_PARALLEL_WORK
        )
        # Unequal pairs balance only if each thread gets several.
        self.at_once = max(1, min(whole.threads, fitting, pairs // 3)) if worthwhile else 1
        self._whole = whole.on_threads(whole.threads // self.at_once)

    def operator(self, i: int, j: int, both: Indices) -> Operator:
        pair = self._whole if len(both) == self._whole.size else self._whole.restrict(both)
        return PairOperator(pair, self._blocks[i], self._blocks[j]) if self._blocks else pair


def _uncontested(size: int, intercept: float) -> Machine:
    """Against a class without weight, the optimum is w = 0 and an intercept that always wins."""
    return Machine(np.zeros(size), intercept, np.inf, 0.0, 1, Certificate(0, 0, 0, 0, "optimal"))


def _gathered(
    machines: dict[tuple[int, int], Machine],
    members: list[Indices],
    samples: Samples,
    origin: Floats,
) -> Model:
    """A sample has a row of coefficients for each class other than its own, in order."""
    coefficients, bounds = np.zeros((2, len(members) - 1, len(samples.rows)))
    for (i, j), machine in machines.items():
        coefficients[j - 1, members[i]] = machine.coefficients[: len(members[i])]
        coefficients[i, members[j]] = machine.coefficients[len(members[i]) :]
        bounds[j - 1, members[i]] = bounds[i, members[j]] = machine.bound
    return Model.of(list(machines.values()), *samples.share_out(coefficients, bounds), origin)
