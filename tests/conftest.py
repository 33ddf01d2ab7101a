import pytest

import widemargin as wm

KERNEL_SVMS = {
    "SVC": wm.SVC,
    "NuSVC": lambda **options: wm.NuSVC(**{"nu": 0.6, **options}),
    "SVR": wm.SVR,
    "NuSVR": wm.NuSVR,
    "QuantileSVR": lambda **options: wm.QuantileSVR(quantile=0.7, **options),
    "OneClassSVM": wm.OneClassSVM,
}


@pytest.fixture(params=KERNEL_SVMS.values(), ids=KERNEL_SVMS)
def kernel_svm(request):
    """Each kernel SVM's constructor. All of them can fit labels 0 and 1."""
    return request.param


@pytest.fixture(scope="module")
def client():
    """A Dask client with two workers in this process."""
    import distributed

    # Without an address, each scheduler wants port 8787, and tests run side by side.
    options = {"processes": False, "n_workers": 2, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(protocol="inproc://", threads_per_worker=1, **options) as client:
        yield client
