"""The parameter `probability`, which the kernel classifiers and `LinearSVC` share."""

from typing import Any

from sklearn.exceptions import NotFittedError


def has_probabilities(svm: Any) -> bool:
    """The condition of `available_if`, whose error becomes the cause of the missing attribute."""
    if not svm._calibrates:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def require_sigmoids(svm: Any) -> None:
    if not len(getattr(svm, "probA_", ())):
        raise NotFittedError(
            "predict_proba is not available when fitted with probability=False. Fit again."
        )
