"""Which spellings are one label, category or group, and which are several."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.tables import run, write

# Each case: the cells of each spelling, and the words that they make.
CASES = {
    "genotypes": ({"TT": 20, "Tt": 20, "tt": 20}, "TT Tt tt"),
    "a rare allele": ({"BB": 95, "Bb": 4, "bb": 1}, "BB Bb bb"),
    "two genes": ({"AaBb": 9, "AABB": 9, "aabb": 9, "CCdd": 9}, "AaBb AABB aabb CCdd"),
    "vowels": ({"hid": 9, "hId": 9, "hed": 9, "hEd": 1, "hYd": 9}, "hid hId hed hEd hYd"),
    "a rare vowel": ({"hud": 80, "hUd": 3, "had": 9}, "hud hUd had"),
    "symbols": ({"CO": 9, "Co": 9, "Fe": 9, "Na": 9}, "CO Co Fe Na"),
    "units": ({"mW": 9, "MW": 9, "kW": 9}, "mW MW kW"),
    "letters": ({"a": 9, "A": 9, "b": 9}, "a A b"),
    "nothing else varies": ({"Polish": 9, "polish": 9}, "Polish polish"),
    "codes beside a word": ({"AA": 9, "Aa": 9, "Other": 9, "other": 2}, "AA Aa Other"),
    "two typists": ({"Yes": 10, "yes": 9, "YES": 9, "No": 10, "no": 9}, "Yes No"),
    "only no varies": ({"yes": 9, "no": 10, "No": 9}, "yes no"),
    "a slip": ({"cat": 30, "cAt": 1, "dog": 30, "DOG": 1}, "cat dog"),
    "states": ({"NY": 10, "ny": 9, "TX": 9}, "NY TX"),
    "degrees": ({"PhD": 10, "phd": 9, "Master": 10, "master": 9}, "PhD Master"),
    "bases": ({"AA": 30, "aa": 1, "AG": 30, "GG": 9}, "AA AG GG"),
    "phrases": ({"Isle of Man": 10, "ISLE OF MAN": 9, "Malta": 9}, "Isle of Man|Malta"),
}


def column_of(counts):
    return np.random.default_rng(0).permutation(np.repeat(list(counts), list(counts.values())))


def table_of(cells):
    return {"x": np.arange(len(cells)) % 7 / 2, "word": list(cells), "y": np.arange(len(cells)) / 3}


@pytest.mark.parametrize("name", CASES)
def test_labels_categories_and_groups_follow_one_rule(name):
    counts, words = CASES[name]
    words, cells = words.split("|" if "|" in words else None), column_of(counts)
    meant = {word.lower(): word for word in words} | dict(zip(words, words, strict=True))
    expected = [meant.get(cell) or meant[cell.lower()] for cell in cells]
    table = table_of(cells.tolist())

    data = wm.read_dataset(table, "word")
    assert [data.labels[code] for code in data.y] == expected
    data = wm.read_dataset(table)
    assert [data.schema.columns[1].categories[int(code)] for code in data.X[:, 1]] == expected
    groups = wm.read_dataset(table, group="word").groups
    np.testing.assert_array_equal(pd.factorize(groups)[0], pd.factorize(np.array(expected))[0])


def as_arff(cells, folder):
    values = ", ".join(set(cells))
    head = f"@relation r\n@attribute x real\n@attribute w {{{values}}} % a remark\n@data\n"
    return write(folder / "t", head + "".join(f"{k / 3},{w}\n" for k, w in enumerate(cells)))


def as_frame(cells, folder):
    return pd.DataFrame({"x": np.arange(len(cells)) / 3, "w": pd.Categorical(cells)})


def as_parquet(cells, folder):
    as_frame(cells, folder).to_parquet(folder / "t")
    return folder / "t"


@pytest.mark.parametrize("source", [as_arff, as_frame, as_parquet])
@pytest.mark.parametrize("words", ["May may June", "NA EU AS", "1 01 2"])
def test_declared_values_stay_apart(source, words, tmp_path):
    cells = sorted(words.split() * 12)
    source = source(cells, tmp_path)
    data = wm.read_dataset(source, "w")
    assert [data.labels[code] for code in data.y] == cells
    assert wm.evaluate(wm.train(data, folds=0).model, source).score > 0.9
    assert wm.read_dataset(source, "x").schema.columns[0].categories == sorted(words.split())


def test_a_spelling_that_arff_does_not_declare_is_a_stray(tmp_path):
    path = as_arff(["PhD", "MSc"] * 4, tmp_path)
    data = wm.read_dataset(write(path, path.read_text() + "9,phd\n" * 9))
    assert sorted(data.labels) == ["MSc", "PhD"]


def test_a_full_stop_makes_no_other_label():
    table = table_of(["yes", "yes", "yes", "Yes", "yes.", "YES.", "no."] * 4)
    data = wm.read_dataset(table, "word")
    assert (data.labels, data.y.sum()) == (["no.", "yes"], 24)


def test_the_flag_settles_the_rest(tmp_path):
    table = table_of(["May", "May", "may", "b", "B", "b"] * 5)
    found = {
        case: wm.read_dataset(table, "word", options=wm.ReadOptions(case=case)).labels
        for case in (None, "keep", "ignore")
    }
    assert {case: sorted(labels) for case, labels in found.items()} == {
        None: ["B", "May", "b"],
        "keep": ["B", "May", "b", "may"],
        "ignore": ["May", "b"],
    }
    pd.DataFrame(table).to_csv(tmp_path / "t", index=False)
    assert "4 classes" in run("train", tmp_path / "t", "--target", "word", "--case", "keep").out


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_saved_model_matches_as_its_training_did(way, tmp_path):
    values = {"AA": 0.0, "Aa": 1.0, "BB": 2.0, "Other": 3.0, "other": 3.0}
    cells = list(values) * 8
    data = wm.read_dataset({"word": cells, "y": [values[c] for c in cells]}, task="regression")
    model = wm.train(data, wm.SVR(C=100, epsilon=0.01), folds=0).model
    wm.save(model, tmp_path / "m")
    model = wm.load(tmp_path / "m") if way == "file" else pickle.loads(pickle.dumps(model))
    words = [*values, "bb", "never seen"]
    for found in model.predict({"word": words}), model.predict([{"word": w} for w in words]):
        np.testing.assert_allclose(found[:5], list(values.values()), atol=0.05)
        assert found[5] == found[6]


def test_a_model_of_format_2_still_ignores_case():
    model = wm.load(Path(__file__).parents[2] / "saving/format2/towns.model")
    column = next(column for column in model.schema.columns if column.categories)
    found = [column.vocabulary().code(word.swapcase()) for word in column.categories]
    assert found == list(range(len(column.categories)))


def test_flags_name_a_label_by_its_own_spelling():
    table = table_of(["Aa", "aa"] * 9)
    data = wm.read_dataset(table, "word", positive="Aa")
    assert data.labels == ["aa", "Aa"]
    model = wm.train(data, class_weight={"aa": 3}, folds=0).model
    assert model.machine.class_weight == {0: 3, 1: 1}
