# The public names, for type checkers and editors. `__init__.py` imports each on first use.

from .app.io.options import ReadOptions
from .app.report.boundary import plot_boundary
from .app.report.effects import plot_effects
from .app.report.page import write_report
from .app.report.plots import (
    plot_calibration,
    plot_confusion,
    plot_importance,
    plot_margins,
    plot_residuals,
    plot_search,
)
from .app.workflow.applying import evaluate, predict_file, verify_file
from .app.workflow.converting import convert_data
from .app.workflow.dataset import Dataset, read_dataset
from .app.workflow.facts import describe
from .app.workflow.metrics import Evaluation
from .app.workflow.model import TableModel
from .app.workflow.training import Training, train
from .core.certificate import Certificate
from .core.errors import DataError, ModelFileError, NotSeparableError, TooLargeError
from .diagnostics.conditions import Verification
from .diagnostics.geometry import Margins, distance, margins
from .diagnostics.proof import verify
from .estimators.bases import GaussianBasis, PolynomialBasis
from .estimators.classifiers import SVC, NuSVC
from .estimators.least_squares import BasisRegressor, KernelRegressor
from .estimators.linear import LinearSVC, LinearSVR, l1_min_c
from .estimators.outliers import SVDD, OneClassSVM
from .estimators.quantiles import QuantileSVR
from .estimators.regressors import SVR, NuSVR
from .explaining.shapley import ShapleyValues, shapley_values
from .installation import show_versions
from .interop.converting import from_sklearn, to_sklearn
from .interop.patching import patch_sklearn, unpatch_sklearn
from .kernels.combined import ColumnKernel, KernelProduct, KernelSum
from .saving.files import load, save
from .search.calibrating import CalibratedClassifierCV
from .search.elimination import RFE, RFECV
from .search.outputs import MultiOutputClassifier, MultiOutputRegressor, OneVsRestClassifier
from .search.resampling import (
    cross_val_predict,
    cross_val_score,
    cross_validate,
    permutation_test_score,
    validation_curve,
)
from .search.searchcv import GridSearchCV, RandomizedSearchCV, SearchCV
from .search.searchlights import searchlight

__version__: str
__all__ = [
    "RFE",
    "RFECV",
    "SVC",
    "SVDD",
    "SVR",
    "BasisRegressor",
    "CalibratedClassifierCV",
    "Certificate",
    "ColumnKernel",
    "DataError",
    "Dataset",
    "Evaluation",
    "GaussianBasis",
    "GridSearchCV",
    "KernelProduct",
    "KernelRegressor",
    "KernelSum",
    "LinearSVC",
    "LinearSVR",
    "Margins",
    "ModelFileError",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "OneVsRestClassifier",
    "PolynomialBasis",
    "QuantileSVR",
    "RandomizedSearchCV",
    "ReadOptions",
    "SearchCV",
    "ShapleyValues",
    "TableModel",
    "TooLargeError",
    "Training",
    "Verification",
    "convert_data",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "describe",
    "distance",
    "evaluate",
    "from_sklearn",
    "l1_min_c",
    "load",
    "margins",
    "patch_sklearn",
    "permutation_test_score",
    "plot_boundary",
    "plot_calibration",
    "plot_confusion",
    "plot_effects",
    "plot_importance",
    "plot_margins",
    "plot_residuals",
    "plot_search",
    "predict_file",
    "read_dataset",
    "save",
    "searchlight",
    "shapley_values",
    "show_versions",
    "to_sklearn",
    "train",
    "unpatch_sklearn",
    "validation_curve",
    "verify",
    "verify_file",
    "write_report",
]
