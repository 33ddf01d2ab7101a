"""Random tables, written by other libraries in their usual dialects, are never misread."""

import csv

import numpy as np
import pandas as pd
import pytest

import widemargin as wm

WORDS = ["red", "dark blue", "a,b", 'say "hi"', "Köln", "x;y", "it's", "two\nlines", "5 cm", "#1"]
EPOCH = pd.Timestamp("1970-01-01")
N_SEEDS = 12
# The only causes for which a writer's own output may be refused.
AMBIGUITIES = "may have decimals or thousands|may have the day or the month first|--no-quotes"


def random_column(rng, kind, n_rows):
    if kind == "word":
        return rng.permutation(np.resize(rng.choice(WORDS, 3, replace=False), n_rows))
    if kind == "date":
        return pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(2000, size=n_rows), "D")
    if kind == "count":
        return rng.permutation(np.resize(rng.integers(-50, 5000, 6), n_rows))
    values = rng.normal(rng.choice([0, 3]), 1, n_rows) * 10.0 ** rng.integers(-1, 6)
    values = values.round(rng.choice([2, 3, 17]))
    return np.where(rng.random(n_rows) < 0.1, np.nan, values) if kind == "gappy" else values


def random_table(rng, kinds):
    n_rows = int(rng.integers(12, 60))
    chosen = rng.permutation(["real", *rng.choice(kinds, rng.integers(1, 5))])
    columns = {f"{kind}_{k}": random_column(rng, kind, n_rows) for k, kind in enumerate(chosen)}
    return pd.DataFrame(columns | {"y": np.arange(n_rows) % 2})


def with_csv(dialect, **options):
    def write(frame, path):
        with path.open("w", newline="", encoding="utf-8") as file:
            cells = frame.astype(object).where(frame.notna(), None)
            csv.writer(file, dialect, **options).writerows([frame.columns, *cells.to_numpy()])

    return write


def with_pandas(**options):
    return lambda frame, path: frame.to_csv(path, **{"index": False, **options})


def with_numpy(delimiter, has_header, **options):
    def write(frame, path):
        header = delimiter.join(frame.columns) * has_header
        np.savetxt(path, frame.to_numpy(float), delimiter=delimiter, header=header, **options)

    return write


def to_excel(frame, path):
    with path.open("wb") as file:
        frame.to_excel(file, index=len(frame) % 2, engine="openpyxl")


WRITERS = {
    "to_csv": with_pandas(),
    "to_csv, index": with_pandas(index=True),
    "to_csv, tabs": with_pandas(sep="\t", na_rep="NA"),
    "to_csv, European": with_pandas(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "to_csv, American": with_pandas(date_format="%m/%d/%Y", encoding="utf-8-sig"),
    "to_csv, bars": with_pandas(sep="|", lineterminator="\r\n", encoding="cp1252"),
    "to_csv, all quoted": with_pandas(quoting=csv.QUOTE_ALL, encoding="utf-16"),
    "to_csv, as R": with_pandas(
        sep=" ", index=True, index_label=False, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC
    ),
    "to_csv, gzip": with_pandas(compression="gzip"),
    "csv, excel": with_csv("excel"),
    "csv, excel-tab": with_csv("excel-tab"),
    "csv, unix": with_csv("unix"),
    "csv, text quoted": with_csv("excel", quoting=csv.QUOTE_NONNUMERIC),
    "Parquet": lambda frame, path: frame.set_axis(frame.index**2).to_parquet(path),
    "xlsx": to_excel,
    "savetxt": with_numpy(" ", False),
    "savetxt, header": with_numpy(" ", True),
    "savetxt, commas": with_numpy(",", True, fmt="%.17g"),
    "savetxt, tabs": with_numpy("\t", True, comments=""),
    "savetxt, aligned": with_numpy(" ", False, fmt="%28.17g"),
}


def assert_equal(data, frame):
    np.testing.assert_array_equal(data.y, frame.pop("y"))
    assert len(data.schema.columns) == frame.shape[1]
    for column, values, (name, expected) in zip(
        data.schema.columns, data.X.T, frame.items(), strict=True
    ):
        assert column.name == name or column.name.startswith("column")
        if name.startswith("word"):
            assert [column.categories[int(code)] for code in values] == list(expected)
        else:
            expected = (expected - EPOCH).dt.days if name.startswith("date") else expected
            np.testing.assert_allclose(values, expected, rtol=1e-14)


def outcome(writer, seed, path):
    rng = np.random.default_rng([seed, list(WRITERS).index(writer)])
    kinds = ["real", "count", "gappy", *(() if "savetxt" in writer else ("word", "date"))]
    frame = random_table(rng, kinds)
    WRITERS[writer](frame, path)
    try:
        data = wm.read_dataset(path)
    except wm.DataError as error:
        return str(error)
    assert_equal(data, frame)
    return None


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_reads_back_equal_or_is_refused_with_its_cause(writer, tmp_path):
    outcomes = (outcome(writer, seed, tmp_path / "table") for seed in range(N_SEEDS))
    refusals = pd.Series(list(filter(None, outcomes)), dtype=str)
    assert refusals.str.contains(AMBIGUITIES).all(), list(refusals)
    assert len(refusals) <= N_SEEDS // 4
