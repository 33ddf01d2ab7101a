"""LIBSVM's text for rows: `label index:value index:value ...`, with comments and `qid`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from widemargin.app.io.chunks import LABEL, Cells, Chunk, Reader, mask
from widemargin.app.io.numbers import number_text
from widemargin.app.io.options import LARGEST_INDEX
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.errors import DataError
from widemargin.core.streams import Text
from widemargin.core.text import quoted

PAIR = r"^\+?[0-9]+:[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
# A label or none, and then nothing but pairs. Faulty pairs count too, so that they get a message.
ROW = re.compile(r"\s*+([^\s:;]++\s++)?((qid|-?\d++):[^\s:;,]*+(,\d++)?(\s++|$))++")


def looks_like_libsvm(lines: list[str]) -> bool:
    rows = [row for line in lines if len((row := line.partition("#")[0]).split()) > 1 or ":" in row]
    return 2 * sum(bool(ROW.fullmatch(row)) for row in rows) >= max(len(rows), 1)


def read_libsvm(text: Text) -> Reader:
    return Reader(text.name, [LABEL], True, _chunks(text), ["LIBSVM text"], has_pairs=True)


def _chunks(text: Text) -> Iterator[Chunk]:
    for words, pairs, lines in parsed_blocks(text, 1):
        labels = pc.binary_join(words, "")
        several = mask(pc.match_substring(labels, ","))
        cells = Cells(text.name, LABEL, labels, lines)
        if several.any():
            raise cells.error(int(several.argmax()), "is several labels. Give each row one.")
        yield Chunk([cells], pairs)


def parsed_blocks(text: Text, most_words: int) -> Iterator[tuple[Any, Any, Indices]]:
    """For each block of rows: the lists of words before the pairs, the pairs, and the lines."""
    while True:
        first, block = text.line, text.block()
        if not block:
            return
        if "#" in block or "qid:" in block:
            block = re.sub(r"#.*|\bqid:\S*", "", block)
        rows = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([block]), "\n").flatten())
        filled = mask(pc.not_equal(rows, ""))
        if filled.any():
            lines = first + np.flatnonzero(filled)
            yield *_Tokens(text.name, rows.filter(filled), lines).parsed(most_words), lines


class _Tokens:
    def __init__(self, file: str, rows: Any, lines: Indices) -> None:
        by_row = pc.ascii_split_whitespace(rows)
        self._file, self._lines = file, lines
        self._tokens, self._starts = by_row.flatten(), np.asarray(by_row.offsets, np.intp)

    def parsed(self, most_words: int) -> tuple[Any, Any]:
        halves = pc.split_pattern(self._tokens, ":", max_splits=1)
        offsets, parts = np.asarray(halves.offsets), halves.flatten()
        is_pair = np.diff(offsets) == 2
        places, words = np.flatnonzero(is_pair), np.flatnonzero(~is_pair)
        word_starts = np.searchsorted(words, self._starts)
        row_of_word = np.repeat(np.arange(len(self._lines)), np.diff(word_starts))
        position, rank = (
            words - self._starts[row_of_word],
            np.arange(len(words)) - word_starts[row_of_word],
        )
        self._refuse(words, (position != rank) | (rank >= most_words), "is not index:value.")
        indices, values = self._numbers(places, parts, offsets[places])
        pointers, shape = (
            self._starts - word_starts,
            (len(self._lines), int(indices.max(initial=0)) + 1),
        )
        pairs = sp.csr_array((values, indices.astype(np.int32), pointers.astype(np.int32)), shape)
        self._sort(pairs)
        return pa.ListArray.from_arrays(word_starts, self._tokens.take(words)), pairs

    def _numbers(self, places: Indices, parts: Any, at: Array) -> tuple[Floats, Floats]:
        indices = values = None
        with suppress(pa.ArrowInvalid):
            indices, values = (np.array(pc.cast(parts.take(at + k), pa.float64())) for k in (0, 1))
        if indices is None or values is None or not (indices == np.floor(np.abs(indices))).all():
            is_right = mask(pc.match_substring_regex(self._tokens.take(places), PAIR))
            self._refuse(places, ~is_right, "is not index:value, a whole number and a number.")
        assert indices is not None
        assert values is not None
        self._refuse(places, indices > LARGEST_INDEX, f"has an index past {LARGEST_INDEX:,}.")
        self._refuse(places, ~np.isfinite(values), "is not finite. Leave the pair out, or mend it.")
        return indices, values

    def _sort(self, pairs: Any) -> None:
        pairs.sort_indices()
        if not pairs.has_canonical_format:
            for line, ends in zip(self._lines, pairwise(pairs.indptr), strict=True):
                own = pairs.indices[slice(*ends)]
                if len(twice := own[1:][np.diff(own) == 0]):
                    raise DataError(f"{self._file}, line {line}: index {twice[0]} appears twice.")

    def _refuse(self, places: Indices, faulty: Array, problem: str) -> None:
        if faulty.any():
            place = int(places[faulty.argmax()])
            row = np.searchsorted(self._starts, place, side="right") - 1
            raise DataError(
                f"{self._file}, line {self._lines[row]}, column {place - self._starts[row] + 1}: "
                f"{quoted(self._tokens[place].as_py())} {problem}"
            )


def pair_texts(X: Any, first_index: int = 1) -> Iterator[str]:
    """Each row's ` index:value` pairs, without zeros."""
    X = sp.csr_array(X)
    for ends in pairwise(X.indptr):
        pairs = zip(X.indices[slice(*ends)].tolist(), X.data[slice(*ends)].tolist(), strict=True)
        yield "".join(f" {k + first_index}:{number_text(value)}" for k, value in pairs if value)
