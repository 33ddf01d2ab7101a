"""A table whose subsets each leave out only a few rows, as in leave-one-out.

The fit on all rows is then a good start for each. A subset that has all of its support vectors
needs no solve at all.
"""

from itertools import compress

import numpy as np

from widemargin.core.arena import Arena, new_zeros, with_arena
from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.jit import compiled
from widemargin.solvers.qp.problem import OPTIMAL
from widemargin.training.context import FitContext, InitialPoint
from widemargin.training.layout import N_FREE, STATUS
from widemargin.training.model import KernelModel
from widemargin.training.table import SolvedTable, Subset, SubsetTable, solve_table

# The fit on all rows pays for itself, given this many subsets that each keep this share of them.
FEWEST_SUBSETS, LEAST_SHARE_KEPT = 20, 0.95


def leaves_few_out(table: SubsetTable) -> bool:
    return len(table.subsets) >= FEWEST_SUBSETS and all(
        len(subset.rows) >= LEAST_SHARE_KEPT * table.n_rows for subset in table.subsets
    )


def solve_from_full_fit(table: SubsetTable, full: Subset, context: FitContext) -> SolvedTable:
    """As `solve_table`. `full` is all rows in order, with the targets that the subsets have."""
    whole = solve_table(table._replace(subsets=[full._replace(test=full.rows)]), context)
    models = [whole.model(value, 0) for value in range(len(table.path))]
    if not all(model.certificate.convex for model in models):
        return solve_table(table, context)  # the start would choose among stationary points
    must_refit = _must_refit(table, full, whole, models)
    f = whole.decision_values[:, np.concatenate([subset.test for subset in table.subsets])]
    summaries = whole.summaries.repeat(len(table.subsets), axis=1)
    if must_refit.any():
        start = InitialPoint(models[0].support, models[0].dual_coef)
        some = table._replace(subsets=list(compress(table.subsets, must_refit)))
        refits = solve_table(some, context._replace(initial=start))
        is_refitted = must_refit.repeat([len(subset.test) for subset in table.subsets])
        f[:, is_refitted], summaries[:, must_refit] = refits.decision_values, refits.summaries

    def model(value: int, subset: int) -> KernelModel:
        if must_refit[subset]:
            return refits.model(value, int(np.count_nonzero(must_refit[:subset])))
        rows, position_of = table.subsets[subset].rows, np.empty(table.n_rows, np.intp)
        position_of[rows] = np.arange(len(rows))
        return models[value]._replace(support=position_of[models[value].support])

    return SolvedTable(f, summaries, model)


def _must_refit(
    table: SubsetTable, full: Subset, whole: SolvedTable, models: list[KernelModel]
) -> Mask:
    """For each subset, whether its optimum may differ from that on all rows.

    Without a free support vector, the intercept is amid an interval that any row may bound.
    """
    is_firm = (whole.summaries[..., STATUS] == OPTIMAL).all() and whole.summaries[..., N_FREE].all()
    if not (is_firm and table.formulation.depends_only_on_support):
        return np.ones(len(table.subsets), np.bool_)
    support = np.unique(np.concatenate([model.support for model in models]))
    return np.array(
        [
            not with_arena(_keeps_weights, subset.rows, subset.weights, support, full.weights)
            for subset in table.subsets
        ]
    )


@compiled
def _keeps_weights(
    arena: Arena, rows: Indices, weights: Floats, support: Indices, full_weights: Floats
) -> bool:
    """Whether the weighted `rows` give each support vector the weight that it has among all."""
    totals, keeps_all = new_zeros(arena, len(full_weights)), True
    for at in range(len(rows)):
        totals[rows[at]] += weights[at]
    for row in support:
        keeps_all &= totals[row] == full_weights[row]
    return keeps_all
