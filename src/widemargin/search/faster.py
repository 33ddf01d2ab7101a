"""How our versions of scikit-learn's searches and wrappers relate to its own classes.

Ours is a subclass with a few methods of its own. Each returns NotImplemented for whatever it cannot
speed up, and scikit-learn's method then runs. `patch_sklearn` lends those same methods to
scikit-learn's class, so they may use nothing of `self` that only the subclass has.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from sklearn import get_config

from widemargin.core.persistence import Class
from widemargin.core.public import public
from widemargin.estimators.table import fits_tables
from widemargin.search.wrappers import innermost

# The names of each of our subclasses' own methods.
OWN_METHODS: dict[type, list[str]] = {}


def faster(cls: Class) -> Class:
    """Make the class public, and have each of its methods fall back on that of its one base."""
    (base,) = cls.__bases__
    OWN_METHODS[cls] = [name for name, value in vars(cls).items() if inspect.isfunction(value)]
    for name in OWN_METHODS[cls]:
        theirs = inspect.getattr_static(base, name)
        if inspect.isfunction(theirs):
            method = _falling_back(vars(cls)[name], theirs, (cls, base))
        else:  # under scikit-learn's `available_if`
            method = copy.copy(theirs)
            method.fn = _falling_back(vars(cls)[name], theirs.fn, (cls, base))
        setattr(cls, name, method)
    return public(cls)


def _falling_back(
    ours: Callable[..., Any], theirs: Callable[..., Any], classes: tuple[type, type]
) -> Callable[..., Any]:
    """Another subclass may override what our method skips, so it always gets theirs."""

    @functools.wraps(theirs)
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        result = ours(self, *arguments, **options) if type(self) in classes else NotImplemented
        return theirs(self, *arguments, **options) if result is NotImplemented else result

    return method


def holds_our_svm(estimator: Any) -> bool:
    """Whether tables can fit this estimator. Metadata routing is left to scikit-learn."""
    return fits_tables(innermost(estimator)[1]) and not get_config()["enable_metadata_routing"]
