"""`wm-svm-train`, `wm-svm-predict` and `wm-svm-scale`, which stand in for LIBSVM's programs.

Scripts parse those programs' output, so its wording and number formats are LIBSVM's.
"""
