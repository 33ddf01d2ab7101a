"""`verify`, `margins` and `distance`, from a model's fitted attributes in plain float64 NumPy.

Nothing here imports a solver, an operator or the compiled kernels, so it can catch their mistakes.
It reads scikit-learn's models as well as ours.

- `models.py` reads the decision functions off a model, and `functions.py` evaluates them with the
  textbook formulas in `kernels.py`. `sums.py` and `offsets.py` keep the linear kernel's digits.
- `proof.py` has `verify`. It restates a kernel SVM's problem (`formulations.py`) and checks its KKT
  conditions (`conditions.py`), or for a budget those of `restricted.py`. For a linear SVM it checks
  the duality gap (`linear.py`, `losses.py`).
- `geometry.py` has `margins` and `distance`.
"""
