"""The exception classes that the package raises besides Python's and scikit-learn's."""

from typing import Any

from widemargin.core.arrays import Floats
from widemargin.core.public import public


@public
class NotSeparableError(ValueError):
    """No hard margin exists: the convex hulls of two classes meet in the kernel's feature space.

    Attributes
    ----------
    weights : array of shape (n_samples,)
        The evidence. The weights are not negative and sum to 1 over each of the two classes, and
        the two weighted means coincide. No boundary can have that point on both of its sides.
    classes : tuple
        The labels of the two classes.
    distance : float
        The distance between the two means, which is under 1e-7 of the data's radius.
    column : int or None
        For a label indicator matrix, the column of y that has those classes.
    """

    def __init__(
        self, weights: Floats, classes: tuple[Any, Any], distance: float, column: int | None = None
    ) -> None:
        super().__init__(weights, classes, distance, column)
        self.weights, self.classes, self.distance, self.column = weights, classes, distance, column

    def __str__(self) -> str:
        rows = self.weights.nonzero()[0].tolist()
        shown = ", ".join(map(str, rows[:8])) + (", ..." if len(rows) > 8 else "")
        where = "" if self.column is None else f"Column {self.column} of y: "
        return (
            f"{where}Classes {self.classes[0]!r} and {self.classes[1]!r} are not separable with "
            f"this kernel, so no hard margin exists: weighted means of their rows ({shown}) "
            "coincide. Use a finite C, such as C=1. This error's `weights` has the evidence."
        )


@public
class TooLargeError(MemoryError, ValueError):
    """The work would not fit in memory, and was refused before it began."""


@public
class DataError(ValueError):
    """A data file cannot be read as it is. The message names the place, the cause and the cure."""


@public
class ModelFileError(ValueError):
    """A model file is damaged, too large or too new; or a model cannot be written in a format."""
