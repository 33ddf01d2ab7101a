"""Fast support vector machines that prove their optimum, with scikit-learn's interface."""

from widemargin.core.certificate import Certificate
from widemargin.core.errors import NotSeparableError, TooLargeError
from widemargin.diagnostics.conditions import Verification
from widemargin.diagnostics.geometry import Margins, distance, margins
from widemargin.diagnostics.proof import verify
from widemargin.estimators.bases import GaussianBasis, PolynomialBasis
from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.least_squares import BasisRegressor, KernelRegressor
from widemargin.estimators.linear import LinearSVC, LinearSVR, l1_min_c
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR
from widemargin.search.searchcv import SearchCV

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVR",
    "BasisRegressor",
    "Certificate",
    "GaussianBasis",
    "KernelRegressor",
    "LinearSVC",
    "LinearSVR",
    "Margins",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PolynomialBasis",
    "SearchCV",
    "TooLargeError",
    "Verification",
    "distance",
    "l1_min_c",
    "margins",
    "verify",
]
