import pytest

import widemargin as wm

KERNEL_SVMS = {
    "SVC": wm.SVC,
    "NuSVC": lambda **options: wm.NuSVC(**{"nu": 0.6, **options}),
    "SVR": wm.SVR,
    "NuSVR": wm.NuSVR,
    "OneClassSVM": wm.OneClassSVM,
}


@pytest.fixture(params=KERNEL_SVMS.values(), ids=KERNEL_SVMS)
def kernel_svm(request):
    """Each kernel SVM's constructor. All of them can fit labels 0 and 1."""
    return request.param
