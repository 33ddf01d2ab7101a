"""File access for data and models: reading text in blocks of whole lines, and atomic writing."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from widemargin.core.atomic import atomic_output
from widemargin.core.errors import DataError
from widemargin.core.requirements import naming_missing_packages

PathLike: TypeAlias = str | os.PathLike[str]

MAX_LINE_CHARACTERS = 2**26
# A file's format and encoding are detected from this many of its first bytes.
HEAD_BYTES = 2**20
# A layout shows only in several lines, however long they are.
FEWEST_HEAD_LINES = 4
# The rest is read in blocks of about this size, which bounds the memory that a reader needs.
BLOCK_CHARACTERS = 2**22
# Latin-1 decodes any bytes, so a binary file gets as far as the message that says it is not text.
ENCODINGS = ["utf-16", "utf-32", "utf-8", "cp1252", "latin-1"]
# For each suffix of a compressed file: how such a file begins, and what opens it around another.
# gzip gets no name and no date, so that the same content gives the same bytes.
COMPRESSIONS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    ".gz": (b"\x1f\x8b", lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0)),
    ".bz2": (b"BZh", bz2.BZ2File),
    ".xz": (b"\xfd7zXZ\0", lzma.LZMAFile),
}


def format_suffix(path: PathLike) -> str:
    """Return the suffix in lower case, ignoring compression: ".csv" for "A.CSV.gz"."""
    name = Path(os.fspath(path).lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix


class ByteStream(io.RawIOBase):
    """The decompressed bytes of a file, or of standard input for "-".

    `head` holds the first HEAD_BYTES, so that the format can be detected without seeking. Reading
    still starts at the first byte. `name` is what messages call the file.
    """

    def __init__(self, path: PathLike) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        self._files = ExitStack()
        source: Any = sys.stdin.buffer
        if path != "-":
            source = self._files.enter_context(Path(path).open("rb"))  # noqa: SIM115
        self._file: IO[bytes] = source
        for signature, decompressed in COMPRESSIONS.values():
            if source.peek(len(signature)).startswith(signature):
                self._file = decompressed(source, "rb")
        self._is_compressed = self._file is not source
        self.head = self._read_file(HEAD_BYTES)
        self._unread_head = io.BytesIO(self.head)

    def _read_file(self, n_bytes: int) -> bytes:
        try:
            return self._file.read(n_bytes)
        except Exception as error:  # each decompressor has errors of its own
            raise DataError(f"{self.name} is damaged or cut short: {error}.") from None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._unread_head.read(len(buffer)) or self._read_file(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def seekable_file(self) -> IO[bytes]:
        """All the bytes: the file itself where that can be, and else a copy in memory."""
        if self._file.seekable() and not self._is_compressed:
            self._file.seek(0)
            return self._file
        return io.BytesIO(self.readall())

    def close(self) -> None:
        self._files.close()
        super().close()


def detect_encoding(head: bytes) -> str:
    """Return the encoding that a byte order mark names, else UTF-8 if valid, else Windows-1252.

    `chunk_size=0` turns off the library's test of whether the result looks like prose. Short tables
    do not, and with that test valid UTF-8 such as "1.5;Århus" can lose to Windows-1252.
    """
    if len(head) == HEAD_BYTES:  # cut at a line end, so as not to split a character
        end = head.rfind(b"\n")
        head = head[: end + end % 2]
    with naming_missing_packages("Reading a data file"):
        import charset_normalizer
    matches = charset_normalizer.from_bytes(
        head, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    return codecs.lookup(matches[0].encoding).name


class TextStream:
    """Decoded text, read by line or in blocks of whole lines. Every line ends in "\\n".

    Attributes
    ----------
    line : int
        The number, from 1, of the next line to be read.
    lacked_last_line_end : bool
        Whether the file ended in the middle of a line, as a truncated file does.
    """

    lacked_last_line_end = False

    def __init__(self, content: ByteStream, encoding: str | None) -> None:
        self.name = content.name
        self.line = 1
        self.encoding = encoding or detect_encoding(content.head)
        self._stream = io.TextIOWrapper(io.BufferedReader(content, HEAD_BYTES), self.encoding)
        head = self._read_lines(HEAD_BYTES).removeprefix("\ufeff")
        for _ in range(FEWEST_HEAD_LINES - head.count("\n")):
            head += self._read_lines(0)
        self._head = io.StringIO(head)
        if "\0" in self._head.getvalue():
            raise DataError(
                f"{self.name} is not text, a workbook or Parquet. If it is UTF-16 without a byte "
                "order mark, pass --encoding utf-16-le."
            )

    def first_lines(self, n_lines: int) -> list[str]:
        """Return up to `n_lines` from the file's head, without consuming them."""
        return [line + "\n" for line in self._head.getvalue().split("\n", n_lines)[:n_lines]]

    def next_block(self) -> str:
        """Read a block of whole lines. It is empty at the end of the file."""
        start = self._head.read()
        return self._count_lines(start + self._read_lines(max(BLOCK_CHARACTERS - len(start), 0)))

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Yield each remaining block, after the number of its first line."""
        while True:
            first_line, block = self.line, self.next_block()
            if not block:
                return
            yield first_line, block

    def rest_if_short(self, n_lines: int) -> str | None:
        """Read to the end if fewer lines than these are left. Else consume none: return None."""
        ahead = self._head.read()
        for _ in range(n_lines - ahead.count("\n")):
            if not (line := self._read_lines(0)):
                return self._count_lines(ahead)
            ahead += line
        self._head = io.StringIO(ahead)
        return None

    def next_line(self) -> str:
        return self._count_lines(self._head.readline() or self._read_lines(0))

    def skip_through(self, last_line: int) -> None:
        while self.line <= last_line and self.next_line():
            pass

    def _count_lines(self, text: str) -> str:
        self.line += text.count("\n")
        return text

    def _read_lines(self, n_characters: int) -> str:
        """Read `n_characters` from the file, and then on to the next line end."""
        try:
            start = self._stream.read(n_characters)
            end = self._stream.readline(MAX_LINE_CHARACTERS)
        except UnicodeError:
            raise DataError(
                f"{self.name} is not valid {self.encoding} somewhere from line {self.line} on. "
                "Pass its encoding, such as --encoding cp1252."
            ) from None
        if len(end) >= MAX_LINE_CHARACTERS:
            line = self.line + start.count("\n")
            raise DataError(
                f"{self.name}, line {line}: longer than {MAX_LINE_CHARACTERS:,} characters."
            )
        text = start + end
        if text and not text.endswith("\n"):
            self.lacked_last_line_end = True
            text += "\n"
        return text


@contextmanager
def text_output(path: PathLike) -> Iterator[IO[str]]:
    """Write UTF-8 text atomically, compressed if the suffix says so. "-" is standard output."""
    if path == "-":
        yield sys.stdout
        return
    with atomic_output(path) as temporary, temporary.open("wb") as raw:
        compression = COMPRESSIONS.get(Path(path).suffix.lower())
        content = compression[1](raw, "wb") if compression else raw
        with io.TextIOWrapper(content, "utf-8", newline="") as file:
            yield file
