"""What every formulation's record must come with, and what it then gets."""

import numpy as np
import pytest

import widemargin as wm
from tests.conftest import KERNEL_SVMS
from tests.truth import noisy_classes
from tests.work import work_of
from widemargin.diagnostics.formulations import NAIVE_FORMULATIONS
from widemargin.formulations.records import FORMULATIONS

MAKERS = {make()._formulation.name: make for make in (*KERNEL_SVMS.values(), wm.SVDD)}
X, Y = noisy_classes(0, 300, features=100)


def test_each_has_an_estimator_and_a_statement_for_verify():
    assert {each.name for each in FORMULATIONS} == set(MAKERS) == set(NAIVE_FORMULATIONS)


@pytest.mark.parametrize("name", MAKERS)
def test_a_search_shares_one_kernel_and_every_model_on_its_path_verifies(name):
    svm, rows, models = MAKERS[name](gamma=0.01), np.arange(len(Y)), []
    grid = {svm._formulation.path_parameter: [0.5, 0.7, 0.6]}
    options = {"cv": [(rows, rows)] * 3, "scoring": lambda model, *_: models.append(model) or 0}
    work = work_of(wm.SearchCV(svm, grid, refit=False, **options).fit, X, Y)
    assert work.values() <= len(Y) ** 2
    assert len(models) == 9
    assert all(wm.verify(model, X, Y).optimal for model in models)
