"""`ReadOptions`, with which a user overrides what would be detected from a data file."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from widemargin.core.errors import DataError
from widemargin.core.public import public

MAX_TABLE_COLUMNS = 2**20

OPTION_CHOICES = {
    "format": ("table", "libsvm"),
    "decimal": (".", ","),
    "dates": ("dmy", "mdy"),
    "case": ("keep", "ignore"),
    "first_index": (0, 1),
}


@public
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a data file. What is left at None is detected from the file.

    Attributes
    ----------
    format : {"table", "libsvm"}
        What a text file holds.
    sep : str
        The one character between cells.
    quotes : bool
        Whether quotes enclose cells, or are only text.
    decimal : {".", ","}
        The decimal mark.
    dates : {"dmy", "mdy"}
        Whether 01/02/2024 has the day or the month first.
    case : {"keep", "ignore"}
        Whether letter case tells labels, categories and groups apart.
    skip_rows : int
        Lines above the header, or above the data if there is none.
    header : bool
        Whether the first row names the columns.
    na : sequence of str
        Words for a missing value, in place of the usual ones. An empty cell is always missing.
    encoding : str
        Any of Python's, such as "cp1252".
    sheet : str
        The name of a workbook's sheet. The default is the first.
    first_index : {0, 1}
        The index of the first feature in a LIBSVM file, for training, or for a model of arrays or
        of a table. A model of a LIBSVM file needs none: an index is the same feature in every file.
    """

    format: str | None = None
    sep: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    dates: str | None = None
    case: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    na: Sequence[str] | None = None
    encoding: str | None = None
    sheet: str | None = None
    first_index: int | None = None

    def __post_init__(self) -> None:
        for name, choices in OPTION_CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise DataError(f"{name} must be {choices[0]!r} or {choices[1]!r}.")
        if self.sep is not None and (
            len(self.sep) != 1 or not self.sep.isascii() or self.sep in '"\r\n'
        ):
            raise DataError("sep must be one ASCII character, other than a quote or a line end.")
        if (self.skip_rows or 0) < 0:
            raise DataError("skip_rows must not be negative.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise DataError(
                f"There is no encoding {self.encoding!r}. Try utf-8 or cp1252."
            ) from None
