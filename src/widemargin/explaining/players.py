"""Which of the caller's columns each feature comes from, through a pipeline's steps."""

import copy
import re
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import FeatureUnion, Pipeline

from widemargin.core.arrays import Indices, Matrix
from widemargin.interop.parts import selected_positions

# Each output of these depends on one input, and has that input's name within its own.
COLUMN_WISE = (
    impute.MissingIndicator,
    impute.SimpleImputer,
    preprocessing.Binarizer,
    preprocessing.KBinsDiscretizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.SplineTransformer,
    preprocessing.StandardScaler,
    preprocessing.TargetEncoder,
)


class Players(NamedTuple):
    """`of_feature` has the player of each feature. A player may have none."""

    of_feature: Indices
    n_players: int

    def collecting(self, weights: Matrix) -> Matrix:
        """The matrix that sums weighted features by output and player.

        From `weights` of shape (n_outputs, n_features), it has (n_features, n_outputs * n_players).
        """
        weights = sp.coo_array(weights)
        outputs, features = (each.astype(np.intp) for each in weights.coords)
        places = features, outputs * self.n_players + self.of_feature[features]
        shape = weights.shape[1], weights.shape[0] * self.n_players
        return sp.csr_array((weights.data, places), shape)


def not_covered(what: str, other_way: str = "") -> ValueError:
    other_way = f"{other_way}; or for an estimate" if other_way else "For an estimate"
    return ValueError(
        f"There are no exact Shapley values for {what}. {other_way}, use "
        "shap.KernelExplainer(model.decision_function, background)(X), with model.predict in a "
        "regression."
    )


def sources_after(step: Any, sources: Indices) -> Indices:
    """The player of each output of a fitted step, given that of each of its inputs."""
    if step is None or isinstance(step, str):
        return sources[:0] if step == "drop" else sources
    if hasattr(step, "_source_columns"):
        return np.asarray(sources[step._source_columns()])
    if isinstance(step, Pipeline):
        for _, each in step.steps:
            sources = sources_after(each, sources)
        return sources
    if isinstance(step, FeatureUnion):
        return np.concatenate([sources_after(each, sources) for _, each in step.transformer_list])
    if isinstance(step, ColumnTransformer):
        return np.concatenate([_of_branch(step, sources, *each) for each in step.transformers_])
    if isinstance(step, SelectorMixin):
        return np.asarray(sources[step.get_support()])
    if type(step) is preprocessing.FunctionTransformer and _is_elementwise(step.func):
        return sources
    if type(step) in COLUMN_WISE:
        return np.asarray(sources[_inputs_by_name(step)])
    raise not_covered(
        f"the columns before a {type(step).__name__}, which may mix them",
        "Explain the steps after it, on its outputs",
    )


def _of_branch(step: Any, sources: Indices, name: str, branch: Any, selection: Any) -> Indices:
    """Any transformer of a single player keeps to it, as a vectoriser of one text column does."""
    outputs = step.output_indices_[name]
    if outputs.stop == outputs.start:
        return sources[:0]
    own = sources[selected_positions(step, selection)]
    if (own == own[0]).all():
        return np.full(outputs.stop - outputs.start, own[0], np.intp)
    return sources_after(branch, own)


def _is_elementwise(function: Any) -> bool:
    return function is None or (isinstance(function, np.ufunc) and not function.signature)


def _inputs_by_name(step: Any) -> Indices:
    """Name the inputs by their numbers, and find those in the names of the outputs."""
    step = copy.copy(step)
    vars(step).pop("feature_names_in_", None)
    if hasattr(step, "feature_name_combiner"):
        step.feature_name_combiner = "concat"
    names = step.get_feature_names_out([f"<{k}>" for k in range(step.n_features_in_)])
    return np.array([int(re.findall(r"<(\d+)>", name)[0]) for name in names], np.intp)
