"""Makes `isinstance(ours, sklearn.svm.SVC)` true, and likewise for the other SVMs.

Ours are registered as virtual subclasses, so they inherit nothing. That waits until someone imports
`sklearn.svm`, which would otherwise add a tenth to the time of a first fit.
"""

from importlib import import_module

from wrapt import register_post_import_hook

from widemargin.core.persistence import Class

# The module that defines scikit-learn's SVMs. `patch_sklearn` leaves it alone.
SVM_MODULE = "sklearn.svm._classes"


def counts_as_scikit_learns(cls: Class) -> Class:
    """Register the class with scikit-learn's of the same name."""

    def register(_module: object) -> None:
        # `import_module` waits for another thread that is still importing it.
        getattr(import_module(SVM_MODULE), cls.__name__).register(cls)

    register_post_import_hook(register, SVM_MODULE)
    return cls
