"""From a raw file to a tuned, scored and explained model: the work behind each command.

`dataset.py` reads a training file, and `training.py` fits and scores a `TableModel` (`model.py`).
`applying.py` uses that model on other files. `intervals.py` gives a regression its bounds, and
`effects.py` and `reasons.py` say why a row gets its prediction.

Several targets or labels give y a column for each. `target_columns.py` and `label_lists.py` read
them, `outputs.py` predicts them, and `output_scores.py` scores them.
"""
