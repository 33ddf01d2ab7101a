"""One record for each kernel SVM. It holds all that training and search know of that SVM."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.errors import NotSeparableError
from widemargin.core.jit import one_of
from widemargin.formulations.base import Fit, Hyperparameters, TrainingSet
from widemargin.formulations.classification import fit_c_svc, fit_nu_svc
from widemargin.formulations.one_class import fit_one_class, fit_sphere
from widemargin.formulations.regression import (
    fit_epsilon_svr,
    fit_nu_svr,
    fit_quantile_svr,
    no_tube_error,
)
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import WarmStart


class TrainingRows(NamedTuple):
    """The training rows of one fit, as a formulation checks them before any solve.

    Attributes
    ----------
    groups : (n_rows,)
        A number that equal rows have in common.
    targets, weights : (n_rows,)
        A target is a position in `labels`, or a real number.
    """

    groups: Indices
    targets: Array
    weights: Floats
    labels: list[Any]


@dataclass(frozen=True, eq=False)
class Formulation:
    """One kind of SVM.

    Attributes
    ----------
    name : str
        LIBSVM's `svm_type`, where it has one. It is the key in `diagnostics/formulations.py`.
    fit : compiled unit
        Builds the `Problem`, has it solved, and recovers the model.
    path_parameter, path_direction
        The parameter of the regularisation path, and the sign on it that puts the easiest first.
    variables_per_sample : int
    sums_to_zero : bool
        Whether a model's coefficients do, which makes w independent of the origin.
    depends_only_on_support : bool
        Whether the optimum stays the same when rows that are not support vectors are dropped. Under
        ν it does not, because ν is a share of all the weight.
    uses_diagonal : bool
        Whether K(x, x) is part of the objective, and not just of the solver's steps.
    refuse_unsolvable : function
        Raises ValueError where the rows show, without a solve, that there is no solution.
    cures : dict
        For a status, what to advise in the place of lowering C.
    """

    name: str
    fit: Callable[[Hyperparameters, TrainingSet, QPSettings, WarmStart], Fit]
    path_parameter: str
    path_direction: int = 1
    variables_per_sample: int = 1
    sums_to_zero: bool = True
    depends_only_on_support: bool = False
    uses_diagonal: bool = False
    refuse_unsolvable: Callable[[Hyperparameters, TrainingRows], None] = lambda _, __: None
    cures: Mapping[str, str] = field(default_factory=dict)


def _conflicting_rows(data: TrainingRows, allowed_difference: float) -> list[int]:
    """Two equal rows of some weight whose targets differ by more than is allowed; or none."""
    rows = np.flatnonzero(data.weights)
    groups, targets = data.groups[rows], data.targets[rows]
    lowest = np.full(groups.max() + 1, np.inf)
    np.minimum.at(lowest, groups, targets)
    too_high = np.flatnonzero(targets - lowest[groups] > allowed_difference)
    if not len(too_high):
        return []
    equal = np.flatnonzero(groups == groups[too_high[0]])
    return [int(rows[equal[targets[equal].argmin()]]), int(rows[too_high[0]])]


def _refuse_conflicting_labels(hyper: Hyperparameters, data: TrainingRows) -> None:
    if math.isinf(hyper.C) and (rows := _conflicting_rows(data, 0)):
        evidence = np.bincount(rows, minlength=len(data.weights)).astype(np.float64)
        first, second = (data.labels[data.targets[row]] for row in rows)
        raise NotSeparableError(evidence, (first, second), 0.0)


def _refuse_conflicting_targets(hyper: Hyperparameters, data: TrainingRows) -> None:
    if math.isinf(hyper.C) and (rows := _conflicting_rows(data, 2 * hyper.epsilon)):
        raise no_tube_error(hyper.epsilon, f" (rows {rows[0]} and {rows[1]} differ only in y)")


def _refuse_infeasible_nu(hyper: Hyperparameters, data: TrainingRows) -> None:
    """Each class must reach sum(α) = ν W / 2, which the most unequal pair limits."""
    totals = np.bincount(data.targets, data.weights).tolist()
    lightest, heaviest = min(filter(None, totals)), max(totals)
    largest = 2 * lightest / (lightest + heaviest)
    if hyper.nu > largest * (1 + 1e-12):
        light, heavy = data.labels[totals.index(lightest)], data.labels[totals.index(heaviest)]
        raise ValueError(
            f"specified nu is infeasible: nu={hyper.nu:g}, and the largest possible is "
            f"{largest:.6g}, twice the share of class {light!r} in its pair with {heavy!r}. "
            'Lower nu, or pass class_weight="balanced".'
        )


CHANGE_NU = dict.fromkeys(["precision_limit", "stalled"], "change nu")
RAISE_NU = "raise nu, which leaves almost no margin here. A large max_iter keeps it trying"

FORMULATIONS = [
    C_SVC := Formulation(
        "c_svc",
        fit_c_svc,
        path_parameter="C",
        depends_only_on_support=True,
        refuse_unsolvable=_refuse_conflicting_labels,
    ),
    NU_SVC := Formulation(
        "nu_svc",
        fit_nu_svc,
        path_parameter="nu",
        path_direction=-1,
        refuse_unsolvable=_refuse_infeasible_nu,
        cures=CHANGE_NU | {"stalled": RAISE_NU},
    ),
    ONE_CLASS := Formulation(
        "one_class", fit_one_class, path_parameter="nu", sums_to_zero=False, cures=CHANGE_NU
    ),
    EPSILON_SVR := Formulation(
        "epsilon_svr",
        fit_epsilon_svr,
        path_parameter="C",
        variables_per_sample=2,
        depends_only_on_support=True,
        refuse_unsolvable=_refuse_conflicting_targets,
    ),
    NU_SVR := Formulation("nu_svr", fit_nu_svr, path_parameter="C", variables_per_sample=2),
    QUANTILE_SVR := Formulation(
        "quantile_svr", fit_quantile_svr, path_parameter="C", variables_per_sample=2
    ),
    SPHERE := Formulation(
        "sphere",
        fit_sphere,
        path_parameter="nu",
        sums_to_zero=False,
        uses_diagonal=True,
        cures=CHANGE_NU,
    ),
]


@one_of([formulation.fit for formulation in FORMULATIONS])
def fit_formulation(
    number: int, hyper: Hyperparameters, data: TrainingSet, settings: QPSettings, start: WarmStart
) -> Fit:
    """`FORMULATIONS[number].fit`, for compiled code."""
    raise NotImplementedError
