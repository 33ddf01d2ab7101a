"""A pytest plugin that runs scikit-learn's own tests under our patch: `make test-drop-in`.

Each test must pass, or fail and be listed here with the reason. A listed test that passes fails.
"""

from fnmatch import fnmatch

import pytest
import sklearn.svm._bounds

import widemargin

widemargin.patch_sklearn()
sklearn.svm._bounds.l1_min_c = widemargin.l1_min_c

# Patterns of test names, in which ? stands for a bracket.
USES_THEIR_INTERNALS = {
    "test_tweak_params": "writes to the private _dual_coef_",
    "test_svc_raises_error_internal_representation": "writes to the private _n_support",
    "test_custom_kernel_not_array_input?SVC?": (
        "its kernel is right only for two equal arguments, and we pass just the support vectors"
    ),
    "test_linear_svm_convergence_warnings*": "two of our steps already reach the optimum",
    "test_linearsvc_parameters?*-True-l1-*": "LIBLINEAR has no solver for this; we have",
    "test_linearsvc_parameters?*-False-l?-hinge?": "LIBLINEAR has no solver for this; we have",
    "test_sparse_precomputed*": "LIBSVM cannot take a sparse kernel matrix; we can",
    "test_bad_input*": "LIBSVM cannot predict sparse rows after a dense fit; we can",
}
MATCHES_THEIR_WORDING = {
    "test_libsvm_convergence_warnings*": "the same warning, with the certificate",
    "test_timeout*": "the same warning, with the certificate",
    "test_svc_nonfinite_params*": "the same ValueError, naming the cause",
    "test_negative_sample_weights_mask_all_samples*": "the same ValueError, naming the cause",
    "test_negative_weights_svc_leave_just_one_label*": "the same ValueError, naming the row",
    "test_multi_output_delegate_predict_proba": "the same AttributeError, as SVC words it",
    "test_probability_raises_futurewarning*": "`probability` is not deprecated here",
    "test_svc_nusvc_probA_probB_deprecated*": "`probA_` and `probB_` are not deprecated here",
}
EXPECTS_A_RESULT_THAT_WE_CORRECT = {
    "test_negative_weight_equal_coeffs?partial-mask-label-1*": "a negative weight is an error",
    "test_negative_weights_svc_leave_two_labels?partial-mask-label-1*": (
        "a negative weight is an error"
    ),
    "test_*_liblinear_intercept_handling": "the intercept is not penalised by default",
    "test_rfe_wrapped_estimator?RFECV-*": "with a free intercept, LinearSVR keeps a fifth feature",
    "test_n_iter_libsvm?*-4-NuSVC-*": "its optimum is w = 0, for which we raise an error",
    "test_svr_errors": "a kernel of the wrong shape is refused by fit, not only by predict",
    "test_svc_ovr_tie_breaking*": "f is exactly 0, and predict agrees with decision_function on it",
}
REASONS = USES_THEIR_INTERNALS | MATCHES_THEIR_WORDING | EXPECTS_A_RESULT_THAT_WE_CORRECT


def pytest_collection_modifyitems(items):
    for item in items:
        for pattern, reason in REASONS.items():
            if fnmatch(item.name, pattern):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
