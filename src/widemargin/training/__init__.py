"""From a data set to quadratic programs, and from their solutions to a model.

table           `solve_table`: an SVM on subsets of the rows, along a path, on threads
tasks           the compiled loop over its tasks
layout          the arrays that the loop reads and writes
duplicates      equal rows merged into one weighted sample, and shared out again
sharing         how the tasks get their kernel values, memory and threads
memory          how one task divides its memory
clusters        a start for large tasks, from the solutions of their clusters
leaving_out     a table of subsets that start from the fit on all rows
elimination     one table on ever fewer columns, and the compiled loop over its steps (dropping)
calibration     held-out decision values, for Platt scaling (platt)
outputs         a subset for each column of y, and the one model that they make
context, model  what a fit is given, and what it returns
budget          a fit in the span of a few rows (landmarks)
linear          `LinearSVC` and `LinearSVR`, with linear_data and linear_tasks
linear_outputs  those for each column of y; and linear_calibration, their Platt scaling
"""
