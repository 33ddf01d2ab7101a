"""Notes around a table, columns that fill late, cells of a misleading shape, and our own output."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import widemargin as wm
from tests.tables import write
from widemargin.app.io import chunks
from widemargin.core import streams

ROWS = [[k * 3 % 17 + 0.5, ["Oslo", "Rome", "Bern"][k % 3], k % 5, "ab"[k % 2]] for k in range(50)]
HEADER = ["size", "town", "rooms", "kind"]
ABOVE = {
    "nothing": [],
    "lines": [["Housing survey"], ["Carried out in spring 2024"], []],
    "keys and values": [["Source:", "City office"], ["Exported:", "2024-05-01"], ["Rows:", 50]],
    "set apart": [["Source", "City office"], ["Contact", "the front desk"], []],
    "indented": [[None, "Housing survey"], [None, None, "in square metres"]],
    "a split sentence": [["Sizes of flats", " houses", " huts", " and boats"]],
    "a long sentence": [["Flats", " houses", " huts", " tents", " boats", " and so on"], []],
}
BELOW = {
    "nothing": [],
    "a source": [["Source: the city office"]],
    "a sentence": [["All figures are rounded to halves"]],
    "several": [[], ["Notes"], [1, "Sizes are as the owners gave them"], ["* provisional"], []],
    "a word": [[], ["Confidential"]],
    "keys and values": [[], ["Exported:", "2024-05-01"], ["Rows:", 50]],
    "a split sentence": [["Sizes are in metres", " feet", " yards", " or paces", " as given"]],
}


def as_csv(rows, path, width=0):
    text = io.StringIO()
    csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows)
    return write(path, text.getvalue())


def as_padded_csv(rows, path):
    return as_csv(rows, path, max(map(len, rows)))


def as_sheet(rows, path):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def assert_is_the_table(data, order):
    clean = wm.read_dataset({HEADER[k]: [row[k] for row in ROWS] for k in order}, "kind")
    assert (data.schema.columns, data.labels) == (clean.schema.columns, clean.labels)
    np.testing.assert_array_equal(np.c_[data.X, data.y], np.c_[clean.X, clean.y])


@pytest.mark.parametrize("save", [as_csv, as_padded_csv, as_sheet])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 1, 0, 2], [3, 0], [1, 3]], ids=str)
def test_notes_above_and_below_change_nothing(save, order, tmp_path):
    table = [[row[k] for k in order] for row in [HEADER, *ROWS]]
    for above, below in zip(ABOVE.values(), reversed(BELOW.values()), strict=True):
        path = save([*above, *table, *below], tmp_path / "t")
        data = wm.read_dataset(path, "kind")
        assert_is_the_table(data, order)
        assert ("notes from line" in data.notes[0]) == bool(below)


@pytest.mark.parametrize("save", [as_csv, as_sheet])
@pytest.mark.parametrize("size", [1, 7, 25, 26, 53, 400])
def test_notes_are_found_wherever_a_chunk_ends(save, size, tmp_path, monkeypatch):
    model = wm.train(wm.read_dataset(as_csv([HEADER, *ROWS], tmp_path / "clean")), folds=0).model
    monkeypatch.setattr(streams, "HEAD_BYTES", 500)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", size)
    monkeypatch.setattr(chunks, "CELLS_PER_CHUNK", 1)
    monkeypatch.setattr(chunks, "FEWEST_ROWS_PER_CHUNK", size)
    wm.predict_file(
        model, save([HEADER, *ROWS, *BELOW["several"]], tmp_path / "t"), tmp_path / "out"
    )
    assert (tmp_path / "out").read_text().split()[1:] == list(model.predict(tmp_path / "clean"))


def test_a_table_may_start_in_any_cell_of_a_sheet(tmp_path):
    rows = [[None, None, *row] for row in [[], ["Survey"], [], HEADER, *ROWS, [], ["Source: us"]]]
    assert_is_the_table(wm.read_dataset(as_sheet(rows, tmp_path / "t")), range(4))


@pytest.mark.parametrize("save", [as_csv, as_padded_csv, as_sheet])
def test_notes_may_outnumber_the_rows(save, tmp_path):
    above, below = (
        [["Survey"], ["Second wave"], ["By post"], ["In spring"], []],
        [[], ["Notes"], ["End"]],
    )
    data = wm.read_dataset(
        save([*above, ["x", "y"], [1.5, "a"], [2.5, "b"], *below], tmp_path / "t")
    )
    assert (data.names, data.X.tolist(), data.labels) == (["x"], [[1.5], [2.5]], ["a", "b"])


@pytest.mark.parametrize("target", [None, "kind"])
def test_a_title_may_have_a_cell_for_each_column(target, tmp_path):
    rows = [["Flats of the city", " wave 2"], *([row[0], row[3]] for row in [HEADER, *ROWS])]
    assert_is_the_table(wm.read_dataset(as_csv(rows, tmp_path / "t"), target), [0, 3])


def test_a_cover_sheet_is_passed_over(tmp_path):
    book = openpyxl.load_workbook(as_sheet([HEADER, *ROWS], tmp_path / "t.xlsx"))
    book.create_sheet("empty", 0)
    book.create_sheet("about", 0).append(["Housing survey"])
    book.save(tmp_path / "t.xlsx")
    assert_is_the_table(wm.read_dataset(tmp_path / "t.xlsx"), range(4))


def test_lines_that_fence_a_table_are_notes(tmp_path):
    path = as_csv([["```csv"], HEADER, *ROWS, ["```"]], tmp_path / "t")
    assert_is_the_table(wm.read_dataset(path), range(4))


@pytest.mark.parametrize("last", [[7.5, "Oslo"], [7.5], ["wide", "Rome", 2, "a"]], ids=str)
def test_a_faulty_last_row_is_no_note(last, tmp_path):
    with pytest.raises(wm.DataError, match="line 52"):
        wm.read_dataset(as_csv([HEADER, *ROWS, last], tmp_path / "t"))


def test_rows_that_all_start_as_remarks_are_no_notes(tmp_path):
    rows = [[f"Subject: offer number {k}", k % 2] for k in range(20)]
    path = as_csv(
        [["mail", "spam"], *rows, ["Subject:", 1], ["Subject: a new one", None]], tmp_path / "t"
    )
    assert len(wm.read_dataset(path, task="one-class", text=["mail"]).X) == 22


def test_a_last_row_with_many_gaps_is_no_note(tmp_path):
    rows = [HEADER, *ROWS, [None, "Lima", None, None], [None, None, None, "c"]]
    assert wm.read_dataset(as_csv(rows, tmp_path / "t"), task="one-class").X.shape == (52, 4)


@pytest.mark.parametrize("save", [as_padded_csv, as_sheet])
@pytest.mark.parametrize("header", [[], [["y", "x"]]], ids=["no header", "header"])
def test_a_column_may_be_empty_in_the_first_rows(save, header, tmp_path):
    rows = [[k % 2, k / 8, *[k / 4] * (k > 250)] for k in range(300)]
    data = wm.read_dataset(save([*header, *rows], tmp_path / "t"), 1)
    np.testing.assert_array_equal(data.X[250:252], [[31.25, np.nan], [31.375, 62.75]])
    model = wm.train(data, folds=0).model
    first = as_csv([*header, *rows[:5]], tmp_path / "first", width=3)
    assert list(model.predict(first)) == list(model.predict(tmp_path / "t")[:5])
    wm.convert_data(tmp_path / "t", tmp_path / "copy.csv")
    np.testing.assert_array_equal(wm.read_dataset(tmp_path / "copy.csv", 1).X, data.X)


@pytest.mark.parametrize("line", [20, 280])
def test_text_that_spills_into_unnamed_columns_is_dropped(line, tmp_path):
    rows = [["ab"[k % 2], f"note {k} is about {'cats' if k % 2 else 'dogs'}"] for k in range(300)]
    rows[line] += ["and", "so", "on"]
    data = wm.read_dataset(as_padded_csv([["kind", "note"], *rows], tmp_path / "t"))
    assert (data.schema.target, data.names, len(data.y)) == ("kind", ["note"], 300)


def test_an_empty_last_column_without_a_header_is_not_guessed_at(tmp_path):
    rows = [[k % 2, k / 8, k % 5] for k in range(30)]
    model = wm.train(wm.read_dataset(as_csv(rows, tmp_path / "t"), 1), folds=0).model
    with pytest.raises(wm.DataError, match="may lack the target"):
        model.predict(write(tmp_path / "new", "1,0.5,\n"))
    ended = as_csv(rows, tmp_path / "ended", width=4)
    assert list(model.predict(ended)) == list(model.predict(tmp_path / "t"))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{hour:02}.00.00" for hour in range(24)], "time"),
        (["08.15.00", "09.30.00", "10.15.00"], "time"),
        (["12-34-56", "40-47-84", "20-00-00"], "category"),
        (["1.2.10", "1.40.11", "3.0.12"], "category"),
        (["1001-55-20", "2040-17-03", "3000-00-01"], "category"),
        (["19:30", "1:02:03", "22:10"], "category"),
        (["0", "1", "2"] * 4 + ["3+"], "category"),
        ([*(f"{k}.5" for k in range(40)), "V45", "V57", "E878"], "category"),
        (["13.03.21", "14.03.21"], "date"),
    ],
)
def test_a_shape_alone_does_not_make_a_type(cells, kind):
    table = {"x": cells * 4, "day": ["13/03/2021", "02/04/2021"] * 2 * len(cells)}
    data = wm.read_dataset(table, task="one-class", use=["x"])
    assert [column.kind for column in data.schema.columns] == [kind, "date"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.00-", "2.50", "1,234.00-", "7-", "3.25+"], [-1, 2.5, -1234, -7, 3.25]),
        (["1.234,50-", "2,5", "3,00 €-", "4,00- €"], [-1234.5, 2.5, -3, -4]),
        (["$5.00-", "10%-", "6.0 -"], [-5, -0.1, -6]),
    ],
)
def test_a_sign_may_come_last(cells, values):
    assert wm.read_dataset({"x": cells}, task="one-class").X[:, 0].tolist() == values


def test_a_dash_for_no_cents_is_no_minus():
    with pytest.raises(wm.DataError, match="'12,-' is not a number"):
        wm.read_dataset({"x": [*(f"{k},50" for k in range(20)), "12,-"]}, task="one-class")


@pytest.mark.parametrize(
    ("template", "advice"),
    [
        ("{0}-VH{1}EG", "identifier"),
        ("{0}-A", "identifier"),
        ("{0}{1}", "identifier"),
        ("{0} kg", "unit"),
    ],
)
def test_only_a_measurement_is_said_to_have_a_unit(template, advice):
    cells = [template.format(7590 + k, chr(65 + k % 26)) for k in range(40)]
    notes = wm.read_dataset({"c": cells, "x": np.arange(40) / 3}, task="one-class").notes
    assert advice in next(note for note in notes if "Dropped 'c'" in note)


def awkward_words(seed, count):
    rng, pieces = np.random.default_rng(seed), [*"+-=@'\",;|#% \tab", "\n", "'+", "x y"]
    words = ("".join(rng.choice(pieces, rng.integers(1, 4))).strip() for _ in range(5 * count))
    return list(dict.fromkeys(word for word in words if word))[:count]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("seed", range(25))
def test_what_is_written_reads_back(seed, suffix, tmp_path):
    name, target, *words = awkward_words(seed, 6)
    table = {name: words * 5, "size": np.arange(20) % 4 + 0.5, target: words[::-1] * 5}
    data, copy, out = wm.read_dataset(table), tmp_path / f"t.{suffix}", tmp_path / "out"
    wm.convert_data(table, copy)
    again = wm.read_dataset(copy)
    assert (again.schema.columns, again.labels) == (data.schema.columns, data.labels)
    assert again.schema.target == target
    model = wm.train(data, folds=0).model
    wm.predict_file(model, copy, out, keep=[name, "size", target, name])
    assert wm.evaluate(model, out).score == 1
    assert wm.read_dataset(out, target).labels == data.labels
    cells = csv.reader(io.StringIO(copy.read_text()), delimiter={"csv": ",", "tsv": "\t"}[suffix])
    assert not any(cell.lstrip().startswith(tuple("+-=@")) for row in cells for cell in row)


def test_our_output_matches_also_after_pandas_has_read_it(tmp_path):
    table = {"-x": ["+", "-"] * 10, "y": ["=a", "@b"] * 10}
    wm.convert_data(table, tmp_path / "t.csv")
    model = wm.train(wm.read_dataset(table), folds=0).model
    assert wm.evaluate(model, pd.read_csv(tmp_path / "t.csv")).score == 1


def test_values_in_single_quotes_stay_as_they_are(tmp_path):
    data = wm.read_dataset(write(tmp_path / "t", "x,y\n1,'+'\n2,'-'\n"))
    assert sorted(data.labels) == ["'+'", "'-'"]


def test_a_copy_needs_none_of_the_flags_that_its_source_did(tmp_path):
    source = write(tmp_path / "t", "x;day;y\n1.234;01/02/70;a\n-999;03/01/70 12:00;b\n")
    options = wm.ReadOptions(decimal=",", dates="dmy", na=["-999"])
    wm.convert_data(source, tmp_path / "copy.csv", options=options)
    expected = wm.read_dataset(source, options=options).X
    assert expected[0, 0] == 1234
    np.testing.assert_array_equal(wm.read_dataset(tmp_path / "copy.csv").X, expected)
