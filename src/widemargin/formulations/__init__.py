"""The mathematics of each SVM. Its `fit_*` states the dual, has it solved, and reads the model.

records          the list of formulations, with all that other code needs to know of each
base             their `Hyperparameters`, `TrainingSet` and `BinaryModel`, and the objectives
classification   C-SVC, the hard margin and ν-SVC
hulls            the last two as nearest points of convex hulls
regression       ε-SVR, the hard tube and ν-SVR
one_class        the one-class SVM and the smallest sphere
precision_limit  a usable model where float64 cannot hold the optimum
linear           the losses of `LinearSVC` and `LinearSVR`
"""
