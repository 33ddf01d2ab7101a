"""`shapley_values`: how much each column moves a row's decision value or prediction."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin.core.arrays import Array, Floats
from widemargin.core.dask_rows import in_memory
from widemargin.core.errors import TooLargeError
from widemargin.core.public import public
from widemargin.core.resources import total_memory
from widemargin.core.text import listed
from widemargin.explaining.functions import count_functions, refuse_unexplainable, values_of
from widemargin.explaining.players import Players, not_covered, sources_after
from widemargin.interop.converting import from_sklearn
from widemargin.interop.parts import is_scikit_learns_svm
from widemargin.search.stacking import LINEAR_SCALERS

# A result may take this share of the memory. It is held about twice while it is made.
MEMORY_SHARE = 0.25
# A target's scaler is read off its inverse at 0 and here, so that an offset costs no digits.
FAR = 2.0**40


@public
@dataclass(frozen=True)
class ShapleyValues:
    """The result of `shapley_values`. `shap.Explanation(**vars(result))` is ready for shap's plots.

    Attributes
    ----------
    values : array of shape (n_rows, n_columns), or (n_rows, n_columns, n_outputs)
        A row's values add up to its f(x), less its base value.
    base_values : array of shape (n_rows,), or (n_rows, n_outputs)
        The mean of f over the background, which is the same in every row.
    data : array of shape (n_rows, n_columns)
        The rows that were explained.
    feature_names : list of str
    output_names : list of str, or None for one output
    """

    values: Floats
    base_values: Floats
    data: Array
    feature_names: list[str]
    output_names: list[str] | None = None


@public
def shapley_values(model: Any, X: Any, background: Any = None) -> ShapleyValues:
    """Explain the decision values of each row of X, or a regression's predictions.

    A column's value is what it adds to f on average, over all the orders in which the columns can
    be changed from a background row's to this row's. That is what `shap.KernelExplainer` estimates.
    Here each value is within the model's `tol`, and so is their sum.

    Parameters
    ----------
    model : estimator or TableModel
        An SVM with the linear, "rbf", "laplacian", "chi2" or "intersection" kernel, or sums and
        products of those; a linear SVM; or a least-squares model. It may be in a search, or in a
        pipeline whose steps treat each column on its own. A kernel classifier of several classes
        has an output for each pair, as under `decision_function_shape="ovo"`. There f > 0 speaks
        for the first class.
    X, background
        Rows as the model's `predict` takes them. The background stands for ordinary rows, such as
        100 drawn from the training rows. The time grows in proportion to both. A model from `train`
        has a background of its own, and also takes a `Dataset`.
    """
    if hasattr(model, "_shapley_values"):
        result: ShapleyValues = model._shapley_values(X, background)
        return result
    if background is None:
        raise ValueError("shapley_values needs a background, such as 100 of the training rows.")
    X, background = (_as_table(in_memory(each)[0]) for each in (X, background))
    _refuse_other_columns(X, background)
    explainer = Explainer(model, X.shape[1])
    values, base = explainer.explain(explainer.features(X), explainer.features(background))
    names = list(map(str, getattr(X, "columns", ()))) or [f"x{k}" for k in range(X.shape[1])]
    data = X.toarray() if sp.issparse(X) else np.asarray(X)
    return in_shaps_shapes(values, base, data, names, explainer.output_names())


def in_shaps_shapes(
    values: Floats, base: Floats, data: Array, names: list[str], output_names: list[str]
) -> ShapleyValues:
    """From the results of `Explainer.explain`."""
    bases = np.tile(base, (len(values), 1))
    if len(base) == 1:
        return ShapleyValues(values[:, 0], bases[:, 0], data, names)
    return ShapleyValues(values.transpose(0, 2, 1), bases, data, names, output_names)


def _as_table(rows: Any) -> Any:
    return rows if hasattr(rows, "shape") else np.asarray(rows)


def _refuse_other_columns(X: Any, background: Any) -> None:
    for name, rows in ("X", X), ("The background", background):
        if len(rows.shape) != 2 or not rows.shape[0]:
            raise ValueError(
                f"{name} has shape {rows.shape}, and must be a table of one row or more. For row i "
                "alone, pass X[i : i + 1]."
            )
    if X.shape[1] != background.shape[1]:
        raise ValueError(
            f"X has {X.shape[1]} columns and the background has {background.shape[1]}. Give both "
            "as the model's predict takes them."
        )
    names, others = (list(getattr(each, "columns", ())) for each in (X, background))
    if differing := [name for name, other in zip(names, others, strict=False) if name != other]:
        raise ValueError(
            f"The background has other columns where X has {listed(differing)}. Give both the "
            "same columns, in the same order."
        )


class Explainer:
    """Takes a fitted model of `n_columns` apart, or raises ValueError if it cannot be explained.

    Attributes
    ----------
    machine : estimator
        The innermost one, whose f is explained.
    """

    def __init__(self, model: Any, n_columns: int) -> None:
        self._steps: list[Any] = []
        # The model gives shift + factor * f.
        self._shift, self._factor = np.zeros(1), np.ones(1)
        expected = getattr(model, "n_features_in_", n_columns)
        while (inner := self._unwrapped(model)) is not None:
            model = inner
        self.machine = from_sklearn(model) if is_scikit_learns_svm(model) else model
        refuse_unexplainable(self.machine)
        if n_columns != expected:
            raise ValueError(f"X has {n_columns} columns, and the model takes {expected}.")
        self._refuse_too_many(1, n_columns)
        sources = np.arange(n_columns)
        for step in self._steps:
            sources = sources_after(step, sources)
        self._players = Players(sources, n_columns)

    def _unwrapped(self, model: Any) -> Any:
        """The estimator that this one holds, or None. What it does around that is kept."""
        if isinstance(model, Pipeline):  # imbalanced-learn's samplers act only in a fit
            self._steps += [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
            return model.steps[-1][1]
        if hasattr(model, "fit"):
            check_is_fitted(model)
        if isinstance(model, RFE):
            self._steps.append(model)
            return model.estimator_
        if isinstance(model, TransformedTargetRegressor):
            self._undo_scaling(model.transformer_)
            return model.regressor_
        return getattr(model, "best_estimator_", None)

    def _undo_scaling(self, scaler: Any) -> None:
        if type(scaler) not in LINEAR_SCALERS:
            raise not_covered(
                f"a target that is transformed by a {type(scaler).__name__}",
                "Explain its regressor_, in the transformed units",
            )
        ends = np.outer([0, FAR], np.ones(scaler.n_features_in_))
        shift, far = np.asarray(scaler.inverse_transform(ends))
        self._shift = self._shift + self._factor * shift
        self._factor = self._factor * (far - shift) / FAR

    def features(self, X: Any) -> Any:
        """The rows as the innermost estimator gets them."""
        for step in self._steps:
            X = step.transform(X)
        return X

    def explain(self, rows: Any, background: Any) -> tuple[Floats, Floats]:
        """From `features`: values of shape (n_rows, n_outputs, n_columns), and the base values."""
        self._refuse_too_many(rows.shape[0], self._players.n_players)
        values, base = values_of(self.machine, rows, background, self._players)
        values *= self._factor[:, None]
        return values, self._shift + self._factor * base

    def output_names(self, labels: list[str] | None = None) -> list[str]:
        """`labels` has other names for the classes."""
        machine = self.machine
        if hasattr(machine, "quantiles_"):
            return [f"quantile {quantile:g}" for quantile in machine.quantiles_]
        if hasattr(machine, "n_outputs_") or not hasattr(machine, "classes_"):
            return [f"y{k}" for k in range(count_functions(machine))]
        labels = labels or list(map(str, machine.classes_.tolist()))
        if hasattr(machine, "support_"):
            return [f"{first} vs {second}" for first, second in combinations(labels, 2)]
        return labels

    def _refuse_too_many(self, n_rows: int, n_columns: int) -> None:
        n_outputs = count_functions(self.machine)
        if (needed := 8 * n_rows * n_columns * n_outputs) > MEMORY_SHARE * total_memory():
            raise TooLargeError(
                f"Shapley values for {n_rows:,} × {n_columns:,} cells and {n_outputs:,} outputs "
                f"take {needed / 2**30:.3g} GB, which is over a quarter of the memory. Explain "
                "fewer rows at a time."
            )
