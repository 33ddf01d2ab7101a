"""Makes `isinstance(ours, sklearn.svm.SVC)` true, and likewise for the other SVMs.

That waits until someone imports `sklearn.svm`, which would otherwise add a tenth to the time of a
first fit.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassifierMixin

from widemargin.core.import_hooks import when_imported
from widemargin.core.persistence import Class

# The module that defines scikit-learn's SVMs. `patch_sklearn` leaves it alone.
SVM_MODULE = "sklearn.svm._classes"


def _once_imported(name: str, action: Callable[[Any], object]) -> None:
    """Call `action` with scikit-learn's class of this name, now or when it comes to exist."""
    when_imported(SVM_MODULE, lambda module: action(getattr(module, name)))


def counts_as_scikit_learns(cls: Class) -> Class:
    """Register the class as a virtual subclass of its namesake, so that it inherits nothing."""
    _once_imported(cls.__name__, lambda theirs: theirs.register(cls))
    return cls


class LinearSVCStandIn(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gets scikit-learn's `LinearSVC` as its base, because that takes no virtual subclasses.

    Ours comes before it, with its own `fit`, `predict` and `decision_function`.
    """

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which suits the many zeros of the L1 penalty."""
        import_module(SVM_MODULE).LinearSVC.sparsify(self)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        import_module(SVM_MODULE).LinearSVC.densify(self)
        return self


_once_imported("LinearSVC", lambda theirs: setattr(LinearSVCStandIn, "__bases__", (theirs,)))
