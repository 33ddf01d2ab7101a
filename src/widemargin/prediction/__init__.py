"""A fitted model's decision values, their precision, votes and probabilities.

decision       `DecisionFunction`: the support vectors, their coefficients and the intercepts
weights        those coefficients by output, from LIBSVM's layout
expansion      evaluates it in batches, for linear, precomputed and callable kernels
precision      evaluates it for the other kernels, each row at the precision that it needs
copies         equal support vectors merged, and near copies counted for the error estimates
levels         the support vectors at one such precision, and its errors
products       K @ weights from stored kernel values
integers       the RBF kernel in 16-bit integers, which is enough for most signs
voting         from the values of class pairs to a class
tournament     the same class, from only the pairs that are needed to prove it
probabilities  from the values of class pairs to a probability for each class
sphere         the distances of `SVDD` with the linear kernel
"""
