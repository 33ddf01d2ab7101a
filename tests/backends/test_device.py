import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.truth import naive_decision, noisy_classes, noisy_curve
from widemargin.backends.torch import backend

torch = pytest.importorskip("torch")
X, Y = noisy_classes(0, 1200)
# So little memory makes working sets much smaller than these problems.
SMALL = {"cache_size": 3}


@pytest.fixture(params=["torch-cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear", "cosine"])
def test_whole_fits_pass_verify_and_predict_by_the_formula(kernel_svm, kernel, device):
    model = kernel_svm(kernel=kernel, coef0=1, degree=2, device=device, **SMALL).fit(X, Y)
    assert wm.verify(model, X, Y).optimal
    f = getattr(model, "decision_function", model.predict)(X[:99])
    np.testing.assert_allclose(f, naive_decision(model, X[:99]), atol=1e-8)


def test_wide_rows_go_through_a_cache_that_fills_up(device):
    X, y = noisy_classes(0, 2400, features=140, classes=3)
    model = wm.SVC(C=5, device=device, **SMALL).fit(sp.csr_array(X), y)
    assert wm.verify(model, X, y).optimal
    on_device = model.predict(X)
    np.testing.assert_array_equal(on_device, model.set_params(device=None).predict(X))


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_large_c_is_right_whatever_pytorch_rounds_to(device, precision):
    X, y = noisy_classes(0, 900, features=32)
    torch.set_float32_matmul_precision(precision)
    try:
        model = wm.SVC(C=1e4, gamma=0.001, device=device).fit(X, y)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert wm.verify(model, X, y).optimal


def test_clusters_far_apart(device):
    far = X[:600] + 1e8 * (np.arange(600) % 2)[:, None]
    assert wm.verify(wm.SVC(gamma=1, device=device).fit(far, Y[:600]), far, Y[:600]).optimal


def test_search_and_kernel_regression(device):
    X, y = noisy_curve(0, 700)
    searches = [
        wm.SearchCV(wm.SVR(device=d), {"C": [1, 8]}, cv=2).fit(X, y) for d in (device, None)
    ]
    np.testing.assert_allclose(
        *(search.cv_results_["mean_test_score"] for search in searches), atol=1e-3
    )
    models = [wm.KernelRegressor(device=d, tol=1e-7, **SMALL).fit(X, y) for d in (device, None)]
    np.testing.assert_allclose(*(model.predict(X) for model in models), atol=1e-5)


def test_what_is_missing_is_an_error_and_never_a_fallback(monkeypatch):
    with pytest.raises(ValueError, match="CUDA devices"):
        wm.SVC(device="cuda:99").fit(X, Y)
    with pytest.raises(ValueError, match="device must be"):
        wm.SVC(device="gpu").fit(X, Y)
    with pytest.raises(ValueError, match="built-in kernel"):
        wm.SVC(device="torch-cpu", kernel="precomputed").fit(np.eye(2), [0, 1])
    monkeypatch.setattr(backend, "find_spec", lambda _: None)
    with pytest.raises(ImportError, match=r"widemargin\[gpu\]"):
        wm.SVC(device="cuda").fit(X, Y)


def test_free_memory_is_asked_of_a_numbered_device(monkeypatch):
    """PyTorch 2.4 refuses a device without an index there."""
    from widemargin.backends.torch.device import Device

    answers = {
        "device_count": lambda: 2,
        "current_device": lambda: 1,
        "mem_get_info": {0: (10, 99), 1: (50, 99)}.__getitem__,
        "memory_reserved": lambda _: 7,
        "memory_allocated": lambda _: 4,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    assert [Device(name).free_memory() for name in ("cuda", "cuda:0")] == [53, 13]


def test_a_full_device_is_too_large_an_error(monkeypatch):
    from widemargin.backends.torch.device import Device

    def full(*_):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB.")

    model = wm.SVC(device="torch-cpu").fit(X, Y)
    monkeypatch.setattr(Device, "tensor_rows", full)
    for attempt in (lambda: model.fit(X, Y), lambda: model.predict(X)):
        with pytest.raises(wm.TooLargeError, match="The device is out of memory"):
            attempt()
