"""`QuantileSVR`: regression of one quantile of y, or of several on one kernel."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin.core.arrays import Floats
from widemargin.core.dask_rows import in_memory, persisted
from widemargin.core.public import public
from widemargin.estimators.base import row_wise
from widemargin.estimators.budget import BUDGET_CONSTRAINTS, budget_of
from widemargin.estimators.fitting import NOT_NEGATIVE, POSITIVE
from widemargin.estimators.outputs import has_many_columns
from widemargin.estimators.regressors import TubeRegressor
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.estimators.table import TablePlan
from widemargin.formulations.base import Hyperparameters
from widemargin.formulations.records import QUANTILE_SVR
from widemargin.operators.callable import KernelFunction
from widemargin.operators.sources import KernelSource
from widemargin.training.budget import budgeted_regressor
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel
from widemargin.training.outputs import gathered
from widemargin.training.table import Subset, SubsetTable, solve_table


@public
class QuantileSVR(TubeRegressor):
    """Quantile regression: min |w|^2 / 2 + C sum(max(τ r, (τ - 1) r)), where r = y - f(x).

    That is the pinball loss. About a share τ of the training weight ends up below f.

    Parameters
    ----------
    quantile : float or list of float, default=0.5
        τ, between 0 and 1. A list gives a function for each, and all share one kernel.
    C : float, default=1.0
        The penalty on the loss. A quantile far from 0.5 needs a larger one to follow the data.
    epsilon : float, default=0.0
        The part of each error that costs nothing, as in `SVR`. Above 0 it gives fewer support
        vectors, and moves f towards the median by about as much.

    Attributes
    ----------
    quantiles_ : array
        Only for a list. `dual_coef_` and `intercept_` have an entry for each, in this order.

    The other parameters and attributes are those of `SVR`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SupportVectorMachine._parameter_constraints,
        "quantile": [Real, "array-like"],
        "C": [POSITIVE],
        "epsilon": [NOT_NEGATIVE],
        **BUDGET_CONSTRAINTS,
        "random_state": ["random_state"],
    }
    _formulation = QUANTILE_SVR

    def __init__(
        self,
        *,
        quantile: Any = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.0,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
        budget: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.quantile = quantile
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device
        self.budget = budget
        self.random_state = random_state

    def _targets(self, y: Any, weights: Floats) -> Floats:
        quantiles = _checked_quantiles(self.quantile)
        if np.ndim(self.quantile):
            if has_many_columns(y) or (len(quantiles) > 1 and self.budget is not None):
                raise ValueError(
                    "A list of quantiles takes one column of y, and no budget. Fit a QuantileSVR "
                    "for each quantile."
                )
            self.quantiles_ = quantiles
        if len(quantiles) > 1:
            self.n_outputs_ = len(quantiles)
        return super()._targets(y, weights)

    def _hyperparameters(self) -> Hyperparameters:
        """Of a list, it has the first quantile."""
        first = float(_checked_quantiles(self.quantile)[0])
        return Hyperparameters(C=float(self.C), epsilon=float(self.epsilon), quantile=first)

    def _train(
        self, source: KernelSource, targets: Floats, weights: Floats, context: FitContext
    ) -> KernelModel:
        hyper = self._hyperparameters()
        if budget := budget_of(self, weights):
            return budgeted_regressor(hyper, source, targets, weights, context, budget)
        if not hasattr(self, "n_outputs_"):
            return super()._train(source, targets, weights, context)
        # The quantiles are a path, on which each starts from the solution for the next lower one.
        ascending, positions = np.unique(self.quantiles_, return_inverse=True)
        path = [hyper._replace(quantile=quantile) for quantile in ascending.tolist()]
        subset = Subset(np.arange(len(targets)), targets, weights)
        table = SubsetTable(source, len(targets), [], [subset], QUANTILE_SVR, path)
        solved = solve_table(table, context)
        return gathered([solved.model(at, 0) for at in positions.tolist()], len(targets))

    def _table_plan(self, n_rows: int, n_features: int) -> TablePlan | None:
        return None if np.ndim(self.quantile) else super()._table_plan(n_rows, n_features)

    @row_wise
    def predict(self, X: Any) -> Floats:
        """f(x), within `tol`. For a list of quantiles it has a column for each.

        Those never cross: where the functions do, their values are sorted, which cannot raise the
        total loss.
        """
        f = self._decision_values(X)
        if hasattr(self, "quantiles_"):
            f[:, np.argsort(self.quantiles_)] = np.sort(f, axis=1)
            return f
        return f[:, 0] if f.shape[1] == 1 else f

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D²: the share of the best constant's pinball loss that the model removes.

        R² would favour the mean over the quantile. For a list, this is the mean of their D².
        """
        from sklearn.metrics import d2_pinball_score  # a fit has no need of its import time

        check_is_fitted(self)
        X, y, sample_weight = persisted(X, y, sample_weight)
        (f,), (y, sample_weight) = in_memory(self.predict(X)), in_memory(y, sample_weight)
        is_list = hasattr(self, "quantiles_")
        pairs = zip(self.quantiles_, f.T, strict=True) if is_list else [(self.quantile, f)]
        options = {"sample_weight": sample_weight}
        return float(np.mean([d2_pinball_score(y, own, alpha=at, **options) for at, own in pairs]))


def _checked_quantiles(given: Any) -> Floats:
    quantiles = np.atleast_1d(given)
    is_list = quantiles.ndim == 1 and quantiles.size and quantiles.dtype.kind in "fiu"
    if not (is_list and ((quantiles > 0) & (quantiles < 1)).all()):
        raise ValueError(
            "quantile must be a number between 0 and 1, such as 0.9 for the 90th percentile, or a "
            f"list of such numbers. Got {given!r}."
        )
    return quantiles.astype(np.float64)
