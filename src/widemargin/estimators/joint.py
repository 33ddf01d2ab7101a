"""The answers of several fitted SVMs that have one kernel, with each kernel value computed once."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.estimators.kernel_table import answers_from
from widemargin.estimators.svm import SupportVectorMachine
from widemargin.kernels.base import Kernel
from widemargin.kernels.evaluator import weight_matrix
from widemargin.prediction.decision import DecisionFunction
from widemargin.prediction.weights import as_csc

# All decision values are held at once. So an SVM with more class pairs than this predicts alone.
MOST_PAIRS = 45
# By the first SVM's decision function: those of the others, and the joint one if there is any.
_JOINT: WeakKeyDictionary[DecisionFunction, tuple[list[Any], DecisionFunction | None]] = (
    WeakKeyDictionary()
)


def joint_answers(svms: list[Any], method: str, X: Any) -> list[Array] | None:
    """What each SVM's `method` gives for X. None unless they were fitted alike, on one X."""
    if not all(_is_joinable(svm, method) for svm in svms):
        return None
    first, *others = (svm._decision for svm in svms)
    if first not in _JOINT or _JOINT[first][0] != others:
        _JOINT[first] = others, _joint_function(svms)
    if (joint := _JOINT[first][1]) is None:
        return None
    expansion, X, threads = svms[0]._prepare_prediction(X, joint)
    ends = np.cumsum([len(svm.intercept_) for svm in svms])
    by_svm = np.split(expansion.values(X, threads), ends[:-1], axis=1)
    return [
        _answers(svm, method, np.ascontiguousarray(f)) for svm, f in zip(svms, by_svm, strict=True)
    ]


def _is_joinable(svm: Any, method: str) -> bool:
    """It must have one target, few decision values, and nothing of an imported model's."""
    return (
        isinstance(svm, SupportVectorMachine)
        and svm.__sklearn_is_fitted__()
        and svm._formulation.sums_to_zero
        and isinstance(svm._decision.kernel, Kernel)
        and svm.certificate_.status != "unknown"
        and len(svm.intercept_)
        == max(len(svm._labels) * (len(svm._labels) - 1) // 2, 1)
        <= MOST_PAIRS
        and svm._table_plan(1, 1) is not None
        and (method != "predict_proba" or len(svm.probA_) > 0)
    )


def _answers(svm: Any, method: str, f: Floats) -> Array:
    return svm._probabilities(f, 1) if method == "predict_proba" else answers_from(svm, method, f)


def _joint_function(svms: list[Any]) -> DecisionFunction | None:
    """The outputs of all the SVMs, one after the other, over the union of their support vectors."""
    functions, first = [svm._decision for svm in svms], svms[0]._decision
    if any(each.kernel != first.kernel for each in functions):
        return None
    if len({(sp.issparse(each.vectors), each.vectors.shape[1]) for each in functions}) > 1:
        return None
    support = np.concatenate([svm.support_ for svm in svms])
    _, firsts, places = np.unique(support, return_index=True, return_inverse=True)
    ends = np.cumsum([len(svm.support_) for svm in svms])
    by_svm = list(zip(functions, np.split(places, ends[:-1]), strict=True))
    vectors = _union([each.vectors for each in functions], np.sort(firsts), ends)
    vectors = vectors[np.argsort(np.argsort(firsts))]
    if not all(_are_equal(vectors[own], each.vectors) for each, own in by_svm):
        return None  # they were fitted on different rows
    own_weights = sp.block_diag([as_csc(f.weights, f.vectors.shape[0]) for f in functions], "csc")
    weights = _renumbered(own_weights, places, len(firsts))
    intercepts, tol = (
        np.concatenate([f.intercepts for f in functions]),
        min(f.tol for f in functions),
    )
    return DecisionFunction(first.kernel, vectors, weight_matrix(weights), intercepts, tol, True)


def _union(parts: list[Matrix], ascending: Indices, ends: Indices) -> Matrix:
    """These rows of the parts laid one after the other, whose `ends` are given."""
    by_part = np.split(ascending, ascending.searchsorted(ends[:-1]))
    rows = [
        part[own - (end - part.shape[0])]
        for part, own, end in zip(parts, by_part, ends, strict=True)
    ]
    return sp.vstack(rows, "csr") if sp.issparse(rows[0]) else np.concatenate(rows)


def _are_equal(one: Matrix, other: Matrix) -> bool:
    return not (one != other).nnz if sp.issparse(one) else np.array_equal(one, other)


def _renumbered(weights: Any, places: Indices, n_vectors: int) -> Any:
    """A CSC matrix with its row i moved to places[i]."""
    shape = n_vectors, weights.shape[1]
    return sp.csc_array(
        (weights.data, places[weights.indices], weights.indptr), shape
    ).sorted_indices()
