"""A pytest plugin that runs scikit-learn's own SVM tests on our classes: `make test-drop-in`."""

import sklearn.svm
import sklearn.svm._bounds

import widemargin

NAMES = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "l1_min_c"
for name in NAMES:
    setattr(sklearn.svm, name, getattr(widemargin, name))
sklearn.svm._bounds.l1_min_c = widemargin.l1_min_c
