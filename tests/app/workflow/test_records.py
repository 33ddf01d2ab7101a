"""`TableModel.predict` on dicts, as a JSON request gives them."""

import pickle

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from widemargin.app.workflow import model as table_model

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.where(RNG.random(90) < 0.1, np.nan, RNG.normal(size=90)),
        "town": RNG.choice(np.array(["Köln", "Oslo", "7", "true", None]), 90),
        "seen": pd.date_range("2024-01-01", periods=90, freq="5D").astype(str),
        "price": RNG.normal(size=90),
    }
)
ROW = {"size": 0.5, "town": "Oslo", "seen": "2024-03-01"}


@pytest.fixture(scope="module")
def model():
    """A regression, in which any difference in the features shows."""
    return wm.train(wm.read_dataset(FRAME, "price")).model


@pytest.mark.parametrize(
    "change",
    [
        *({"size": value} for value in (2, None, np.nan, "", "NA", " 1.5", "-", np.float32(0.5))),
        *({"town": value} for value in (" KÖLN ", "Rome", None, "?", 7, 7.0, True, np.nan)),
        *({"seen": value} for value in (None, "1 May 2024", "25/03/2024", "2024-03-01T12:00:00Z")),
        {"unused": [1, 2]},
    ],
    ids=str,
)
def test_a_dict_is_read_as_the_same_row_of_a_frame(model, change):
    row = ROW | change
    expected = model.predict(pd.DataFrame([row]))
    np.testing.assert_array_equal(model.predict(row), expected)
    np.testing.assert_array_equal(model.predict([ROW, row]), [*model.predict(ROW), *expected])


def test_plain_rows_never_reach_the_reader_of_tables(model, monkeypatch):
    rows, expected = FRAME.to_dict("records"), model.predict(FRAME)
    monkeypatch.setattr(table_model, "open_data", None)
    np.testing.assert_array_equal(model.predict(rows), expected)
    assert b"records" not in pickle.dumps(model)


def test_keys_are_matched_as_column_names_and_may_be_absent_from_some_rows(model):
    assert model.predict({key.upper(): value for key, value in ROW.items()}) == model.predict(ROW)
    short = {"size": 0.5, "seen": "2024-03-01"}
    assert model.predict([ROW, short])[1] == model.predict(ROW | {"town": None})
    assert model.predict([]).shape == (0,)
    assert model.predict({name: [value] for name, value in ROW.items()}) == model.predict(ROW)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"size": 0.5, "seen": None}, "lacks 'town'"),
        ({}, "no columns|lacks"),
        (ROW | {"size": "large"}, "'large' is not a number"),
        (ROW | {"size": np.inf}, "not finite"),
        (ROW | {"size": [1, 2]}, "lists or records"),
        (ROW | {"seen": "01/02/2024"}, "day or the month"),
    ],
)
def test_a_bad_request_names_its_fault(model, row, message):
    with pytest.raises(wm.DataError, match=message):
        model.predict(row)
