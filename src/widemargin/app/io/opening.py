"""Opens a source of data with the reader that suits it. A file's content decides, not its name."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sklearn import datasets

from widemargin.app.io.arff import looks_like_arff, read_arff
from widemargin.app.io.chunks import Reader
from widemargin.app.io.delimited import read_delimited
from widemargin.app.io.frames import read_frame, read_parquet
from widemargin.app.io.libsvm import looks_like_libsvm, read_libsvm
from widemargin.app.io.options import ReadOptions
from widemargin.app.io.workbooks import read_workbook
from widemargin.core.errors import DataError
from widemargin.core.streams import HEAD_BYTES, ByteStream, PathLike, TextStream
from widemargin.core.text import quoted
from widemargin.saving.archive import ZIP_SIGNATURE

EXAMPLES = "digits", "iris", "wine", "breast_cancer", "diabetes"
PARQUET_SIGNATURE = b"PAR1"
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


@contextmanager
def open_data(
    source: Any, options: ReadOptions, expected: Collection[str] = ()
) -> Iterator[Reader]:
    """Open a path, "-" for standard input, "example:NAME" or a data frame.

    `expected` has the column names that the caller will look for, which help to recognise a header.
    """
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
    """Choose the reader by the file's first bytes. `files` closes whatever is opened here."""
    content = files.enter_context(ByteStream(path))
    if content.head.startswith((ZIP_SIGNATURE, XLS_SIGNATURE, PARQUET_SIGNATURE)):
        binary = content.seekable_file()  # these formats are not read from start to end
        if content.head.startswith(PARQUET_SIGNATURE):
            return read_parquet(content.name, binary)
        return read_workbook(content.name, binary, options, expected)
    text = TextStream(content, options.encoding)
    n_skipped = options.skip_rows or 0
    lines = text.first_lines(HEAD_BYTES)
    is_unspecified = not (options.format or options.sep)
    if not options.sep and options.format != "libsvm" and looks_like_arff(lines):
        return read_arff(text)
    if options.format == "libsvm" or (is_unspecified and looks_like_libsvm(lines[n_skipped:])):
        text.skip_through(n_skipped)
        return read_libsvm(text)
    return read_delimited(text, options, expected)


def _example(name: str) -> dict[str, Any]:
    """Return one of scikit-learn's bundled data sets, as a dict of columns."""
    if name not in EXAMPLES:
        raise DataError(f"There is no example {quoted(name)}, only {', '.join(EXAMPLES)}.")
    data = getattr(datasets, f"load_{name}")()
    target = data.target_names[data.target] if "target_names" in data else data.target
    return {**dict(zip(map(str, data.feature_names), data.data.T, strict=True)), "target": target}
