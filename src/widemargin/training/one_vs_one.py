"""Training a classifier: a binary model for each pair of classes, gathered in LIBSVM's layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate
from widemargin.core.errors import NotSeparableError
from widemargin.core.threads import parallel_map
from widemargin.formulations.base import BinaryModel, Formulation, TrainingSet
from widemargin.operators.base import Operator, block_bytes
from widemargin.operators.cache import is_worth_caching
from widemargin.operators.class_blocks import ClassBlock, PairOperator
from widemargin.operators.sources import KernelSource
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import WarmStart
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows
from widemargin.training.memory import MemoryBudget
from widemargin.training.model import KernelModel
from widemargin.training.solving import fit_path

# Within-class blocks are shared only if they fit in this part of the memory.
CLASS_BLOCKS_SHARE = 0.5
# Below this many multiply-adds for its kernel matrix, a pair is mostly Python and holds the GIL.
LEAST_PARALLEL_WORK = 1e7
# Pairs differ in size, so threads balance only if each gets at least this many.
PAIRS_PER_THREAD = 3
# At this slope, a sigmoid of f = ±1 is 0 or 1 to the last bit.
SURE_SLOPE = 40.0


@dataclass(frozen=True)
class LabelledClasses:
    """Each row's class, as a position in `labels`, and its weight times its class's."""

    codes: Indices
    labels: list[Any]
    weights: Floats


class ClassPair(NamedTuple):
    """The samples of two classes, a row of the caller's for each, and their solver's settings."""

    data: TrainingSet
    rows: Indices
    settings: QPSettings


def one_vs_one(
    path: Sequence[Formulation],
    source: KernelSource,
    classes: LabelledClasses,
    context: FitContext,
    calibrate: Callable[[ClassPair, BinaryModel], BinaryModel] = lambda _, model: model,
) -> list[KernelModel]:
    """A model for each formulation on the path. In the pair (i, j), with i < j, i is positive.

    A pair runs along the whole path, and `calibrate` sees each model, while its rows are cached.
    """
    layout = _ClassLayout(source, classes)
    samples, members = layout.samples, layout.members
    largest_pair = sum(sorted(map(len, members))[-2:])
    whole = source.operator(samples.rows, context.lowest_precision(largest_pair))
    resources = _PairResources(whole, members, largest_pair, context.settings)
    initial = samples.add_up(*context.initial) if context.initial else None

    def fit_pair(number: int) -> list[BinaryModel]:
        i, j = layout.pairs[number]
        both = np.concatenate([members[i], members[j]])
        if not (len(members[i]) and len(members[j])):
            return [_one_sided_model(len(members[i]), len(members[j]))] * len(path)
        operator = resources.budget.with_row_cache(resources.operator(i, j, both), context)
        data = TrainingSet.of_two_classes(operator, len(members[i]), samples.weights[both])
        pair = ClassPair(
            data, samples.rows[both], resources.budget.solver_settings(context, number)
        )
        start = None if initial is None else WarmStart(layout.coefficients_of_pair(initial, i, j))
        try:
            return [calibrate(pair, model) for model in fit_path(path, data, pair.settings, start)]
        except NotSeparableError as error:
            weights = samples.on_all_rows(both, error.weights, len(classes.weights))
            labels = classes.labels[i], classes.labels[j]
            raise NotSeparableError(weights, labels, error.distance) from None

    numbers, cancel = range(len(layout.pairs)), context.settings.cancelled.set
    by_pair = parallel_map(fit_pair, numbers, resources.pairs_at_once, cancel)
    return [layout.gather(models, whole.origin) for models in zip(*by_pair, strict=True)]


class _ClassLayout:
    """The distinct samples, sorted by class. `members[i]` has the positions of class i's.

    In LIBSVM's layout of coefficients, a sample has one for every class but its own, in order.
    """

    def __init__(self, source: KernelSource, classes: LabelledClasses) -> None:
        self._codes, n_classes = classes.codes, len(classes.labels)
        # NumPy sorts small integer types by radix, which is much faster.
        order = np.argsort(classes.codes.astype(np.min_scalar_type(n_classes)), kind="stable")
        targets = classes.codes.astype(np.float64)
        self.samples = DistinctRows.merge(source, targets, classes.weights, order)
        sizes = np.bincount(classes.codes[self.samples.rows], minlength=n_classes)
        self.members = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        self.pairs = list(combinations(range(n_classes), 2))

    def coefficients_of_pair(self, dual_coef: Floats, i: int, j: int) -> Floats:
        return np.append(dual_coef[j - 1, self.members[i]], dual_coef[i, self.members[j]])

    def gather(self, models: Sequence[BinaryModel], origin: Floats) -> KernelModel:
        """One model on the caller's rows, from a binary model for each pair."""
        members = self.members
        dual_coef, C = np.zeros((2, len(members) - 1, len(self.samples.rows)))
        for (i, j), model in zip(self.pairs, models, strict=True):
            dual_coef[j - 1, members[i]] = model.coefficients[: len(members[i])]
            dual_coef[i, members[j]] = model.coefficients[len(members[i]) :]
            C[j - 1, members[i]] = C[i, members[j]] = model.C
        support, dual_coef = self.samples.share_out(dual_coef, C)
        n_support = np.bincount(self._codes[support], minlength=len(members))
        return KernelModel.of(models, support, n_support, dual_coef, origin)


class _PairResources:
    """How the pairs divide memory and threads, and which kernel blocks they share."""

    def __init__(
        self, whole: Operator, members: list[Indices], largest_pair: int, settings: QPSettings
    ) -> None:
        memory = settings.memory
        self._blocks: list[ClassBlock] = []
        shared_bytes = sum(block_bytes(len(own), whole.dtype) for own in members)
        can_share = len(members) > 2 and shared_bytes <= CLASS_BLOCKS_SHARE * memory
        if can_share and is_worth_caching(whole):
            self._blocks = [ClassBlock(len(own), whole.dtype) for own in members]
            memory -= shared_bytes
        self.budget = MemoryBudget(replace(settings, memory=memory), whole, largest_pair)
        self.pairs_at_once = 1
        pair_work = largest_pair**2 * max(whole.cost_per_value, 32)
        if whole.thread_safe and pair_work > LEAST_PARALLEL_WORK:
            n_pairs = len(members) * (len(members) - 1) // 2
            n_fitting = memory // max(self.budget.total, 1)
            self.pairs_at_once = max(1, min(whole.threads, n_fitting, n_pairs // PAIRS_PER_THREAD))
        self._whole = whole.on_threads(whole.threads // self.pairs_at_once)

    def operator(self, i: int, j: int, both: Indices) -> Operator:
        """K on the samples of the classes i and j, whose positions are `both`."""
        pair = self._whole if len(both) == self._whole.size else self._whole.restrict(both)
        return PairOperator(pair, self._blocks[i], self._blocks[j]) if self._blocks else pair


def _one_sided_model(n_positive: int, n_negative: int) -> BinaryModel:
    """Against a class without weight, the optimum is w = 0 and an intercept that always wins."""
    return BinaryModel(
        coefficients=np.zeros(n_positive + n_negative),
        intercept=float(np.sign(n_positive - n_negative)),
        C=np.inf,
        squared_norm=0.0,
        steps=1,
        certificate=Certificate(0, 0, 0, 0, "optimal"),
        sigmoid=(-SURE_SLOPE, 0.0),
    )
