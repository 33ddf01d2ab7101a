"""Opening files: to read text in blocks of whole lines, and to write all or nothing."""

import io
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from bs4 import UnicodeDammit
from xopen import xopen

from widemargin.core.errors import DataError

PathLike: TypeAlias = str | os.PathLike[str]

LONGEST_LINE = 2**26
HEAD_BYTES, BLOCK_CHARACTERS = 2**20, 2**22
# Latin-1 takes any bytes, so a file that is no text at all gets as far as a message that says so.
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
COMPRESSIONS = ".gz", ".bz2", ".xz"


def name_of(path: PathLike) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def plain_suffix(path: PathLike) -> str:
    """The suffix in lower case, under that of any compression."""
    name = Path(os.fspath(path).lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix


class Bytes(io.RawIOBase):
    """A file or "-", decompressed. `head` is its start, and is still read with the rest."""

    def __init__(self, path: PathLike) -> None:
        self.name, self._file = name_of(path), xopen(path, "rb", threads=0)
        self.head = self._next(HEAD_BYTES)
        self._unread = io.BytesIO(self.head)

    def _next(self, count: int) -> bytes:
        try:
            return self._file.read(count)
        except Exception as error:  # each decompressor has errors of its own
            raise DataError(f"{self.name} is damaged or cut short: {error}.") from None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._unread.read(len(buffer)) or self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


class Text:
    """Decoded text with any line ends. `line` is the number of the next line to be read."""

    lacked_last_line_end = False

    def __init__(self, content: Bytes, encoding: str | None) -> None:
        head, self.name, self.line = content.head, content.name, 1
        if len(head) == HEAD_BYTES:  # not in the middle of a character
            end = head.rfind(b"\n")
            head = head[: end + end % 2]
        guess = UnicodeDammit(head or b" ", user_encodings=ENCODINGS).original_encoding
        self.encoding = encoding or str(guess)
        self._stream = io.TextIOWrapper(io.BufferedReader(content, HEAD_BYTES), self.encoding)
        self._ahead = io.StringIO(self._fresh(HEAD_BYTES).removeprefix("\ufeff"))
        if "\0" in self._ahead.getvalue():
            raise DataError(
                f"{self.name} is not text, xlsx or Parquet. If it is UTF-16 without a byte order "
                "mark, pass --encoding utf-16-le."
            )

    def first_lines(self, count: int) -> list[str]:
        """They stay unread."""
        return [line + "\n" for line in self._ahead.getvalue().split("\n", count)[:count]]

    def block(self) -> str:
        """Some whole lines, or nothing at the end."""
        return self._counted(self._ahead.read() or self._fresh(BLOCK_CHARACTERS))

    def next_line(self) -> str:
        return self._counted(self._ahead.readline() or self._fresh(0))

    def skip(self, lines: int) -> None:
        while self.line <= lines and self.next_line():
            pass

    def _counted(self, text: str) -> str:
        self.line += text.count("\n")
        return text

    def _fresh(self, characters: int) -> str:
        try:
            start, end = self._stream.read(characters), self._stream.readline(LONGEST_LINE)
        except UnicodeError:
            raise DataError(
                f"{self.name} is not valid {self.encoding} somewhere from line {self.line} on. "
                "Pass its encoding, such as --encoding cp1252."
            ) from None
        if len(end) >= LONGEST_LINE:
            line = self.line + start.count("\n")
            raise DataError(f"{self.name}, line {line}: longer than {LONGEST_LINE:,} characters.")
        text = start + end
        if text and not text.endswith("\n"):
            self.lacked_last_line_end, text = True, text + "\n"
        return text


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A new file beside `path`, which takes its place only if the block succeeds."""
    target = Path(path)
    if target.exists() and not target.is_file():  # such as /dev/null or a pipe
        yield target
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def text_output(path: PathLike) -> Iterator[IO[str]]:
    """UTF-8, compressed if the name says so. "-" is standard output."""
    if path == "-":
        yield sys.stdout
        return
    with replacing(path) as draft, xopen(draft, "wt", threads=0, newline="") as file:
        yield file
