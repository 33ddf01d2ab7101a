"""Searches and resampling, whose fits share their preprocessing, kernel values and solutions.

A cell is one setting of the parameters. Cells that differ only in C or ν form a path.

searchcv    `SearchCV`, and its table of results
resampling  cross-validation and permutation tests, as a search of one cell
grids       the automatic grid
plan        groups the cells into paths
runner      runs each path on each split, on threads
workers     the same on a cluster
callbacks   the same by ordinary fits, for scikit-learn's callbacks
sharing     a path on all the splits that have the same kernel, as one task table
responses   scores from held-out decision values
path        a path on one split, for a scorer that needs fitted models
folds       the data of each split, and scores on it
wrappers    reaches the SVM inside a pipeline
"""
