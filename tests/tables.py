"""A small table with every kind of column, and a way to run the command line in this process."""

import contextlib
import csv
import datetime
import io
from typing import NamedTuple

import numpy as np

from widemargin.app.cli.app import main

HEADER = ["id", "Size cm", "price", "town", "seen", "kind"]


def rows(count=60, seed=0):
    """Cells as Python values. None is a missing value."""
    rng = np.random.default_rng(seed)
    table = []
    for number in range(count):
        size, town = round(float(rng.normal(5, 2)), 2), ["Århus", "Köln", "Nice, FR"][number % 3]
        seen = datetime.date(2023, 1, 14) + datetime.timedelta(int(rng.integers(400)))
        kind = "big" if size + rng.normal(0, 0.3) > 5 else "small"
        price = None if number % 11 == 5 else round(float(rng.uniform(500, 9000)), 1)
        table.append([1000 + 7 * number, size, price, town, seen, kind])
    return table


def as_text(table, header=HEADER, sep=",", number=str, date=str, missing="", end="\n", pad=""):
    def text(cell):
        if isinstance(cell, datetime.date):
            return date(cell)
        return missing if cell is None else number(cell) if isinstance(cell, float) else str(cell)

    file = io.StringIO()
    lines = ([pad + text(cell) + pad for cell in row] for row in [*[header] * bool(header), *table])
    csv.writer(file, delimiter=sep, lineterminator=end).writerows(lines)
    return file.getvalue()


def write(path, content, encoding="utf-8"):
    path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return path


def damaged(content, count, seed=0):
    """Copies that are cut short, or have bytes changed, dropped or repeated."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        at, span = int(rng.integers(len(content))), int(rng.integers(1, 9))
        noise = bytes(rng.choice(list(b'0189-+.,;:"e \n\0\xff#'), span).tolist())
        middle = [None, noise, b"", content[at : at + span] * 3][number % 4]
        yield content[:at] if middle is None else content[:at] + middle + content[at + span :]


class Run(NamedTuple):
    code: int
    out: str
    err: str


def run(*arguments, main=main):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") for _ in range(2))
    code = None
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            code = end.code or 0
    return Run(code, *(stream.detach().getvalue().decode() for stream in (out, err)))
