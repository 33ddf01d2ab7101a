"""Fast support vector machines that prove their optimum, with scikit-learn's interface."""

from widemargin.core.certificate import Certificate
from widemargin.core.errors import NotSeparableError
from widemargin.diagnostics.conditions import Verification
from widemargin.diagnostics.geometry import Margins, distance, margins
from widemargin.diagnostics.proof import verify
from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR, NuSVR

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVR",
    "Certificate",
    "Margins",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Verification",
    "distance",
    "margins",
    "verify",
]
