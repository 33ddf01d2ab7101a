import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import widemargin as wm
from tests.tables import damaged, write
from tests.truth import dense
from widemargin.core import streams

SAMPLE = "# made by hand\n+1 qid:3 1:0.5 4:-2e1 # first\n\n-1\t3:7   2:+1\r\n+1\n"


def test_comments_queries_and_any_order(tmp_path):
    data = wm.read_dataset(write(tmp_path / "t", SAMPLE))
    np.testing.assert_array_equal(dense(data.X), [[0.5, 0, 0, -20], [0, 1, 7, 0], [0, 0, 0, 0]])
    assert [data.labels[code] for code in data.y] == ["+1", "-1", "+1"]


@pytest.mark.parametrize("pair", [" {}:{:8.3f}", "\t{}:\t{}", "  {:3}: {:<9}", " {:+}:{:+}"])
@pytest.mark.parametrize("n_empty", [0, 300])
def test_any_spacing_that_libsvm_reads(tmp_path, pair, n_empty):
    X = np.random.default_rng(0).normal(size=(20, 3)).round(3)
    rows = ["".join(pair.format(*each) for each in enumerate(row, 1)) for row in X.tolist()]
    content = "".join(f"{k % 2}{row}\n" for k, row in enumerate([""] * n_empty + rows))
    data = wm.read_dataset(write(tmp_path / "t", content))
    np.testing.assert_array_equal(dense(data.X), np.vstack([np.zeros((n_empty, 3)), X]))


def test_pairs_with_a_word_after_them_are_not_taken_for_a_table(tmp_path):
    with pytest.raises(wm.DataError, match="'7' is not index:value"):
        wm.read_dataset(write(tmp_path / "t", "1 1:0.5 2:3 7\n0 1:2 2:1 8\n"))


@pytest.mark.parametrize("line", ["2024-01-{0} 12:{0},{0}", "{0} 08:{0} 17:{0} {0}.5"])
def test_a_table_with_times_of_day_is_not_taken_for_pairs(tmp_path, line):
    content = "".join(line.format(k) + "\n" for k in range(10, 30))
    assert wm.read_dataset(write(tmp_path / "t", content)).schema.columns


@pytest.mark.parametrize("zero_based", [False, True])
def test_it_reads_what_scikit_learn_reads(tmp_path, monkeypatch, zero_based):
    monkeypatch.setattr(streams, "HEAD_BYTES", 500)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 300)
    X, path = sp.random_array((200, 40), density=0.1, rng=0).toarray(), str(tmp_path / "t")
    dump_svmlight_file(X, np.linspace(0, 1, 200), path, zero_based=zero_based)
    data, (expected, y) = wm.read_dataset(path), load_svmlight_file(path)
    assert sp.issparse(data.X)
    np.testing.assert_array_equal(data.X.toarray(), expected.toarray())
    np.testing.assert_array_equal(data.y, y)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1:2 x", "line 3, column 3: 'x' is not index:value"),
        ("1 1:2 2:abc", "line 3, column 3: '2:abc' is not index:value"),
        ("1 1:0,5", "line 3, column 2: '1:0,5' is not index:value"),
        ("1 1:2:3", "line 3, column 2: '1:2:3' is not index:value"),
        ("1 1:", "line 3, column 2: '1:' is not index:value"),
        ("1 2 1:1", "line 3, column 2: '2' is not index:value"),
        ("1 -1:2", "line 3, column 2: '-1:2' is not index:value"),
        ("1 1:nan", "line 3, column 2: '1:nan' is not finite"),
        ("1 1:1e999", "line 3, column 2: '1:1e999' is not finite"),
        ("1 1:1e", "line 3, column 2: '1:1e' is not index:value"),
        ("1 1:-.", "line 3, column 2: '1:-.' is not index:value"),
        ("1 :2", "line 3, column 2: ':2' is not index:value"),
        ("1 1:1.5.2", "line 3, column 2: '1:1.5.2' is not index:value"),
        ("1 1:1+2", "line 3, column 2: '1:1\\+2' is not index:value"),
        ("1 2:1 2:3", "line 3: index 2 appears twice"),
        ("1 99999999999:1", "has an index past 2,147,483,646"),
        ("1,05 1:1", "line 3, column 'label': '1,05' looks like a number with a decimal comma"),
        ("1, 2 3 1:1", "line 3, column 2: '3' is not index:value"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, line, message):
    with pytest.raises(wm.DataError, match=message):
        wm.read_dataset(write(tmp_path / "t", f"1 1:1\n0 2:1\n{line}\n"))


def test_a_list_of_labels_is_refused_where_one_is_needed(tmp_path):
    path = write(tmp_path / "t", "1 1:1\n0 2:1\n1,2 1:1\n")
    message = "line 3, column 'label': '1,2' is several labels"
    with pytest.raises(wm.DataError, match=message):
        wm.read_dataset(path, task="regression")
    for model in wm.SVC(), wm.SVR():
        with pytest.raises(wm.DataError, match=message):
            wm.evaluate(model.fit(np.eye(2), [0, 1]), path)


def test_values_are_rounded_as_python_rounds_them(tmp_path):
    rng = np.random.default_rng(0)
    texts = [
        repr(x) for x in (rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)).tolist()
    ]
    texts += ["+1.", "-.5E+3", "007", "5e-324", "1e-400", "9007199254740993", "0." + "3" * 400]
    content = "".join(f"{k % 2}  1:{text} \n" for k, text in enumerate(texts))
    data = wm.read_dataset(write(tmp_path / "t", content))
    assert data.X[:, 0].tolist() == list(map(float, texts))


def test_the_largest_index_takes_no_memory(tmp_path):
    content = "".join(f"{k % 2} {k % 2 + 1}:3 2147483646:{k + 1}\n" for k in range(20))
    result = wm.train(wm.read_dataset(write(tmp_path / "t", content)), wm.SVC(gamma=1))
    assert result.evaluation.score == 1


def test_a_damaged_file_gives_rows_or_a_data_error(tmp_path):
    refused = 0
    for copy in damaged(SAMPLE.encode() * 3, 400):
        try:
            data = wm.read_dataset(write(tmp_path / "t", copy))
        except wm.DataError:
            refused += 1
        else:
            assert data.X.shape[0] == len(data.y)
    assert 0 < refused < 400
