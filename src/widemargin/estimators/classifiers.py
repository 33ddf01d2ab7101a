"""The kernel classifiers."""

from typing import Any, ClassVar

from widemargin.core.arrays import Floats, Indices
from widemargin.core.public import public
from widemargin.estimators.budget import BUDGET_CONSTRAINTS, budget_of
from widemargin.estimators.classifier_base import KernelClassifier
from widemargin.estimators.fitting import FRACTION, POSITIVE_OR_INFINITE
from widemargin.estimators.labels import ClassWeight
from widemargin.estimators.subclassing import counts_as_scikit_learns
from widemargin.formulations.records import C_SVC, NU_SVC
from widemargin.operators.callable import KernelFunction
from widemargin.operators.sources import KernelSource
from widemargin.training.budget import budgeted_classifier
from widemargin.training.calibration import LabelledClasses
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel


@public
@counts_as_scikit_learns
class SVC(KernelClassifier):
    """Support vector classification: min |w|^2 / 2 + C sum(slack), for each pair of classes.

    If y is a label indicator matrix, there is one such problem for each label. A label that no row
    has, or that every row has, gets the constant f = -1 or 1.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on slack. Larger values fit the training data more closely. `float("inf")`
        allows none: it is the hard margin, and raises `NotSeparableError` where there is none.
    kernel : str or callable, default="rbf"
        "linear", "poly", "rbf", "laplacian", "sigmoid", "cosine", "tanimoto", "chi2",
        "intersection" or "precomputed"; a `KernelSum` or `KernelProduct`; or a function of two
        sequences of samples, of any type, that returns their kernel matrix.
    degree : int, default=3
        The power in "poly": (gamma x.z + coef0) ** degree.
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is 1 / (n_features * X.var()), under the sample weights. "auto" is 1 / n_features.
        For "chi2", "scale" is 1 over the mean sum of a row.
    coef0 : float, default=0.0
        The constant in "poly" and "sigmoid".
    shrinking : bool, default=True
        Whether to leave rows far from the margin out of most steps. The optimum is the same.
    probability : bool, default=False
        Whether to calibrate `predict_proba`, by Platt scaling on five folds.
    tol : float, default=1e-3
        The largest KKT violation to accept, in float64 and in the units of `decision_function`.
    cache_size : float or None, default=None
        The cap on all kernel memory, in MB. None is a quarter of the memory, at most 2 GB.
    class_weight : dict, "balanced", list or None, default=None
        Factors on C by class. "balanced" gives each class the same total weight. For an indicator
        matrix, it applies to the classes 0 and 1 of each label; a list has an entry for each label.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most solver steps for each class pair, or column of y. -1 is no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        For more than two classes, whether `decision_function` has a column per class or per pair.
    break_ties : bool, default=False
        Whether `predict` breaks tied votes by the decision values.
    random_state : int, RandomState or None, default=None
        Draws the folds for `probability`, and the rows for `budget`. Nothing else is random.
    n_jobs : int or None, default=None
        Threads for fitting and predicting. None or -1 is every core that this process may use.
        The model does not depend on it.
    max_time : float or None, default=None
        Seconds after which the solver stops, warns and leaves its best model so far.
    warm_start : bool, default=False
        Whether a refit starts from the last solution, if X has the same rows, or those and then
        new ones. Other rows start afresh.
    device : str or None, default=None
        "cuda" or "cuda:N" fits and predicts on a GPU, through PyTorch. "torch-cpu" runs that same
        code without one. None and "cpu" are the usual path.
    budget : int or None, default=None
        The most support vectors. That many rows are drawn, and w is restricted to their span. Time
        then grows only in proportion to the rows. None is the exact fit. y must have one column.

    Attributes
    ----------
    certificate_ : Certificate
        The objectives, the KKT violation and the status of the fit.
    gamma_ : float
        The gamma that was used.
    n_outputs_ : int
        Only for a y of several columns: their number. `classes_` then numbers them, and `support_`
        has the support vectors of them all, each once. `class_weight_`, `coef_` and `dual_coef_`
        have a row for each column. `intercept_`, `n_iter_` and `n_support_` have an entry for each,
        and so have the A and B of P(label) = 1 / (1 + exp(A f + B)), in `probA_` and `probB_`.
    class_order_ : array of int
        Only in a model from LIBSVM's format: `classes_[class_order_]` are the labels in the order
        of the file, which decides tied votes.
    classes_, class_weight_, coef_, dual_coef_, fit_status_, intercept_, n_features_in_, \
feature_names_in_, n_iter_, n_support_, probA_, probB_, shape_fit_, support_, support_vectors_
        As in `sklearn.svm.SVC`, with the same signs and layouts.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        **BUDGET_CONSTRAINTS,
        "C": [POSITIVE_OR_INFINITE],
    }
    _formulation = C_SVC
    budget: int | None = None  # for pickles of format 1

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
        budget: int | None = None,
    ) -> None:
        self.C = C
        self.budget = budget
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device

    def _train(
        self, source: KernelSource, targets: Indices, weights: Floats, context: FitContext
    ) -> KernelModel:
        if not (budget := budget_of(self, weights)):
            return super()._train(source, targets, weights, context)
        classes, calibration = LabelledClasses(targets, self._labels, weights), None
        if self._calibrates:
            calibration = self._calibration(source.duplicate_groups(len(targets)), targets, weights)
        return budgeted_classifier(float(self.C), source, classes, context, calibration, budget)


@public
@counts_as_scikit_learns
class NuSVC(KernelClassifier):
    """Support vector classification with a fraction ν in the place of C.

    Parameters
    ----------
    nu : float, default=0.5
        In each class pair, at most this fraction of the total weight is on rows inside the margin
        or misclassified, and at least this fraction is on support vectors. A row's weight is its
        sample weight times its class's.

    The other parameters and the attributes are those of `SVC`, less `budget`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        "nu": [FRACTION],
    }
    _formulation = NU_SVC

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelFunction = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.warm_start = warm_start
        self.device = device
