"""Least squares on basis functions, in its explicit and its kernel form."""

from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from widemargin.core.arrays import Floats, Matrix
from widemargin.core.dask_rows import in_memory
from widemargin.core.persistence import Persistent
from widemargin.core.progress import convergence, progress_bar
from widemargin.core.public import public
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.core.threads import one_blas_thread
from widemargin.estimators.base import KernelEstimator, row_wise
from widemargin.estimators.bases import GAMMA_CONSTRAINTS, PolynomialBasis, refuse_huge_basis
from widemargin.estimators.fitting import (
    NOT_NEGATIVE,
    POSITIVE,
    RUN_CONSTRAINTS,
    all_or_nothing,
    deadline,
    warn_unless_optimal,
)
from widemargin.estimators.kernel_parameters import KERNEL_CONSTRAINTS
from widemargin.estimators.labels import target_columns
from widemargin.estimators.scoring import ScoreMixin
from widemargin.estimators.validation import basis_values, feature_matrix, sample_weights
from widemargin.kernels.evaluator import weight_matrix
from widemargin.operators.callable import KernelFunction
from widemargin.prediction.decision import DecisionFunction
from widemargin.solvers.ridge.exact import solve_exactly
from widemargin.solvers.ridge.gradient_descent import BatchDescent, StochasticDescent
from widemargin.solvers.ridge.options import RidgeSettings
from widemargin.solvers.ridge.problem import (
    DualForm,
    OutOfTimeError,
    Parametrisation,
    PrimalForm,
    RidgeProblem,
    RidgeSolution,
)
from widemargin.solvers.stopping import NO_STEP_LIMIT

DEFAULT_TOL, DEFAULT_DESCENT_STEPS = 1e-4, 1000
# Predictions are good to this share of the largest target, which takes float64.
PREDICTION_TOL = 1e-10


class LeastSquares(ScoreMixin, MultiOutputMixin, RegressorMixin):  # type: ignore[misc]
    """Ridge regression: the parameters and the choice of solver that its two forms share."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **RUN_CONSTRAINTS,
        "alpha": [NOT_NEGATIVE],
        "solver": [StrOptions({"auto", "batch", "sgd"})],
        "learning_rate": [POSITIVE, None],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
        "tol": [NOT_NEGATIVE, None],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
        "cache_size": [POSITIVE, None],
    }

    def _settings(self) -> RidgeSettings:
        usual = NO_STEP_LIMIT if self.solver == "auto" else DEFAULT_DESCENT_STEPS
        tol = DEFAULT_TOL if self.tol is None else float(self.tol)
        return RidgeSettings(
            tol=tol,
            max_steps=int(self.max_iter or usual),
            deadline=deadline(self.max_time),
            memory=cache_bytes(self.cache_size),
        )

    def _minimise(
        self, form: Parametrisation, y: Floats, weights: Floats, settings: RidgeSettings
    ) -> Floats:
        """θ or β, with a column per target. It sets `n_iter_`, `certificate_` and the like."""
        problem = RidgeProblem(form, y.reshape(len(y), -1), weights, float(self.alpha))
        with progress_bar(type(self).__name__, 1, self.verbose) as report, one_blas_thread():
            settings = replace(settings, report=convergence(report, 0))
            if self.solver == "auto":
                solution = solve_exactly(problem, settings, thread_count(self.n_jobs))
            else:
                solution = self._descend(problem, settings)
        self.n_iter_, self.certificate_ = solution.steps, solution.certificate
        return solution.parameters

    def _descend(self, problem: RidgeProblem, settings: RidgeSettings) -> RidgeSolution:
        try:
            descent = self._descent(problem)
            solution = descent.run(settings, stops_early=self.tol is not None)
        except OutOfTimeError:  # while it was finding a stable rate, or the first gradient
            self.loss_curve_, self.learning_rate_ = [], float(self.learning_rate or np.nan)
            return problem.unstarted()
        self.loss_curve_, self.learning_rate_ = descent.losses, descent.rate
        return solution

    def _descent(self, problem: RidgeProblem) -> BatchDescent:
        if self.solver == "batch":
            return BatchDescent(problem, self.learning_rate)
        random = check_random_state(self.random_state) if self.shuffle else None
        return StochasticDescent(problem, self.learning_rate, random)

    def _warn_unless_optimal(self, settings: RidgeSettings) -> None:
        used = {"tol": settings.tol, "max_iter": settings.max_steps}
        warn_unless_optimal(self, self.certificate_, **used, cure="raise alpha")


@public
class BasisRegressor(LeastSquares, Persistent, BaseEstimator):  # type: ignore[misc]
    """min sum(weight * (y - θ.φ(x))^2) + alpha |θ|^2, with φ built explicitly.

    There is no intercept but what the basis brings.

    Parameters
    ----------
    basis : transformer, callable or None, default=None
        φ: a `PolynomialBasis`, a `GaussianBasis`, any scikit-learn transformer, or a function from
        an array of rows to an array of their values. None is `PolynomialBasis()`.
    solver : {"auto", "batch", "sgd"}, default="auto"
        "auto" finds the exact solution. The others are gradient descent from zero: on all rows at
        once, or on one at a time.
    alpha : float, default=1.0
        The weight of the penalty.
    learning_rate : float or None, default=None
        For "batch" and "sgd". None is a safe rate. One that diverges raises a ValueError.
    max_iter : int or None, default=None
        Steps, or passes over the rows for "sgd". None is 1000, or no limit for "auto".
    tol : float or None, default=None
        The gradient to accept, as a share of that at zero. For `KernelRegressor` under "auto", the
        residual of its linear system, as a share of the target's standard deviation.
        None takes all `max_iter` steps of a descent, and judges any result at 1e-4.
    shuffle : bool, default=True
        Whether "sgd" takes the rows in a new order in each pass.
    random_state : int, RandomState or None, default=None
        For that order.
    cache_size, verbose, n_jobs, max_time
        As in `SVC`.

    Attributes
    ----------
    coef_ : array of shape (n_functions,) or (n_targets, n_functions)
        θ.
    basis_ : transformer
        The fitted basis.
    loss_curve_ : list of float
        For "batch" and "sgd", half the objective after each of the `n_iter_` steps or passes.
    learning_rate_ : float
        For those two, the rate that was used.
    certificate_ : Certificate
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LeastSquares._parameter_constraints,
        "basis": [HasMethods(["fit", "transform"]), callable, None],
    }

    def __init__(
        self,
        basis: Any = None,
        *,
        solver: str = "auto",
        alpha: float = 1.0,
        learning_rate: float | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        shuffle: bool = True,
        random_state: Any = None,
        cache_size: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.basis = basis
        self.solver = solver
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.random_state = random_state
        self.cache_size = cache_size
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.max_time = max_time

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the basis to the rows that have weight, and θ to y: a vector, or columns."""
        with all_or_nothing(self):
            X, y, sample_weight = in_memory(X, y, sample_weight)
            settings, X = self._settings(), feature_matrix(self, X, reset=True)
            weights = sample_weights(sample_weight, X.shape[0])
            y = target_columns(self, y, X.shape[0])
            if not weights.all():
                X, y, weights = (values[weights > 0] for values in (X, y, weights))
            self.basis_ = self._new_basis().fit(X, y)
            theta = self._minimise(PrimalForm(self._values(X)), y, weights, settings)
            self.coef_ = theta.T.copy() if y.ndim == 2 else theta[:, 0]
        self._warn_unless_optimal(settings)
        return self

    def _new_basis(self) -> Any:
        if hasattr(self.basis, "transform"):
            return clone(self.basis, safe=False)
        return FunctionTransformer(self.basis) if self.basis else PolynomialBasis()

    def _values(self, X: Matrix) -> Matrix:
        """φ(X), once its first row has shown that it fits in memory."""
        refuse_huge_basis(1, int(getattr(self.basis_, "n_output_features_", 1)))
        first = basis_values(self.basis_.transform(X[:1]), 1)
        refuse_huge_basis(X.shape[0], first.shape[1], X.shape[0] * max(first.size, 1))
        return basis_values(self.basis_.transform(X), X.shape[0])

    def predict(self, X: Any) -> Floats:
        """θ.φ(x)."""
        check_is_fitted(self)
        X, step = feature_matrix(self, X, reset=False), 2**24 // self.coef_.shape[-1] + 1
        batches = (X[first : first + step] for first in range(0, X.shape[0], step))
        values = (basis_values(self.basis_.transform(rows), rows.shape[0]) for rows in batches)
        return np.concatenate([batch @ self.coef_.T for batch in values])


@public
class KernelRegressor(LeastSquares, KernelEstimator):
    """`BasisRegressor` by the kernel trick: f(x) = sum(β_i K(x, x_i)), and φ is never formed.

    Its solution is that of scikit-learn's `KernelRidge`, which it finds without storing K.

    Parameters
    ----------
    kernel : str or callable, default="rbf"
        As in `SVC`.
    gamma : float, "scale", "auto" or None, default=None
        None and "auto" are 1 / n_features, and "scale" is that over X.var().
    degree : int, default=3
    coef0 : float, default=1.0
        For "poly", these three have the meaning and the defaults of `PolynomialBasis`.
    device : str or None, default=None
        As in `SVC`.

    Attributes
    ----------
    dual_coef_ : array of shape (n_samples,) or (n_samples, n_targets)
        β.
    gamma_ : float

    The other parameters and attributes are those of `BasisRegressor`, less the basis and `coef_`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LeastSquares._parameter_constraints,
        **KERNEL_CONSTRAINTS,
        "gamma": GAMMA_CONSTRAINTS,
    }

    def __init__(
        self,
        kernel: str | KernelFunction = "rbf",
        *,
        solver: str = "auto",
        alpha: float = 1.0,
        gamma: str | float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        learning_rate: float | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        shuffle: bool = True,
        random_state: Any = None,
        cache_size: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.solver = solver
        self.alpha = alpha
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.random_state = random_state
        self.cache_size = cache_size
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit β to y, which may have several columns. X is as for `SVC`."""
        with all_or_nothing(self), self._hold(X, y, sample_weight) as data:
            settings, n_samples = self._settings(), data.shape[0]
            y, sample_weight = data.by_row
            weights = sample_weights(sample_weight, n_samples)
            y = target_columns(self, y, n_samples)
            self._resolve_gamma(data, weights)
            rows = np.flatnonzero(weights)
            operator = data.kernel_source(self._kernel()).uncentred_operator(rows)
            beta = self._minimise(
                DualForm(operator, settings.is_out_of_time), y[rows], weights[rows], settings
            )
            self.dual_coef_ = np.zeros(y.shape)
            self.dual_coef_[rows] = beta.reshape(y[rows].shape)
            tol, intercepts = PREDICTION_TOL * float(np.abs(y).max()), np.zeros(beta.shape[1])
            self._decision = self._decision_function(
                data.take, rows, weight_matrix(sp.csc_array(beta)), intercepts, tol
            )
        self._warn_unless_optimal(settings)
        return self

    @row_wise
    def predict(self, X: Any) -> Floats:
        """f(x), in float64."""
        f = self._decision_values(X)
        return f if self.dual_coef_.ndim == 2 else f[:, 0]

    def _extras(self) -> dict[str, Any]:
        """`expansion` is the weighted rows, their β, and the error allowed in a prediction."""
        if not hasattr(self, "_decision"):
            return {}
        decision = self._decision
        expansion = decision.vectors, decision.dense_weights(), decision.tol
        return {**super()._extras(), "expansion": expansion}

    def _restore(self, extras: dict[str, Any]) -> None:
        if self.__sklearn_is_fitted__():
            vectors, beta, tol = extras["expansion"]
            kernel, intercepts = self._kernel(extras.get("fitted_with")), np.zeros(beta.shape[1])
            self._decision = DecisionFunction(
                kernel,
                vectors,
                weight_matrix(sp.csc_array(beta)),
                intercepts,
                float(tol),
                weights_sum_to_zero=False,
            )
