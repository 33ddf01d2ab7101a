"""From a raw file to a tuned, scored and explained model: the work behind each command.

`dataset.py` reads a training file, and `training.py` fits and scores a `TableModel` (`model.py`).
`applying.py` uses that model on other files.
"""
