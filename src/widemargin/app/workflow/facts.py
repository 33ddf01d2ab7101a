"""`describe`, for a `TableModel` or for any SVM that can be taken as one."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.app.workflow.description import facts_of
from widemargin.app.workflow.model import TableModel
from widemargin.core.public import public
from widemargin.interop.parts import is_scikit_learns_svm


@public
def describe(model: Any) -> dict[str, Any]:
    """Return a fitted model's parameters, columns, certificate and scores, as a dict for JSON.

    The model is a `TableModel`, or an SVM, ours or scikit-learn's, alone or in a pipeline.
    """
    return facts_of(_as_table(model))


def _as_table(model: Any) -> TableModel:
    if isinstance(model, TableModel):
        return model
    model = getattr(model, "best_estimator_", model)
    svm = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(svm, BaseEstimator):
        check_is_fitted(svm)
    is_svm = hasattr(svm, "certificate_") or is_scikit_learns_svm(svm)
    if not (is_svm and hasattr(model, "n_features_in_")):
        raise ValueError(
            "Only an SVM can be described, alone or at the end of a pipeline that takes numbers. "
            f"Take the SVM out of this {type(model).__name__}, and describe it from Python."
        )
    return TableModel.around(model)
