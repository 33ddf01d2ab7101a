"""A kernel SVM's attributes, for a library that sums a_j K(x, z_j) term by term in float64."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import EPS
from widemargin.prediction.decision import DecisionFunction
from widemargin.prediction.weights import as_csc


def parameters_of_fit(svm: Any) -> dict[str, Any]:
    """The parameters, with those of the fit in the place of any that `set_params` changed since."""
    return dict(svm.get_params(deep=False) | svm._extras().get("fitted_with", {}))


def exported_attributes(svm: Any) -> dict[str, Any]:
    """The parameters that the model was fitted with, and its fitted attributes.

    With the linear kernel on rows far from the origin, the terms a_j x.z_j are so much larger than
    their sum that LIBSVM and scikit-learn would lose it to rounding. Each output's w then takes the
    place of its support vectors.
    """
    attributes: dict[str, Any] = vars(svm) | parameters_of_fit(svm)
    if attributes["kernel"] == "linear" and _rounding_error(svm._decision) > svm._decision.tol:
        return attributes | _with_w_as_support_vectors(svm)
    return attributes


def _rounding_error(decision: DecisionFunction) -> float:
    """An estimate for the plain sum, on a row as large as the largest support vector."""
    vectors, n_vectors = decision.vectors, decision.vectors.shape[0]
    squared_norms = (vectors * vectors).sum(axis=1)
    total_weights = abs(as_csc(decision.weights, n_vectors)).sum(axis=0)
    largest_sum = squared_norms.max(initial=0) * total_weights.max(initial=0)
    return float(EPS * np.sqrt(n_vectors) * largest_sum)


def _with_w_as_support_vectors(svm: Any) -> dict[str, Any]:
    """The w of the pair (i, j) is a vector of class i, with the coefficient 1 against class j."""
    w, n_rows = svm._decision.coef, svm.dual_coef_.shape[0]
    first, second = np.triu_indices(n_rows + 1, 1)
    dual_coef = np.zeros((n_rows, len(first)))
    dual_coef[second - 1, np.arange(len(first))] = 1
    return {
        "support_": np.arange(len(first), dtype=np.int32),
        "support_vectors_": sp.csr_matrix(w) if sp.issparse(w) else w.copy(),
        "n_support_": np.bincount(first, minlength=len(svm.n_support_)).astype(np.int32),
        "dual_coef_": dual_coef,
    }
