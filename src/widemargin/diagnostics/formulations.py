"""Each kernel SVM's primal problem in textbook form, stated apart from the solver's own dual."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.diagnostics.conditions import COEFFICIENT_TOL, MarginConstraints
from widemargin.diagnostics.functions import NaiveFunction, naive_diagonal


class EvaluatedProblem(NamedTuple):
    """One decision function on the `rows` of X that it was fitted to.

    `unit` has the constraints of a classifier with C = 1. Each formulation's derive from them.
    `targets` has a regressor's y for those rows. `column` is its place among several outputs.
    """

    function: NaiveFunction
    X: Any
    rows: Indices
    targets: Floats
    unit: MarginConstraints
    column: int | None


class NaiveFormulation(NamedTuple):
    """`constraints` takes the model and one of its problems. A sphere's f is not its expansion."""

    constraints: Callable[[Any, EvaluatedProblem], MarginConstraints]
    is_sphere: bool = False


def _c_svc(model: Any, problem: EvaluatedProblem) -> MarginConstraints:
    """y f >= 1 - slack, with α <= C * weight."""
    return replace(problem.unit, upper=_upper_bounds(model.C, problem.unit.upper))


def _nu_svc(model: Any, problem: EvaluatedProblem) -> MarginConstraints:
    """Scaled to a margin of 1, it is the C-SVC with sum(α) = ν C W, for the total weight W."""
    unit = problem.unit
    C = float(unit.alpha.sum()) / (model.nu * float(unit.upper.sum()) or 1.0)
    return replace(unit, upper=_upper_bounds(C, unit.upper))


def _one_class(model: Any, problem: EvaluatedProblem) -> MarginConstraints:
    """f >= -slack, with sum(α) = ν W. The primal has the term -ν W ρ, where -ρ is the intercept."""
    unit, alpha_sum = problem.unit, model.nu * float(problem.unit.upper.sum())
    constant = alpha_sum * problem.function.intercept
    return replace(unit, target=0 * unit.f, signed_sum=alpha_sum, constant=constant)


def _sphere(model: Any, problem: EvaluatedProblem) -> MarginConstraints:
    """The one-class problem, with f >= ν W K(x, x) / 2 - slack."""
    constraints = _one_class(model, problem)
    diagonal = naive_diagonal(problem.function, problem.X, problem.rows)
    return replace(constraints, target=constraints.signed_sum * diagonal / 2)


def _epsilon_svr(model: Any, problem: EvaluatedProblem) -> MarginConstraints:
    """f >= y - ε - slack and -f >= -y - ε - slack: two constraints for each row."""
    tube = _tube_of_no_width(model.C, problem)
    return replace(tube, target=tube.target - model.epsilon)


def _quantile_svr(model: Any, problem: EvaluatedProblem) -> MarginConstraints:
    """As ε-SVR, where the first constraint's slack costs C τ, and the second's C (1 - τ)."""
    tube = _epsilon_svr(model, problem)
    quantile = model.quantiles_[problem.column or 0] if np.ndim(model.quantile) else model.quantile
    return replace(tube, upper=tube.upper * np.where(tube.y > 0, quantile, 1 - quantile))


def _nu_svr(model: Any, problem: EvaluatedProblem) -> MarginConstraints:
    """As ε-SVR, with the bound sum(α) <= ν C W, and the term ν C W ε in both objectives.

    The model does not keep its ε. That is 0 if the bound is not reached, and else the middle of the
    range that the multipliers allow.
    """
    tube = _tube_of_no_width(model.C, problem)
    max_sum, alpha_sum = model.nu * float(tube.upper.sum()) / 2, float(tube.alpha.sum())
    epsilon = 0.0
    if alpha_sum > max_sum * (1 - COEFFICIENT_TOL):
        narrowest = tube.shortfall[tube.below_upper].max(initial=0)
        widest = tube.shortfall[tube.alpha > 0].min()
        epsilon = max(float(narrowest + widest) / 2, 0.0)
    return replace(
        tube,
        target=tube.target - epsilon,
        signed_sum=max(alpha_sum - max_sum, 0.0),  # so that an excess shows in `stationarity`
        constant=max_sum * epsilon,
        dual_constant=max_sum * epsilon,
    )


def _tube_of_no_width(C: float, problem: EvaluatedProblem) -> MarginConstraints:
    unit, y = problem.unit, problem.targets
    shift = float(np.median(y))  # Centred targets cancel less in the dual objective.
    return MarginConstraints(
        y=np.repeat([1.0, -1.0], len(y)),
        target=np.concatenate([y - shift, shift - y]),
        f=np.tile(unit.f - shift, 2),
        errors=np.tile(unit.errors, 2),
        alpha=np.concatenate([np.maximum(unit.alpha, 0), np.maximum(-unit.alpha, 0)]),
        upper=np.tile(_upper_bounds(C, unit.upper), 2),
    )


def _upper_bounds(C: float, weights: Floats) -> Floats:
    """Return C * weights, with 0 for a weight of 0 even if C is infinite."""
    return np.multiply(C, weights, out=np.zeros(len(weights)), where=weights > 0)


NAIVE_FORMULATIONS = {
    "c_svc": NaiveFormulation(_c_svc),
    "nu_svc": NaiveFormulation(_nu_svc),
    "one_class": NaiveFormulation(_one_class),
    "epsilon_svr": NaiveFormulation(_epsilon_svr),
    "nu_svr": NaiveFormulation(_nu_svr),
    "quantile_svr": NaiveFormulation(_quantile_svr),
    "sphere": NaiveFormulation(_sphere, is_sphere=True),
}


def naive_formulation(model: Any) -> NaiveFormulation:
    """Our kernel SVMs name theirs in a record, and scikit-learn's by LIBSVM's `svm_type`."""
    is_ours = hasattr(model, "_formulation")
    return NAIVE_FORMULATIONS[model._formulation.name if is_ours else model._impl]
