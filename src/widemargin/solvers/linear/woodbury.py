"""Inverts Newton's system through a matrix of the samples, where those are far fewer than weights.

With P the penalty's diagonal, and Z and D the samples with curvature and theirs (Woodbury):

    (P + Z' D Z)^-1 r = P^-1 (r - Z' v),    where (D^-1 + Z P^-1 Z') v = Z P^-1 r

That subtraction cancels on unscaled data. So it serves as the preconditioner of conjugate
gradients, which remove its error in a step or two. The loss must have one output.
"""

from widemargin.core.arena import mark, new_floats, new_zeros, nonzero, release
from widemargin.core.arrays import Floats, Floats2D
from widemargin.core.jit import subroutine
from widemargin.data.design import DesignMatrix, add_row, row_dot, times, transposed_times
from widemargin.data.triangles import clear_triangle, factorise, new_triangle
from widemargin.solvers.linear.problem import LinearProblem, count_entries
from widemargin.solvers.qp.cholesky import solve, solve_transposed
from widemargin.solvers.stopping import count_work

# This share is added to the diagonal, so that equal samples still leave a factor.
SHIFT = 1e-14


@subroutine
def fill_sample_gram(problem: LinearProblem, gram: Floats2D) -> None:
    """Write the upper triangle of X X', which is without Z's constant column."""
    design, start = problem.design, mark(problem.arena)
    dense_row = new_zeros(problem.arena, design.n_columns)
    for row in range(design.n_samples):
        add_row(1.0, design.rows, row, dense_row)
        for other in range(row, design.n_samples):
            gram[row, other] = row_dot(design.rows, other, dense_row)
        add_row(-1.0, design.rows, row, dense_row)
        count_entries(problem.context, design.entries / 2)
    release(problem.arena, start)


@subroutine
def sample_factor(
    problem: LinearProblem, gram: Floats2D, curvature: Floats, of_penalty: Floats
) -> Floats2D:
    """The Cholesky factor of D^-1 + Z P^-1 Z' on the samples with curvature. Empty if it fails."""
    samples = nonzero(problem.arena, curvature)
    upper, size = new_triangle(problem.arena, len(samples)), len(samples)
    of_constant = problem.design.intercept_scaling**2 / of_penalty[-1]
    clear_triangle(upper)
    for i in range(size):
        for j in range(i, size):
            upper[i, j] = gram[samples[i], samples[j]] + of_constant
        upper[i, i] = (1 + SHIFT) * upper[i, i] + 1 / curvature[samples[i]]
    count_work(problem.context.clock, size**3 / 3)
    problem.context.factorisations += 1
    return upper[: len(upper) * factorise(upper, size)]


@subroutine
def apply_inverse(
    design: DesignMatrix, factor: Floats2D, of_penalty: Floats, r: Floats, out: Floats
) -> None:
    """Write (P + Z' D Z)^-1 r, where Z is `design` and `factor` is from `sample_factor`."""
    start = mark(design.arena)
    v = new_floats(design.arena, design.n_samples)
    for at in range(len(r)):
        out[at] = r[at] / of_penalty[at]
    times(design, out, v)
    solve_transposed(factor, len(v), v)
    solve(factor, len(v), v)
    transposed_times(design, v, False, out)
    for at in range(len(r)):
        out[at] = (r[at] - out[at]) / of_penalty[at]
    release(design.arena, start)
