"""Turns a column of typed values into `Cells`: an Arrow array, a pandas column or Python objects.

A number stays that number, and a date or a time is what it means, whatever unit it is stored in.
Text follows the same rules as in CSV. Any other column is refused by name, but only if it is used.
"""

import datetime
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from importlib import import_module
from numbers import Complex, Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.app.io.chunks import NESTED, Cells, join_cells
from widemargin.app.io.times import time_text
from widemargin.core.arrays import Indices
from widemargin.core.text import number_text

STRING_TYPES = pa.string(), pa.large_string(), pa.string_view(), pa.null()
# Arrow is given Python objects only if their types are all in one of these sets. It would convert
# the others to the type of the first, and some of its releases lose the unit of pandas' scalars.
PLAIN_TYPES: tuple[set[type], ...] = (
    {int, float, np.int64, np.float64},
    {str}, {bytes}, {bool}, {Decimal}, {datetime.date}, {datetime.datetime},
)  # fmt: skip
DURATION_TYPES = datetime.timedelta, np.timedelta64
# pandas' own types, which Arrow stores as bare ordinals and as pairs of ends.
PERIOD, INTERVAL = "pandas.period", "pandas.interval"


class _NumberText(str):
    """Python's spelling of a cell that is stored as a number."""


class _UnreadableError(ValueError):
    """Its message says what the cells are, in the plural."""


def cell_text(value: Any) -> str:
    """The text of a value in a column of several types. It is empty for a missing one."""
    if isinstance(value, str):
        return str.__str__(value)  # a member of a string enumeration is its value
    if isinstance(value, Collection) and not isinstance(value, bytes):
        raise _UnreadableError(NESTED)
    if _is_missing(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).upper()  # as Excel shows it
    if isinstance(value, DURATION_TYPES):
        return time_text(_nanoseconds(value))
    if isinstance(value, Real | Decimal):
        is_exact = isinstance(value, Integral | Decimal)
        return _NumberText(value if is_exact else number_text(float(value)))
    if isinstance(value, Complex):
        raise _UnreadableError("complex numbers")
    if isinstance(value, np.datetime64):
        return str(value.astype("M8[us]"))
    if type(value).__name__ == "Period":
        return str(value.start_time)
    return value.decode() if isinstance(value, bytes) else str(value)


def _is_missing(value: Any) -> bool:
    """None, pandas' NA, and each kind of NaN and NaT."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _nanoseconds(duration: Any) -> int:
    if hasattr(duration, "to_timedelta64"):  # pandas' own, which is finer than Python's
        duration = duration.to_timedelta64()
    if isinstance(duration, datetime.timedelta):
        return duration // datetime.timedelta(microseconds=1) * 1000
    unit = np.datetime_data(duration.dtype)[0]
    if unit in ("Y", "M", "generic"):
        raise _UnreadableError("durations of no fixed length")
    seconds, rest = divmod(duration, np.timedelta64(1, "s"))
    return int(seconds) * 10**9 + int(rest // np.timedelta64(1, "ns"))


def mixed_cells(file: str, name: str, texts: Sequence[str], lines: Indices) -> Cells:
    """A column of the results of `cell_text`."""
    is_typed = np.array([type(text) is _NumberText for text in texts], np.bool_)
    return Cells(file, name, pa.array(texts, pa.string()), lines, is_typed)


def _unreadable(file: str, name: str, content: str, lines: Indices) -> Cells:
    return replace(mixed_cells(file, name, [""] * len(lines), lines), unreadable=content)


def column_cells(file: str, name: str, column: Any, lines: Indices) -> Cells:
    """Convert a pandas column or index, a NumPy or Arrow array, or a list."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return arrow_cells(file, name, column, lines)
    values = getattr(column, "array", column)
    dtype = str(getattr(values, "dtype", "object"))
    if dtype == "category":
        codes = pa.array(values.codes, mask=values.codes < 0)
        return _categorical_cells(file, name, values.categories, codes, lines)
    if dtype.startswith("Sparse"):
        return column_cells(file, name, values.to_dense(), lines)
    if dtype.startswith("period"):
        return column_cells(file, name, values.to_timestamp(), lines)
    if not dtype.startswith("interval"):
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            array = (
                _plain_objects(column) if dtype == "object" else pa.array(column, from_pandas=True)
            )
            if array is not None:
                return arrow_cells(file, name, array, lines)
    return _object_cells(file, name, column, lines)


def _object_cells(file: str, name: str, values: Iterable[Any], lines: Indices) -> Cells:
    try:
        return mixed_cells(file, name, list(map(cell_text, values)), lines)
    except _UnreadableError as error:
        return _unreadable(file, name, str(error), lines)
    except (ValueError, TypeError, ArithmeticError, pa.ArrowException):
        return _unreadable(file, name, "not text or numbers", lines)


def _plain_objects(column: Any) -> Any:
    """An Arrow array of Python objects that are all of one plain kind. Else None."""
    objects = column.tolist() if hasattr(column, "tolist") else column
    values = [None if type(each) is float and each != each else each for each in objects]
    types = set(map(type, values)) - {type(None)}
    if any(types <= plain for plain in PLAIN_TYPES):
        return pa.array(values, from_pandas=True)
    if all(issubclass(each, DURATION_TYPES) for each in types):
        counts = [None if _is_missing(each) else _nanoseconds(each) for each in values]
        return pa.array(counts, pa.duration("ns"))
    return None


def _categorical_cells(file: str, name: str, values: Any, codes: Any, lines: Indices) -> Cells:
    """The cells whose Arrow array of `codes` points into `values`, which the source declares."""
    listed = column_cells(file, name, values, np.arange(len(values)))
    cells = Cells(file, name, listed.raw.take(codes), lines, unreadable=listed.unreadable)
    if not listed.is_text:
        return cells
    is_typed = listed.is_typed
    if is_typed is not None:
        is_typed = np.asarray(pa.array(is_typed).take(codes).fill_null(False))
    declared = frozenset(listed.text.to_pylist())
    return replace(cells, raw=cells.raw.fill_null(""), is_typed=is_typed, declared=declared)


def arrow_cells(
    file: str, name: str, array: Any, lines: Indices, metadata: Mapping[bytes, bytes] | None = None
) -> Cells:
    """Convert an Arrow array. Its field's `metadata` names any type that Arrow does not know."""
    kind = array.type
    extension, details = (
        (metadata or {}).get(b"ARROW:extension:" + key, b"").decode()
        for key in (b"name", b"metadata")
    )
    is_extension = isinstance(kind, pa.BaseExtensionType)
    if isinstance(array, pa.ChunkedArray) and (
        is_extension or extension or pa.types.is_dictionary(kind)
    ):
        pieces = array.chunks or [pa.nulls(0)]
        own_lines = np.split(lines, np.cumsum(list(map(len, pieces)))[:-1])
        parts = zip(pieces, own_lines, strict=True)
        return join_cells([arrow_cells(file, name, *part, metadata) for part in parts], lines)
    if is_extension and kind.extension_name in (PERIOD, INTERVAL):
        extension, details = kind.extension_name, kind.__arrow_ext_serialize__().decode()
        array = array.storage
    elif is_extension:
        return _object_cells(file, name, array.to_pylist(), lines)
    if extension in (PERIOD, INTERVAL):
        return _pandas_cells(file, name, array, lines, extension, json.loads(details))
    if pa.types.is_dictionary(kind):
        return _categorical_cells(file, name, array.dictionary, array.indices, lines)
    return Cells(file, name, _plainly_typed(array), lines)


def _plainly_typed(array: Any) -> Any:
    """Give all strings one type, with "" for a missing one, and avoid types that few casts know."""
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    if array.type in STRING_TYPES:
        return array.cast(pa.string()).fill_null("")
    return array.cast(pa.float32()) if array.type == pa.float16() else array


def _pandas_cells(
    file: str, name: str, storage: Any, lines: Indices, extension: str, details: dict[str, str]
) -> Cells:
    """Only pandas knows what the ordinal of a period means, and how it prints an interval."""
    try:
        pandas = import_module("pandas")
    except ImportError:
        return _unreadable(file, name, f"of the type {extension}, which needs pandas", lines)
    if extension == PERIOD:
        ordinals = np.asarray(storage.fill_null(np.iinfo(np.int64).min))  # that is NaT
        column = pandas.PeriodIndex.from_ordinals(ordinals, freq=details["freq"])
    else:
        left, right = (end.to_pandas() for end in storage.flatten())
        column = pandas.IntervalIndex.from_arrays(left, right, details["closed"])
    return column_cells(file, name, column, lines)
