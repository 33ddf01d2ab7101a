"""Rows that are not independent: the splits, the warnings, and the spread."""

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.tables import run
from tests.truth import DATA, needs_data
from widemargin.app.workflow import plan
from widemargin.app.workflow.annotations import Annotations
from widemargin.app.workflow.folds import split


def patients(seed, n_patients=60, n_visits=15, identifiers=None):
    """Each patient has features of their own, and a label that has nothing to do with them."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), n_visits)
    X = rng.normal(size=(n_patients, 8))[patient] + 0.3 * rng.normal(size=(len(patient), 8))
    frame = pd.DataFrame(X).add_prefix("x")
    frame["patient_id"] = (
        [f"P{k}" for k in patient] if identifiers is None else identifiers[patient]
    )
    frame["ill"] = rng.integers(2, size=n_patients)[patient]
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def walks(seed, n_days=600):
    steps = np.random.default_rng(seed).normal(size=(n_days, 6))
    frame = pd.DataFrame(steps.cumsum(axis=0), columns=[*"abcde", "price"])
    frame.insert(0, "date", pd.date_range("2020-01-01", periods=n_days).astype(str))
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def trained(frame, estimator=None, options=None, **columns):
    return wm.train(wm.read_dataset(frame, **columns), estimator, **options or {})


def test_patients_score_as_chance_by_group():
    results = [trained(patients(seed), group="patient_id") for seed in range(5)]
    assert np.mean([result.evaluation.score for result in results]) < 0.6
    assert not results[0].warnings
    assert "patient_id" not in results[0].data.names
    # 60 coin flips have a standard error of 0.065, and 900 have one of 0.017.
    assert 0.035 < results[0].evaluation.spread < 0.09


def test_random_walks_score_nothing_by_time():
    results = [trained(walks(seed), time="date") for seed in range(5)]
    assert np.mean([result.evaluation.score for result in results]) < 0.3
    assert not any("--time" in warning for warning in results[0].warnings)
    assert "date" not in results[0].data.names
    assert "date" in wm.read_dataset(walks(0), time="date", use=["date"]).names


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_without_the_flag_the_splits_follow_the_column_and_say_so(seed, drop):
    for frame, column, flag in (
        (patients(seed), "patient_id", "group"),
        (walks(seed), "date", "time"),
    ):
        result = trained(frame, drop=[column] * drop, options={"folds": 2})
        (warning,) = (each for each in result.warnings if column in each)
        assert f"--{flag} '{column}'" in warning
        assert result.evaluation.score < 0.75
        at_random = trained(
            frame, drop=[column] * drop, independent_rows=True, options={"folds": 2}
        )
        assert at_random.evaluation.score > 0.8


def test_an_ordinary_category_stays_on_both_sides_and_is_named():
    result = trained(patients(0).rename(columns={"patient_id": "recipe"}), options={"folds": 2})
    assert result.data.groups is None
    assert any("new values of 'recipe'" in warning for warning in result.warnings)


@pytest.mark.parametrize("name", ["subject", "column9"])
def test_an_identifier_may_be_a_number(name):
    frame = patients(0, identifiers=np.arange(100, 160)).rename(columns={"patient_id": name})
    assert list(dict(wm.read_dataset(frame).warnings)) == [name]


def test_measurements_and_dates_without_a_drift_get_no_warning():
    rng = np.random.default_rng(0)
    age, town = rng.integers(20, 80, 900), rng.integers(40, size=900)
    for seed in range(20):
        frame = walks(seed, 900)[["date"]].assign(age=age, town=[f"T{k}" for k in town])
        frame["old"] = age + np.random.default_rng(seed).normal(size=900) > 50
        assert not wm.read_dataset(frame).warnings


@needs_data
@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("titanic.csv", ["survived", "sex", "age"]),
        ("penguins.csv", ["species", "sex", "body_mass_g", "island"]),
        ("adult.train.csv.gz", [None]),
        ("flights.csv.gz", ["late"]),
    ],
)
def test_ordinary_tables_get_no_warning(name, targets):
    for target in targets:
        assert not wm.read_dataset(DATA / name, target).warnings, target


@pytest.mark.parametrize("seed", range(30))
def test_every_split_keeps_its_rule(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(60, 300)
    classes, groups = rng.integers(seed % 3 + 1, size=n_rows), rng.integers(2 + seed, size=n_rows)
    times = rng.integers(rng.integers(2, 50), size=n_rows).astype(float)
    for annotations in Annotations(groups), Annotations(None, times), Annotations(groups, times):
        folds = split(classes, annotations, rng.integers(2, 8), seed)
        tested = np.concatenate([test for _, test in folds])
        assert len(set(tested)) == len(tested)
        assert annotations.times is not None or len(tested) == n_rows
        for train, test in folds:
            assert annotations.groups is None or not set(groups[train]) & set(groups[test])
            assert annotations.times is None or times[train].max() < times[test].min()


def test_tuning_thresholds_and_probabilities_split_by_the_same_rule(monkeypatch):
    sizes = []

    def recorded(classes, annotations, *arguments):
        sizes.append(len(set(annotations.groups)))
        return split(classes, annotations, *arguments)

    monkeypatch.setattr(plan, "split", recorded)
    monkeypatch.setattr("widemargin.estimators.classifier_base.plan_calibration", None)
    options = {"tune": True, "threshold": "auto", "folds": 0, "fixed": ["gamma"]}
    result = trained(patients(0, 30, 6), wm.SVC(probability=True), options, group="patient_id")
    assert sizes.count(30) == 3  # for the search, the probabilities and the threshold
    assert result.search.best_score_ < 0.75


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_by_group_are_humble_on_noise_and_sure_on_signal(n_classes, tmp_path):
    frame = patients(1)
    frame["ill"] = pd.factorize(frame["patient_id"])[0] % n_classes
    svc, options = wm.SVC(probability=True), {"folds": 0}
    for shift, least, most in (0, 0, 1 / n_classes + 0.2), (6, 0.85, 1):
        rows = frame.assign(x0=frame["x0"] + shift * frame["ill"])
        result = trained(rows, svc, options, group="patient_id")
        wm.save(result.model, tmp_path / "m")
        p = wm.load(tmp_path / "m").estimator.predict_proba(result.data.X)
        assert least < p[np.arange(len(p)), result.data.y].mean() < most


def test_a_test_file_that_breaks_the_rule_is_named():
    frame = patients(0)
    result = trained(frame[:600], options={"test": frame[600:]}, group="patient_id")
    assert "shares a 'patient_id' with the training rows" in result.warnings[0]
    frame = walks(0).sort_values("date")
    for rows, is_named in (frame[500:], False), (frame[499:], True):
        result = trained(frame[:500], options={"test": rows}, time="date")
        assert any("not later" in warning for warning in result.warnings) == is_named


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--group gappy", "line 4, column 'gappy': '' names no group"),
        ("--time gappy", "line 4, column 'gappy': '' is no time"),
        ("--time patient_id", "--time needs dates"),
        ("--group one", "too few groups"),
        ("--group nobody", "no column 'nobody'"),
        ("--group ill --target ill", "can have no other role"),
        ("--weight x0", "is no weight"),
        ("--folds 1", "2 or more"),
        ("--folds 3 --test t.csv", "two ways to score"),
        ("--class-weight 7=2", "names '7'. The labels are '0', '1'"),
        ("--class-weight heavy", "such as spam=5"),
    ],
)
def test_faults_are_named(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = patients(0, 10, 4)
    frame.insert(0, "one", "a")
    frame.insert(0, "gappy", np.where(np.arange(40) == 2, np.nan, np.arange(40) // 4))
    frame.to_csv("t.csv", index=False)
    code, _, err = run("train", "t.csv", *flags.split())
    assert code == 1
    assert message in err


def test_the_command_and_the_report_say_how_rows_were_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients(0, 20, 5).iloc[:, [*range(8), 9, 8]].to_csv("t.csv", index=False)
    out = run(
        "train", "t.csv", "--group", "patient_id", "--folds", 4, "--report", "r", "-o", "m"
    ).out
    assert "Classification of 'ill'" in out
    for text in out, (tmp_path / "r").read_text("utf-8"), run("inspect", "m").out:
        assert "in 4 folds" in text
        assert "is on both sides of a split" in text
    for title in "ROC curve", "Precision and recall":
        assert f"<h2>{title}</h2>" in (tmp_path / "r").read_text("utf-8")


def months(spelling):
    """A drifting target, in rows that are out of order."""
    dates = pd.date_range("2015-01-01", periods=60, freq="MS")
    frame = pd.DataFrame({"when": dates.strftime(spelling), "x": np.arange(60) % 7})
    return frame.assign(y=np.arange(60) + 0.5).sample(frac=1, random_state=0)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%G-W%V", "%Y%m%d"])
def test_months_and_weeks_are_times(spelling):
    data = wm.read_dataset(months(spelling), "y", time="when")
    assert (np.diff(data.y[np.argsort(data.times)]) > 0).all()


@pytest.mark.parametrize("spelling", ["%m.%Y", "%d%m%Y"])
def test_dates_that_would_sort_wrongly_as_numbers_are_refused(spelling):
    with pytest.raises(wm.DataError, match="sorts as a number"):
        wm.read_dataset(months(spelling), "y", time="when")


def test_the_baseline_does_not_know_the_future():
    evaluation = wm.train(wm.read_dataset(months("%Y-%m"), "y", time="when")).evaluation
    y = np.arange(10, 60) + 0.5
    earlier_means = y // 10 * 10 / 2
    assert evaluation.baseline == pytest.approx(1 - np.mean((y - earlier_means) ** 2) / y.var())
