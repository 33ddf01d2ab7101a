import bz2
import datetime
import gzip
import lzma

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

import widemargin as wm
from tests.tables import HEADER, as_text, damaged, rows, write
from widemargin.core import streams

ROWS, CLEAN = rows(), as_text(rows())
TOWNS = ["Köln", "Nice, FR", "Århus"]
EXPECTED = np.array(
    [
        [size, price, TOWNS.index(town), (seen - datetime.date(1970, 1, 1)).days]
        for _, size, price, town, seen, _ in ROWS
    ],
    np.float64,
)


def with_comma(number):
    return str(number).replace(".", ",")


def in_german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def dated(pattern, **options):
    return as_text(ROWS, date=lambda day: day.strftime(pattern), **options)


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": as_text(ROWS, sep=";", number=with_comma),
    "German": dated("%d.%m.%Y", sep=";", number=in_german),
    "quoted decimal commas": as_text(ROWS, number=with_comma),
    "thousands": as_text(ROWS, number="{:,}".format),
    "spaced thousands": as_text(ROWS, sep="\t", number=lambda x: f"{x:,}".replace(",", "\xa0")),
    "currency": as_text(ROWS, number="${}".format),
    "scientific": as_text(ROWS, number="{:.9E}".format),
    "tabs": as_text(ROWS, sep="\t"),
    "bars": as_text(ROWS, sep="|"),
    "CRLF": as_text(ROWS, end="\r\n"),
    "CR": as_text(ROWS, end="\r"),
    "no last line end": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title": "Survey of 2024\n\n" + CLEAN,
    "title with a comma": "Survey, spring\n" + CLEAN,
    "padded title": "Survey,,,,,\n,,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + as_text(ROWS, sep=";"),
    "blank lines": CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": CLEAN.replace("big\n", "big\n,,,,,\n"),
    "separator at each line's end": CLEAN.replace("\n", ",\n"),
    "padded cells": as_text(ROWS, pad=" "),
    "space before a quote": CLEAN.replace(',"', ', "'),
    "capital names": as_text(ROWS, [name.upper() for name in HEADER]),
    "NA": as_text(ROWS, missing="NA"),
    "dash": as_text(ROWS, missing="-"),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "month name": dated("%b %d, %Y"),
    "day, month name": dated("%d-%b-%Y"),
    "with a time": dated("%Y/%m/%d 00:00"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


def assert_is_clean(data):
    np.testing.assert_array_equal(data.X, EXPECTED)
    assert [data.labels[code] for code in data.y] == [row[-1] for row in ROWS]
    assert data.schema.columns[2].categories == TOWNS


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("block", [None, 90], ids=["whole", "in blocks"])
def test_each_way_of_saving_gives_the_clean_values(tmp_path, monkeypatch, content, block):
    if block:
        monkeypatch.setattr(streams, "HEAD_BYTES", 700)
        monkeypatch.setattr(streams, "BLOCK_CHARACTERS", block)
    assert_is_clean(wm.read_dataset(write(tmp_path / "t", content), "kind"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", ["é", "Ä", "Århus", "in €", "20°C", "…", "“a”", "Œ²", "a\xa0b"])
def test_the_encoding_of_a_very_short_file_is_found(tmp_path, encoding, word):
    content = f"{word};y\n1;{word}\n2;b\n"
    data = wm.read_dataset(write(tmp_path / "t", content, encoding))
    assert (data.names, set(data.labels)) == ([word], {word, "b"})


def test_an_ascii_head_is_read_on_as_utf_8(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", 50)
    content = "x,y\n" + "1,a\n" * 20 + "2,猫\n"
    assert wm.read_dataset(write(tmp_path / "t", content)).labels == ["a", "猫"]


def workbook(path):
    book = openpyxl.Workbook()
    for row in (["Survey"], [], HEADER, *ROWS):
        book.active.append(row)
    book.save(path)
    return path


def columnar(path):
    parquet.write_table(pa.table(dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))), path)
    return path


@pytest.mark.parametrize("make", [workbook, columnar])
def test_typed_files_give_the_clean_values(tmp_path, make):
    assert_is_clean(wm.read_dataset(make(tmp_path / "t")))


def test_a_file_without_a_header_loses_no_row(tmp_path):
    assert_is_clean(wm.read_dataset(write(tmp_path / "t", as_text(ROWS, None)), drop=["1"]))


@pytest.mark.parametrize("header", ["0,1,2,3,4", "400.5,401.2,402.0,403.1,size"])
def test_numbers_can_be_names(tmp_path, header):
    content = (
        header + "\n" + "".join(f"{k % 7},{k % 5},{k % 3},{k % 2},{k / 7}\n" for k in range(30))
    )
    assert wm.read_dataset(write(tmp_path / "t", content)).X.shape == (30, 4)


def test_a_quoted_cell_may_span_lines_and_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", 200)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 7)
    content = "note,x,y\n" + '"a\n\nb",1,u\n"c ""d""",2,v\n' * 20
    data = wm.read_dataset(write(tmp_path / "t", content))
    assert data.schema.columns[0].categories == ["a\n\nb", 'c "d"']
    with pytest.raises(wm.DataError, match="line 82, column 'x'"):
        wm.read_dataset(write(tmp_path / "t", content + "e,oops,u\n"))


def edited(line, old, new):
    lines = CLEAN.splitlines()
    lines[line - 1] = lines[line - 1].replace(str(old), new)
    return "\n".join(lines)


FAULTS = {
    "line 5, after column 'kind': the row has 7 cells": edited(5, ROWS[3][1], "1,2"),
    "line 5, column 'kind': the row has 5 cells": edited(5, f"{ROWS[3][1]},", ""),
    "line 8, column 'Size cm': 'tall' is not a number": edited(8, ROWS[6][1], "tall"),
    "line 8, column 'Size cm': '1e999' is not finite": edited(8, ROWS[6][1], "1e999"),
    "line 8, column 'Size cm': '4,5' is not a number with the decimal mark": edited(
        8, ROWS[6][1], '"4,5"'
    ),
    "line 8, column 'seen': '2023-02-30' is not a date": edited(8, ROWS[6][4], "2023-02-30"),
    "line 61: a quote is never closed": edited(61, ROWS[-1][-1], '"big'),
    "may have the day or the month first": "d,y\n01/02/2024,a\n03/04/2024,b\n",
    "may have decimals or thousands": "x;y\n1.234;a\n5.678;b\n",
    "2 columns named 'x'": "x,x,y\n1,2,a\n",
    "no rows of data": "x,y\n",
    "has no rows": "",
    "is not text": b"\x89PNG\0\0\0",
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-30],
    "1,001 classes": "x,y\n" + "".join(f"{k % 9},c{k}\n" for k in range(1001)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_with_its_place(tmp_path, message):
    with pytest.raises(wm.DataError, match=message):
        wm.read_dataset(write(tmp_path / "t", FAULTS[message]))


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("x;y\n1.234;a\n5.678;b\n", {"decimal": ","}, [1234, 5678]),
        ("x;y\n1.234;a\n5.678;b\n", {"decimal": "."}, [1.234, 5.678]),
        ("d,y\n01/02/1970,a\n02/01/1970,b\n", {"dates": "dmy"}, [31, 1]),
        ("x,y\n-999,a\n2,b\n", {"na": ["-999"]}, [np.nan, 2]),
        ("x,y\nØ,a\n2,b\n", {"na": ["Ø"]}, [np.nan, 2]),
        ("a:b\nc:d\nx:y\n1:a\n2:b\n", {"sep": ":", "skip_rows": 2}, [1, 2]),
        ("x,y\n12%,a\n(3),b\n−4,a\n", {}, [0.12, -3, -4]),
        ("1 0\n2  1\n", {}, [1, 2]),
    ],
)
def test_options_and_rarer_spellings(tmp_path, content, options, values):
    data = wm.read_dataset(write(tmp_path / "t", content), options=wm.ReadOptions(**options))
    np.testing.assert_array_equal(data.X[:, 0], values)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(wm.DataError, match="line 2: longer than 1,000"):
        wm.read_dataset(write(tmp_path / "t", "x,y\n" + "1" * 2**21))


@pytest.mark.parametrize("kind", ["clean", "German", "UTF-16", "gzip", workbook, columnar])
@pytest.mark.slow
def test_a_damaged_file_gives_rows_or_a_data_error(tmp_path, kind):
    content = kind(tmp_path / "t").read_bytes() if callable(kind) else VARIANTS[kind]
    refused = 0
    for copy in damaged(content.encode() if isinstance(content, str) else content, 150):
        try:
            data = wm.read_dataset(write(tmp_path / "t", copy))
        except wm.DataError:
            refused += 1
        else:
            assert not np.isinf(data.X).any()
            assert len(data.X) == len(data.y)
    assert refused
