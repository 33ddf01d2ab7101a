"""A fitted model as an ONNX graph of standard operators, which computes in float64.

graph         writes operators, loops and the file
inputs        `Columns`, which flow between steps, and the choice of each input's type
outputs       `Results`, which a predictor gives, and the outputs that are made of them
steps         the table of the steps that may be exported
walk          converts a step, and the steps inside it, by that table
transformers  scalers, projections, selectors, and the steps that join columns
categories    the imputer and the encoders, which also take text
kernels       the built-in kernels
svms          our estimators, and how far rounding can move their decision values
voting        from the decision values of class pairs to labels and probabilities
holders       scikit-learn's estimators that hold others
"""

from importlib.util import find_spec
from typing import Any


def onnx_bytes(model: Any) -> bytes:
    """Return the model's ONNX file, or raise a ModelFileError that names what it cannot hold.

    An object that wraps an estimator returns its own file from `_onnx_export()`.
    """
    if find_spec("onnx") is None:
        raise ImportError("This needs onnx. Install it with: pip install 'widemargin[onnx]'")
    from widemargin.interop.onnx_export.steps import estimator_file

    return bytes(model._onnx_export()) if hasattr(model, "_onnx_export") else estimator_file(model)
