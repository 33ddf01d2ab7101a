"""A `TableModel` as ONNX: its columns, preprocessing and labels, around `interop/onnx_export`."""

import functools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.app.io.numbers import MISSING_WORDS
from widemargin.app.workflow.encoder import Encoder
from widemargin.app.workflow.schema import Column, Schema
from widemargin.app.workflow.spellings import KEYS, Vocabulary, plain_key
from widemargin.core.arrays import Array, Floats
from widemargin.core.text import quoted
from widemargin.interop.onnx_export.graph import Tensor, refusal
from widemargin.interop.onnx_export.inputs import Columns, Inputs, decoded, side_by_side
from widemargin.interop.onnx_export.outputs import Results, onnx_file
from widemargin.interop.onnx_export.steps import STEPS
from widemargin.interop.onnx_export.transformers import DEVIATIONS, standardised
from widemargin.interop.onnx_export.walk import Walk

UNSEEN_CATEGORY = -1.0
# What `str.strip` removes, for the regular expressions of ONNX, which are RE2's.
SPACES = r"[\t-\r\x1c-\x1f\x85\p{Z}]*"


def regressor_file(
    schema: Schema, estimator: Any, centre: float | Floats, spread: float | Floats
) -> bytes:
    """The estimator predicts (y - centre) / spread, and the file y."""
    inputs, results = _converted(schema, estimator)
    return onnx_file(inputs, Results(results.decision.scaled(spread, centre)))


def classifier_file(
    schema: Schema,
    estimator: Any,
    labels: list[str],
    label_indices: Callable[[Array], Array],
    threshold: float | None,
) -> bytes:
    """`label_indices` finds the estimator's classes in `labels`. One class has no labels."""
    inputs, results = _converted(schema, estimator)
    if not labels or results.winners is None:
        return onnx_file(inputs, results)
    indices = label_indices(np.asarray(results.classes))
    winners = results.winners.looked_up(indices.astype(np.float64))
    if p := results.probabilities:  # a column for each label, also one that training did not see
        placed = p.tensor @ np.eye(len(labels))[indices]
        results = results._replace(probabilities=p._replace(tensor=placed, width=len(labels)))
    if threshold is not None and len(labels) == 2:
        scores = results.scores
        winners = (scores.tensor.take([scores.width - 1]) >= threshold).as_numbers()
    return onnx_file(inputs, results._replace(winners=winners, classes=labels))


def multi_label_file(schema: Schema, estimator: Any) -> bytes:
    """Each label has a column: in that target's own spelling, or for listed labels 0 and 1."""
    inputs, results = _converted(schema, estimator)
    if schema.lists_labels or results.winners is None:
        return onnx_file(inputs, results)
    values = [value for column in schema.outputs or () for value in column.categories]
    winners = results.winners + np.arange(0.0, len(values), 2)
    return onnx_file(inputs, results._replace(winners=winners, classes=values))


def _converted(schema: Schema, estimator: Any) -> tuple[Inputs, Results]:
    """An input for each of the schema's columns, and what the estimator predicts from them."""
    for column in schema.columns:
        if column.kind in ("date", "text"):
            content = "dates" if column.kind == "date" else "free text"
            raise refusal(
                f"it cannot read the {content} in {quoted(column.name)}. Drop that column"
            )
    inputs = Inputs([column.name for column in schema.columns], schema.width)
    x = _without_missing_numbers(inputs.columns, schema.columns, schema.habits.na or [])
    if type(estimator) is Pipeline and type(encoder := estimator[0]) is Encoder:
        missing = MISSING_WORDS if schema.habits.na is None else {"", *schema.habits.na}
        for at, kept in zip(np.flatnonzero(encoder.sizes), _kept_categories(encoder), strict=True):
            rules = list(_matching_rules(schema.columns[at], kept, missing))
            inputs.decoders[int(at)] = functools.partial(_category_codes, rules)
        x, estimator = _encoded(encoder, x), estimator[1:]
    return inputs, Walk(STEPS).predicted(estimator, x)


def _kept_categories(encoder: Encoder) -> list[list[int]]:
    return [own.tolist() for own in encoder.kept_categories]


def _without_missing_numbers(x: Columns, columns: list[Column], words: list[str]) -> Columns:
    """NaN in the place of each number that the user has declared missing, such as -999."""
    is_number = np.array([column.kind == "number" for column in columns], bool)
    for word in words if is_number.any() else ():
        with suppress(ValueError):
            if math.isfinite(number := float(word)):
                x.take(np.flatnonzero(is_number)).compared_with([number])
                is_missing = x.values.equals(np.where(is_number, number, np.nan))
                x = replace(x, values=x.values.replaced(is_missing, np.nan))
    return x


def _encoded(encoder: Encoder, x: Columns) -> Columns:
    """`Encoder.transform`."""
    if hasattr(encoder, "scaled_"):
        spreads = np.ones(x.width)
        spreads[encoder.scaled_] = encoder.spreads_
        return standardised(x, 0.0, spreads, spreads)
    own = np.flatnonzero(encoder.is_number)
    numbers, fills, spreads = x.take(own), encoder.fills_[own], encoder.spreads_[own]
    numbers = replace(numbers, values=numbers.values.replaced(numbers.values.op("IsNaN"), fills))
    parts = [standardised(numbers, encoder.centres_[own], spreads, DEVIATIONS * spreads, fills)]
    for at, kept in zip(np.flatnonzero(encoder.sizes), _kept_categories(encoder), strict=True):
        parts.append(x.indicators(x.values.take([at]).equals(kept).as_numbers(), len(kept)))
    gaps = x.values.take(encoder.gappy_).op("IsNaN").as_numbers()
    return side_by_side([*parts, x.indicators(gaps, len(encoder.gappy_))])


def _category_codes(rules: list[tuple[str, float]], text: Tensor) -> Tensor:
    """The code of the last rule whose pattern matches, with any white space around it."""
    codes = decoded(text, {"": math.nan}, UNSEEN_CATEGORY)
    for pattern, code in rules:
        matches = text.op("RegexFullMatch", pattern=f"{SPACES}(?:{pattern}){SPACES}")
        codes = codes.replaced(matches, code)
    return codes


def _matching_rules(
    column: Column, kept: list[int], missing_words: Iterable[str]
) -> Iterator[tuple[str, float]]:
    """`Vocabulary.code` and the missing values, as patterns and codes, weakest first.

    Only the `kept` categories have a feature, so the others need no pattern.
    """
    vocabulary, key = column.vocabulary(), KEYS[column.case]
    alike = defaultdict[str, list[str]](list)
    for word in column.categories:
        alike[key(word)].append(word)
    for code in kept:
        word = column.categories[code]
        if len(alike[key(word)]) == 1:
            yield _spellings_pattern(word, column.case), code
    missing = {word.lower() for word in missing_words}
    yield "|".join(map(_any_case, sorted(missing))), math.nan
    by_key = Vocabulary(column.categories, column.case)
    for text in vocabulary.spellings:
        code, is_word = vocabulary.code(text), text in alike[key(text)]
        is_plain = is_word and len(alike[key(text)]) == 1 and text.lower() not in missing
        if not is_plain and (code in kept or by_key.code(text) in kept or text.lower() in missing):
            yield _literal(text), code


def _spellings_pattern(word: str, case: str | None) -> str:
    """The texts that have the same key as this word. A date or a time must be written as it is."""
    key, normal = plain_key(word), unicodedata.normalize("NFKC", word)
    if number := re.fullmatch(r"(-?)([0-9]+)(?:\.([0-9]+))?", key):
        sign, whole, fraction = (_any_form(part or "", False) for part in number.groups())
        zero, mark = _any_form("0", False), f"(?:{_any_form('.', False)}|{_any_form(',', False)})"
        if not fraction:
            sign = sign or _any_form("+", False) + "?"
            return f"{sign}{zero}{{0,20}}{whole}(?:{mark}{zero}{{1,2}})?"
        return f"{sign}{whole}{mark}{fraction}"
    folds = case == "ignore" or (case is None and len(normal) > 1)
    return f"{_literal(word)}|{_any_form(normal.casefold() if folds else normal, folds)}"


def _literal(text: str) -> str:
    return "".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def _any_case(text: str) -> str:
    """For text in lower case. The capital of ß is two letters, which do not give it back."""
    cases = (c + c.upper() if c.upper().lower() == c else c for c in text)
    return "".join(f"[{_literal(each)}]" for each in cases)


def _any_form(text: str, folds: bool) -> str:
    """Each character in any form that NFKC, and maybe case folding, turns into it."""

    def one(piece: str) -> str:
        """It may also come as its parts: an accent after its letter, or ß as two letters."""
        forms, parts = _forms(folds).get(piece), unicodedata.normalize("NFD", piece)
        whole = f"[{_literal(forms)}]" if forms else _literal(piece)
        return f"(?:{whole}|{''.join(map(one, parts))})" if len(parts) > 1 else whole

    return "".join(map(one, re.findall("ss|." if folds else ".", text, re.DOTALL)))


@functools.cache
def _forms(folds: bool) -> dict[str, str]:
    """For each normalised text, the single characters that give it, from Unicode's first planes."""
    forms = defaultdict[str, str](str)
    for character in map(chr, [*range(0xD800), *range(0xE000, 0x20000)]):
        normal = unicodedata.normalize("NFKC", character)
        forms[normal.casefold() if folds else normal] += character
    return dict(forms)
