"""Our SVMs: their decision values, labels and probabilities, and the inputs that they need."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from widemargin.core.arrays import EPS, Floats
from widemargin.core.resources import thread_count
from widemargin.diagnostics.functions import dense
from widemargin.estimators.class_order import file_order, pairs_in_order
from widemargin.estimators.outliers import SVDD
from widemargin.interop.onnx_export import voting
from widemargin.interop.onnx_export.graph import Tensor, joined, refusal, refuse_too_many
from widemargin.interop.onnx_export.inputs import ROUNDOFF, Columns, Probe
from widemargin.interop.onnx_export.kernels import KERNEL_CONVERTERS, KernelValues
from widemargin.interop.onnx_export.outputs import (
    INPUT_SHARE,
    Results,
    Values,
    probability_values,
)
from widemargin.kernels.base import Kernel

# Slopes are measured at about this many rows, for at most this many groups of features.
N_PROBES, N_GROUPS = 64, 64
# No feature's slope counts as under this share of the steepest. A feature that is constant has
# none at all, and yet a large enough error in it changes every distance.
LEAST_SLOPE_SHARE = 0.1
# New rows may have decision values this many times as large as those that were seen.
HEADROOM = 2
# A linear model keeps no rows. Its features are taken to have the first size, unless its
# intercept shows that they may have offsets, which may then be of the second.
USUAL_SIZE, OFFSET_SIZE = 3.0, 1e9
# Offsets of either sign may add up to this many times the intercept that they leave.
CANCELLATION = 4


def linear_classifier(svm: Any, x: Columns) -> Results:
    f = _linear_values(svm, x)
    winners = (f.tensor >= 0).as_numbers() if f.width == 1 else f.tensor.argmax()
    return Results(f, winners, svm.classes_)


def linear_regressor(svm: Any, x: Columns) -> Results:
    return Results(_linear_values(svm, x))


def _linear_values(svm: Any, x: Columns) -> Values:
    refuse_too_many(int(np.prod(svm.coef_.shape)))
    w, tol = np.atleast_2d(dense(svm.coef_)), float(svm.tol)
    intercept = float(np.abs(svm.intercept_).max())
    has_offsets = CANCELLATION * intercept * ROUNDOFF > INPUT_SHARE * tol
    rows = np.full((1, x.width), OFFSET_SIZE if has_offsets else USUAL_SIZE)
    _choose_inputs(x, Probe(rows, np.abs(w).max(axis=0), np.ones(x.width, bool)), INPUT_SHARE * tol)
    size = intercept + USUAL_SIZE * float(np.linalg.norm(w, axis=1).max())
    return Values(x.values.requiring_finite(svm) @ w.T + svm.intercept_, len(w), size, tol)


def _choose_inputs(x: Columns, probe: Probe, allowance: float) -> float:
    """Return how far rounding the inputs can still move a decision value."""
    x.inputs.used_as_numbers.update(x.sources.tolist())
    return x.inputs.widen(x.rounding(probe), allowance)


def kernel_classifier(svm: Any, x: Columns) -> Results:
    n_classes = len(svm.classes_)
    if n_classes == 1:
        raise refusal(f"this {type(svm).__name__} has one class, and so predicts a constant")
    if svm.break_ties and svm.decision_function_shape == "ovo":
        raise refusal("break_ties must be False when decision_function_shape is 'ovo'")
    f = KernelMachine(svm, x).values()
    values, winners = f, _most_voted(svm, f.tensor)
    if n_classes > 2:
        scores = voting.one_vs_rest(voting.votes(f.tensor >= 0, n_classes), f.tensor, n_classes)
        winners = scores.argmax() if svm.break_ties else winners
        if svm.decision_function_shape == "ovr":
            values = Values(scores, n_classes, n_classes, f.tol)
    return Results(values, winners, svm.classes_, _probabilities(svm, f), n_classes == 2)


def _most_voted(svm: Any, f: Tensor) -> Tensor:
    """An imported model votes in its file's order, where f = 0 is for a pair's second class."""
    order = file_order(svm)
    pairs, signs = pairs_in_order(order)
    f = f.take(pairs) * signs
    if len(order) == 2:
        winners = (f >= 0).as_numbers()
    else:
        first_wins = f > 0 if hasattr(svm, "class_order_") else f >= 0
        winners = voting.votes(first_wins, len(order)).argmax()
    return winners.looked_up(order.astype(np.float64))


def _probabilities(svm: Any, f: Values) -> Values | None:
    """They too are coupled in the order of an imported model's file."""
    if not (hasattr(svm, "predict_proba") and len(svm.probA_)):
        return None
    order = file_order(svm)
    pairs, signs = pairs_in_order(order)
    slopes, offsets = signs * svm._sign * svm.probA_[pairs], signs * svm.probB_[pairs]
    p = voting.probabilities(f.tensor.take(pairs), slopes, offsets, len(order))
    return probability_values(p.take(np.argsort(order)), len(order), f.tol)


def kernel_regressor(svm: Any, x: Columns) -> Results:
    return Results(KernelMachine(svm, x).values())


def novelty_detector(svm: Any, x: Columns) -> Results:
    """Training rows lie on the boundary, and on discrete data many do. They must stay inliers.

    So a decision value that rounding may have pushed under 0 becomes 0. Each outlier among the
    training rows is a support vector, and the inputs are so precise that none of them is lifted.
    """
    machine = KernelMachine(svm, x)
    at_vectors = machine.exact(machine.vectors)
    clearance = -float(at_vectors.max(where=at_vectors < 0, initial=-np.inf))
    f = machine.values(largest_error=clearance / 2)
    is_inlier = f.tensor >= -min(machine.error, clearance / 2)
    scores = f._replace(tensor=f.tensor.replaced(is_inlier, f.tensor.op("Max", 0.0)))
    return Results(scores, is_inlier.as_numbers(), [-1, 1], is_one_class=True)


class KernelMachine:
    """f(x) of a kernel SVM, with a column for each pair of classes.

    Attributes
    ----------
    exact : callable
        The model's own f for an array of rows, in float64.
    error : float
        After `values`, how far the graph's f may be from that, with the rounding of its inputs.
    """

    def __init__(self, svm: Any, x: Columns) -> None:
        self._svm, self._x, self._kernel = svm, x, _built_in_kernel(svm)
        refuse_too_many(int(np.prod(svm.support_vectors_.shape)))
        self.vectors = dense(svm.support_vectors_).reshape(-1, x.width)
        self._coefficients: Floats = dense(svm.dual_coef_)
        # SVDD's f is this multiple of its expansion, less K(x, x). Its `tol` is the expansion's.
        self._factor = 2 / float(self._coefficients.sum()) if type(svm) is SVDD else 1.0
        self._tol = svm._decision.tol * min(self._factor, 1.0)
        self.exact, self.error = _in_float64(svm), 0.0

    def values(self, largest_error: float = np.inf) -> Values:
        x, intercepts = self._x, self._svm._decision.intercepts
        rows = x.values.requiring_finite(self._svm)
        size = self._factor * float(np.abs(intercepts).max())
        if not len(self.vectors):
            return Values(rows.take([0]) * 0 + intercepts, len(intercepts), size, self._tol)
        f = self._expansion(rows)
        probes = _probe_rows(self.vectors)
        at_probes = self.exact(probes)
        slopes = self._slopes(probes, at_probes)
        probe = Probe(_sample(self.vectors), slopes, np.zeros(x.width, bool))
        self.error += _choose_inputs(x, probe, min(INPUT_SHARE * self._tol, largest_error))
        # Far from every support vector, a local kernel leaves only the intercept.
        size = max(HEADROOM * float(np.abs(at_probes).max()), size * self._kernel.is_local)
        return Values(f, len(intercepts), size, self._tol)

    def _expansion(self, rows: Tensor) -> Tensor:
        svm, kernel = self._svm, self._kernel
        intercepts: Floats = svm._decision.intercepts
        if kernel.needs_non_negative:
            rows = rows.failing_where(rows < 0, f"The {kernel.name} kernel got a negative value")
        if kernel.is_linear:
            w: Floats = dense(svm._decision.coef)
            rows.graph.holds_per_row(len(w))
            largest = float((np.abs(w) @ np.abs(self.vectors).max(axis=0)).max())
            K = KernelValues(rows @ w.T, rows.reduce("SumSquare"), EPS * largest)
            f, self.error = K.values + intercepts, self._factor * K.error
        else:
            a = self._coefficients
            total = self._factor * float(np.abs(a).sum(axis=1).max())
            rows.graph.holds_per_row(a.shape[1])
            allowance = self._tol / total if total else np.inf
            K = KERNEL_CONVERTERS[type(kernel)](kernel, rows, self.vectors, allowance)
            f, self.error = self._weighted(K.values) + intercepts, total * K.error
            self._refuse_noise(self._factor * float(np.linalg.norm(a, axis=1).max()) * K.error)
        return f * self._factor - (K.diagonal or 1.0) if type(svm) is SVDD else f

    def _refuse_noise(self, likely_error: float) -> None:
        if not likely_error <= self._tol:
            raise refusal(
                f"even in float64, rounding moves this {type(self._svm).__name__}'s decision "
                f"values by about {likely_error:.1g}, which is over its tol. Scale the features, "
                "lower C or raise tol"
            )

    def _weighted(self, K: Tensor) -> Tensor:
        """The sum of a K(x, z) for each pair, from LIBSVM's layout of the coefficients.

        The vectors of class i give a sum against each other class. Pair (i, j) adds two of them.
        """
        a, n_others = self._coefficients, len(self._coefficients)
        if n_others == 1:
            return K @ a.T
        ends, parts = np.cumsum(self._svm.n_support_).tolist(), []
        for start, end in zip([0, *ends[:-1]], ends, strict=True):
            own = a[:, start:end].T if end > start else np.zeros((1, n_others))
            start = min(start, ends[-1] - 1)  # a class without vectors gives zeros
            parts.append(K.op("Slice", [start], [start + len(own)], [1]) @ own)
        sums, (i, j) = joined(parts), np.triu_indices(n_others + 1, 1)
        return sums.take(i * n_others + j - 1) + sums.take(j * n_others + i)

    def _slopes(self, probes: Floats, at_probes: Floats) -> Floats:
        """The largest |df / dx| for each feature, by steps of the size of float32's rounding.

        Many features move in groups, with random signs, and each is charged its group's change.
        """
        if self._kernel.is_linear and type(self._svm) is not SVDD:
            return np.asarray(np.abs(dense(self._svm._decision.coef)).max(axis=0))
        sizes, width = np.abs(self.vectors).max(axis=0), probes.shape[1]
        steps = ROUNDOFF * np.where(sizes > 0, sizes, sizes.max() or 1.0)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], probes.shape)
        signs[probes < steps] = 1.0 if self._kernel.needs_non_negative else signs[probes < steps]
        slopes = np.empty(width)
        for group in range(min(width, N_GROUPS)):
            own, moved = slice(group, None, N_GROUPS), probes.copy()
            moved[:, own] += signs[:, own] * steps[own]
            slopes[own] = np.abs(self.exact(moved) - at_probes).max() / steps[own]
        return np.asarray(np.maximum(slopes, LEAST_SLOPE_SHARE * slopes.max()))


def _built_in_kernel(svm: Any) -> Kernel:
    kernel = svm._decision.kernel
    if not isinstance(kernel, Kernel):
        kind = (
            "a precomputed kernel" if kernel is None else f"a {type(kernel).__name__} for a kernel"
        )
        raise refusal(f"this {type(svm).__name__} has {kind}. Use one of the built-in kernels")
    return kernel


def _in_float64(svm: Any) -> Callable[[Floats], Floats]:
    """f(X) of a copy that never takes a lower precision, needs no GPU and takes unnamed rows."""
    precise = copy.copy(svm)
    vars(precise).pop("feature_names_in_", None)
    precise.device, precise.n_jobs = None, thread_count(svm.n_jobs)
    precise._decision = copy.copy(svm._decision)
    precise._decision.in_float64 = True
    is_pairwise = is_classifier(svm) or not hasattr(svm, "decision_function")
    method = precise._decision_values if is_pairwise else precise.decision_function
    return lambda X: np.asarray(method(sp.csr_array(X) if sp.issparse(svm.support_vectors_) else X))


def _sample(Z: Floats) -> Floats:
    """Some of the rows, and each feature's least and greatest value."""
    return np.vstack([Z[:: len(Z) // N_PROBES + 1], Z.min(axis=0), Z.max(axis=0)])


def _probe_rows(Z: Floats) -> Floats:
    """Points from the support vectors part of the way to others, since f may be flat at them.

    A quarter start from the longest vectors, where a polynomial is steepest.
    """
    starts, ends = np.random.default_rng(0).integers(len(Z), size=(2, N_PROBES))
    longest = np.argsort(-np.einsum("ij,ij->i", Z, Z))[: N_PROBES // 4]
    starts[: len(longest)] = longest
    shares = np.geomspace(1e-3, 0.5, N_PROBES)[:, None]
    return np.asarray((1 - shares) * Z[starts] + shares * Z[ends])
