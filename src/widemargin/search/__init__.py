"""`SearchCV`: a grid search whose cells share their preprocessing, kernel values and solutions.

A cell is one setting of the parameters. Cells that differ only in C or ν form a path.

searchcv  the estimator, and its table of results
grids     the automatic grid
plan      groups the cells into paths
runner    runs each path on each fold, on threads
workers   the same on a cluster
path      fits and predicts one path on one fold
folds     the data of each split, and scores on it
wrappers  reaches the SVM inside a pipeline
"""
