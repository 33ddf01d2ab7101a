"""`wm-svm-predict`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.app.cli.endings import ending_cleanly
from widemargin.app.libsvm_commands.arguments import QUIET, Flag, choice, parse
from widemargin.app.libsvm_commands.data import DataFile, read_rows
from widemargin.app.libsvm_commands.outputs import LAPLACE_NOTE, predictions, regression_scores
from widemargin.core.arrays import Floats
from widemargin.core.atomic import check_outputs
from widemargin.core.errors import DataError, ModelFileError
from widemargin.core.streams import ByteStream, TextStream, text_output
from widemargin.estimators.class_order import file_order
from widemargin.saving.files import naming_the_file
from widemargin.saving.libsvm import is_libsvm_model, read_libsvm_model
from widemargin.saving.libsvm_rows import with_n_columns

USAGE = "wm-svm-predict [options] test_file model_file output_file"
FLAGS = {"b": Flag((choice(2),), 0, "probabilities: 0 or 1 (default 0)"), "q": QUIET}
# Values are written with all their digits, so float32 is never enough for them.
VALUE_TOL = 1e-9


def main(arguments: list[str] | None = None) -> None:
    with ending_cleanly():
        flags, _, (data_file, model_file, output) = parse(arguments, USAGE, FLAGS, range(3, 4))
        check_outputs([output], [data_file, model_file])
        rows = read_rows(data_file)
        svm = _read_model(model_file, n_features=rows.X.shape[1])
        notes = _probability_notes(svm, model_file, flags["b"])
        predicted, probabilities = predictions(svm, _features(svm, rows), flags["b"])
        with text_output(output) as file:
            file.writelines(_output_lines(svm, predicted, probabilities))
        if not flags["q"]:
            print(*notes, *_score_lines(svm, predicted, rows.y), sep="\n")


def _read_model(path: str, n_features: int) -> Any:
    with ByteStream(path) as content, naming_the_file(content.name):
        if not is_libsvm_model(content.head):
            raise ModelFileError("is not a LIBSVM model. For others, use `widemargin predict`.")
        svm = read_libsvm_model(TextStream(content, "utf-8"), n_features, first_index=0)
    svm.tol = VALUE_TOL
    svm._restore({})
    return svm


def _features(svm: Any, rows: DataFile) -> Any:
    if svm.kernel != "precomputed":
        return with_n_columns(rows.X, svm.n_features_in_)
    if rows.X.shape[1] - 1 <= svm.support_.max(initial=-1):
        raise DataError(
            f"{rows.file} has kernel values for {rows.X.shape[1] - 1:,} training rows, and the "
            f"model needs that of row {svm.support_.max() + 1:,}."
        )
    return with_n_columns(rows.X[:, 1:], svm.n_features_in_)


def _probability_notes(svm: Any, model_file: str, is_asked: bool) -> list[str]:
    is_able = any(len(getattr(svm, name, ())) for name in ("probA_", "prob_density_marks_"))
    if is_asked and not is_able:
        raise ValueError(f"{model_file} has no probabilities. Train it with -b 1.")
    if is_able and not is_asked:
        return ["Model supports probability estimates, but disabled in prediction."]
    return [f"{LAPLACE_NOTE}{svm.probA_[0]:g}"] if is_asked and is_regressor(svm) else []


def _output_lines(svm: Any, predicted: Floats, probabilities: Floats | None) -> Iterator[str]:
    if probabilities is None:
        yield from (f"{value:.17g}\n" for value in predicted.tolist())
        return
    names = ["label", "normal", "outlier"]
    if is_classifier(svm):
        names = ["labels", *svm.classes_[file_order(svm)]]
    yield " ".join(map(str, names)) + "\n"
    for label, row in zip(predicted.tolist(), probabilities.tolist(), strict=True):
        yield " ".join([f"{label:.17g}", *(f"{p:g}" for p in row)]) + "\n"


def _score_lines(svm: Any, predicted: Floats, y: Floats) -> list[str]:
    if is_regressor(svm):
        error, correlation = regression_scores(predicted, y)
        return [
            f"Mean squared error = {error:g} (regression)",
            f"Squared correlation coefficient = {correlation:g} (regression)",
        ]
    n_right = np.count_nonzero(predicted == y)
    return [f"Accuracy = {n_right / len(y) * 100:g}% ({n_right}/{len(y)}) (classification)"]
