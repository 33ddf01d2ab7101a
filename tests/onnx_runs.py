"""Exports a model, runs it in onnxruntime, and compares that with the model itself."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_regressor

import widemargin as wm
from tests.truth import dense

onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")
DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}


class Export:
    """A model's file, which must be valid ONNX. `types` has each input's and output's."""

    def __init__(self, model):
        with tempfile.TemporaryDirectory() as folder:
            wm.save(model, Path(folder) / "m.onnx", format="onnx")
            self.file = (Path(folder) / "m.onnx").read_bytes()
        onnx.checker.check_model(self.file, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(self.file, options)
        self.inputs = {each.name: DTYPES[each.type] for each in self.session.get_inputs()}

    def run(self, rows):
        if not isinstance(rows, pd.DataFrame):
            return self.session.run(None, {"X": dense(rows).astype(self.inputs["X"])})
        feed = {}
        for name, dtype in self.inputs.items():
            column = rows[[name]].astype(object).fillna("") if dtype is object else rows[[name]]
            feed[name] = column.to_numpy(dtype)
        return self.session.run(None, feed)


def assert_same_answers(model, rows, tol=1e-3):
    """The model gets the rows as they are, and the export gets them in its inputs' types."""
    export = Export(model)
    first, *others = export.run(rows)
    if is_regressor(model):
        expected = model.predict(rows)
        np.testing.assert_allclose(first, expected.reshape(len(first), -1), rtol=0, atol=tol)
        return export
    expected = model.predict(rows)
    assert first.reshape(expected.shape).tolist() == expected.tolist()
    (scores,) = others
    method = model.predict_proba if hasattr(model, "predict_proba") else model.decision_function
    expected = method(rows)
    found = scores[:, -1] if expected.ndim == 1 else scores
    np.testing.assert_allclose(found, expected, rtol=0, atol=tol)
    return export
