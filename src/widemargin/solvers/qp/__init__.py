"""The solver of the one quadratic program behind every kernel SVM."""
