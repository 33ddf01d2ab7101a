"""A typed column means the same in every unit and source, or is refused by name."""

import datetime
import enum
import subprocess
import sys
import uuid
import zipfile
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet

import widemargin as wm
from tests.tables import write

SECONDS = np.random.default_rng(0).integers(86400, size=24)
Y = np.arange(24) / 7
SPANS = pd.Series(SECONDS.astype("m8[s]"))
CLOCKS = [datetime.time(s // 3600, s // 60 % 60, s % 60) for s in SECONDS]
MOMENTS = pd.Series((10**9 + 50 * SECONDS).astype("M8[s]"))
DAYS = (10**9 + 50 * SECONDS) / 86400


def read(column, **named):
    return wm.read_dataset({"x": column, "y": Y}, **named)


TIMES = {
    **{f"pandas {u}": SPANS.astype(f"m8[{u}]") for u in ("s", "ms", "us", "ns")},
    **{f"Arrow {u}": pa.array(SPANS).cast(pa.duration(u)) for u in ("s", "ns")},
    **{str(t): pa.array(CLOCKS, t) for t in (pa.time32("s"), pa.time32("ms"), pa.time64("ns"))},
    "timedelta": [datetime.timedelta(seconds=int(s)) for s in SECONDS],
    "NumPy scalars": list(SECONDS.astype("m8[s]")),
    "categorical": SPANS.astype("category"),
    "sparse": pd.arrays.SparseArray(SPANS.to_numpy("m8[ns]")),
    "time": CLOCKS,
    "pandas' text": SPANS.astype(str),
    "ISO 8601": [span.isoformat() for span in SPANS],
    "dots": [f"{clock:%H.%M.%S}" for clock in CLOCKS],
    "halves of a day": [f"{clock:%I:%M:%S} {'AP'[clock.hour > 11]}M" for clock in CLOCKS],
}


@pytest.mark.parametrize("name", TIMES)
def test_a_time_is_its_seconds(name):
    data = read(TIMES[name])
    assert data.schema.columns[0].kind == "time"
    np.testing.assert_array_equal(data.X[:, 0], SECONDS)


@pytest.mark.parametrize("role", [{}, {"categorical": ["x"]}], ids=["number", "category"])
def test_predictions_do_not_depend_on_the_unit(role):
    model = wm.train(read(SPANS, **role), folds=0).model
    expected = model.predict({"x": SPANS})
    assert len(set(expected)) > 15
    for name, column in TIMES.items():
        if not (role and name in ("dots", "ISO 8601")):
            np.testing.assert_array_equal(model.predict({"x": column}), expected, name)
    for column in SPANS, SPANS.astype(str), CLOCKS:
        np.testing.assert_allclose(model.predict([{"x": each} for each in column]), expected)


def test_long_negative_fractional_and_missing_durations_survive_every_file(tmp_path):
    seconds = np.resize([-90.5, 0.25, 3e6, np.nan, 86400, -86400], 24)
    frame = pd.DataFrame({"x": pd.to_timedelta(seconds, "s"), "y": Y})
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    wm.convert_data(frame, tmp_path / "ours.csv")
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    for value, y in zip(seconds, Y, strict=True):
        book.active.append([None if np.isnan(value) else datetime.timedelta(seconds=value), y])
    book.save(tmp_path / "t.xlsx")
    for source in frame, *tmp_path.iterdir():
        np.testing.assert_array_equal(wm.read_dataset(source).X[:, 0], seconds, str(source))
    np.testing.assert_array_equal(read(SECONDS.astype("m8[D]")).X[:, 0], SECONDS * 86400)


def test_nanoseconds_are_kept():
    spans = pd.Series(SECONDS.astype("m8[ns]"))
    for column in spans, list(spans), spans.astype(str):
        np.testing.assert_allclose(read(column).X[:, 0], SECONDS / 1e9, rtol=1e-12)


def test_a_duration_can_be_the_target():
    data = wm.read_dataset({"x": Y, "y": SPANS.astype("m8[ns]")})
    np.testing.assert_array_equal(data.y, SECONDS)
    model = wm.train(data, folds=0).model
    scores = {wm.evaluate(model, {"x": Y, "y": y}).score for y in (SPANS, SPANS.astype(str))}
    assert len(scores) == 1


@pytest.mark.parametrize("role", [{}, {"categorical": ["x"]}], ids=["number", "category"])
def test_a_model_of_bare_counts_refuses_a_unit(role):
    """That is how formats 1 and 2 hold a column of durations."""
    model = wm.train(read(SECONDS * 10**9, **role), folds=0).model
    model.schema = replace(model.schema, target_column=None)
    for source in {"x": SPANS}, [{"x": SPANS[0]}], {"x": MOMENTS.dt.to_period("D")}:
        with pytest.raises(wm.DataError, match=r"column 'x'.*whose unit it does not know"):
            model.predict(source)


@pytest.mark.parametrize("column", [SPANS, MOMENTS], ids=["time", "date"])
def test_a_bare_number_is_no_time_and_no_date(column):
    with pytest.raises(wm.DataError, match="'1704061200000' is not a"):
        wm.train(read(column), folds=0).model.predict({"x": 1704061200000})


ZONED = MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
DATES = {
    **{unit: MOMENTS.astype(f"M8[{unit}]") for unit in ("ms", "ns")},
    "a zone": ZONED,
    "objects in two zones": [m.tz_convert("UTC") if k % 2 else m for k, m in enumerate(ZONED)],
    "NumPy scalars": list(MOMENTS.to_numpy()),
    "pandas' scalars": list(MOMENTS),
    "periods": MOMENTS.dt.to_period("s"),
    "period objects": list(MOMENTS.dt.to_period("s")),
}


@pytest.mark.parametrize("name", DATES)
def test_a_moment_is_its_days_since_1970(name):
    np.testing.assert_array_equal(read(DATES[name]).X[:, 0], DAYS)
    model = wm.train(read(MOMENTS, categorical=["x"]), folds=0).model
    np.testing.assert_array_equal(model.predict({"x": DATES[name]}), model.predict({"x": MOMENTS}))


def test_dates_beside_moments_do_not_cut_them_to_days():
    column = [datetime.date(1970, 1, 2), datetime.datetime(1970, 1, 2, 12)] * 12
    np.testing.assert_array_equal(read(column).X[:, 0], [1, 1.5] * 12)


def test_a_decimal_is_its_value_at_any_scale():
    values = [Decimal(k % 3) / 10 + 1 for k in range(24)]
    columns = [pa.array(values, pa.decimal128(30, scale)) for scale in (2, 20)]
    for column in columns:
        assert read(column).X[:, 0].tolist() == list(map(float, values))
    model = wm.train(read(columns[0], categorical=["x"]), folds=0).model
    found = [model.predict({"x": x}).tolist() for x in (*columns, list(map(float, values)))]
    assert found[0] == found[1] == found[2]


class Colour(enum.StrEnum):
    RED, BLUE = "red", "blue"


COUNTS = np.arange(24) % 4
GAPPY = np.where(COUNTS == 0, np.nan, COUNTS)
IDS = [uuid.UUID(int=int(k) << 100) for k in COUNTS]
BANDS = ["(-1, 1]", "(-1, 1]", "(1, 3]", "(1, 3]"] * 6
COLUMNS = {
    "cut": (pd.cut(COUNTS, [-1, 1, 3]), BANDS),
    "intervals": (pd.arrays.IntervalArray(pd.cut(COUNTS, [-1, 1, 3])), BANDS),
    "months": (pd.PeriodIndex.from_ordinals(COUNTS, freq="M"), [0, 31, 59, 90] * 6),
    "quarters": (pd.PeriodIndex.from_ordinals(COUNTS, freq="Q"), [0, 90, 181, 273] * 6),
    "sparse": (pd.arrays.SparseArray(COUNTS), COUNTS),
    "sparse gaps": (pd.arrays.SparseArray(GAPPY), GAPPY),
    "nullable": (pd.array(GAPPY, "Int8"), GAPPY),
    "categorical numbers": (pd.Categorical(GAPPY), GAPPY),
    "categorical mixture": (pd.Categorical([1, "b"] * 12), ["1", "b"] * 12),
    "half": (COUNTS.astype(np.float16), COUNTS),
    "long": (COUNTS.astype(np.longdouble), COUNTS),
    "swapped bytes": (COUNTS.astype(">i4"), COUNTS),
    "huge": ([2**80 * int(k) for k in COUNTS], 2.0**80 * COUNTS),
    "fractions": ([Fraction(int(k), 2) for k in COUNTS], COUNTS / 2),
    "mixed numbers": ([pd.NA, Decimal(1), np.float32(2), "3"] * 6, GAPPY),
    "booleans": (pd.array(COUNTS > 1, "boolean"), ["false", "false", "true", "true"] * 6),
    "bytes": ([b"a", "b"] * 12, ["a", "b"] * 12),
    "enumeration": ([Colour.RED, Colour.BLUE] * 12, ["red", "blue"] * 12),
    "UUID": (IDS, list(map(str, IDS))),
    "Arrow": (pd.array(GAPPY, "float64[pyarrow]"), GAPPY),
}


def values_of(data):
    words = data.schema.columns[0].categories
    return [words[int(code)] for code in data.X[:, 0]] if words else data.X[:, 0]


@pytest.mark.parametrize("name", COLUMNS)
def test_each_type_of_pandas_is_read_and_converted(name, tmp_path):
    column, expected = COLUMNS[name]
    frame = pd.DataFrame({"x": column, "y": Y})
    wm.convert_data(frame, tmp_path / "t.csv")
    for source in frame, {"x": column, "y": Y}, tmp_path / "t.csv":
        np.testing.assert_equal(list(values_of(wm.read_dataset(source))), list(expected))


@pytest.mark.parametrize("name", ["cut", "intervals", "months", "quarters"])
def test_pandas_own_types_in_arrow_and_parquet(name, tmp_path):
    column, expected = COLUMNS[name]
    table = pa.table(pd.DataFrame({"x": column, "y": Y}))
    assert list(values_of(wm.read_dataset(table))) == expected
    if name != "cut":  # which Parquet cannot hold
        parquet.write_table(table, tmp_path / "t", row_group_size=10)
        assert list(values_of(wm.read_dataset(tmp_path / "t"))) == expected


def test_a_period_in_parquet_is_a_date_in_a_process_that_has_not_met_one(tmp_path):
    pd.DataFrame({"x": COLUMNS["months"][0], "y": Y}).to_parquet(tmp_path / "t")
    code = "import sys, widemargin; print(widemargin.read_dataset(sys.argv[1]).X[:3, 0].tolist())"
    found = subprocess.check_output([sys.executable, "-c", code, tmp_path / "t"], text=True)
    assert found == "[0.0, 31.0, 59.0]\n"


@pytest.mark.parametrize(
    ("values", "content"),
    [
        ([1j, 2j], "complex numbers"),
        ([[1], [2, 3]], "lists or records"),
        ([1, (2, 3)], "lists or records"),
        ([{"a": 1}, {2}], "lists or records"),
        ([np.ones(2), np.ones(3)], "lists or records"),
        ([b"\xff", 1], "not text or numbers"),
    ],
)
def test_any_other_column_is_refused_by_name_if_it_is_used(values, content):
    frame = pd.DataFrame({"z": COUNTS, "x": values * 12, "y": Y})
    assert wm.read_dataset(frame, drop=["x"]).names == ["z"]
    for named in {}, {"target": "x"}, {"group": "x"}, {"categorical": ["x"]}, {"text": ["x"]}:
        with pytest.raises(wm.DataError, match=f"column 'x': its cells are {content}"):
            wm.read_dataset(frame, **named)


def as_xls(rows, path):
    book, style = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    sheet = book.add_sheet("first")
    for line, row in enumerate(rows):
        for at, cell in enumerate(row):
            sheet.write(line, at, cell, *[style] * isinstance(cell, datetime.date))
    book.save(path)


def as_ods(rows, path):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'
        kind, key = (
            ("date", "date-value") if isinstance(value, datetime.date) else ("float", "value")
        )
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}"/>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="first">{body}</table:table>')


@pytest.mark.parametrize("save", [as_xls, as_ods])
def test_other_workbooks(save, tmp_path):
    rows = [[k / 8, datetime.date(1970, 1, k + 1), k % 2] for k in range(12)]
    save([["size", "seen", "kind"], *rows], tmp_path / "t")
    data = wm.read_dataset(tmp_path / "t")
    assert (data.names, data.labels) == (["size", "seen"], ["0", "1"])
    assert data.X.tolist() == [[k / 8, k] for k in range(12)]
    with pytest.raises(wm.DataError, match="has no sheet 'second', only 'first'"):
        wm.read_dataset(tmp_path / "t", options=wm.ReadOptions(sheet="second"))
    with pytest.raises(wm.DataError, match="is not a readable workbook"):
        wm.read_dataset(write(tmp_path / "cut", (tmp_path / "t").read_bytes()[:400]))
