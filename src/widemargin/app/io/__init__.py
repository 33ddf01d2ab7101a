"""Reads and writes data files.

Libraries only split a file into cells. What a cell of text means (header, missing values, decimal
mark, dates) is decided here, by the rules in docs/formats.md.

    opening                   the entry: chooses a reader by a file's content
    options                   what a user may override
    delimited, arff, libsvm   the readers of text
    workbooks, frames, typed  the readers of cells that have types
    splitting, separators     from text to cells
    layout, notes             the header, and what stands above and below a table
    chunks, wide              what every reader yields
    kinds, values             what a column holds, and its cells as numbers
    numbers, dates, times     the spellings of each
    writing, escaping         tables that are safe to open in a spreadsheet
"""
