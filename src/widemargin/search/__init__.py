"""Searches and resampling, whose fits share their preprocessing, kernel values and solutions.

A cell is one setting of the parameters. Cells that differ only in C or ν form a path. A cell on a
split is fitted in one of two ways: in a table (`estimators/table.py`), or by an ordinary fit.

faster        how our subclasses of scikit-learn's wrappers fall back on its code
searchcv      `SearchCV`, `GridSearchCV` and `RandomizedSearchCV`
searching     one run of any of them
outputs       `OneVsRestClassifier` and the multi-output wrappers
calibrating   `CalibratedClassifierCV`
answering     fits that are wanted for their models or answers, and not for a score
resampling    cross-validation and permutation tests, as a search of one cell
elimination   `RFE` and `RFECV`
ranking       one run of their steps: compiled, or by warm-started fits
searchlights  `searchlight`
stacking      its sets of columns, as the rows of one table
grids         the automatic grid
contrast      the score that chooses a one-class model's gamma without labels
boundaries    where that model's boundary belongs for new rows
plan          divides the cells and splits into tables
runner        fits the tables on threads, and the rest by ordinary fits
workers       the same on a cluster
callbacks     only ordinary fits, for scikit-learn's callbacks
folds         the data of each split, and the results on it
scores        the common scores, for all cells of a table at once
features      the rows of a split as its SVM sees them
wrappers      reaches the SVM inside a pipeline
"""
