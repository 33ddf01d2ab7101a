"""The file's inputs, and the matrix of float64 `Columns` that flows from them through the steps.

An input of numbers is float32 unless rounding it could move an answer too far. The SVM at the end
knows how fast its answer changes with each of its features, and its support vectors show their
sizes. It sends that back through the steps as a `Probe`, and gets the error from each input.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.core.text import quoted
from widemargin.interop.onnx_export.graph import (
    DOUBLE,
    FLOAT,
    STRING,
    Graph,
    Port,
    Tensor,
    joined,
    refusal,
    refuse_too_many,
)

# Rounding to float32 moves a number by at most this share of itself.
ROUNDOFF = 2.0**-24
# This factor keeps a round number from passing for data that float32 holds exactly.
INEXACT = 1 + ROUNDOFF / math.pi
FLOAT32 = np.finfo(np.float32)
# A step's inverse gives a value back to within this share of its column's size.
INVERSE_ERROR = 1e-13
# A sum of independent rounding errors stays under this many times their root sum of squares.
MOST_DEVIATIONS = 4
# Words travel as numbers from this one up, far from any number that marks a missing value.
FIRST_WORD_CODE = 2.0**50
UNKNOWN_WORD = FIRST_WORD_CODE - 1
COMPUTED = -1


class Probe(NamedTuple):
    """What the later steps know about some columns.

    Attributes
    ----------
    rows : array of shape (n_rows, width)
        Values like those of the training data, the largest ones among them.
    slopes : array of shape (width,)
        The most that a decision value changes for a unit of each column. It is infinite where a
        step compares the column with the values in `rows`.
    guessed : array of shape (width,)
        Where `rows` is only a guess, which a step that has seen the data should replace.
    """

    rows: Floats
    slopes: Floats
    guessed: Mask

    @property
    def sizes(self) -> Floats:
        return np.asarray(np.abs(self.rows).max(axis=0))

    def part(self, columns: Any) -> "Probe":
        return Probe(self.rows[:, columns], self.slopes[columns], self.guessed[columns])

    def knowing(self, centres: Any, radii: Any) -> "Probe":
        """With centres ± radii in the place of each guess."""
        largest = (np.abs(centres) + radii) * INEXACT
        return Probe(np.where(self.guessed, largest, self.rows), self.slopes, self.guessed & False)


@dataclass(frozen=True)
class Columns:
    """A float64 matrix in the graph, with a row for each row of the inputs.

    `sources` has the input column that each of these still equals, or COMPUTED. `rounding(probe)`
    gives, for each input column, how far rounding it to float32 can move a decision value.
    """

    inputs: "Inputs"
    values: Tensor
    sources: Indices
    rounding: Callable[[Probe], Floats]

    def __post_init__(self) -> None:
        self.inputs.graph.holds_per_row(self.width)

    @property
    def width(self) -> int:
        return len(self.sources)

    def computed(
        self, values: Tensor, back: Callable[[Probe], Probe], width: int | None = None
    ) -> "Columns":
        """The result of a step. `back` turns a probe of that result into one of these columns."""
        self.inputs.used_as_numbers.update(self.sources.tolist())
        sources = np.full(self.width if width is None else width, COMPUTED)
        return Columns(self.inputs, values, sources, lambda probe: self.rounding(back(probe)))

    def take(self, positions: Any) -> "Columns":
        """The columns at these positions, which may repeat."""
        positions = np.asarray(positions, np.intp)

        def rounding(probe: Probe) -> Floats:
            rows, guessed = np.zeros((len(probe.rows), self.width)), np.zeros(self.width, bool)
            rows[:, positions], guessed[positions] = probe.rows, probe.guessed
            slopes = np.bincount(positions, probe.slopes, self.width).astype(np.float64)
            return self.rounding(Probe(rows, slopes, guessed))

        return Columns(self.inputs, self.values.take(positions), self.sources[positions], rounding)

    def indicators(self, values: Tensor, width: int) -> "Columns":
        """A result that rounding does not move. See `compared_with`."""
        no_errors = np.zeros(self.inputs.width)
        return Columns(self.inputs, values, np.full(width, COMPUTED), lambda probe: no_errors)

    def compared_with(self, numbers: Sequence[float]) -> None:
        """A step compares these columns with these numbers, so rounding must not change them."""
        if len(numbers):
            rows = np.repeat(np.array(numbers, np.float64)[:, None], self.width, axis=1)
            probe = Probe(rows, np.full(self.width, np.inf), np.zeros(self.width, bool))
            self.inputs.widen(self.rounding(probe), 0.0)


def side_by_side(parts: Sequence[Columns]) -> Columns:
    parts = [part for part in parts if part.width]
    ends = np.cumsum([part.width for part in parts])

    def rounding(probe: Probe) -> Floats:
        spans = (slice(end - part.width, end) for part, end in zip(parts, ends, strict=True))
        errors = (part.rounding(probe.part(span)) for part, span in zip(parts, spans, strict=True))
        return np.asarray(sum(errors))

    sources = np.concatenate([part.sources for part in parts])
    return Columns(parts[0].inputs, joined([part.values for part in parts]), sources, rounding)


class Inputs:
    """An input of shape (rows, 1) for each name, or without names one matrix, "X".

    Attributes
    ----------
    columns : Columns
        All of them side by side, for the first step.
    decoders : dict
        For a column that the caller reads as text: the function from its strings to numbers.
    words : dict
        For each column, the strings that a step knows. A column with any is an input of text.
    blanks : dict
        For each column, which of "NaN", "None" and "''" a step knows. All travel as NaN.
    """

    def __init__(self, names: Sequence[str], width: int) -> None:
        if "" in names or len(set(names)) < len(names):
            raise refusal("each column needs a name of its own")
        refuse_too_many(width)
        self.names, self.width = list(names) or ["X"], width
        self.graph = Graph(self.names)
        self.columns = Columns(self, self.graph.placeholder(), np.arange(width), _rounding_errors)
        self.decoders: dict[int, Callable[[Tensor], Tensor]] = {}
        self.words, self.blanks = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
        self.used_as_numbers: set[int] = set()
        self._has_names, self._is_double = bool(names), np.zeros(width, bool)
        self._codes: dict[str, float] = {}

    def code(self, value: Any, source: int) -> float:
        """The number that stands for a value which a step knows, in this input column."""
        if is_blank(value):
            self.blanks[source].add(blank_name(value))
            return math.nan
        if isinstance(value, str):
            if source == COMPUTED or not self._has_names:
                raise refusal("its categories of text need named columns. Fit it on a data frame")
            self.words[source].add(value)
            return self._codes.setdefault(value, FIRST_WORD_CODE + len(self._codes))
        if not isinstance(value, int | float | np.number | np.bool_) or float(value) != value:
            raise refusal(f"the category {value!r} is neither text nor a float64")
        return float(value)

    def widen(self, errors: Floats, allowance: float) -> float:
        """Make the worst inputs float64 until the rest are within the allowance. Return theirs."""
        errors = np.where(self._is_double, 0.0, errors)
        errors[list(self.decoders)] = 0.0
        order = np.argsort(errors, kind="stable")
        with np.errstate(over="ignore"):
            likely = MOST_DEVIATIONS * np.sqrt(np.cumsum(errors[order] ** 2))
            totals = np.minimum(np.cumsum(errors[order]), likely)
        n_single = int(np.count_nonzero(totals <= allowance))
        if not self._has_names and n_single < self.width:
            n_single = 0
        self._is_double[order[n_single:]] = True
        return float(totals[n_single - 1]) if n_single else 0.0

    def read(self) -> tuple[list[Port], Tensor]:
        """Declare the inputs, once every step is known. Also return them as one matrix."""
        ports, parts = [], []
        for at, name in enumerate(self.names):
            given, decoder = Tensor(self.graph, name), self.decoders.get(at)
            if decoder or self.words[at]:
                element, numbers = STRING, decoder(given) if decoder else self._decoded(given, at)
            else:
                element, numbers = DOUBLE if self._is_double[at] else FLOAT, given.as_numbers()
            ports.append(Port(given, element, [None, 1 if self._has_names else self.width]))
            parts.append(numbers)
        return ports, joined(parts)

    def _decoded(self, text: Tensor, at: int) -> Tensor:
        name = quoted(self.names[at])
        if at in self.used_as_numbers:
            raise refusal(f"{name} is used both as text and as numbers")
        if len(self.blanks[at]) > 1:
            raise refusal(
                f"its steps tell {' from '.join(sorted(self.blanks[at]))} in {name}, and an input "
                "has one way to be missing. Write all of that column's missing values as NaN"
            )
        codes = {word: self._codes[word] for word in sorted(self.words[at])}
        return decoded(text, codes | {"": math.nan}, UNKNOWN_WORD)


def decoded(text: Tensor, codes: dict[str, float], default: float) -> Tensor:
    """The code of each string. LabelEncoder gives positions, because its numbers are float32."""
    positions = text.op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(range(len(codes))),
        default_int64=len(codes),
    )
    return positions.looked_up(np.array([*codes.values(), default], np.float64))


def blank_name(value: Any) -> str:
    return repr(str(value)) if isinstance(value, str) else "None" if value is None else "NaN"


def is_blank(value: Any) -> bool:
    """Whether it is None, the empty string, NaN or pandas' NA, which equals neither way."""
    is_itself = value == value
    is_nan = not isinstance(is_itself, bool | np.bool_) or not is_itself
    return bool(value is None or is_nan or (isinstance(value, str) and not value))


def _rounding_errors(probe: Probe) -> Floats:
    """slope * size * roundoff, or 0 for a column whose values float32 holds exactly.

    Beyond 2^24 that could be chance: every whole day in Unix time is a float32 until 2038.
    """
    sizes = probe.sizes
    with np.errstate(over="ignore", invalid="ignore"):
        moved = np.abs(probe.rows.astype(np.float32) - probe.rows).max(axis=0)
        is_exact = (moved <= INVERSE_ERROR * sizes) & (sizes * ROUNDOFF <= 1) & ~probe.guessed
        steps = np.maximum(sizes * ROUNDOFF, float(FLOAT32.smallest_subnormal))
        errors = np.where(sizes < float(FLOAT32.max), probe.slopes * steps, np.inf)
    return np.where(is_exact | (probe.slopes == 0), 0.0, np.where(np.isnan(errors), np.inf, errors))
