"""Once `max_time` is over, a fit computes few more kernel values, whatever it was doing."""

import itertools
from unittest import mock

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.work import work_of
from widemargin.solvers.stopping import Stopping

ROWS = 20_000
rng = np.random.default_rng(0)
X = rng.random((ROWS, 12))
Y = 1 * (X[:, 0] + 0.1 * rng.normal(size=ROWS) > 0.5)
MODELS = [
    wm.OneClassSVM(nu=0.3),
    wm.OneClassSVM(kernel=wm.ColumnKernel("chi2") * wm.ColumnKernel("rbf")),
    wm.SVDD(),
    wm.NuSVC(probability=True),
    wm.NuSVR(),
    wm.SVC(budget=600, probability=True),
    wm.SVR(budget=600),
    wm.KernelRegressor(),
    wm.KernelRegressor(solver="batch"),
    wm.KernelRegressor(solver="sgd"),
]


def fit_until_the_clock_is_read(times, model, X=X, y=Y):
    """Return the number of kernel values that the fit computed."""
    readings = itertools.count(1)
    with (
        mock.patch.object(Stopping, "is_out_of_time", side_effect=lambda: next(readings) >= times),
        pytest.warns(ConvergenceWarning, match="max_time"),
    ):
        return work_of(model.set_params(max_time=1e-3).fit, X, y).values()


@pytest.mark.parametrize("model", MODELS, ids=lambda model: " ".join(repr(model).split()))
def test_set_up_and_the_first_gradient_read_the_clock(model):
    limit = 2 * 600 * ROWS if getattr(model, "budget", None) else ROWS**2 / 5
    assert fit_until_the_clock_is_read(2, model) < limit
    assert model.certificate_.status == "max_time"
    assert np.isfinite(model.predict(X[:50])).all()


@pytest.mark.parametrize("kind", [wm.OneClassSVM, wm.SVDD])
def test_a_one_class_model_that_is_cut_short_still_flags_its_share(kind):
    fit_until_the_clock_is_read(2, model := kind(nu=0.3))
    assert (model.predict(X[:2000]) < 0).mean() == pytest.approx(0.3, abs=0.08)
    assert (model.certificate_.dual, model.certificate_.primal) == (-np.inf, np.inf)


def test_a_warm_start_reads_the_clock():
    model = wm.OneClassSVM(gamma=1, warm_start=True).fit(X, Y).set_params(gamma=2)
    assert fit_until_the_clock_is_read(1, model) < ROWS**2 / 10


def test_a_gram_matrix_that_would_take_all_the_time_is_not_begun():
    wide, y = rng.normal(size=(4000, 1000)), np.arange(4000) % 10
    assert fit_until_the_clock_is_read(1, wm.SVC(), wide, y) < 4000**2 / 10
