"""Tables as R, NumPy, MATLAB, Weka and the UCI repository write them, and tables with types."""

import datetime

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.tables import run, write
from widemargin.app.io.dates import days_since_1970

AB = np.random.default_rng(0).normal(5, 3, (40, 2)).round(3)
KIND = np.arange(40) % 2
FRAME = pd.DataFrame({"a": AB[:, 0], "b": AB[:, 1], "kind": KIND})


def lines(template):
    rows = enumerate(zip(*AB.T, KIND, strict=True), 1)
    return "".join(template.format(n=n, a=a, b=b, k=k) + "\n" for n, (a, b, k) in rows)


@pytest.fixture
def read(tmp_path):
    return lambda text, *args, **kwargs: wm.read_dataset(
        write(tmp_path / "t", text), *args, **kwargs
    )


def assert_is_the_table(data, names=("a", "b")):
    np.testing.assert_allclose(data.X, AB, rtol=1e-12)
    np.testing.assert_array_equal(data.y, KIND)
    assert data.names == list(names or ["column1", "column2"])


ARFF = (
    "% by Weka\n@RELATION t\n\n@attribute a numeric\n@attribute 'b' REAL\n@attribute kind {0,1}\n"
)
NAMED = {
    "write.table": '"a" "b" "kind"\n' + lines('"{n}" {a} {b} {k}'),
    "write.table, unquoted": "a b kind\n" + lines("{n} {a} {b} {k}"),
    "write.table, tabs": '"a"\t"b"\t"kind"\n' + lines('"row {n}"\t{a}\t{b}\t{k}'),
    "write.table, commas": '"a","b","kind"\n' + lines('"{n}7",{a},{b},{k}'),
    "write.table, decimal comma": '"a" "b" "kind"\n' + lines('"{n}" {a} {b} {k}').replace(".", ","),
    "write.csv": '"","a","b","kind"\n' + lines('"{n}7",{a},{b},{k}'),
    "savetxt": "# a b kind\n" + lines("{a:.18e} {b:.18e} {k:.18e}"),
    "savetxt, commas": "# made today, by hand, with care\n# a,b,kind\n" + lines("{a},{b},{k}"),
    "savetxt, footer": "# a b kind\n" + lines("{a} {b} {k}") + "# the end\n",
    "remarks above a header": "# x, y, z\n% and more of them here\na,b,kind\n"
    + lines("{a},{b},{k}"),
    "ARFF": ARFF + "@data\n" + lines("{a},{b},{k}") + "%\n%\n",
    "ARFF, quoted": ARFF + "@DATA\n% rows\n" + lines("{a}, \"{b}\" ,'{k}' % a remark, too"),
    "a total": "a,b,kind\n" + lines("{a},{b},{k}") + "{:.3f},{:.3f},20\n".format(*AB.sum(axis=0)),
}
UNNAMED = {
    "MATLAB": lines("   {a:.7e}   {b:.7e}   {k:.7e}"),
    "MATLAB, tabs": lines("   {a:.7e}\t   {b:.7e}\t   {k:.7e}\t"),
    "Octave": "# Created by Octave\n# name: T\n# rows: 40\n# columns: 3\n" + lines(" {a} {b} {k}"),
    "spaces, then a tab": lines("{a:<9}{b:<9}\t{k}"),
    "tabs, some doubled": lines("{a}\t{b}\t{k}").replace("\t", "\t\t", 1),
    "comma and space": lines("{a}, {b}, {k}") + "\n",
}


@pytest.mark.parametrize("name", [*NAMED, *UNNAMED])
def test_each_spelling_gives_the_table(read, name):
    assert_is_the_table(read((NAMED | UNNAMED)[name]), ("a", "b") if name in NAMED else None)


def test_aligned_numbers_then_a_tab_and_a_quoted_name(read):
    data = read(lines('{a:<9}{b:<9}{k}\t"car no {n}"'), 3)
    assert_is_the_table(data, None)
    assert len(data.schema.file_names) == 4


def test_arff_says_which_numbers_are_categories(read):
    text = "@relation r\n@attribute 'a b'{1,2,3}\n@attribute s string\n@attribute y real\n@data\n"
    data = read(text + "".join(f"{k % 3 + 1},'it\\'s, {k % 2}%',{k / 7}\n" for k in range(30)))
    assert [(c.name, c.categories) for c in data.schema.columns] == [
        ("a b", ["1", "2", "3"]),
        ("s", ["it's, 0%", "it's, 1%"]),
    ]
    with pytest.raises(wm.DataError, match="line 6: this is sparse ARFF"):
        read(text + "{0 1, 2 3}\n")


@pytest.mark.parametrize("gap", ["", "% a comment, isn't it\n"])
def test_arff_has_two_kinds_of_quotes_and_neither_spans_lines(read, gap):
    meanings = {
        "'a,\"b\"'": 'a,"b"',
        '"it\'s"': "it's",
        "x'y": "x'y",
        '"5': '"5',
        "'6": "'6",
    }
    text = "@relation r\n@attribute s string\n@attribute y {u,'v w'}\n@data\n" + gap
    data = read(text + "".join(f"{cell},u\n {cell} , 'v w'\n" for cell in meanings))
    categories = data.schema.columns[0].categories
    assert [categories[int(code)] for code in data.X[::2, 0]] == list(meanings.values())
    assert (len(categories), data.labels) == (5, ["u", "v w"])


def with_stray_quotes(separator, second='a nail of 5"'):
    notes = dict.fromkeys(range(1, 41), "plain") | {10: '"so it began', 25: second}
    rows = zip(lines("{a}|{b}").splitlines(), notes.values(), KIND, strict=True)
    return ("a|b|note|kind\n" + "".join("{}|{}|{}\n".format(*r) for r in rows)).replace(
        "|", separator
    )


@pytest.mark.parametrize("second", ['a nail of 5"', "no other quote"])
def test_stray_quotes_between_tabs_are_text(read, second):
    assert_is_the_table(read(with_stray_quotes("\t", second), drop=["note"]))


@pytest.mark.parametrize("separator", ",;")
def test_stray_quotes_elsewhere_are_refused_with_the_flags_that_settle_it(read, separator):
    text = with_stray_quotes(separator)
    with pytest.raises(wm.DataError, match=r"line 11: .* spans 16 lines .* --no-quotes"):
        read(text)
    assert_is_the_table(read(text, drop=["note"], options=wm.ReadOptions(quotes=False)))
    as_one_cell = read(text, options=wm.ReadOptions(quotes=True))
    assert len(as_one_cell.y) == 25
    assert "cells that span lines from line 11 on" in as_one_cell.notes[0]


@pytest.mark.parametrize("word", ["Total", "grand total:", "Summe"])
def test_a_summary_row_is_left_out_and_named(read, tmp_path, word):
    total = "{},{:.3f},{:.3f}\n".format(word, *AB.sum(axis=0))
    data = read("kind,a,b\n" + lines("k{k},{a},{b}") + total + "Mean,5.0,5.0\n", "kind")
    assert (data.labels, len(data.y)) == (["k0", "k1"], 40)
    assert [note for note in data.notes if "line 42" in note or "line 43" in note] == data.notes[
        1:3
    ]
    evaluation = wm.evaluate(wm.train(data).model, tmp_path / "t")
    assert "Left out line 42, which sums up the rows above it." in evaluation.notes


def test_a_label_that_is_a_summary_word_is_kept(read):
    data = read("a,b,kind\n" + lines("{a},{b},{k}").replace(",1\n", ",Average\n"))
    assert (data.labels, len(data.y)) == (["0", "Average"], 40)


def typed_source(frame, suffix, folder):
    if not suffix:
        return frame
    path = folder / f"t.{suffix}"
    frame.to_parquet(path) if suffix == "parquet" else frame.to_excel(path, index=False)
    return path


@pytest.mark.parametrize("suffix", ["", "parquet", "xlsx"])
def test_a_typed_number_stays_that_number_beside_text_with_commas(suffix, tmp_path):
    typed = 1.125 + np.arange(40)
    frame = pd.DataFrame({"typed": typed, "text": ["1,5", "2,25"] * 20, "kind": KIND})
    source, expected = typed_source(frame, suffix, tmp_path), np.c_[typed, [1.5, 2.25] * 20]
    np.testing.assert_array_equal(wm.read_dataset(source).X, expected)
    wm.convert_data(source, tmp_path / "out.csv")
    np.testing.assert_array_equal(wm.read_dataset(tmp_path / "out.csv").X, expected)


@pytest.mark.parametrize("suffix", ["", "xlsx"])
def test_a_column_may_mix_typed_numbers_and_text(suffix, tmp_path):
    frame = pd.DataFrame({"mixed": [1.125, "2,5", None, 4] * 10, "kind": KIND})
    data = wm.read_dataset(typed_source(frame, suffix, tmp_path))
    np.testing.assert_array_equal(data.X[:, 0], [1.125, 2.5, np.nan, 4] * 10)


@pytest.mark.parametrize("suffix", ["", "parquet"])
@pytest.mark.parametrize("names", [["sample"], [None], ["site", "sample"]], ids=str)
def test_an_index_is_neither_the_target_nor_a_feature(suffix, names, tmp_path):
    index = pd.MultiIndex.from_arrays([np.arange(40) ** 2 % 17] * len(names), names=names)
    frame = FRAME.set_index(index if len(names) > 1 else index.get_level_values(0))
    source = typed_source(frame, suffix, tmp_path)
    assert_is_the_table(wm.read_dataset(source))
    if names[-1]:
        assert wm.read_dataset(source, use=["sample"]).names == ["sample", "a", "b"]


@pytest.mark.parametrize("suffix", ["", "parquet"])
def test_a_column_that_nobody_uses_may_hold_anything(suffix, tmp_path):
    frame = FRAME.assign(tags=[[1, 2]] * 40, blob=[b"\xff"] * 40)
    source = typed_source(frame, suffix, tmp_path)
    data = wm.read_dataset(source, "kind", drop=["tags", "blob"])
    assert_is_the_table(data)
    assert len(wm.train(data).model.predict(source)) == 40
    with pytest.raises(wm.DataError, match="'tags': its cells are lists or records"):
        wm.read_dataset(source, "kind")


@pytest.mark.parametrize(
    ("text", "year"), [("25/03/75", 2075), ("25/03/76", 1976), ("25 Mar 76", 1976)]
)
def test_two_digit_years_do_not_depend_on_today(text, year):
    expected = datetime.date(year, 3, 25) - datetime.date(1970, 1, 1)
    assert days_since_1970(text, "dmy") == expected.days


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        ("Tues, 5th Sept 2023 6:30 pm", "2023-09-05T18:30"),
        ("Sep. 5, 2023, 12:05:01.5 AM UTC", "2023-09-05T00:05:01.5"),
        ("2023.9.5 1:30 +0200", "2023-09-04T23:30"),
        ("Room 5 May 2024", None),
        ("5 Marbles 2024", None),
        ("45/01/02", None),
        ("05/09/2023 13:00 PM", None),
    ],
)
def test_a_date_is_read_exactly_or_not_at_all(text, iso):
    assert days_since_1970(text, "dmy") == (iso and days_since_1970(iso, None))


def test_the_century_is_stated(read):
    data = read("day,kind\n" + lines("25/03/{n:02},{k}"))
    assert "two-digit years as 1976 to 2075" in data.notes[0]


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xz", "t.zst"])
def test_content_and_not_the_suffix_says_whether_a_file_is_compressed(tmp_path, name):
    assert_is_the_table(wm.read_dataset(write(tmp_path / name, FRAME.to_csv(index=False))))
    assert run("train", tmp_path / name, "-o", tmp_path / "m.model.gz").code == 0
    assert wm.load(tmp_path / "m.model.gz").labels == ["0", "1"]
