"""An SVM whose w is restricted to the span of m landmarks: f(x) = sum_j beta_j K(x, z_j) + b.

It minimises beta' K_mm beta / 2 + C sum(weight * loss(y - f(x))) by Newton's method in those m + 1
unknowns. The loss's corner is rounded off over a width h, which shrinks to tol / 2. See Madsen and
Nielsen, "A finite smoothing algorithm for linear l1 estimation", 1993.

loss     the smoothed loss, as compiled passes over the rows
hessian  its curvature in the unknowns
newton   the steps, and the certificate
"""
