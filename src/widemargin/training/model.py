"""What training returns: the binary models of a fit, gathered as LIBSVM stores them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.certificate import Certificate, merge_certificates
from widemargin.formulations.base import BinaryModel


@dataclass(frozen=True)
class KernelModel:
    """A fitted kernel SVM. Its outputs are its class pairs, or its one function.

    Attributes
    ----------
    support : array of shape (n_support_vectors,)
        Rows of the caller's X, sorted by class.
    n_support : array of shape (n_classes,)
    dual_coef : array of shape (n_classes - 1, n_support_vectors)
        See `prediction.weights.weights_by_output`. Without classes it has one row.
    intercepts, squared_norms, steps : arrays of shape (n_outputs,)
    origin : array of shape (n_features,), or empty
        For the linear kernel, the intercepts are those of x - origin.
    sigmoids : array of shape (n_outputs, 2)
    """

    support: Indices
    n_support: Indices
    dual_coef: Floats
    intercepts: Floats
    squared_norms: Floats
    steps: Indices
    certificate: Certificate
    origin: Floats
    sigmoids: Floats

    @classmethod
    def of(
        cls,
        outputs: Sequence[BinaryModel],
        support: Indices,
        n_support: Indices,
        dual_coef: Floats,
        origin: Floats,
    ) -> "KernelModel":
        return cls(
            support,
            n_support,
            dual_coef,
            intercepts=np.array([output.intercept for output in outputs]),
            squared_norms=np.array([output.squared_norm for output in outputs]),
            steps=np.array([output.steps for output in outputs]),
            certificate=merge_certificates([output.certificate for output in outputs]),
            origin=origin,
            sigmoids=np.array([output.sigmoid for output in outputs]),
        )
