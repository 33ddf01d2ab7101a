"""The kernel regressors."""

from typing import Any, ClassVar

from sklearn.base import MultiOutputMixin, RegressorMixin

from widemargin.core.arrays import Floats
from widemargin.core.public import public
from widemargin.estimators.base import row_wise
from widemargin.estimators.budget import BUDGET_CONSTRAINTS, budget_of
from widemargin.estimators.fitting import FRACTION, NOT_NEGATIVE, POSITIVE, POSITIVE_OR_INFINITE
from widemargin.estimators.labels import real_targets, target_columns, target_vector
from widemargin.estimators.outputs import has_many_columns
from widemargin.estimators.scoring import ScoreMixin
from widemargin.estimators.subclassing import counts_as_scikit_learns
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.formulations.records import EPSILON_SVR, NU_SVR
from widemargin.operators.callable import KernelFunction
from widemargin.operators.sources import KernelSource
from widemargin.training.budget import budgeted_regressor
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel


class TubeRegressor(ScoreMixin, MultiOutputMixin, RegressorMixin, SupportVectorMachine):  # type: ignore[misc]
    """Regression under the ε-insensitive loss: errors within a tube around f cost nothing."""

    def _targets(self, y: Any, weights: Floats) -> Floats:
        if not has_many_columns(y):
            return real_targets(target_vector(self, y, len(weights)))
        targets = target_columns(self, y, len(weights))
        self.n_outputs_ = targets.shape[1]
        return targets

    @row_wise
    def predict(self, X: Any) -> Floats:
        """f(x), within `tol` of its float64 value. For several targets it has a column for each."""
        f = self._decision_values(X)
        return f[:, 0] if f.shape[1] == 1 else f


@public
@counts_as_scikit_learns
class SVR(TubeRegressor):
    """Support vector regression: min |w|^2 / 2 + C sum(max(0, |y - f(x)| - epsilon)).

    Parameters
    ----------
    C : float, default=1.0
        The penalty on errors outside the tube. `float("inf")` allows none, and raises a ValueError
        where that is impossible.
    epsilon : float, default=0.1
        The half-width of the tube, in the units of y. Several targets have the same C and epsilon,
        so scale them alike.

    The other parameters and the attributes are those of `SVC`, less the ones about classes.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SupportVectorMachine._parameter_constraints,
        "C": [POSITIVE_OR_INFINITE],
        "epsilon": [NOT_NEGATIVE],
        **BUDGET_CONSTRAINTS,
        "random_state": ["random_state"],
    }
    _formulation = EPSILON_SVR
    budget: int | None = None  # these two are for pickles of format 1
    random_state: Any = None

    def __init__(
        self,
        *,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        self.budget = budget
        self.random_state = random_state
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

    def _train(
        self, source: KernelSource, targets: Floats, weights: Floats, context: FitContext
    ) -> KernelModel:
        if not (budget := budget_of(self, weights)):
            return super()._train(source, targets, weights, context)
        return budgeted_regressor(
            self._hyperparameters(), source, targets, weights, context, budget
        )


@public
@counts_as_scikit_learns
class NuSVR(TubeRegressor):
    """Support vector regression that chooses the width of its tube.

    Parameters
    ----------
    nu : float, default=0.5
        At most this fraction of the total weight lies outside the tube, and at least this
        fraction is on support vectors.
    C : float, default=1.0
        The penalty on errors outside the tube.

    The other parameters and the attributes are those of `SVC`, less the ones about classes.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SupportVectorMachine._parameter_constraints,
        "C": [POSITIVE],
        "nu": [FRACTION],
    }
    _formulation = NU_SVR

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device
