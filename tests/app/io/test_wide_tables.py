"""A wide table is held by rows, and must read as a narrow one does."""

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.tables import run
from widemargin.app.io import kinds, layout, options, splitting, values, wide
from widemargin.core import streams


def genes(n_columns, n_rows=30):
    rng = np.random.default_rng(0)
    X = np.round(rng.normal(size=(n_rows, n_columns)), 4)
    X[rng.random(X.shape) < 0.01] = np.nan
    frame = pd.DataFrame(X).add_prefix("g").copy()
    frame["g3"], frame["g40"], frame["g50"] = 0, rng.choice(["AA", "AG"], n_rows), "5%"
    frame.loc[::2, "g50"] = "7%"
    frame["g60"] = np.arange(n_rows)
    frame.index = [f"s{k}" for k in range(n_rows)]
    return frame.assign(kind=np.where(np.nan_to_num(X[:, 100:]).sum(axis=1) > 0, "ill", "well"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "dialect",
    [
        {},
        {"index": False, "header": False, "na_rep": "?"},
        {"sep": ";", "decimal": ",", "na_rep": "NA"},
        {"sep": "\t", "index_label": False, "quoting": 2, "na_rep": "NA"},
        {"sep": " ", "index_label": False, "na_rep": "NA"},
        {"float_format": "%+.3e", "lineterminator": "\r\n"},
    ],
    ids=str,
)
def test_by_rows_and_by_columns_agree(dialect, monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", 2**12)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 2**11)
    frame = genes(200)
    frame.to_csv("t", **dialect)
    narrow = wm.read_dataset("t")
    for module in layout, splitting:
        monkeypatch.setattr(module, "WIDE_COLUMNS", 100)
    data = wm.read_dataset("t")
    np.testing.assert_array_equal(data.X, narrow.X)
    np.testing.assert_allclose(data.X[:, -1], frame["g199"], rtol=1e-3)
    assert (data.schema, data.notes, data.labels) == (narrow.schema, narrow.notes, narrow.labels)


def test_work_per_column_is_only_for_the_few_that_need_it(monkeypatch):
    genes(3000).to_csv("t")
    made, calls, is_among = [], [], kinds.is_among
    for module in kinds, values:
        monkeypatch.setattr(module, "is_among", lambda *a: calls.append(1) or is_among(*a))
    cells = wide.Cells
    monkeypatch.setattr(wide, "Cells", lambda *a: made.append(1) or cells(*a))
    assert run("train", "t", "-o", "m").code == 0
    assert run("predict", "m", "t").code == 0
    assert max(len(made), len(calls)) < 600


def test_every_command_takes_a_wide_table(tmp_path):
    frame = genes(1500)
    frame.to_csv("t", index=False)
    assert run("train", "t", "-o", "m", "--report", "r").code == 0
    expected = wm.load("m").predict(frame).tolist()
    shuffled = frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False).splitlines()
    (tmp_path / "new").write_text("\n".join([*shuffled[:3], "," * 1500, *shuffled[3:]]))
    code, out, err = run("predict", "m", "new")
    assert code == 0
    assert out.splitlines()[1:] == [*expected[:2], '""', *expected[2:]]
    assert err.count("\n") < 5
    assert run("verify", "m", "t").code == 0
    assert run("convert", "t", "u.tsv").code == 0
    np.testing.assert_array_equal(wm.read_dataset("u.tsv").X, wm.read_dataset("t").X)


def test_a_faulty_cell_is_named(tmp_path):
    frame = genes(1500).astype({"g700": object})
    frame.loc["s9", "g700"] = "oops"
    frame.to_csv("t")
    with pytest.raises(wm.DataError, match="line 11, column 'g700': 'oops' is not a number"):
        wm.read_dataset("t")


def test_a_comma_that_may_group_thousands_is_not_guessed_at(tmp_path):
    (tmp_path / "t").write_text("".join(f'{k},"{k},234",' + "0," * 1500 + "1\n" for k in (1, 2)))
    with pytest.raises(wm.DataError, match="may have decimals or thousands"):
        wm.read_dataset("t", task="one-class")


def test_the_limit(tmp_path):
    assert options.MAX_TABLE_COLUMNS == 1_048_576
    (tmp_path / "t").write_text(("1," * options.MAX_TABLE_COLUMNS + "1\n") * 2)
    with pytest.raises(wm.DataError, match="1,048,577 columns"):
        wm.read_dataset("t")
