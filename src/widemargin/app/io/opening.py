"""From a path, "-", an example's name or a data frame to the reader that suits it."""

import io
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from sklearn import datasets

from widemargin.app.io.chunks import Reader
from widemargin.app.io.delimited import read_delimited
from widemargin.app.io.layout import SAMPLED_LINES
from widemargin.app.io.libsvm import looks_like_libsvm, read_libsvm
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.typed import read_frame, read_parquet, read_workbook
from widemargin.core.errors import DataError
from widemargin.core.streams import COMPRESSIONS, Bytes, PathLike, Text
from widemargin.core.text import quoted

EXAMPLES = "digits", "iris", "wine", "breast_cancer", "diabetes"
ZIP, PARQUET, OLD_EXCEL = b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_data(
    source: Any, options: ReadOptions, expected: Collection[str] = ()
) -> Iterator[Reader]:
    """`expected` has names of columns that the caller will look for."""
    if not isinstance(source, str | os.PathLike):
        yield read_frame(source)
    elif os.fspath(source).startswith("example:"):
        yield read_frame(_example(os.fspath(source).removeprefix("example:")), os.fspath(source))
    else:
        with ExitStack() as files:
            yield _read_file(source, files, options, expected)


def _read_file(
    path: PathLike, files: ExitStack, options: ReadOptions, expected: Collection[str]
) -> Reader:
    content = files.enter_context(Bytes(path))
    if content.head.startswith(OLD_EXCEL):
        raise DataError(f"{content.name} is in Excel's old format. Save it as xlsx or CSV.")
    if content.head.startswith((ZIP, PARQUET)):
        is_seekable = Path(path).is_file() and Path(path).suffix not in COMPRESSIONS
        binary: IO[bytes] = Path(path).open("rb") if is_seekable else io.BytesIO(content.readall())  # noqa: SIM115
        files.enter_context(binary)
        if content.head.startswith(PARQUET):
            return read_parquet(content.name, binary)
        return read_workbook(content.name, binary, options, expected)
    text, skipped = Text(content, options.encoding), options.skip_rows or 0
    lines = text.first_lines(skipped + SAMPLED_LINES)[skipped:]
    if options.format == "libsvm" or (
        not (options.format or options.sep) and looks_like_libsvm(lines)
    ):
        text.skip(skipped)
        return read_libsvm(text)
    return read_delimited(text, options, expected)


def _example(name: str) -> dict[str, Any]:
    """Data that ships with scikit-learn."""
    if name not in EXAMPLES:
        raise DataError(f"There is no example {quoted(name)}, only {', '.join(EXAMPLES)}.")
    data = getattr(datasets, f"load_{name}")()
    target = data.target_names[data.target] if "target_names" in data else data.target
    return {**dict(zip(map(str, data.feature_names), data.data.T, strict=True)), "target": target}
