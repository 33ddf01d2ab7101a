"""Fast support vector machines that prove their optimum, with scikit-learn's interface."""

from importlib import import_module

from widemargin.compatibility import make_old_modules_importable
from widemargin.core.requirements import naming_missing_packages

__version__ = "0.2.0"

# The public names, by module. Each is imported on first use, because some need Arrow or Matplotlib.
_NAMES = {
    "app.io.options": "ReadOptions",
    "app.report.boundary": "plot_boundary",
    "app.report.effects": "plot_effects",
    "app.report.page": "write_report",
    "app.report.plots": (
        "plot_calibration plot_confusion plot_importance plot_margins plot_residuals plot_search"
    ),
    "app.workflow.applying": "evaluate predict_file verify_file",
    "app.workflow.converting": "convert_data",
    "app.workflow.dataset": "Dataset read_dataset",
    "app.workflow.facts": "describe",
    "app.workflow.metrics": "Evaluation",
    "app.workflow.model": "TableModel",
    "app.workflow.training": "Training train",
    "core.certificate": "Certificate",
    "core.errors": "DataError ModelFileError NotSeparableError TooLargeError",
    "diagnostics.conditions": "Verification",
    "diagnostics.geometry": "Margins distance margins",
    "diagnostics.proof": "verify",
    "estimators.bases": "GaussianBasis PolynomialBasis",
    "estimators.classifiers": "SVC NuSVC",
    "estimators.least_squares": "BasisRegressor KernelRegressor",
    "estimators.linear": "LinearSVC LinearSVR l1_min_c",
    "estimators.outliers": "SVDD OneClassSVM",
    "estimators.quantiles": "QuantileSVR",
    "estimators.regressors": "SVR NuSVR",
    "explaining.shapley": "ShapleyValues shapley_values",
    "installation": "show_versions",
    "interop.converting": "from_sklearn to_sklearn",
    "interop.patching": "patch_sklearn unpatch_sklearn",
    "kernels.combined": "ColumnKernel KernelProduct KernelSum",
    "saving.files": "load save",
    "search.elimination": "RFE RFECV",
    "search.calibrating": "CalibratedClassifierCV",
    "search.outputs": "MultiOutputClassifier MultiOutputRegressor OneVsRestClassifier",
    "search.resampling": (
        "cross_val_predict cross_val_score cross_validate permutation_test_score validation_curve"
    ),
    "search.searchlights": "searchlight",
    "search.searchcv": "GridSearchCV RandomizedSearchCV SearchCV",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    with naming_missing_packages(f"widemargin.{name}"):
        module = import_module(f"widemargin.{_MODULES[name]}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return __all__.copy()


make_old_modules_importable()
