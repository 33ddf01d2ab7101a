"""A program that checks each estimator, kernel and input type, and prints its instruction set."""

import numpy as np
import scipy.sparse as sp

import widemargin as wm
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.kernels.records import KERNELS

rng = np.random.default_rng(0)
X = abs(rng.normal(size=(240, 24))) * (rng.random((240, 24)) < 0.2)
y = (X[:, :6].sum(axis=1) > 0).astype(int) + (X[:, 6:12].sum(axis=1) > 0.5)
MODELS = [
    *(wm.SVC(kernel=name) for name in KERNELS),
    *(wm.SVC(probability=True), wm.SVC(C=1e5), wm.NuSVC(nu=0.2), wm.OneClassSVM(), wm.SVDD()),
    *(
        wm.SVR(),
        wm.NuSVR(),
        wm.QuantileSVR(),
        wm.LinearSVR(),
        wm.LinearSVC(),
        wm.LinearSVC(loss="hinge"),
    ),
    *(wm.LinearSVC(penalty="l1"), wm.LinearSVC(multi_class="crammer_singer")),
]

for rows in (X, X.astype(np.float32), sp.csr_array(X)):
    for model in MODELS:
        assert len(model.fit(rows, y).predict(rows)) == len(y)
        assert wm.verify(model, rows, y).optimal, model

large = rng.normal(size=(2500, 40))  # for float32, the operators and threads
labels = large[:, 0] * large[:, 1] > 0
model = wm.SVC().fit(large, labels)
assert wm.verify(model, large, labels).optimal
assert (model.predict(large) == (model.decision_function(large) >= 0)).all()

gram = X @ X.T
assert wm.verify(wm.SVC(kernel="precomputed").fit(gram, y), gram, y).optimal
assert wm.verify(wm.SVC(kernel=lambda A, B: A @ B.T).fit(X, y), X, y).optimal
assert wm.KernelRegressor().fit(X, y).score(X, y) > 0.3
assert wm.SearchCV(wm.SVC(), {"C": [1, 10]}).fit(X, y).best_score_ > 0.5
print(INSTRUCTION_SET.name)
