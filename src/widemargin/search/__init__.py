"""`SearchCV`: a grid search that shares the solver's work among its cells."""
