"""Margins and proofs from a model's fitted attributes, in plain float64 NumPy.

Nothing here imports a solver or an operator, so that it can catch their mistakes.
"""
