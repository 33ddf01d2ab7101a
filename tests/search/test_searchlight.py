"""`searchlight` against a loop of separate cross-validations, one for each set of columns."""

import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, RobustScaler, StandardScaler

import widemargin as wm
from tests.solvers.calls import recorded_calls
from widemargin.search import searchlights

RNG = np.random.default_rng(0)
X = RNG.random((60, 30)) * RNG.choice([1, 5], 30)
X[:, 7] = 3
Y, THREE, CURVE = (X[:, 0] > np.median(X[:, 0])) * 1, np.arange(60) % 3, X[:, :3].sum(axis=1)
SETS = [RNG.permutation(30)[: RNG.integers(2, 9)] for _ in range(30)]
EXACT = {"tol": 1e-8}

# An estimator, y, and more arguments. The sets of these are stacked.
STACKED = {
    "linear": (wm.SVC(kernel="linear", **EXACT), Y, {"scoring": "roc_auc"}),
    "gamma from the data": (wm.SVC(**EXACT), np.array(list("abc"))[THREE], {}),
    "auto": (wm.SVR(gamma="auto", **EXACT), CURVE, {}),
    "poly": (wm.SVR(kernel="poly", coef0=1, degree=2, **EXACT), CURVE, {}),
    "laplacian": (wm.NuSVR(kernel="laplacian", **EXACT), CURVE, {"scoring": "neg_max_error"}),
    "chi2": (wm.SVR(kernel="chi2", **EXACT), CURVE, {}),
    "cosine": (wm.SVR(kernel="cosine", **EXACT), CURVE, {}),
    "scaled": (make_pipeline(StandardScaler(), wm.SVR(**EXACT)), CURVE, {}),
    "two scalers": (make_pipeline(RobustScaler(), MinMaxScaler(), wm.SVR(**EXACT)), CURVE, {}),
    "groups": (
        wm.SVC(class_weight="balanced", gamma=0.3, **EXACT),
        THREE > 0,
        {"cv": model_selection.LeaveOneGroupOut(), "groups": np.arange(60) // 20},
    ),
    "one class": (wm.OneClassSVM(kernel="linear", **EXACT), 2 * Y - 1, {"scoring": "roc_auc"}),
    "LinearSVC": (wm.LinearSVC(tol=1e-10, intercept_scaling=1), Y, {"scoring": "roc_auc"}),
}
ONE_BY_ONE = {
    "not column-wise": (make_pipeline(Normalizer(), wm.SVR(**EXACT)), CURVE, {}),
    "clipped": (make_pipeline(MinMaxScaler(clip=True), wm.SVR(**EXACT)), CURVE, {}),
    "projected": (make_pipeline(PCA(1), wm.SVR(**EXACT)), CURVE, {}),
    "own scorer": (wm.SVC(), Y, {"scoring": lambda model, X, y: model.n_features_in_ + X[0, 0]}),
    "foreign": (LogisticRegression(), Y, {}),
}


def loop(estimator, X, y, sets, **options):
    options = {"cv": 3} | options
    return [model_selection.cross_val_score(estimator, X[:, each], y, **options) for each in sets]


@pytest.mark.parametrize("name", [*STACKED, *ONE_BY_ONE])
def test_the_scores_are_those_of_a_loop(name):
    estimator, y, options = (STACKED | ONE_BY_ONE)[name]
    sets = SETS if name == "linear" else SETS[:6]
    with recorded_calls(searchlights._Sweep, "_on_columns") as alone:
        scores = wm.searchlight(estimator, X, y, sets, **{"cv": 3} | options)
    np.testing.assert_allclose(scores, loop(estimator, X, y, sets, **options), atol=1e-5)
    assert bool(alone) == (name in ONE_BY_ONE)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_columns_with_large_offsets_of_their_own(kernel):
    svm, offsets = wm.SVR(kernel=kernel, gamma=0.3, **EXACT), 1e6 * np.arange(30)
    scores = wm.searchlight(svm, X + offsets, CURVE, SETS[:6], cv=3)
    np.testing.assert_allclose(scores, loop(svm, X, CURVE, SETS[:6]), atol=1e-5)


def test_every_form_of_the_sets_and_of_x():
    masks, svm = np.array([np.isin(np.arange(30), each) for each in SETS[:5]]), wm.SVR(**EXACT)
    expected = loop(svm, X, CURVE, SETS[:5])
    with_zero = sp.csr_array(masks + 0.0 + (np.arange(30) == 29) * 2)
    with_zero.data -= 2 * (with_zero.indices == 29)
    forms = masks, sp.lil_matrix(masks), sp.coo_array(masks), with_zero, (list(s) for s in SETS[:5])
    for sets in forms:
        np.testing.assert_allclose(wm.searchlight(svm, X, CURVE, sets, cv=3), expected, atol=1e-5)
    for rows in (pd.DataFrame(X), sp.csc_array(X), X.tolist()):
        scores = wm.searchlight(svm, rows, pd.Series(CURVE), SETS[:5], cv=3)
        np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert wm.searchlight(svm, X, CURVE, []).shape == (0, 5)


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ([[0, 1], []], "Set 1 of column_sets is empty"),
        ([[0, 30]], "from 0 to 30, and X has those from 0 to 29"),
        ([[-1, 2]], "from -1 to 2"),
        ([0, 1], "Set 0 of column_sets is 0. Each set must be an array"),
        ([[0.5]], "must be an array of column numbers"),
        ([[True, False]], "mask with a value for each of X's 30"),
        (sp.eye_array(3), r"has shape \(3, 3\), and X has 30 columns"),
    ],
)
def test_bad_sets_are_named(sets, message):
    with pytest.raises(ValueError, match=message):
        wm.searchlight(wm.SVC(), X, Y, sets)


def test_other_bad_input():
    with pytest.raises(ValueError, match="Reshape it"):
        wm.searchlight(wm.SVC(), X.reshape(60, 5, 6), Y, SETS)
    with pytest.raises(ValueError, match="one score"):
        wm.searchlight(wm.SVC(), X, Y, SETS, scoring=["f1", "roc_auc"])
    with pytest.raises(ValueError, match="'C' parameter"):
        wm.searchlight(wm.SVC(C=-1), X, Y, SETS)


def test_a_gap_matters_only_in_a_column_that_is_used():
    gappy, model = X.copy(), make_pipeline(StandardScaler(), wm.SVC())
    gappy[50, 29] = np.nan
    assert np.isfinite(wm.searchlight(model, gappy, Y, [[0], [1, 2]])).all()
    with pytest.raises(ValueError, match=r"NaN at row 38, column 1"):
        wm.searchlight(wm.SVC(), gappy, Y, [[0], [1, 29]], cv=model_selection.KFold(5))


def test_many_sets_share_one_table_and_threads_do_not_change_them():
    with recorded_calls(wm.SVC, "_fit_table") as tables:
        one = wm.searchlight(wm.SVC(), X, Y, SETS * 2, n_jobs=1)
    assert len(tables) <= 4
    np.testing.assert_array_equal(one, wm.searchlight(wm.SVC(), X, Y, SETS * 2, n_jobs=3))


def test_memory_does_not_grow_with_the_sets():
    def peak(n_sets):
        sets = sp.csr_array(np.tile(np.eye(30, dtype=bool), (n_sets // 30, 1)))
        tracemalloc.start()
        scores = wm.searchlight(wm.SVC(kernel="linear"), X, Y, sets, cv=5, n_jobs=1)
        try:
            return tracemalloc.get_traced_memory()[1] - scores.nbytes
        finally:
            tracemalloc.stop()

    peak(30)  # loads the code
    assert peak(1500) < 1.2 * peak(300)


def test_it_shows_progress_and_stops_on_ctrl_c(capsys, monkeypatch):
    wm.searchlight(wm.SVC(), X, Y, SETS, verbose=1)
    assert "30 sets × 5 folds" in capsys.readouterr().err
    batches, score = [], searchlights._Sweep._scores

    def interrupted(*arguments):
        batches.append(arguments)
        if len(batches) > 2 and threading.current_thread() is threading.main_thread():
            signal.default_int_handler(signal.SIGINT, None)
        return score(*arguments)

    monkeypatch.setattr(searchlights._Sweep, "_scores", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wm.searchlight(wm.SVC(), X, Y, SETS * 200, n_jobs=2)
    assert len(batches) < 10


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_client_shares_the_sets(client, monkeypatch):
    monkeypatch.setattr(searchlights, "BATCHES_PER_TASK", 1)
    svm = make_pipeline(StandardScaler(), wm.SVR(**EXACT))
    with recorded_calls(type(client), "submit") as tasks:
        scores = wm.searchlight(svm, X, CURVE, SETS, cv=3)
    assert len(tasks) >= 2
    np.testing.assert_allclose(scores[::7], loop(svm, X, CURVE, SETS[::7]), atol=1e-5)
