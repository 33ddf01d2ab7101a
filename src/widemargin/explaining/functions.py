"""The Shapley values of each kind of estimator, for rows as that estimator gets them."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Matrix
from widemargin.core.resources import thread_count
from widemargin.diagnostics.functions import dense
from widemargin.estimators.base import KernelEstimator
from widemargin.estimators.bases import GaussianBasis, PolynomialBasis
from widemargin.estimators.least_squares import PREDICTION_TOL, BasisRegressor
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.estimators.outliers import SVDD
from widemargin.estimators.validation import feature_matrix
from widemargin.explaining.monomials import monomial_values
from widemargin.explaining.players import Players, not_covered
from widemargin.explaining.tasks import Game, add_values
from widemargin.explaining.terms import (
    Part,
    Term,
    diagonal_terms,
    kernel_terms,
    refuse_other_kernels,
)
from widemargin.kernels.base import Kernel
from widemargin.kernels.records import RBF
from widemargin.kernels.tiles.shapes import SQUARED_DIFFERENCE
from widemargin.prediction.decision import DecisionFunction
from widemargin.prediction.weights import as_csc

# The weights of a function that has one vector, and subtracts its term.
SUBTRACTED = -np.ones((1, 1))


def refuse_unexplainable(machine: Any) -> None:
    if isinstance(machine, KernelEstimator):
        refuse_other_kernels(machine._decision.kernel)
    elif isinstance(machine, BasisRegressor):
        if type(machine.basis_) not in (GaussianBasis, PolynomialBasis):
            raise not_covered(f"a basis that is a {type(machine.basis_).__name__}")
    elif not isinstance(machine, LinearEstimator):
        raise not_covered(f"a {type(machine).__name__}", "Explain any SVM that it holds")


def count_functions(machine: Any) -> int:
    if isinstance(machine, KernelEstimator):
        return len(machine._decision.intercepts)
    return int(machine.coef_.shape[0]) if machine.coef_.ndim == 2 else 1


def work_per_row(machine: Any, background: Matrix) -> int:
    """About how many nanoseconds the values of one row take."""
    n_background, n_features = background.shape
    n_terms = 0
    if isinstance(machine, BasisRegressor):
        n_terms = machine.coef_.shape[-1]
    elif isinstance(machine, KernelEstimator) and not _is_linear(machine._decision):
        n_terms = machine._decision.vectors.shape[0]
    return int(n_features * (n_background * n_terms + 100 * count_functions(machine)))


def values_of(machine: Any, X: Any, background: Any, players: Players) -> tuple[Floats, Floats]:
    """Values of shape (n_rows, n_outputs, n_players), and the mean of f over the background."""
    rows = _checked(machine, X)
    try:
        checked = _checked(machine, background)
    except ValueError as error:
        raise ValueError(f"The background cannot be used. {error}") from None
    game = Game(rows, checked, players, thread_count(machine.n_jobs))
    if isinstance(machine, LinearEstimator):
        values = _linear_values(game, machine.coef_.reshape(-1, rows.shape[1]))
        f = machine._decision_values(background)
    elif isinstance(machine, BasisRegressor):
        values, f = _basis_values(game, machine), machine.predict(background)
    elif isinstance(machine, SVDD):
        values, f = _sphere_values(game, machine), machine.decision_function(background)
    else:
        values, precise = _expansion_values(game, machine._decision), copy.copy(machine._decision)
        precise.in_float64 = True
        f = precise.local_expansion(game.threads).values(checked, game.threads)
    return values, f.reshape(len(f), -1).mean(axis=0)


def _checked(machine: Any, X: Any) -> Matrix:
    if isinstance(machine, KernelEstimator):
        return machine._checked_samples(X, machine._decision.kernel, reset=False)
    return feature_matrix(machine, X, reset=False)


def _is_linear(decision: DecisionFunction) -> bool:
    return isinstance(decision.kernel, Kernel) and decision.kernel.is_linear


def _linear_values(game: Game, coef: Matrix) -> Floats:
    """Feature j has w_j (x_j - its mean in the background)."""
    mean, collecting = game.background.mean(axis=0), game.players.collecting(coef)
    if sp.issparse(game.rows):
        values = (game.rows @ collecting).toarray() - mean @ collecting
    else:  # the difference comes first, so that an offset costs no digits
        values = (game.rows - mean) @ collecting
    return np.asarray(values).reshape(len(values), coef.shape[0], game.players.n_players)


def _expansion_values(game: Game, decision: DecisionFunction) -> Floats:
    """f(x) = K(x, vectors) @ weights + intercepts."""
    if _is_linear(decision):
        return _linear_values(game, decision.coef)
    weights = as_csc(decision.weights, decision.vectors.shape[0])
    terms = kernel_terms(decision.kernel, game.players)
    return add_values(game.zeros(weights), game, terms, decision.vectors, weights, decision.tol)


def _sphere_values(game: Game, sphere: SVDD) -> Floats:
    """f(x) = 2 K(x, vectors) @ a / sum(a) - K(x, x) + a constant."""
    decision, shares = sphere._decision, dense(sphere.dual_coef_)[0] / sphere.dual_coef_.sum()
    values, columns, tol = game.zeros(SUBTRACTED), np.arange(game.rows.shape[1]), decision.tol / 2
    if _is_linear(decision):  # that is -|x - centre|^2, which keeps its digits far from the origin
        distance = Term(1.0, [Part(columns, SQUARED_DIFFERENCE, 1.0, False)], is_sum=True)
        centre = (shares @ decision.vectors)[None]
        return add_values(values, game, [distance], centre, SUBTRACTED, tol)
    terms, origin = kernel_terms(decision.kernel, game.players), np.zeros((1, len(columns)))
    add_values(values, game, terms, decision.vectors, 2 * shares[:, None], tol)
    return add_values(values, game, diagonal_terms(terms), origin, SUBTRACTED, tol)


def _basis_values(game: Game, model: BasisRegressor) -> Floats:
    basis, weights = model.basis_, np.atleast_2d(model.coef_).T
    if isinstance(basis, PolynomialBasis):
        return monomial_values(game, basis, weights)
    terms, tol = kernel_terms(RBF(basis.gamma_), game.players), PREDICTION_TOL * abs(weights).max()
    return add_values(game.zeros(weights), game, terms, basis.centers_, weights, tol)
