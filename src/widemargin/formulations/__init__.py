"""The mathematics of each SVM: a `*_problem` states its dual, and a `*_model` reads the result.

Nothing here calls a solver. `training/solving.py` does that.

base            `Formulation`, its `TrainingSet`, and the `BinaryModel` that it gives
classification  C-SVC
hulls           the hard margin and ν-SVC, as nearest points of convex hulls
regression      ε-SVR, ν-SVR and the hard tube
one_class       the one-class SVM
objectives      the primal and dual objectives of a solution
feasible        a starting point for the ν forms
linear          the losses of `LinearSVC` and `LinearSVR`
"""
