"""`wm-svm-train`."""

import warnings
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from widemargin.app.cli.endings import ending_cleanly
from widemargin.app.libsvm_commands.arguments import (
    QUIET,
    CommandLine,
    Flag,
    choice,
    parse,
    whole_number,
)
from widemargin.app.libsvm_commands.data import read_rows, serial_numbers
from widemargin.app.libsvm_commands.folds import draw_folds
from widemargin.app.libsvm_commands.outputs import (
    LAPLACE_NOTE,
    density_marks,
    laplace_scale,
    predictions,
    regression_scores,
    summary_lines,
)
from widemargin.core.arrays import Floats, Indices
from widemargin.core.atomic import check_outputs
from widemargin.core.certificate import UNKNOWN_CERTIFICATE
from widemargin.core.errors import DataError
from widemargin.core.streams import text_output
from widemargin.saving.libsvm import LIBSVM_TYPES, MAX_CLASSES, libsvm_lines

USAGE = "wm-svm-train [options] training_file [model_file]"
KERNELS = "linear", "poly", "rbf", "sigmoid", "precomputed"
FLAGS = {
    "s": Flag((choice(5),), 0, "type: 0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 SVR, 4 nu-SVR"),
    "t": Flag(
        (choice(5),), 2, "kernel: 0 linear, 1 poly, 2 RBF (default), 3 sigmoid, 4 precomputed"
    ),
    "d": Flag((whole_number,), 3, "degree: of the polynomial kernel (default 3)"),
    "g": Flag((float,), 0.0, "gamma: of the kernel (default 1 over the largest index)"),
    "r": Flag((float,), 0.0, "coef0: of the polynomial and sigmoid kernels (default 0)"),
    "c": Flag((float,), 1.0, "cost: C, for types 0, 3 and 4 (default 1)"),
    "n": Flag((float,), 0.5, "nu: for types 1, 2 and 4 (default 0.5)"),
    "p": Flag((float,), 0.1, "epsilon: half the width of the tube, for type 3 (default 0.1)"),
    "m": Flag((float,), 100.0, "megabytes: for kernel values (default 100)"),
    "e": Flag((float,), 1e-3, "tolerance: the largest KKT violation (default 0.001)"),
    "h": Flag((choice(2),), 1, "shrinking: 0 or 1 (default 1)"),
    "b": Flag((choice(2),), 0, "probabilities: 0 or 1 (default 0)"),
    "w": Flag((float,), None, "factor: -w3 5 multiplies C by 5 for the label 3, for type 0"),
    "v": Flag((whole_number,), None, "folds: cross-validate, and write no model"),
    "q": QUIET,
}
# Our parameter for each flag that is passed on as it is, if the SVM or its kernel has it.
SVM_PARAMETERS = {"c": "C", "n": "nu", "p": "epsilon", "e": "tol", "m": "cache_size"}
KERNEL_PARAMETERS = {"d": "degree", "g": "gamma", "r": "coef0"}
KERNEL_FLAGS = {"poly": "dgr", "rbf": "g", "sigmoid": "gr"}
# The first values of the flag -s.
C_SVC, NU_SVC, ONE_CLASS = range(3)
LAPLACE_FOLDS = 5


def main(arguments: list[str] | None = None) -> None:
    with ending_cleanly():
        line = parse(arguments, USAGE, FLAGS, n_files=range(1, 3))
        data_file, model_file = [*line.files, f"{Path(line.files[0]).name}.model"][:2]
        if line.values["v"] is None:
            check_outputs([model_file], [data_file])
        elif line.values["v"] < 2:
            raise ValueError("-v needs at least 2 folds.")
        rows = read_rows(data_file)
        serials = serial_numbers(rows) if KERNELS[line.values["t"]] == "precomputed" else None
        X = rows.X if serials is None else rows.X[:, serials].toarray()
        trainer = _Trainer(line, X, rows.y, largest_index=rows.X.shape[1] - 1)
        if line.values["v"]:
            trainer.print_cross_validation(line.values["v"])
            return
        svm = trainer.final_model()
        svm.first_index_ = 0
        if serials is not None:
            svm.support_ = serials[svm.support_] - 1
        with text_output(model_file) as file:
            file.writelines(libsvm_lines(svm))


def label_order(y: Floats) -> tuple[Indices, Indices]:
    """The labels in LIBSVM's order, and each row's position among them.

    That is the order in which they first occur, except that +1 always comes before -1.
    """
    if np.abs(y).max() >= 2**31:
        raise DataError(
            "A class label must be a whole number under 2^31. For regression, use -s 3."
        )
    labels, firsts, codes = np.unique(y.astype(np.intp), return_index=True, return_inverse=True)
    if len(labels) > MAX_CLASSES:
        raise DataError(
            f"There are {len(labels):,} labels, and the limit is {MAX_CLASSES:,}. For regression, "
            "use -s 3."
        )
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(firsts)
    return labels[order], np.argsort(order)[codes]


class _Trainer:
    """Fits the SVM of a command line to rows of X, which is K for a precomputed kernel."""

    def __init__(self, line: CommandLine, X: Any, y: Floats, largest_index: int) -> None:
        self._X, self._y, flags = X, y, line.values
        self._type, self._is_quiet, self._has_probabilities = flags["s"], flags["q"], flags["b"]
        self._classifies = self._type in (C_SVC, NU_SVC)
        self._weights = _class_weights(line, y) if self._type == C_SVC else {}
        self._class = list(LIBSVM_TYPES.values())[self._type]
        accepted, kernel = signature(self._class).parameters, KERNELS[flags["t"]]
        used = {letter: name for letter, name in SVM_PARAMETERS.items() if name in accepted}
        used |= {letter: KERNEL_PARAMETERS[letter] for letter in KERNEL_FLAGS.get(kernel, "")}
        parameters = {name: flags[letter] for letter, name in used.items()}
        parameters |= {
            "kernel": kernel,
            "gamma": parameters.get("gamma") or 1 / max(largest_index, 1),
            "shrinking": bool(flags["h"]),
            "probability": bool(flags["b"]),
            "random_state": 0,
        }
        self._parameters = {name: parameters[name] for name in parameters if name in accepted}

    def final_model(self) -> Any:
        sigma = None
        if self._has_probabilities and self._type > ONE_CLASS:
            sigma = laplace_scale(self._y - self._cross_validated(LAPLACE_FOLDS))
            self._say(f"{LAPLACE_NOTE} {sigma:g}")
        svm = self._fit(np.arange(len(self._y)))
        if sigma is not None:
            svm.probA_ = np.array([sigma])
        elif self._has_probabilities and self._type == ONE_CLASS:
            svm.prob_density_marks_ = density_marks(svm.decision_function(self._X))
        return svm

    def print_cross_validation(self, n_folds: int) -> None:
        predicted = self._cross_validated(n_folds)
        if self._type <= ONE_CLASS:
            print(f"Cross Validation Accuracy = {100 * np.mean(predicted == self._y):g}%")
            return
        error, correlation = regression_scores(predicted, self._y)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")

    def _cross_validated(self, n_folds: int) -> Floats:
        """Each row's prediction by the model of the other folds."""
        n_samples = len(self._y)
        if n_samples < 2:
            raise DataError("Cross-validation needs at least 2 rows.")
        is_stratified = self._classifies and n_folds < n_samples
        groups = label_order(self._y)[1] if is_stratified else np.zeros(n_samples, np.intp)
        folds, predicted = draw_folds(groups, min(n_folds, n_samples)), np.empty(n_samples)
        if len(folds) < 2:
            raise DataError("Cross-validation needs a label that occurs at least twice.")
        for number, test in enumerate(folds):
            train = np.concatenate(folds[:number] + folds[number + 1 :])
            by_probability = self._classifies and self._has_probabilities
            X = self._features(test, train)
            predicted[test] = predictions(self._fit(train), X, by_probability)[0]
        return predicted

    def _features(self, rows: Indices, train: Indices) -> Any:
        is_kernel = self._parameters["kernel"] == "precomputed"
        return self._X[np.ix_(rows, train)] if is_kernel else self._X[rows]

    def _fit(self, rows: Indices) -> Any:
        svm, X, y = self._class(**self._parameters), self._features(rows, rows), self._y[rows]
        if not self._classifies:
            svm.fit(X, y)
        else:
            # Our classes are sorted, so numbering them in LIBSVM's order gives its layout.
            labels, codes = label_order(y)
            if len(labels) == 1:
                _set_constant(svm, X)
            else:
                factors = [self._weights.get(label, 1.0) for label in labels.tolist()]
                svm.set_params(class_weight=dict(enumerate(factors))).fit(X, codes)
            svm.classes_ = labels
        if not self._is_quiet:
            self._say("\n".join(summary_lines(svm, X, y)))
        return svm

    def _say(self, text: str) -> None:
        if not self._is_quiet:
            print(text, flush=True)


def _class_weights(line: CommandLine, y: Floats) -> dict[int, float]:
    weights: dict[int, float] = {}
    for label, factor in line.weights:
        weights[label] = weights.get(label, 1.0) * factor
        if label not in np.trunc(y):
            warnings.warn(f"-w{label} had no effect: no row has that label.", stacklevel=1)
    return weights


def _set_constant(svm: Any, X: Any) -> None:
    """For rows of one class, LIBSVM writes a model without support vectors that predicts it."""
    warnings.warn("The training rows have only one class, so the model predicts it.", stacklevel=1)
    svm.support_, svm.support_vectors_, svm.n_support_ = (
        np.empty(0, np.intp),
        X[:0],
        np.zeros(1, int),
    )
    svm.dual_coef_, svm.gamma_, svm.n_features_in_ = np.empty((0, 0)), svm.gamma, X.shape[1]
    svm.intercept_ = svm.n_iter_ = svm.probA_ = svm.probB_ = np.empty(0)
    svm.certificate_ = UNKNOWN_CERTIFICATE
    svm._restore({})
