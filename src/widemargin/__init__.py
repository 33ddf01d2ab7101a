"""Fast support vector machines that prove their optimum, with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin.compatibility import make_old_modules_importable
from widemargin.core.certificate import Certificate
from widemargin.core.errors import DataError, ModelFileError, NotSeparableError, TooLargeError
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

if TYPE_CHECKING:
    from widemargin.app.io.options import ReadOptions
    from widemargin.app.report.boundary import plot_boundary
    from widemargin.app.report.page import write_report
    from widemargin.app.report.plots import (
        plot_calibration,
        plot_confusion,
        plot_importance,
        plot_margins,
        plot_residuals,
        plot_search,
    )
    from widemargin.app.workflow.applying import evaluate, predict_file, verify_file
    from widemargin.app.workflow.converting import convert_data
    from widemargin.app.workflow.dataset import Dataset, read_dataset
    from widemargin.app.workflow.description import describe
    from widemargin.app.workflow.metrics import Evaluation
    from widemargin.app.workflow.model import TableModel
    from widemargin.app.workflow.training import Training, train
    from widemargin.saving.files import load, save

# These need Arrow or Matplotlib, which take long to import, so each is loaded on first use.
_LAZY = {
    "app.io.options": "ReadOptions",
    "app.report.boundary": "plot_boundary",
    "app.report.page": "write_report",
    "app.report.plots": (
        "plot_calibration plot_confusion plot_importance plot_margins plot_residuals plot_search"
    ),
    "saving.files": "load save",
    "app.workflow.applying": "evaluate predict_file verify_file",
    "app.workflow.converting": "convert_data",
    "app.workflow.dataset": "Dataset read_dataset",
    "app.workflow.description": "describe",
    "app.workflow.metrics": "Evaluation",
    "app.workflow.model": "TableModel",
    "app.workflow.training": "Training train",
}

make_old_modules_importable()

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVR",
    "BasisRegressor",
    "Certificate",
    "DataError",
    "Dataset",
    "Evaluation",
    "GaussianBasis",
    "KernelRegressor",
    "LinearSVC",
    "LinearSVR",
    "Margins",
    "ModelFileError",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PolynomialBasis",
    "ReadOptions",
    "SearchCV",
    "TableModel",
    "TooLargeError",
    "Training",
    "Verification",
    "convert_data",
    "describe",
    "distance",
    "evaluate",
    "l1_min_c",
    "load",
    "margins",
    "plot_boundary",
    "plot_calibration",
    "plot_confusion",
    "plot_importance",
    "plot_margins",
    "plot_residuals",
    "plot_search",
    "predict_file",
    "read_dataset",
    "save",
    "train",
    "verify",
    "verify_file",
    "write_report",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names.split():
            return getattr(import_module(f"widemargin.{module}"), name)
    raise AttributeError(f"module 'widemargin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
