"""Finds the rows with equal features, and decides which must stay on one side of every split.

Equal rows arise in two ways. One record may have been copied, by a merge or by oversampling, and a
split between its copies then rewards a model for remembering it. Or the features may take so few
values that separate records coincide. New rows then repeat the known ones too, so a split at
random is right, and to hold out all the rows of a value would give a falsely bad score.

Equal rows count as copies, which errs towards a low score, unless there is evidence against it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.schema import PRECOMPUTED_INDEX
from widemargin.app.workflow.text import new_vectoriser
from widemargin.core.arrays import Array, Floats, Indices, Mask, Matrix
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import first_duplicates
from widemargin.kernels.combined import CombinedKernel

COPIES_RULES = "auto", "together", "apart"
# Chance explains the equal rows if it predicts at least this share of them.
EXPLAINED_SHARE = 0.8
# A value is frequent with this many rows, and common if they are also this share of the table.
FREQUENT_ROWS, COMMON_SHARE = 10, 0.02
# So few distinct rows, if they are frequent, are the cells of a design.
FEW_DISTINCT_ROWS = 24
# A value with over this share of the rows is more than a fold can hold.
FOLD_SHARE = 0.2
# Numbers lie on a coarse grid if they fill this share of its points.
FILLED_SHARE = 0.25
# With more variables than this, so many rows are possible that none is likely to recur by chance.
MOST_VARIABLES = 20
# The values of a precomputed kernel are compared to this many digits: rounding differs by row.
KERNEL_DIGITS = 10


class Copies(NamedTuple):
    """What `find_copies` decided.

    Attributes
    ----------
    ties : array of shape (n_samples,) or None
        A number for each row, shared by those that must stay together. None if no two must.
    n_repeats : int
        The rows that have the features of an earlier row.
    rule : str
        The one of COPIES_RULES that it followed.
    """

    ties: Indices | None
    n_repeats: int
    rule: str

    def sentence(self) -> str:
        """For the summary. It is empty if all rows differ."""
        if not self.n_repeats:
            return ""
        verb = "row has" if self.n_repeats == 1 else "rows have"
        found = f"{self.n_repeats:,} {verb} the same features as an earlier row."
        if self.ties is None:
            return (
                f"{found} Such rows count as separate records, which new rows will repeat too; "
                "--copies together holds them out together."
            )
        n_tied = len(self.ties) - len(np.unique(self.ties))
        which = "Such rows" if n_tied == self.n_repeats else f"Of these, {n_tied:,}"
        return (
            f"{found} {which} count as copies, which stay on one side of every split; if new "
            "rows will repeat the known ones, pass --copies apart."
        )


def find_copies(data: Dataset, kernel: Any, rule: str) -> Copies:
    """`kernel` is the estimator's, or None. `rule` is one of COPIES_RULES."""
    if rule not in COPIES_RULES:
        raise ValueError(f"--copies must be one of {', '.join(COPIES_RULES)}.")
    X, is_category, is_text = _comparable(data, kernel)
    first = first_duplicates(RowFormat(sp.issparse(X)).rows(X), 1)
    distinct, patterns, counts = np.unique(first, return_inverse=True, return_counts=True)
    n_rows, n_repeats = len(patterns), len(patterns) - len(distinct)
    if rule == "apart" or not n_repeats:
        return Copies(None, n_repeats, rule)
    if rule == "together":
        return Copies(patterns, n_repeats, rule)
    records = patterns if data.y is None else _joint_codes(patterns, _codes(data.y))
    n_targets = np.bincount(patterns[np.unique(records, return_index=True)[1]])
    # Targets that differ by chance do not all come in multiples, unless the whole table repeats.
    can_tell = n_targets.max() > 1 and n_targets.sum() > FEW_DISTINCT_ROWS
    multiple = int(np.gcd.reduce(np.bincount(records))) if can_tell else 1
    counts, targets_differ = counts // multiple, n_targets > 1
    is_common = _is_common(counts, targets_differ)
    # A later row with another target is a new observation of the same thing.
    recurs = is_common | (targets_differ & (data.times is not None))
    are_all_natural = 2 * recurs[counts > 1].sum() > (counts > 1).sum() or _chance_explains(
        _columns(X[distinct], is_category, is_text), counts, targets_differ
    )
    originals = np.empty(n_rows, np.intp)
    originals[np.argsort(records, kind="stable")] = np.arange(n_rows) // multiple
    ties = _codes(np.where(are_all_natural | is_common[patterns], n_rows + originals, patterns))
    return Copies(ties if ties.max() + 1 < n_rows else None, n_repeats, rule)


def _is_common(counts: Indices, targets_differ: Mask) -> Mask:
    """Whether each distinct row is a common value, as an empty text may be, and no one record."""
    shares = counts / counts.sum()
    recurs = (shares >= COMMON_SHARE) & targets_differ | (len(counts) <= FEW_DISTINCT_ROWS)
    return np.asarray(recurs & (counts >= FREQUENT_ROWS) | (shares > FOLD_SHARE))


def _chance_explains(
    columns: Iterator[tuple[Indices, bool]], counts: Indices, targets_differ: Mask
) -> bool:
    """Whether rows that were drawn independently would repeat about as often as these do.

    There are two estimates of the probability that a new row equals a known one. Good and Turing's
    is the share of the rows that occur more than once, and a random split acts on that. The other
    is the sum, over the distinct rows x, of the product of p(x_j) over the variables j. Copying
    raises the first, and hardly changes the second.

    `columns` is from `_columns`. The other arguments have an entry for each distinct row.
    """
    n_rows, variables = counts.sum(), list[Indices]()
    least = EXPLAINED_SHARE * counts[counts > 1].sum() / n_rows
    for codes, is_discrete in columns:
        _add_column(variables, codes)
        shares = [np.bincount(each, counts)[each] / n_rows for each in variables]
        by_chance = np.prod(shares, axis=0).sum()  # which each further column can only lower
        if not is_discrete or by_chance < least or len(variables) > MOST_VARIABLES:
            return False
    # A single variable explains any counts, so the rows themselves must show that its values recur.
    recurs = targets_differ | (counts >= FREQUENT_ROWS)
    return len(variables) > 1 or bool(2 * counts[recurs].sum() > n_rows)


def _add_column(variables: list[Indices], codes: Indices) -> None:
    """Add a variable, or refine one of which the column is a part.

    Independent columns of a and b values have up to ab combinations. One-hot columns of one
    category have at most a + b - 1, and so have a column and a coarser form of it.
    """
    if not codes.any():
        return
    for at, variable in enumerate(variables):
        joint = _joint_codes(variable, codes)
        if joint.max() <= variable.max() + codes.max():
            variables[at] = joint
            return
    variables.append(codes)


def _columns(X: Matrix, is_category: Mask, is_text: Mask) -> Iterator[tuple[Indices, bool]]:
    """For each column of the distinct rows: its values' codes, and whether they can coincide.

    They can if they recur in different rows, or are categories, or fill a grid, as ages do.
    """
    if is_sparse := sp.issparse(X):  # without the unused features, of which there may be billions
        used, indices = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, indices, X.indptr), (X.shape[0], len(used))).tocsc()
    for at in range(X.shape[1]):
        values = X[:, [at]].toarray().ravel() if is_sparse else X[:, at]
        levels, codes = np.unique(values, return_inverse=True)
        if 2 * len(levels) <= len(codes) or (len(is_category) and is_category[at]):
            yield codes, True
        else:
            yield codes, not (len(is_text) and is_text[at]) and _fills_a_grid(levels)


def _fills_a_grid(levels: Floats) -> bool:
    levels = levels[np.isfinite(levels)]
    if len(levels) < 2:
        return True
    return bool(FILLED_SHARE * np.ptp(levels) <= len(levels) * np.diff(levels).min())


def _comparable(data: Dataset, kernel: Any) -> tuple[Matrix, Mask, Mask]:
    """X as numbers that are equal where the model cannot tell rows apart.

    The masks mark its columns of categories and of text. They are empty if it has only numbers.
    """
    X, kinds = data.X, np.array([column.kind for column in data.schema.columns], str)
    if data.schema.first_index == PRECOMPUTED_INDEX:
        X = np.round(X / (np.abs(X).max() or 1.0), KERNEL_DIGITS)
    elif sp.issparse(X):
        X = sp.csr_array(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
    elif data.needs_encoding:
        X = _comparable_table(X, kinds)
    if (read := _columns_read(kernel, kinds, X.shape[1])) is not None:
        X, kinds = X[:, read], kinds[:0]
    return X, kinds == "category", kinds == "text"


def _comparable_table(X: Array, kinds: Array) -> Floats:
    """Texts become codes, and missing values become infinite, since NaN differs from itself."""
    table, is_text = np.empty(X.shape), kinds == "text"
    table[:, ~is_text] = X[:, ~is_text]
    for at in np.flatnonzero(is_text):
        table[:, at] = _codes_of_words(X[:, at])
    table[np.isnan(table)] = np.inf
    for at in np.flatnonzero(kinds == "category"):
        # The category of a single row is an unseen one whenever that row is held out.
        codes = _codes(table[:, at])
        table[(np.bincount(codes)[codes] == 1) & np.isfinite(table[:, at]), at] = -1
    return table


def _codes_of_words(texts: Array) -> list[int]:
    """tf-idf sees neither letter case, nor punctuation, nor the order of the words."""
    words_of, bags = new_vectoriser(texts).build_analyzer(), dict[str, int]()
    codes = {
        text: bags.setdefault(" ".join(sorted(words_of(text))), len(bags))
        for text in dict.fromkeys(texts)
    }
    return [codes[text] for text in texts]


def _columns_read(kernel: Any, kinds: Array, width: int) -> Indices | None:
    """The columns that a combined kernel reads, if it reads only some columns of numbers."""
    if not isinstance(kernel, CombinedKernel):
        return None
    numbers = np.flatnonzero(np.isin(kinds, ("number", "date")))
    parts = [part.columns for part in kernel._mapped(lambda part: part)._parts()]
    n_numbers = len(numbers) if len(kinds) else width
    positions = [at for own in parts for at in (own if isinstance(own, list) else [None])]
    if not all(type(at) is int and 0 <= at < n_numbers for at in positions):
        return None
    read = np.unique(np.array(positions, np.intp))
    return numbers[read] if len(kinds) else read


def _codes(values: Array) -> Indices:
    """Number the distinct values of a vector, or the distinct rows of a matrix."""
    return np.unique(values, return_inverse=True, axis=0 if values.ndim == 2 else None)[1].ravel()


def _joint_codes(first: Indices, second: Indices) -> Indices:
    return _codes(first * (second.max() + 1) + second)
