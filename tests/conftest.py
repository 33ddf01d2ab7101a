import pytest

import widemargin as wm

KERNEL_MACHINES = {
    "SVC": wm.SVC,
    "NuSVC": lambda **options: wm.NuSVC(**{"nu": 0.6, **options}),
    "SVR": wm.SVR,
    "NuSVR": wm.NuSVR,
    "OneClassSVM": wm.OneClassSVM,
}


@pytest.fixture(params=KERNEL_MACHINES.values(), ids=KERNEL_MACHINES)
def machine(request):
    """Each kernel machine's constructor. All of them can fit labels 0 and 1."""
    return request.param
