"""A fitted model's decision values, their precision, votes and probabilities.

decision       `DecisionFunction`: the support vectors, their coefficients and the intercepts
weights        those coefficients by output, from LIBSVM's layout
expansion      evaluates it in batches, for linear, precomputed and callable kernels
precision      evaluates it for the other kernels, each row at the precision that it needs
integers       the RBF kernel in 16-bit integers, which is enough for most signs
voting         from the values of class pairs to a class
probabilities  from the values of class pairs to a probability for each class
"""
