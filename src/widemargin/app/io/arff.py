"""Reads Weka's ARFF: `@attribute NAME TYPE` lines, `@data`, and rows that commas separate.

SciPy's reader takes neither string attributes nor text beyond ASCII, and its errors name no line.
So the rows are rewritten with the quotes of CSV, and split as that is.
"""

import re
from collections.abc import Iterator

from widemargin.app.io.chunks import Chunk, Reader
from widemargin.app.io.layout import column_names
from widemargin.app.io.splitting import Dialect, chunk_from_records, regular_chunk, split_block
from widemargin.core.errors import DataError
from widemargin.core.streams import TextStream

QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
ATTRIBUTE = re.compile(rf"\s*@attribute\s+({QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
# A comment; or a whole cell that is quoted, or that starts with a quote which CSV would open.
UNLIKE_CSV = re.compile(rf"""%.*|(?<![^,\n])[ \t]*+({QUOTED}|"[^,%\n]*+)[ \t]*+(?=[,%\n])""")
SPARSE_ROW = re.compile(r"^[ \t]*\{", re.MULTILINE)
COMMAS = Dialect(",", quotes=True)


def looks_like_arff(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip()[:1] not in ("", "%")), "")
    return first.lower().split()[:1] == ["@relation"]


def read_arff(text: TextStream) -> Reader:
    """A nominal attribute holds categories, even if they are numbers."""
    names: list[str] = []
    nominal: dict[int, frozenset[str]] = {}
    while not (line := text.next_line()).strip().lower().startswith("@data"):
        if not line:
            raise DataError(f"{text.name} is cut short: no line says @data.")
        if attribute := ATTRIBUTE.match(line):
            if attribute[2].startswith("{"):
                listed = _as_csv(attribute[2][1:].rsplit("}", 1)[0] + "\n")
                row = next(split_block(text, listed, text.line - 1, COMMAS))
                nominal[len(names)] = frozenset(map(str.strip, row.cells))
            names.append(_unquoted(attribute[1]))
    names = column_names(text.name, names)
    chunks, decisions = _chunks(text, names, nominal), [text.encoding, "ARFF"]
    return Reader(text.name, names, True, chunks, decisions, categorical=set(nominal))


def _chunks(
    text: TextStream, names: list[str], nominal: dict[int, frozenset[str]]
) -> Iterator[Chunk]:
    for first_line, written in text.blocks():
        if "{" in written and (sparse := SPARSE_ROW.search(written)):
            line = first_line + written.count("\n", 0, sparse.start())
            raise DataError(
                f"{text.name}, line {line}: this is sparse ARFF. Have Weka save it as LIBSVM text."
            )
        block = _as_csv(written)
        chunk = regular_chunk(text, block, first_line, COMMAS, names)
        if chunk is None:
            rows = split_block(text, block, first_line, COMMAS)
            records = [(row.line, row.cells) for row in rows if not row.is_blank]
            chunk = chunk_from_records(text.name, names, records)
        yield chunk.declaring(nominal)


def _as_csv(lines: str) -> str:
    """The same lines without their comments, and with each quoted cell quoted as in CSV."""

    def replacement(found: re.Match[str]) -> str:
        return "" if found[1] is None else '"' + _unquoted(found[1]).replace('"', '""') + '"'

    return UNLIKE_CSV.sub(replacement, lines) if any(mark in lines for mark in "'\"%") else lines


def _unquoted(text: str) -> str:
    return re.sub(r"\\(['\"\\%])", r"\1", text[1:-1]) if re.fullmatch(QUOTED, text) else text
