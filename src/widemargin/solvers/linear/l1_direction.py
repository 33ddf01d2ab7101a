"""The proximal Newton direction for the L1 penalty: the minimum of a quadratic model plus |u|.

The model of the loss is taken on a working set of features, and `lasso.py` minimises it. See Yuan,
Ho and Lin, "An improved GLMNET for L1-regularized logistic regression", JMLR 13, 2012.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import (
    Arena,
    fill,
    mark,
    new_array,
    new_floats,
    new_indices,
    new_mask,
    nonzero,
    release,
    taken,
)
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import subroutine
from widemargin.core.simd import element, put
from widemargin.data.design import DesignMatrix, transposed_times
from widemargin.data.rows import Rows
from widemargin.solvers.linear.lasso import QuadraticModel, minimise_model
from widemargin.solvers.linear.problem import LinearProblem, count_entries, new_values, new_weights

# The worst violators are found by halving a range of violations this many times.
BISECTIONS = 12


class L1Point(NamedTuple):
    """Where the model is taken. `curvature` has an entry per sample, and the others per column."""

    u: Floats
    negative_gradient: Floats
    curvature: Floats
    damping: Floats


@subroutine
def l1_damping(problem: LinearProblem) -> Floats:
    """Return a little curvature for each feature, for when no sample with curvature uses it."""
    design, loss = problem.design, problem.loss
    damping, weights = new_weights(problem), new_values(problem)
    share = problem.context.options.damping / (loss.scale * design.n_samples)
    for row in range(design.n_samples):
        weights[row] = share * loss.costs[row]
    transposed_times(design, weights, True, damping)
    for column in range(design.n_columns):
        damping[column] += 1e-300
    return damping


@subroutine
def l1_direction(problem: LinearProblem, point: L1Point, direction: Floats) -> None:
    """Write the step from the weights u to the minimum of the model, for a loss with one output.

    The step is 0 outside the working set.
    """
    arena, design, start = problem.arena, problem.design, mark(problem.arena)
    features = _working_set(arena, point, problem.context.options.new_features)
    samples, penalised = nonzero(arena, point.curvature), new_floats(arena, len(features))
    fill(penalised, 1.0)
    penalised[-1] = not problem.free_intercept
    roots = taken(arena, point.curvature, samples)
    for at in range(len(roots)):
        roots[at] = math.sqrt(roots[at])
    if design.rows.sparse:
        columns = _sparse_columns(design, features, samples, roots)
    else:
        columns = _dense_columns(design, features, samples, roots)
    count_entries(problem.context, design.entries)
    model = QuadraticModel(
        columns,
        taken(arena, point.damping, features),
        taken(arena, point.negative_gradient, features),
        penalised,
        taken(arena, point.u, features),
    )
    w = minimise_model(model, problem.context)
    fill(direction, 0.0)
    for at in range(len(features)):
        direction[features[at]] = w[at] - model.start[at]
    release(arena, start)


@subroutine
def _working_set(arena: Arena, point: L1Point, new_features: int) -> Indices:
    """Return the nonzero weights, the worst violators of |gradient| <= 1, and the intercept."""
    size = len(point.u)
    chosen, sizes, n_violators, n_chosen = new_mask(arena, size), new_floats(arena, size), 0, 0
    low = high = 1.0
    for at in range(size):
        chosen[at] = point.u[at] != 0 or at == size - 1
        sizes[n_violators] = abs(point.negative_gradient[at])
        high = max(high, sizes[n_violators] * (not chosen[at]))
        n_violators += sizes[n_violators] > 1 and not chosen[at]
        n_chosen += chosen[at]
    quota = max(new_features, n_chosen)
    for _ in range(BISECTIONS if n_violators > quota else 0):
        middle, count = math.sqrt(low * high), 0
        for at in range(n_violators):
            count += sizes[at] > middle
        low, high = (middle, high) if count >= quota else (low, middle)
    for at in range(size):
        chosen[at] |= abs(point.negative_gradient[at]) > low
    return nonzero(arena, chosen)


@subroutine
def _dense_columns(
    design: DesignMatrix, features: Indices, samples: Indices, roots: Floats
) -> Rows:
    """Return (roots * Z[samples])[:, features] transposed. The last feature is the constant."""
    arena, rows, height = design.arena, design.rows, len(samples)
    values, bounds = (
        new_floats(arena, len(features) * height),
        new_indices(arena, len(features) + 1),
    )
    for at in range(len(bounds)):
        bounds[at] = at * height
    for place in range(height):
        first = rows.starts[samples[place]]
        for at in range(len(features) - 1):
            value = element(rows.values, first + element(features, at))
            put(values, at * height + place, roots[place] * value)
        values[bounds[-2] + place] = roots[place] * design.intercept_scaling
    return Rows(values, new_array(arena, 0, np.int32), bounds[:-1], bounds[1:], height, False)


@subroutine
def _sparse_columns(
    design: DesignMatrix, features: Indices, samples: Indices, roots: Floats
) -> Rows:
    """The same for sparse rows, by counting each column's entries and then placing them."""
    arena, rows, size = design.arena, design.rows, len(features)
    position, starts = new_indices(arena, design.n_columns), new_indices(arena, size + 1)
    ends = new_indices(arena, size + 1)
    fill(position, size)
    fill(ends, 0)
    for at in range(size):
        position[features[at]] = at
    for row in samples:
        for entry in range(rows.starts[row], rows.ends[row]):
            at = element(position, element(rows.features, entry))
            put(ends, at, element(ends, at) + 1)
    ends[size - 1], starts[0] = len(samples), 0
    for at in range(size):
        starts[at + 1], ends[at] = starts[at] + ends[at], starts[at]
    # The entries of the other features all go to one spare place, which saves a branch.
    ends[size] = starts[size]
    values, places = new_floats(arena, ends[size] + 1), new_array(arena, ends[size] + 1, np.int32)
    for place in range(len(samples)):
        for entry in range(rows.starts[samples[place]], rows.ends[samples[place]]):
            at = element(position, element(rows.features, entry))
            put(values, element(ends, at), roots[place] * element(rows.values, entry))
            put(places, element(ends, at), place)
            put(ends, at, element(ends, at) + (at < size))
        last = ends[size - 1]
        values[last], places[last] = roots[place] * design.intercept_scaling, place
        ends[size - 1] += 1
    return Rows(values, places, starts[:size], ends[:size], len(samples), True)
