import tracemalloc

import numpy as np
import pytest

import widemargin as wm
from tests.truth import noisy_classes
from widemargin.backends import local


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_memory_map_fits_and_is_predicted_in_blocks(tmp_path, monkeypatch, dtype):
    X, y = noisy_classes(0, 400_000, features=20)
    np.save(tmp_path / "X.npy", X.astype(dtype))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = wm.SVC().fit(mapped[:300], y[:300])
    expected = model.predict(np.array(mapped))
    monkeypatch.setattr(local, "ENTRIES_PER_CONVERSION", 2**16)
    tracemalloc.start()
    found, peak = model.predict(mapped), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(found, expected)
    assert peak < X.nbytes / 4
    X[77_777, 3] = np.nan
    with pytest.raises(ValueError, match="row 77777, column 3"):
        model.predict(X)


def test_a_fit_that_cannot_fit_in_memory_says_so_first(kernel_svm):
    X = np.broadcast_to(np.float32(0), (10**9, 10**4))
    with pytest.raises(wm.TooLargeError, match=r"needs 1\.12e\+05 GB"):
        kernel_svm().fit(X, None)
