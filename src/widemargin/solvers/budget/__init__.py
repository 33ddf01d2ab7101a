"""An SVM whose w is restricted to the span of m landmarks: f(x) = sum_j beta_j K(x, z_j) + b.

It minimises beta' K_mm beta / 2 + C sum(weight * loss(y - f(x))) by Newton's method in those m + 1
unknowns. The loss's corner is rounded off over a width h, which shrinks to tol / 2. See Madsen and
Nielsen, "A finite smoothing algorithm for linear l1 estimation", 1993.

That is a linear SVM whose features are the kernel values, so the loss, the line search and the
Cholesky solve are those of `solvers/linear`. But the features are too many to store, and each pass
computes them again. What is here keeps those passes few and short.

loss     the smoothed loss, as compiled passes over the rows
hessian  its curvature in the unknowns
newton   the steps, on a thinned or shrunk set of rows where that will do, and the certificate
"""
