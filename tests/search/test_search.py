"""`SearchCV` against `GridSearchCV`, which makes every fit from scratch."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import get_scorer, make_scorer, recall_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from tests.truth import naive_kernel, noisy_classes, noisy_curve
from widemargin.search.folds import CrossValidationContext

X, Y = noisy_classes(0, 300)
X3, Y3 = noisy_classes(1, 300, classes=3)
XR, YR = noisy_curve(2, 300)
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 1, 3], 300)
GRID = {"C": [10, 0.1, 1], "gamma": [0.1, "scale"]}


def prefixed(prefix, grid):
    return {prefix + name: values for name, values in grid.items()}


def scaled_target(regressor):
    return TransformedTargetRegressor(regressor, transformer=StandardScaler())


def rbf(A, B):
    return naive_kernel("rbf", A, B, 0.3)


def support_count(model, X, y):
    return {"count": model[-1].n_support_.sum() / 1e3, "accuracy": model.score(X, y)}


PIPE = make_pipeline(StandardScaler(), wm.SVC())
# A search stops at `tol`, and in some folds a row is within the usual one of the boundary.
EXACT = wm.SVC(tol=1e-6)
# Each is an estimator, a grid, data, the search's arguments and those of its fit.
SHARED = {
    "plain": (EXACT, GRID, (X, Y), {"return_train_score": True}, {}),
    "classes": (wm.SVC(class_weight="balanced"), GRID, (X3, np.array(list("abc"))[Y3]), {}, {}),
    "weights": (EXACT, GRID, (X, Y), {}, {"sample_weight": WEIGHTS}),
    "sparse": (wm.SVC(), GRID, (sp.csr_array(X * (X > 0.7)), Y), {}, {}),
    "frame": (
        PIPE,
        prefixed("svc__", GRID),
        (pd.DataFrame(X, columns=list("abcd")), pd.Series(Y)),
        {},
        {},
    ),
    "kernels": (wm.SVC(), [{"kernel": ["linear", "poly"], "C": [0.1, 1]}, {}], (X3, Y3), {}, {}),
    "precomputed": (wm.SVC(kernel="precomputed"), {"C": [1, 9]}, (rbf(X, X), Y), {}, {}),
    "callable": (wm.SVC(kernel=rbf), {"C": [1, 9]}, (X, Y), {}, {}),
    "nu": (wm.NuSVC(), {"nu": [0.4, 0.7, 0.5]}, (X3, Y3), {}, {}),
    "svr": (wm.SVR(), {**GRID, "epsilon": [0, 0.3]}, (XR, YR), {}, {"sample_weight": WEIGHTS}),
    "nusvr": (wm.NuSVR(), {"C": [0.1, 3], "nu": [0.2, 0.6]}, (XR, YR), {}, {}),
    "one class": (
        wm.OneClassSVM(),
        {"nu": [0.1, 0.5]},
        (X, 2 * Y - 1),
        {"scoring": "roc_auc", "cv": KFold(3)},
        {},
    ),
    "sphere": (
        wm.SVDD(),
        {"nu": [0.1, 0.5]},
        (X, 2 * Y - 1),
        {"scoring": "f1", "cv": KFold(3)},
        {},
    ),
    "linear": (wm.LinearSVC(), {"C": [1, 0.01], "penalty": ["l1", "l2"]}, (X3, Y3), {}, {}),
    "linear regression": (
        wm.LinearSVR(),
        {"C": [1, 0.1]},
        (XR, YR),
        {},
        {"sample_weight": WEIGHTS},
    ),
    "groups": (wm.SVC(), GRID, (X, Y), {"cv": GroupKFold(3)}, {"groups": np.arange(300) % 7}),
    "shuffled": (wm.SVC(), GRID, (X, Y), {"cv": ShuffleSplit(2, random_state=0), "n_jobs": 1}, {}),
    "scorers": (
        wm.SVC(tol=1e-5),
        GRID,
        (X, Y),
        {"scoring": {"a": "roc_auc", "r": make_scorer(recall_score)}, "refit": "a"},
        {},
    ),
    "callable scorer": (
        PIPE,
        {"svc__C": [0.1, 1]},
        (X, Y),
        {"scoring": support_count, "refit": "accuracy"},
        {},
    ),
    "log-loss": (
        wm.SVC(probability=True, random_state=0),
        GRID,
        (X3, Y3),
        {"scoring": "neg_log_loss"},
        {},
    ),
    "steps": (
        PIPE,
        {
            "standardscaler": [MinMaxScaler(), "passthrough"],
            "svc": [wm.SVC(tol=1e-5), wm.SVC(kernel="poly", tol=1e-5)],
            "svc__C": [1, 5],
        },
        (X, Y),
        {},
        {"svc__sample_weight": WEIGHTS},
    ),
    "target outside": (
        scaled_target(make_pipeline(StandardScaler(), wm.SVR())),
        prefixed("regressor__svr__", GRID),
        (XR, 1e3 * YR),
        {},
        {},
    ),
    "target inside": (
        Pipeline([("s", StandardScaler()), ("t", scaled_target(wm.SVR()))]),
        prefixed("t__regressor__", GRID),
        (XR, 50 + YR),
        {"scoring": "neg_mean_absolute_error"},
        {},
    ),
}
ORDINARY = {
    "budget": (wm.SVC(budget=20, random_state=0), {"C": [0.01, 1]}, (X3, Y3), {}, {}),
    "foreign": (
        DecisionTreeClassifier(random_state=0),
        {"max_depth": [1, 3]},
        (X, Y),
        {"n_jobs": 2},
        {},
    ),
}


def assert_same_results(ours, theirs):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert repr(ours.cv_results_["params"]) == repr(theirs.cv_results_["params"])
    for name, values in theirs.cv_results_.items():
        if name.startswith(("split", "mean_te", "mean_tr")):
            np.testing.assert_allclose(ours.cv_results_[name], values, atol=1e-3, err_msg=name)
    assert {n for n in vars(theirs) if n[-1] == "_" and n[0] != "_"} <= set(vars(ours))


@pytest.mark.parametrize("name", [*SHARED, *ORDINARY])
def test_the_results_are_those_of_grid_search(name, monkeypatch):
    estimator, grid, data, options, params = {**SHARED, **ORDINARY}[name]
    theirs = GridSearchCV(estimator, grid, **options).fit(*data, **params)
    if name in SHARED:
        monkeypatch.delattr(CrossValidationContext, "ordinary_fit")
    ours = wm.SearchCV(estimator, grid, **options).fit(*data, **params)
    assert_same_results(ours, theirs)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-3)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(ours)).predict(data[0]), ours.predict(data[0])
    )


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "sigmoid"])
def test_wide_rows_in_float32(kernel):
    X, y = noisy_classes(0, 1200, 200, 2 + (kernel == "rbf"))
    arguments = wm.SVC(kernel=kernel, tol=1e-5), {"C": [0.5, 4], "gamma": [0.001, 0.003]}
    ours, theirs = (
        search(*arguments, cv=3, scoring="accuracy").fit(X, y)
        for search in (wm.SearchCV, GridSearchCV)
    )
    assert_same_results(ours, theirs)


@pytest.mark.parametrize("regression", [False, True])
def test_every_step_of_a_path_is_solved_to_tol(regression):
    X, y = (noisy_curve if regression else noisy_classes)(0, 1800)
    svm, values = (wm.SVR if regression else wm.SVC)(gamma=0.1), 8.0 ** np.arange(-3, 5)
    rows, models = np.arange(len(y)), []
    options = {"cv": [(rows, rows)], "refit": False}
    wm.SearchCV(svm, {"C": values}, scoring=lambda m, *_: models.append(m) or 0, **options).fit(
        X, y
    )
    assert [model.C for model in models] == list(values)
    for model in models:
        assert model.certificate_.optimal
        assert wm.verify(model, X, y).optimal


def test_no_held_out_row_reaches_a_scaler_gamma_or_the_class_weights():
    """The held-out rows are huge and all of one class, so any leak would show."""
    leaky_X, leaky_y = np.vstack([X, 1e6 + X]), np.append(Y, np.ones(300, int))
    pipeline = make_pipeline(MinMaxScaler(), wm.SVC(class_weight="balanced"))
    seen, split = [], [(np.arange(300), np.arange(300, 600))]

    def spy(model, X, y):
        seen.append(model)
        return 0.0

    wm.SearchCV(pipeline, {"svc__C": [1, 10]}, cv=split, scoring=spy, refit=False).fit(
        leaky_X, leaky_y
    )
    assert len(seen) == 2
    for model in seen:
        alone = clone(pipeline).set_params(svc__C=model[-1].C).fit(X, Y)
        np.testing.assert_array_equal(model[0].data_max_, X.max(axis=0))
        np.testing.assert_array_equal(model[-1].class_weight_, [1, 1])
        assert model[-1].gamma_ == alone[-1].gamma_
        np.testing.assert_allclose(
            model.decision_function(X), alone.decision_function(X), atol=5e-3
        )


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize(
    ("estimator", "grid"), [(wm.NuSVC(), {"nu": [0.5, 0.99]}), (wm.SVC(), {"C": [1, -1, "big"]})]
)
def test_cells_that_fail_get_the_error_score(estimator, grid):
    y = (np.argsort(np.argsort(X[:, 0])) < 100).astype(int)
    with pytest.warns(FitFailedWarning):
        search = wm.SearchCV(estimator, grid, error_score=-7).fit(X, y)
    assert search.cv_results_["mean_test_score"][0] > 0.8
    assert (search.cv_results_["mean_test_score"][1:] == -7).all()
    with pytest.raises(ValueError, match=r"infeasible|'C' parameter"):
        search.set_params(error_score="raise").fit(X, y)


def test_a_misspelt_parameter_is_named():
    with pytest.raises(ValueError, match="gama"):
        wm.SearchCV(wm.SVC(), {"gama": [1]}).fit(X, Y)


def test_it_nests_and_routes_metadata():
    scores = [
        cross_val_score(search(wm.SVC(), GRID, cv=2), X, Y, cv=2)
        for search in (wm.SearchCV, GridSearchCV)
    ]
    np.testing.assert_allclose(*scores)
    with config_context(enable_metadata_routing=True):
        machine = clone(EXACT).set_fit_request(sample_weight=True)
        machine.set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), machine)
        # scikit-learn 1.7 cannot route weights to a pipeline's own `score`.
        scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
        cases = (machine, GRID, None), (pipeline, prefixed("svc__", GRID), scorer)
        for estimator, grid, scoring in cases:
            searches = (s(estimator, grid, scoring=scoring) for s in (wm.SearchCV, GridSearchCV))
            assert_same_results(*(s.fit(X, Y, sample_weight=WEIGHTS) for s in searches))


@pytest.mark.parametrize("estimator", [wm.SVC(), wm.LinearSVC(), wm.SVC(budget=20)], ids=repr)
def test_max_time_keeps_the_best_so_far_and_marks_the_rest(estimator):
    with pytest.warns(ConvergenceWarning, match="1 of 3 cells"):
        search = wm.SearchCV(estimator, {"C": [1, 2, 3]}, max_time=1e-9).fit(X, Y)
    assert search.cv_results_["reached"].tolist() == [True, False, False]
    assert np.isnan(search.cv_results_["mean_test_score"][1:]).all()
    assert search.best_params_ == {"C": 1}
    assert search.score(X, Y) > 0.7


def test_verbose_shows_progress(capsys):
    wm.SearchCV(wm.SVC(), GRID, verbose=1).fit(X, Y)
    assert "6 cells × 5 folds" in capsys.readouterr().err


def test_without_a_grid_the_units_of_x_and_y_do_not_matter():
    plain, scaled = (
        wm.SearchCV(wm.SVR(tol=1e-3 * b), cv=3).fit(a * XR, b * YR) for a, b in ((1, 1), (1e3, 1e4))
    )
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=2e-3)
    assert scaled.best_params_["C"] == pytest.approx(1e4 * plain.best_params_["C"], rel=0.02)


def test_without_a_grid_it_widens_to_a_far_optimum():
    points = np.random.default_rng(0).random((1500, 2))
    squares = np.floor(6 * points).sum(axis=1) % 2
    search = wm.SearchCV(wm.SVC(), cv=3).fit(points, squares)
    assert (
        search.best_params_["gamma"] > 24 or search.best_params_["C"] > 64
    )  # the first grid's edges
    assert search.best_score_ > 0.88


@pytest.mark.parametrize(
    "estimator",
    [
        wm.NuSVC(),
        wm.LinearSVC(),
        wm.SVC(kernel="poly", coef0=1),
        wm.NuSVR(),
        wm.LinearSVR(),
        wm.KernelRegressor(),
        wm.BasisRegressor(),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_estimator_gets_a_grid(estimator):
    default = cross_val_score(estimator, X, Y, cv=3).mean()
    assert wm.SearchCV(estimator, cv=3).fit(X, Y).best_score_ > default - 0.02


def test_a_foreign_estimator_needs_a_grid():
    with pytest.raises(ValueError, match="Pass param_grid"):
        wm.SearchCV(DecisionTreeClassifier()).fit(X, Y)


@parametrize_with_checks([wm.SearchCV(wm.SVC(), {"C": [0.1, 1]}, cv=2, error_score="raise")])
@pytest.mark.filterwarnings("ignore")
def test_the_scikit_learn_contract(estimator, check):
    check(estimator)


def ranking(model, X, y):
    return roc_auc_score(y, model.score_samples(X))


@pytest.mark.parametrize("kind", [wm.OneClassSVM, wm.SVDD])
@pytest.mark.parametrize(
    ("scoring", "refit", "tunes_nu"),
    [
        ("roc_auc", True, False),
        ("average_precision", True, False),
        (ranking, True, False),
        (["f1", "roc_auc"], "roc_auc", False),
        (["roc_auc", "f1"], "f1", True),
    ],
)
def test_nu_is_tuned_only_by_a_score_that_sees_the_alarms(kind, scoring, refit, tunes_nu):
    rng, y = np.random.default_rng(0), np.where(np.arange(90) % 10, 1, -1)
    X = rng.normal(size=(90, 3)) * np.where(y > 0, 1, 3)[:, None]
    model = make_pipeline(StandardScaler(), kind(nu=0.1))
    search = wm.SearchCV(model, scoring=scoring, refit=refit, cv=2).fit(X, y)
    assert any(name.endswith("nu") for name in search.best_params_) == tunes_nu
