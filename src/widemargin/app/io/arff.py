"""Reads Weka's ARFF: `@attribute NAME TYPE` lines, `@data`, and rows that commas separate.

SciPy's reader takes neither string attributes nor text beyond ASCII, and its errors name no line.
"""

import re
from collections.abc import Iterator

from widemargin.app.io.chunks import Chunk, Reader, chunk_from_records
from widemargin.app.io.layout import column_names
from widemargin.core.errors import DataError
from widemargin.core.streams import TextStream

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ATTRIBUTE = re.compile(rf"\s*@attribute\s+({QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
# A cell, and what ends it: a comma, or a comment or nothing at the end of the line.
CELL = re.compile(rf"\s*+({QUOTED}|[^,%]*+)\s*+(,|%.*|$)")


def looks_like_arff(lines: list[str]) -> bool:
    first = next((line for line in lines if _has_content(line)), "")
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
                listed = _cells(text.name, text.line - 1, attribute[2][1:].rsplit("}", 1)[0])
                nominal[len(names)] = frozenset(map(str.strip, listed))
            names.append(_unquoted(attribute[1]))
    names = column_names(text.name, names)
    chunks, decisions = _chunks(text, names, nominal), [text.encoding, "ARFF"]
    return Reader(text.name, names, True, chunks, decisions, categorical=set(nominal))


def _chunks(
    text: TextStream, names: list[str], nominal: dict[int, frozenset[str]]
) -> Iterator[Chunk]:
    while True:
        first_line, block = text.line, text.next_block()
        if not block:
            return
        lines = enumerate(block.split("\n"), first_line)
        records = [(n, _cells(text.name, n, line)) for n, line in lines if _has_content(line)]
        chunk = chunk_from_records(text.name, names, records)
        yield chunk.declaring(nominal)


def _has_content(line: str) -> bool:
    return line.strip()[:1] not in ("", "%")


def _cells(file: str, number: int, line: str) -> list[str]:
    if line.lstrip().startswith("{"):
        raise DataError(
            f"{file}, line {number}: this is sparse ARFF. Have Weka save it as LIBSVM text."
        )
    if not any(mark in line for mark in "'\"%"):
        return line.split(",")
    cells = []
    for cell in CELL.finditer(line):
        cells.append(_unquoted(cell[1]))
        if cell[2] != ",":
            break
    return cells


def _unquoted(text: str) -> str:
    return re.sub(r"\\(['\"\\%])", r"\1", text[1:-1]) if re.fullmatch(QUOTED, text) else text
