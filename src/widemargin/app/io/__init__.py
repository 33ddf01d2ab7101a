"""Reads and writes data files.

Libraries only split a file into cells. What a cell of text means (header, missing values, decimal
mark, dates) is decided here, by the rules in docs/formats.md. `opening.py` is the entry.
"""
