"""A model of many outputs as scikit-learn has it: a holder with an SVM for each column of y."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.preprocessing import LabelBinarizer

from widemargin.diagnostics.functions import dense, take_rows
from widemargin.estimators.outputs import ABSENT_PRESENT


def as_holder(svm: Any, convert: Callable[[Any], Any]) -> Any:
    """`convert` turns one of our SVMs of a single output into scikit-learn's."""
    members = [convert(_of_output(svm, output)) for output in range(svm.n_outputs_)]
    holder = (OneVsRestClassifier if is_classifier(svm) else MultiOutputRegressor)(
        clone(members[0])
    )
    holder.estimators_ = members
    if is_classifier(svm):
        holder.label_binarizer_ = LabelBinarizer().fit(np.eye(2, len(members), dtype=int))
        holder.classes_ = holder.label_binarizer_.classes_
    for name in {"n_features_in_", "feature_names_in_"} & set(vars(svm)):
        setattr(holder, name, getattr(members[0], name))
    return holder


def _of_output(svm: Any, output: int) -> Any:
    """The model that a fit of this column alone gives. Its certificate stays that of them all."""
    state, extras = svm._saved_attributes(), svm._extras()
    del state["n_outputs_"]
    state["intercept_"] = svm.intercept_[[output]]
    if is_classifier(svm):
        state |= {"classes_": ABSENT_PRESENT, "class_weight_": svm.class_weight_[output]}
        if isinstance(svm.class_weight, list):
            state["class_weight"] = svm.class_weight[output]
    if hasattr(svm, "support_"):
        _keep_kernel_output(svm, output, state, extras)
    else:
        state["coef_"], extras = svm.coef_[[output] if is_classifier(svm) else output], {}
    part = object.__new__(type(svm))
    vars(part).update(state)
    part._restore(extras)
    return part


def _keep_kernel_output(
    svm: Any, output: int, state: dict[str, Any], extras: dict[str, Any]
) -> None:
    """LIBSVM's layout has the support vectors sorted by class, and a sigmoid of the first class."""
    a = dense(svm.dual_coef_[[output]])
    sides = [a < 0, a > 0] if is_classifier(svm) else [a != 0]
    if not a.any():  # scikit-learn refuses a kernel function's matrix without any column
        sides[0][:, :1] = True
    own = np.concatenate([np.flatnonzero(side) for side in sides])
    state |= {
        "support_": svm.support_[own],
        "n_support_": np.array([side.sum() for side in sides], np.int32),
        "dual_coef_": a[:, own],
        "n_iter_": svm.n_iter_[[output]] if is_classifier(svm) else int(svm.n_iter_[output]),
    }
    if sp.issparse(svm.support_vectors_) or svm.support_vectors_.size:
        state["support_vectors_"] = svm.support_vectors_[own]
    if len(getattr(svm, "probA_", ())):
        state |= {"probA_": svm.probA_[[output]], "probB_": -svm.probB_[[output]]}
    if "samples" in extras:
        extras["samples"] = take_rows(extras["samples"], own)
