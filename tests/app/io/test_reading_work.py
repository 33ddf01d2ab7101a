"""Each optimisation of the readers saves work that can be counted: rows, cells or calls."""

from unittest import mock

import numpy as np
import pytest

import widemargin as wm
from tests.tables import write
from widemargin.app.io import delimited, kinds, numbers, values
from widemargin.core import streams
from widemargin.saving import libsvm_rows

N_ROWS = 20_000
NUMBERS = np.random.default_rng(0).normal(size=(N_ROWS, 3)).round(4)
LINES = ["a,b,y\n", *(",".join(map(str, row)) + "\n" for row in NUMBERS.tolist())]
BLOCK_CHARACTERS = 20_000
MAX_ROWS_PER_BLOCK = N_ROWS // 10


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", BLOCK_CHARACTERS)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", BLOCK_CHARACTERS)


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "t.csv", "".join(LINES))


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def sizes(function, position):
    """The length of one argument in each call."""
    return [len(call.args[position]) for call in function.call_args_list]


def test_only_an_irregular_block_is_split_row_by_row(tmp_path):
    with_a_blank_line = "".join([*LINES[:9000], "\n", *LINES[9000:]])
    with spy(delimited, "chunk_from_records") as slow_path:
        data = wm.read_dataset(write(tmp_path / "t.csv", with_a_blank_line))
    assert 0 < sum(sizes(slow_path, 2)) < MAX_ROWS_PER_BLOCK
    np.testing.assert_array_equal(np.c_[data.X, data.y], NUMBERS)


@pytest.mark.parametrize("last_line", ["", "NA,1,1\n"])
def test_plain_numbers_are_converted_without_a_regular_expression(tmp_path, monkeypatch, last_line):
    matching = mock.Mock(side_effect=numbers.is_number)
    for module in kinds, numbers, values:
        monkeypatch.setattr(module, "is_number", matching)
    wm.read_dataset(write(tmp_path / "t.csv", "".join(LINES) + last_line))
    assert max(sizes(matching, 0)) <= NUMBERS.shape[1] * kinds.SAMPLED_CELLS


def test_plain_numbers_are_not_searched_for_missing_values(table):
    with spy(values.CellParser, "is_missing") as searching:
        wm.read_dataset(table)
    assert [call.args[1].name for call in searching.call_args_list] == ["y"]


def test_a_columns_kind_is_judged_on_a_sample():
    frame = {"note": [f"text {k}" for k in range(N_ROWS)], "a": NUMBERS[:, 0], "y": NUMBERS[:, 1]}
    with spy(kinds, "looks_like_date") as matching:
        wm.read_dataset(frame)
    assert 0 < matching.call_count <= N_ROWS // 10


def test_a_file_is_predicted_a_chunk_at_a_time(tmp_path, table):
    model = wm.train(wm.read_dataset(write(tmp_path / "few.csv", "".join(LINES[:30])))).model
    with spy(wm.TableModel, "answers") as predicting:
        wm.predict_file(model, table, tmp_path / "out.csv")
    assert sum(sizes(predicting, 1)) == N_ROWS
    assert max(sizes(predicting, 1)) < MAX_ROWS_PER_BLOCK


def test_libsvm_pairs_are_converted_a_block_at_a_time(tmp_path):
    path = write(tmp_path / "t", "".join(f"{y} 1:{a} 2:{b}\n" for a, b, y in NUMBERS.tolist()))
    with spy(libsvm_rows, "mmread") as converting:
        wm.read_dataset(path)
    assert 0 < converting.call_count <= path.stat().st_size // BLOCK_CHARACTERS + 1
