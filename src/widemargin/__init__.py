"""Fast support vector machines that prove their optimum, with scikit-learn's interface."""

from widemargin.core.certificate import Certificate
from widemargin.estimators.classifiers import SVC

__version__ = "0.1.0"
__all__ = ["SVC", "Certificate"]
