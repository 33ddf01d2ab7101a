"""Rows that come as dicts, as from a JSON request.

Arrow takes milliseconds to read a table of any size, so plain values are converted here. Anything
that needs a guess or a message, such as "1,5", goes to the reader of data frames.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from widemargin.app.io.dates import days_since_1970, possible_orders
from widemargin.app.io.numbers import MISSING_WORDS
from widemargin.app.io.times import seconds_in
from widemargin.app.workflow.schema import Column, Schema
from widemargin.core.arrays import Array

Record = Mapping[str, Any]


def as_records(source: Any) -> list[Record] | None:
    """The rows, if `source` is a dict of single values or a list of dicts. Else None."""
    if isinstance(source, Mapping):
        are_columns = all(_is_sequence(value) for value in source.values())
        return None if source and are_columns else [source]
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        return list(source)
    return None


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def as_columns(records: list[Record]) -> dict[str, list[Any]]:
    """A key that only some rows have is missing in the others."""
    names = dict.fromkeys(name for row in records for name in row)
    return {name: [row.get(name) for row in records] for name in names}


class PlainRecords:
    """Converts rows to a `Dataset`'s X, as `SchemaMatcher` would, if all their values are plain."""

    def __init__(self, schema: Schema) -> None:
        self._columns = schema.columns
        self._vocabularies = {
            column.name: column.vocabulary() for column in schema.columns if column.categories
        }
        self._dtype = schema.blank_rows(0).dtype
        self._has_own_missing_words = schema.habits.na is not None

    def features(self, records: list[Record]) -> Array | None:
        if self._has_own_missing_words or not self._columns:
            return None
        X = np.empty((len(records), len(self._columns)), self._dtype)
        for at, row in enumerate(records):
            values = [self._value(column, row) for column in self._columns]
            if None in values:
                return None
            X[at] = values
        return X

    def _value(self, column: Column, row: Record) -> float | str | None:
        """NaN for a missing value, and None for one that is not plain."""
        if column.name not in row:
            return None
        value = row[column.name]
        if column.kind == "text":
            return value.strip() if isinstance(value, str) else "" if value is None else None
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return math.nan
        if isinstance(value, str):
            return self._text_value(column, value.strip())
        if column.kind == "category" and isinstance(value, int):
            return self._text_value(column, str(value))
        is_number = isinstance(value, float) or type(value) is int
        return value if column.kind == "number" and is_number and abs(value) < 1e308 else None

    def _text_value(self, column: Column, text: str) -> float | None:
        if text.lower() in MISSING_WORDS and text not in column.categories:
            return math.nan
        if column.categories:
            return self._vocabularies[column.name].code(text)
        if column.kind == "date" and not possible_orders(text):
            return days_since_1970(text, None)
        return seconds_in(text) if column.kind == "time" else None
