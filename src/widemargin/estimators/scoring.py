"""The `score` of every classifier and regressor."""

from typing import Any

from sklearn.base import is_classifier

from widemargin.core.dask_rows import in_memory, persisted


class ScoreMixin:
    """Goes before scikit-learn's mixin, whose `score` would compute a lazy X and y apart."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier's `predict`, or the R² of a regressor's."""
        from sklearn.metrics import accuracy_score, r2_score  # a fit has no need of its import time

        X, y, sample_weight = persisted(X, y, sample_weight)
        (predictions,) = in_memory(self.predict(X))  # type: ignore[attr-defined]
        y, sample_weight = in_memory(y, sample_weight)
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, predictions, sample_weight=sample_weight))
