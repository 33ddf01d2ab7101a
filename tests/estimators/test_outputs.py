"""A y of several columns gives what a fit of each column gives, from one kernel."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor

import widemargin as wm
from tests.truth import naive_kernel, noisy_labels, noisy_targets
from tests.work import work_of

X, LABELS = noisy_labels(0, 90)
TARGETS = noisy_targets(0, 90)[1]
NEW = np.random.default_rng(1).normal(size=(30, 4))
WEIGHTS = np.random.default_rng(2).integers(4, size=90).astype(float)
CLASSIFIERS = [wm.SVC(), wm.NuSVC(nu=0.3), wm.LinearSVC()]
REGRESSORS = [wm.SVR(), wm.NuSVR(), wm.LinearSVR()]
VARIANTS = [
    wm.SVC(kernel="linear", class_weight="balanced"),
    wm.SVC(C=np.inf, gamma=2),
    wm.SVC(kernel=wm.ColumnKernel() + wm.ColumnKernel("linear", [0]), class_weight={1: 3}),
    wm.SVR(kernel="linear"),
    wm.LinearSVC(loss="hinge", class_weight="balanced", intercept_scaling=1),
    wm.LinearSVC(penalty="l1", fit_intercept=False),
    wm.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.3),
]


def y_for(model):
    return LABELS if is_classifier(model) else TARGETS


def values(model, rows):
    return model.decision_function(rows) if is_classifier(model) else model.predict(rows)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS + VARIANTS, ids=repr)
def test_each_output_is_the_fit_of_its_column(model, form):
    rows, Y = form(np.vstack([X, X[:9]])), np.vstack([y_for(model), y_for(model)[:9]])
    weights, model = np.append(WEIGHTS, np.ones(9)), clone(model).set_params(tol=1e-7)
    apart = [clone(model).fit(rows, y, weights) for y in Y.T]
    model.fit(rows, Y, weights)
    expected = np.column_stack([values(each, NEW) for each in apart])
    np.testing.assert_allclose(values(model, NEW), expected, atol=1e-5)
    primal, checked = sum(e.certificate_.primal for e in apart), wm.verify(model, rows, Y, weights)
    assert model.certificate_.optimal
    assert checked.optimal
    assert (model.certificate_.primal, checked.primal) == pytest.approx((primal, primal), 1e-5)
    assert not wm.verify(model, rows, Y[:, ::-1], weights).optimal
    if hasattr(model, "support_"):
        assert model.support_.tolist() == sorted({row for each in apart for row in each.support_})
        assert model.n_support_.tolist() == [len(each.support_) for each in apart]
        assert model.dual_coef_.shape == (3, len(model.support_))
        assert sp.issparse(model.dual_coef_) == sp.issparse(rows)
        assert model.n_iter_.shape == (3,)
    if hasattr(model, "coef_"):
        np.testing.assert_allclose(NEW @ model.coef_.T + model.intercept_, expected, atol=1e-5)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR"])
def test_answers_are_those_of_scikit_learns_holders(name, count):
    options = {"tol": 1e-8} | ({"nu": 0.4} if name.startswith("Nu") else {})
    ours = getattr(wm, name)(**options)
    holder = OneVsRestClassifier if is_classifier(ours) else MultiOutputRegressor
    Y = y_for(ours)[:, :count]
    theirs = holder(getattr(svm, name)(**options)).fit(X, Y)
    np.testing.assert_allclose(values(ours.fit(X, Y), NEW), values(theirs, NEW), atol=1e-4)
    np.testing.assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-4, strict=True)
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y), abs=1e-4)
    assert ours.n_outputs_ == count
    if is_classifier(ours):
        np.testing.assert_array_equal(ours.classes_, theirs.classes_)


def with_stored_zeros(Y):
    matrix = sp.csr_matrix(np.ones(Y.shape))
    matrix.data = Y.flatten()
    return matrix


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC()], ids=repr)
@pytest.mark.parametrize(
    "Y",
    [
        LABELS.tolist(),
        LABELS > 0,
        LABELS.astype(np.float16),
        sp.csc_array(LABELS),
        sp.lil_matrix(LABELS),
        with_stored_zeros(LABELS),
        pd.DataFrame(LABELS).astype({0: bool, 1: "Int64"}),
    ],
    ids=["list", "bool", "float16", "csc", "lil", "stored zeros", "frame"],
)
def test_an_indicator_matrix_in_any_form(model, Y):
    expected = clone(model).fit(X, LABELS)
    found = clone(model).fit(X, Y)
    np.testing.assert_array_equal(found.decision_function(NEW), expected.decision_function(NEW))
    np.testing.assert_array_equal(found.predict(NEW), expected.predict(NEW), strict=True)
    assert wm.verify(found, X, Y).optimal


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS, ids=repr)
def test_one_column_is_a_vector_even_after_a_fit_of_many(model):
    Y, model = y_for(model), clone(model).set_params(warm_start=True)
    expected = values(clone(model).fit(X, Y[:, 0]), NEW)
    with pytest.warns(DataConversionWarning, match="column-vector"):
        model.fit(X, Y).fit(X, Y[:, :1])
    assert not hasattr(model, "n_outputs_")
    np.testing.assert_array_equal(values(model, NEW), expected, strict=True)
    assert wm.verify(model.fit(X, Y), X, Y).optimal


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("model", [*CLASSIFIERS, *VARIANTS[:2], *VARIANTS[4:6]], ids=repr)
def test_a_label_of_one_class_is_constant(model, probability):
    Y = np.column_stack([0 * WEIGHTS, LABELS[:, 0], 0 * WEIGHTS + 1, WEIGHTS == 0])
    model = clone(model).set_params(probability=probability).fit(X, Y, WEIGHTS)
    assert (model.decision_function(NEW)[:, [0, 2, 3]] == [-1, 1, -1]).all()
    assert (model.predict(NEW)[:, [0, 2, 3]] == [0, 1, 0]).all()
    assert wm.verify(model, X, Y, WEIGHTS).optimal
    if probability:
        assert np.abs(model.predict_proba(NEW)[:, [0, 2, 3]] - [0, 1, 0]).max() < 1e-6
    assert not model.fit(X, sp.csr_array((90, 2))).predict(NEW).any()


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_each_label_has_its_own_class_weights_and_folds(model):
    by_label = [{0: 1.5}, "balanced", None]
    model = clone(model).set_params(probability=True, random_state=3, class_weight=by_label)
    apart = [
        clone(model).set_params(class_weight=own).fit(X, y, WEIGHTS)
        for own, y in zip(by_label, LABELS.T, strict=True)
    ]
    expected = np.column_stack([each.predict_proba(NEW)[:, 1] for each in apart])
    model.fit(X, LABELS, WEIGHTS)
    np.testing.assert_allclose(model.predict_proba(NEW), expected, atol=1e-4)
    np.testing.assert_allclose(model.predict_log_proba(NEW), np.log(model.predict_proba(NEW)))
    np.testing.assert_array_equal(model.class_weight_, [each.class_weight_ for each in apart])
    platt = 1 / (1 + np.exp(model.probA_ * model.decision_function(NEW) + model.probB_))
    np.testing.assert_allclose(model.predict_proba(NEW), platt, atol=1e-6)


@pytest.mark.parametrize("model", [wm.SVC, wm.LinearSVC])
def test_rare_labels_get_one_warning(model):
    Y = np.column_stack([np.arange(90) < 1, LABELS[:, 0], np.arange(90) > 2])
    with pytest.warns(UserWarning, match="Too small to cross-validate.*column 0, 2 of y") as seen:
        model(probability=True).fit(X, Y)
    assert len(seen) == 1


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_precomputed_and_callable_kernels(name):
    def kernel(A, B):
        return naive_kernel("rbf", A, B, 0.3)

    named, function, matrix = (
        getattr(wm, name)(kernel=each, gamma=0.3, tol=1e-7)
        for each in ("rbf", kernel, "precomputed")
    )
    Y = y_for(named)
    expected = values(named.fit(X, Y), NEW)
    np.testing.assert_allclose(values(function.fit(X, Y), NEW), expected, atol=1e-6)
    matrix.fit(kernel(X, X), Y)
    np.testing.assert_allclose(values(matrix, kernel(NEW, X)), expected, atol=1e-6)
    assert wm.verify(function, X, Y).optimal
    assert wm.verify(matrix, kernel(X, X), Y).optimal


def test_the_linear_kernel_on_rows_with_an_offset():
    near, far = (wm.SVR(kernel="linear").fit(X + offset, TARGETS) for offset in (0, 1e6))
    np.testing.assert_allclose(far.predict(NEW + 1e6), near.predict(NEW), atol=2e-3)
    assert wm.verify(far, X + 1e6, TARGETS).optimal


def test_each_kernel_value_is_computed_once():
    rows, Y = noisy_labels(0, 800, outputs=12, features=100)
    model = wm.SVC(tol=1e-2)
    assert work_of(model.fit, rows, Y).values() < 0.6 * 800**2
    assert work_of(model.decision_function, rows).values() < 1.1 * 800 * len(model.support_)


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC()], ids=repr)
def test_threads_do_not_change_the_model(model):
    rows, Y = noisy_labels(0, 700, outputs=6, features=30)
    model = clone(model).set_params(probability=True, random_state=np.random.RandomState(0))
    one, three = (clone(model).set_params(n_jobs=n).fit(rows, Y) for n in (1, 3))
    np.testing.assert_array_equal(one.predict_proba(rows), three.predict_proba(rows))


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS, ids=repr)
def test_a_warm_start_takes_fewer_steps_to_the_same_optimum(model):
    rows, Y = (noisy_labels if is_classifier(model) else noisy_targets)(0, 600, features=20)
    model = clone(model).set_params(warm_start=True).fit(rows, Y)
    model.set_params(**({"C": 1.02} if hasattr(model, "C") else {"nu": 0.305}))
    cold = clone(model).fit(rows, Y)
    model.fit(rows, Y)
    assert np.sum(model.n_iter_) < np.sum(cold.n_iter_)
    assert wm.verify(model, rows, Y).optimal


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVR()], ids=repr)
def test_a_warm_start_with_added_rows_that_make_a_constant_label_vary(model):
    Y, model = y_for(model).copy(), clone(model).set_params(warm_start=True)
    Y[:60, 1] = 0
    model.fit(X[:60], Y[:60], WEIGHTS[:60]).fit(X, Y, WEIGHTS)
    assert wm.verify(model, X, Y, WEIGHTS).optimal


@pytest.mark.parametrize("model", [wm.SVC(), wm.LinearSVC(loss="hinge")], ids=repr)
def test_an_unfinished_output_shows_in_the_certificate(model, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = clone(model).set_params(max_iter=1, verbose=True).fit(X, LABELS)
    assert model.certificate_.status == "max_iter"
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVC(kernel="linear"), wm.LinearSVC()], ids=repr)
def test_margins_and_distances_are_those_of_each_label(model):
    apart = [clone(model).fit(X, y) for y in LABELS.T]
    model = clone(model).fit(X, LABELS)
    expected = np.column_stack([wm.distance(each, X) for each in apart])
    np.testing.assert_allclose(wm.distance(model, X), expected, atol=1e-5)
    found, signed = wm.margins(model, X, sp.csr_array(LABELS)), expected * (2 * LABELS - 1)
    assert list(found.pairs) == [(0, None), (1, None), (2, None)]
    np.testing.assert_allclose(found.pairs[1, None].geometric, signed[:, 1], atol=1e-5)
    np.testing.assert_allclose(found.geometric, signed.min(axis=1), atol=1e-5)
    for wrong, message in (LABELS[:, 0], r"shape \(90, 3\)"), (2 * LABELS, "only 0 and 1"):
        with pytest.raises(ValueError, match=message):
            wm.verify(model, X, wrong)


@pytest.mark.parametrize("column", [0, 2, 4])
def test_a_hard_margin_names_the_label_that_has_none(column):
    Y = X[:, [0, 1, 2, 3, 0]] > 0
    Y[:, column] = LABELS[:, 0]
    with pytest.raises(wm.NotSeparableError, match=f"Column {column} of y") as raised:
        wm.SVC(kernel="linear", C=np.inf).fit(X, Y)
    evidence = raised.value.weights * (2 * LABELS[:, 0] - 1)
    assert raised.value.column == column
    assert np.abs(evidence).sum() == pytest.approx(2)
    np.testing.assert_allclose(evidence @ X, 0, atol=1e-5)


def spoiled(Y, value):
    Y = Y.astype(object if value is None else float)
    Y[7, 1] = value
    return Y


@pytest.mark.parametrize(
    ("model", "Y", "message"),
    [
        (wm.SVC(), spoiled(LABELS, 2), "2.0 at row 7, column 1.*MultiOutputClassifier"),
        (wm.SVC(), sp.csr_array(spoiled(LABELS, -1)), "-1.0 at row 7, column 1.*y > 0"),
        (wm.LinearSVC(), spoiled(LABELS, None), "nan at row 7, column 1"),
        (wm.SVC(), LABELS.astype(str), "not numbers"),
        (wm.SVC(), [[0], [1, 2]] * 45, "differ in length.*MultiLabelBinarizer"),
        (wm.SVC(), sp.csr_array(LABELS[1:]), "X has 90 rows and y has 89"),
        (wm.SVC(class_weight={0: 1, 1: 2, 2: 3}), LABELS, "a list of one such for each label"),
        (wm.LinearSVC(class_weight=[None]), LABELS, "For 3 labels"),
        (wm.SVC(class_weight=[None]), LABELS[:, 0], "Pass a dict by class"),
        (wm.SVC(class_weight={0: 0}), LABELS * [1, 0, 1], "leaves column 1 of y no row"),
        (wm.LinearSVC(multi_class="crammer_singer"), LABELS, 'Pass multi_class="ovr"'),
        (wm.SVC(budget=10), LABELS, "budget=None.*OneVsRestClassifier"),
        (wm.SVR(budget=10), TARGETS, "budget=None.*MultiOutputRegressor"),
        (wm.NuSVC(nu=0.6), LABELS, "Column 2 of y: specified nu is infeasible"),
        (wm.SVR(kernel="linear", C=np.inf), np.c_[X, TARGETS], "Column 4 of y: No function"),
        (wm.SVR(), spoiled(TARGETS, np.inf), "infinity at row 7"),
        (wm.LinearSVR(), TARGETS[1:], "X has 90 rows and y has 89"),
    ],
)
def test_the_error_names_the_cause_and_nothing_is_fitted(model, Y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert vars(model).keys() == vars(clone(model)).keys()


def test_a_table_too_large_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr("widemargin.training.outputs.total_memory", lambda: 10_000)
    with pytest.raises(wm.TooLargeError, match="3 columns of y on 90 rows"):
        wm.SVC().fit(X, LABELS)


@pytest.mark.parametrize("model", [wm.SVC(probability=True, random_state=0), wm.SVR()], ids=repr)
def test_dask_collections(model, client):
    array = pytest.importorskip("dask.array")
    rows, Y = (array.from_array(each, chunks=(40, -1)) for each in (X, y_for(model)))
    found, expected = clone(model).fit(rows, Y), clone(model).fit(X, y_for(model))
    np.testing.assert_allclose(values(found, rows).compute(), values(expected, X), atol=2e-3)
    assert found.predict(rows).shape == (90, 3)
    assert found.score(rows, Y) == pytest.approx(expected.score(X, y_for(model)), abs=1e-3)


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVR()], ids=repr)
def test_a_device(model):
    pytest.importorskip("torch")
    found = clone(model).set_params(device="torch-cpu").fit(X, y_for(model))
    expected = clone(model).fit(X, y_for(model))
    np.testing.assert_allclose(values(found, NEW), values(expected, NEW), atol=2e-3)
