"""Our SVMs: their decision values, labels and probabilities, and the inputs that they need."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

from widemargin.core.arrays import EPS, Floats
from widemargin.diagnostics.functions import dense
from widemargin.estimators.class_order import file_order, pairs_in_order
from widemargin.estimators.outliers import SVDD
from widemargin.interop.onnx_export import voting
from widemargin.interop.onnx_export.graph import Tensor, joined, refusal, refuse_too_many
from widemargin.interop.onnx_export.inputs import COMPUTED, INEXACT, ROUNDOFF, Columns, Probe
from widemargin.interop.onnx_export.kernels import KERNEL_CONVERTERS, squared_norms
from widemargin.interop.onnx_export.outputs import (
    INPUT_SHARE,
    Results,
    Values,
    probability_values,
)
from widemargin.kernels.base import Kernel

# Slopes are measured at about this many rows, for at most this many groups of features.
N_PROBES, N_GROUPS = 64, 64
# Rounding must not reach 0 from the decision values of more than this share of so many new rows.
# That asks more than `tol` does where f is flat near 0.
CHANGED_SHARE, N_NEW_ROWS = 0.002, 1024
# Those decision values are computed to this share of `tol`.
PRECISE_SHARE = 1e-6
# No feature's slope counts as under this share of the steepest. A feature that is constant has
# none at all, and yet a large enough error in it changes every distance.
LEAST_SLOPE_SHARE = 0.1
# Under a kernel that grows with the rows, f may leave its probed range by so many times its length.
HEADROOM = 16
# An imported linear model knows nothing of its features. They are taken to have the first size,
# unless its intercept shows that they may have offsets, which may then be of the second.
USUAL_SIZE, OFFSET_SIZE = 3.0, 1e9
# Offsets of either sign may add up to this many times the intercept that they leave.
CANCELLATION = 4
# The largest rounding error over many rows is under this many times the typical one.
NOISE_MARGIN = 10
# Most steps round exactly as the graph does, so an estimate under this is no cause to refuse.
NOTABLE_NOISE = 1e-4


def linear_classifier(svm: Any, x: Columns) -> Results:
    """An imported model settles ties by the order of the classes in its file."""
    _refuse_one_class(svm)
    f, order = _linear_values(svm, x), file_order(svm)
    if hasattr(svm, "n_outputs_"):
        return _labels(svm, f)
    if f.width == 1:
        winners = ((-f.tensor if order[0] else f.tensor) >= 0).as_numbers()
    else:
        winners = f.tensor.take(order).argmax()
    winners = winners.looked_up(order.astype(np.float64))
    if (r := _sigmoids(svm, f)) is None:
        return Results(f, winners, svm.classes_)
    p = joined([1 - r.tensor, r.tensor]) if f.width == 1 else r.tensor / r.tensor.reduce()
    return Results(f, winners, svm.classes_, probability_values(p, len(order), f.tol))


def _labels(svm: Any, f: Values) -> Results:
    """For a model of an indicator matrix."""
    return Results(f, (f.tensor >= 0).as_numbers(), [0, 1], _sigmoids(svm, f), n_labels=f.width)


def _has_probabilities(svm: Any) -> bool:
    return hasattr(svm, "predict_proba") and bool(len(getattr(svm, "probA_", ())))


def _sigmoids(svm: Any, f: Values) -> Values | None:
    """For each decision function, the probability of its positive side."""
    if not _has_probabilities(svm):
        return None
    return probability_values(voting.sigmoids(f.tensor, svm.probA_, svm.probB_), f.width, f.tol)


def _refuse_one_class(svm: Any) -> None:
    """LIBSVM and LIBLINEAR write such a model for data of one class."""
    if len(svm.classes_) == 1:
        raise refusal(f"this {type(svm).__name__} has one class, and so predicts a constant")


def linear_regressor(svm: Any, x: Columns) -> Results:
    return Results(_linear_values(svm, x))


def _linear_values(svm: Any, x: Columns) -> Values:
    refuse_too_many(int(np.prod(svm.coef_.shape)))
    w, tol = np.atleast_2d(dense(svm.coef_)), float(svm.tol)
    intercept = float(np.abs(svm.intercept_).max())
    sizes = getattr(svm, "_feature_sizes", None)
    may_have_offsets = sizes is None and CANCELLATION * intercept * ROUNDOFF > INPUT_SHARE * tol
    sizes = np.broadcast_to(USUAL_SIZE if sizes is None else sizes, (1, x.width))
    probe = Probe(sizes, np.abs(w).max(axis=0), guessed=np.ones(x.width, bool))
    _error_of_steps(x, probe, tol)
    if may_have_offsets:
        probe = probe._replace(rows=np.full((1, x.width), OFFSET_SIZE))
    _choose_inputs(x, probe, INPUT_SHARE * tol)
    size = intercept + float(np.linalg.norm(w * sizes, axis=1).max())
    return Values(x.values.requiring_finite(svm) @ w.T + svm.intercept_, len(w), size, tol)


def _choose_inputs(x: Columns, probe: Probe, allowance: float) -> float:
    """Return how far rounding the inputs can still move a decision value."""
    x.inputs.used_as_numbers.update(x.sources.tolist())
    return x.inputs.widen(x.rounding(probe), allowance)


def kernel_classifier(svm: Any, x: Columns) -> Results:
    n_classes = len(svm.classes_)
    _refuse_one_class(svm)
    has_labels = hasattr(svm, "n_outputs_")
    if svm.break_ties and svm.decision_function_shape == "ovo" and not has_labels:
        raise refusal("break_ties must be False when decision_function_shape is 'ovo'")
    machine = KernelMachine(svm, x)
    f = machine.values(largest_error=np.quantile(np.abs(machine.at_new_rows()), CHANGED_SHARE))
    if has_labels:
        return _labels(svm, f)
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
    if not _has_probabilities(svm):
        return None
    order = file_order(svm)
    pairs, signs = pairs_in_order(order)
    slopes, offsets = signs * svm._sign * svm.probA_[pairs], signs * svm.probB_[pairs]
    p = voting.probabilities(f.tensor.take(pairs), slopes, offsets, len(order))
    return probability_values(p.take(np.argsort(order)), len(order), f.tol)


def kernel_regressor(svm: Any, x: Columns) -> Results:
    if hasattr(svm, "quantiles_"):
        raise refusal("a QuantileSVR of a list of quantiles sorts them. Export each one alone")
    return Results(KernelMachine(svm, x).values())


def novelty_detector(svm: Any, x: Columns) -> Results:
    """Training rows lie on the boundary, and on discrete data many do. They must stay inliers.

    So a decision value that rounding may have pushed under 0 becomes 0. The inputs are so precise
    that this lifts hardly any new outlier, and none of the training rows', which are all among the
    support vectors.
    """
    machine = KernelMachine(svm, x)
    known, new = (
        np.where(f < 0, -f, np.inf) for f in (machine.exact(machine.vectors), machine.at_new_rows())
    )
    largest_error = min(known.min(), np.quantile(new, CHANGED_SHARE, method="lower")) / 2
    f = machine.values(largest_error)
    is_inlier = f.tensor >= -min(machine.error, largest_error, INPUT_SHARE * f.tol)
    scores = f._replace(tensor=f.tensor.replaced(is_inlier, f.tensor.op("Max", 0.0)))
    return Results(scores, is_inlier.as_numbers(), [-1, 1], is_one_class=True)


class KernelMachine:
    """f(x) of a kernel SVM, with a column for each pair of classes, or for each column of y.

    Attributes
    ----------
    exact : callable
        The model's own f for an array of rows, far within its `tol`.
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
        self.exact, self.error = _precise_function(svm), 0.0

    def at_new_rows(self) -> Floats:
        """f at random points between pairs of support vectors."""
        Z, random = self.vectors, np.random.default_rng(0)
        if not len(Z):
            return np.asarray(self._svm._decision.intercepts)
        parts = []
        for _ in range(N_NEW_ROWS // N_PROBES):
            starts, ends = random.integers(len(Z), size=(2, N_PROBES))
            parts.append(self.exact(_between(Z[starts], Z[ends], random.random(N_PROBES))))
        return np.concatenate(parts)

    def values(self, largest_error: float = np.inf) -> Values:
        """Write f, and choose inputs whose rounding moves it by no more than `largest_error`."""
        x, intercepts = self._x, self._svm._decision.intercepts
        rows = x.values.requiring_finite(self._svm)
        size = self._factor * float(np.abs(intercepts).max())
        if not len(self.vectors):
            return Values(rows.take([0]) * 0 + intercepts, len(intercepts), size, self._tol)
        f = self._linear_form(rows) if self._kernel.is_linear else self._expansion(rows)
        probes = _probe_rows(self.vectors)
        probes = np.abs(probes) if self._kernel.needs_non_negative else probes
        at_probes = self.exact(probes)
        slopes = self._slopes(probes, at_probes)
        probe = Probe(_sample(self.vectors), slopes, guessed=np.zeros(x.width, bool))
        allowance = min(INPUT_SHARE * self._tol, largest_error)
        self.error += _choose_inputs(x, probe, allowance) + _error_of_steps(x, probe, self._tol)
        probed, length = float(np.abs(at_probes).max()), float(np.ptp(at_probes, axis=0).max())
        # Far from every support vector, a local kernel leaves only the intercept.
        size = max(probed + length, size) if self._kernel.is_local else probed + HEADROOM * length
        return Values(f, len(intercepts), size, self._tol)

    def _linear_form(self, rows: Tensor) -> Tensor:
        """w.x + b, or for a sphere R^2 - |x - c|^2, from an origin among the rows."""
        decision, Z = self._svm._decision, self.vectors
        if type(self._svm) is SVDD:
            centre = np.average(Z - Z[0], axis=0, weights=self._coefficients[0])
            squared_radius = -float(self._svm.offset_[0])
            self.error = NOISE_MARGIN * EPS * abs(squared_radius)
            self._refuse_noise(self.error)
            offsets: Tensor = rows - Z[0] - centre
            return squared_radius - offsets.reduce("SumSquare")
        w: Floats = dense(decision.coef)
        rows.graph.holds_per_row(len(w))
        self.error = NOISE_MARGIN * EPS * float((np.abs(w) @ np.abs(Z).max(axis=0)).max())
        self._refuse_noise(self.error)
        f: Tensor = rows @ w.T + decision.intercepts
        return f

    def _expansion(self, rows: Tensor) -> Tensor:
        """The sum of a K(x, z), and b. For a sphere, a multiple of that less K(x, x)."""
        kernel, a = self._kernel, self._factor * self._coefficients
        if kernel.needs_non_negative:
            rows = rows.failing_where(rows < 0, f"The {kernel.name} kernel got a negative value")
        rows.graph.holds_per_row(a.shape[1])
        total = float(np.abs(a).sum(axis=1).max())
        allowance = self._tol / total if total else np.inf
        K = KERNEL_CONVERTERS[type(kernel)](kernel, rows, self.vectors, allowance)
        self._refuse_noise(NOISE_MARGIN * float(np.linalg.norm(a, axis=1).max()) * K.error)
        self.error = NOISE_MARGIN * total * K.error
        f: Tensor = self._weighted(K.values) + self._svm._decision.intercepts
        if type(self._svm) is SVDD:
            f = f * self._factor - (K.diagonal or 1.0)
        return f

    def _refuse_noise(self, error: float) -> None:
        """The estimate errs on the high side, so a fit that proved its optimum overrules it."""
        if not (error <= self._tol or self._svm.certificate_.optimal):
            raise refusal(
                f"even in float64, rounding can move this {type(self._svm).__name__}'s decision "
                f"values by {error:.1g}, which is over its tol. Scale the features, lower C or "
                "raise tol"
            )

    def _weighted(self, K: Tensor) -> Tensor:
        """The sum of a K(x, z) for each pair, from LIBSVM's layout of the coefficients.

        The vectors of class i give a sum against each other class. Pair (i, j) adds two of them.
        """
        a, n_others = self._coefficients, len(self._coefficients)
        if n_others == 1 or hasattr(self._svm, "n_outputs_"):  # a row for each output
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
        if sp.issparse(self._svm.support_vectors_):  # no rounding moves a zero
            signs[probes == 0] = 0
        slopes = np.empty(width)
        for group in range(min(width, N_GROUPS)):
            own, moved = slice(group, None, N_GROUPS), probes.copy()
            moved[:, own] += signs[:, own] * steps[own]
            slopes[own] = np.abs(self.exact(moved) - at_probes).max() / steps[own]
        return np.asarray(np.maximum(slopes, LEAST_SLOPE_SHARE * slopes.max()))


def _error_of_steps(x: Columns, probe: Probe, tol: float) -> float:
    """How far float64's rounding in the steps can move f, even where the inputs are exact."""
    if COMPUTED not in x.sources:
        return 0.0
    error = EPS / ROUNDOFF * float(x.rounding(probe._replace(rows=probe.rows * INEXACT)).sum())
    if not error <= max(tol, NOTABLE_NOISE):
        raise refusal(
            "its steps magnify rounding errors into features, as whitening a component without "
            "any variance does. Keep fewer components"
        )
    return NOISE_MARGIN * error


def _built_in_kernel(svm: Any) -> Kernel:
    kernel = svm._decision.kernel
    if not isinstance(kernel, Kernel):
        kind = "precomputed" if kernel is None else f"a {type(kernel).__name__}"
        raise refusal(f"the kernel of this {type(svm).__name__} is {kind}. Use a built-in one")
    return kernel


def _precise_function(svm: Any) -> Callable[[Floats], Floats]:
    """f(X) of a copy that has a far smaller `tol`, needs no GPU and takes unnamed rows."""
    precise = copy.copy(svm)
    vars(precise).pop("feature_names_in_", None)
    precise.device = None
    precise._decision = copy.copy(svm._decision)
    precise._decision.tol *= PRECISE_SHARE
    is_pairwise = is_classifier(svm) or not hasattr(svm, "decision_function")
    method = precise._decision_values if is_pairwise else precise.decision_function
    return lambda X: np.asarray(method(sp.csr_array(X) if sp.issparse(svm.support_vectors_) else X))


def _sample(Z: Floats) -> Floats:
    """Some of the rows, the shortest, and each feature's least and greatest value."""
    shortest = Z[squared_norms(Z).argmin()]
    return np.vstack([Z[:: len(Z) // N_PROBES + 1], shortest, Z.min(axis=0), Z.max(axis=0)])


def _between(starts: Floats, ends: Floats, shares: Floats) -> Floats:
    return np.asarray(starts + shares[:, None] * (ends - starts))


def _probe_rows(Z: Floats) -> Floats:
    """The rows at which f may be steepest.

    Most lie part of the way from one support vector to another, since f may be flat at them. Some
    lie beyond the longest vectors, as other training rows may. One is the shortest vector: the
    kernels that divide by a row's length jump at 0.
    """
    starts, ends = np.random.default_rng(0).integers(len(Z), size=(2, N_PROBES))
    shares, by_length = np.geomspace(1e-3, 0.5, N_PROBES), np.argsort(-squared_norms(Z))
    beyond = slice(1, None, 4)
    starts[beyond] = np.resize(by_length, N_PROBES // 4)
    shares[beyond] = np.linspace(0, -0.5, N_PROBES // 4)
    starts[0], shares[0] = by_length[-1], 0
    return _between(Z[starts], Z[ends], shares)
