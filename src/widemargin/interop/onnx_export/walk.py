"""The walk through a model's steps, which converts each by its entry in a table."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from widemargin.core.public import standard_class
from widemargin.interop.onnx_export.graph import refusal
from widemargin.interop.onnx_export.inputs import Columns
from widemargin.interop.onnx_export.outputs import Results

# Parameters that change no result, in any step.
NEUTRAL_OPTIONS = "copy memory n_jobs random_state verbose verbose_feature_names_out"


class Step(NamedTuple):
    """How to export one class.

    Attributes
    ----------
    convert : callable
        From the fitted step and its input `Columns`, its output `Columns` or its `Results`. If
        the step `holds` others, it first takes the `Walk`.
    options : str or None
        The parameters that `convert` honours or refuses, or that only the fit reads. A later
        scikit-learn may add one, which must then have its default. None is for our own classes,
        and for those whose parameters only choose a model or some columns.
    """

    convert: Callable[..., Columns | Results]
    options: str | None = None
    holds: bool = False


class Walk:
    """Converts a step, and with that all the steps inside it."""

    def __init__(self, table: Mapping[type, Step]) -> None:
        self._table = table

    def check(self, step: Any) -> Step:
        """Return the step's entry in the table, or refuse its class or one of its options."""
        name, entry = type(step).__name__, self._table.get(standard_class(type(step)))
        if entry is None:
            raise refusal(f"{name} is not among the steps that can be exported")
        known = f"{NEUTRAL_OPTIONS} {entry.options}".split()
        for option in inspect.signature(type(step)).parameters.values() if entry.options else ():
            if option.name not in known and repr(getattr(step, option.name)) != repr(
                option.default
            ):
                raise refusal(f"the option {option.name} of its {name} would be lost")
        return entry

    def converted(self, step: Any, x: Columns) -> Columns | Results:
        if step is None or (isinstance(step, str) and step == "passthrough"):
            return x
        entry = self.check(step)
        return entry.convert(self, step, x) if entry.holds else entry.convert(step, x)

    def transformed(self, step: Any, x: Columns) -> Columns:
        result = self.converted(step, x)
        assert isinstance(result, Columns), "none of the table's predictors has a `transform`"
        return result

    def predicted(self, step: Any, x: Columns) -> Results:
        result = self.converted(step, x)
        if isinstance(result, Columns):
            last = step[-1] if type(step) is Pipeline else step
            raise refusal(f"it ends in {type(last).__name__}, and must end in an SVM")
        return result
