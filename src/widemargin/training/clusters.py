"""A start for a large problem, from the solutions of its clusters.

Under a local kernel, a row's coefficient depends mostly on the rows near it. So the clusters,
each solved alone and roughly, put most coefficients on their right bound, at a small share of the
kernel values. See Hsieh, Si and Dhillon, "A divide-and-conquer solver for kernel support vector
machines", ICML 2014.
"""

import math
from collections.abc import Callable

import numpy as np

from widemargin.core.arrays import Floats, Indices, scattered_sample
from widemargin.formulations.base import Hyperparameters
from widemargin.formulations.records import Formulation
from widemargin.kernels.tiles.shapes import EXP2
from widemargin.operators.base import Operator
from widemargin.operators.cache import is_worth_caching
from widemargin.operators.levels import NO_FLOATS, NO_INDICES
from widemargin.solvers.stopping import NO_STEP_LIMIT, Stopping
from widemargin.training.layout import TaskTable
from widemargin.training.sharing import TableSize

# A task with fewer samples than this has too few rounds to save.
FEWEST_SAMPLES = 12_000
# A task with few support vectors has few rounds too. So a probe of this many samples is solved
# first, and this share of them must be support vectors.
PROBE_SIZE, LEAST_SUPPORT_SHARE = 512, 0.5
# A cluster has about this many samples, or more where there would be over this many clusters.
# Large clusters then start from clusters of their own.
CLUSTER_SIZE, MOST_CLUSTERS = 1000, 32
# Rows have no clusters if the nearest centre is over this share of the mean distance away.
FARTHEST_CENTRE = 0.45
# Nor are clusters any use if they hold over this share of K, as where one has most samples.
LARGEST_SHARE_OF_KERNEL = 0.25
# Clusters are solved to this `tol`. Putting them together makes far larger errors at their borders.
CLUSTER_TOL = 0.3
# Samples are assigned this many at a time, which bounds the memory.
SAMPLES_PER_BLOCK = 2**14


def suits_clusters(
    operator: Operator,
    size: TableSize,
    problem: tuple[Formulation, Hyperparameters],
    stopping: Stopping,
) -> bool:
    """Whether clusters may give a start that pays.

    They do not for `NuSVC` and the one-class SVMs, whose ν a cluster's rows may not allow. With a
    row cache, a coefficient that moves again costs no kernel values, so there is nothing to save.
    And a fit that is to stop early has a better model without this start.
    """
    formulation, hyper = problem
    has_box = formulation.path_parameter == "C" and math.inf > hyper.C
    if size.largest < FEWEST_SAMPLES or not has_box or is_worth_caching(operator):
        return False
    has_time = stopping.work_left() > 2 * size.kernel_values * operator.cost_per_value
    is_unlimited = has_time and stopping.max_steps == NO_STEP_LIMIT
    return is_unlimited and operator.level().formula.link == EXP2


def started_from_clusters(
    tasks: TaskTable, operator: Operator, solve: Callable[[TaskTable], Floats]
) -> TaskTable:
    """The same tasks, with an initial point if that pays. `solve` gives a table's coefficients."""
    size, n_entries = TableSize.of(tasks.bounds), len(tasks.samples)
    first_subset = tasks.bounds[0, -1]
    probe = np.arange(0, first_subset, first_subset // PROBE_SIZE + 1)
    support = solve(_regrouped(tasks, probe, np.zeros_like(probe))[0])
    if np.count_nonzero(support) < LEAST_SUPPORT_SHARE * support.size:
        return tasks
    n_clusters = min(size.largest // CLUSTER_SIZE, MOST_CLUSTERS)
    if (nearest := _nearest_centres(operator, tasks.samples, n_clusters)) is None:
        return tasks
    clusters, entries = _regrouped(tasks, np.arange(n_entries), nearest)
    if TableSize.of(clusters.bounds).kernel_values > LARGEST_SHARE_OF_KERNEL * size.kernel_values:
        return tasks
    initial = np.empty((len(support), n_entries))
    initial[:, entries] = solve(clusters)
    return tasks._replace(initial=initial)


def _regrouped(tasks: TaskTable, entries: Indices, groups: Indices) -> tuple[TaskTable, Indices]:
    """A table of these entries, with a subset for each group within a subset; and their order."""
    n_classes, class_ends = tasks.bounds.shape[1] - 1, tasks.bounds[:, 1:].ravel()
    subsets, classes = np.divmod(class_ends.searchsorted(entries, "right"), n_classes)
    parts = subsets * (groups.max() + 1) + groups
    keys = parts * n_classes + classes
    order, first_keys = keys.argsort(kind="stable"), n_classes * np.bincount(parts).nonzero()[0]
    entries = entries[order]
    table = tasks._replace(
        bounds=keys[order].searchsorted(first_keys[:, None] + np.arange(n_classes + 1)),
        samples=tasks.samples[entries],
        weights=tasks.weights[entries],
        targets=tasks.targets[entries] if len(tasks.targets) else NO_FLOATS,
        folds=NO_INDICES,
        test_samples=NO_INDICES,
    )
    return table, entries


def _nearest_centres(operator: Operator, samples: Indices, n_clusters: int) -> Indices | None:
    """For each of the samples, the number of the centre with the largest kernel value; or None.

    The centres are scattered samples, since those of k-means give a start that is barely better.
    Each one's values are divided by their mean, or a centre amid all rows would take most of them.
    """
    scattered = samples[scattered_sample(len(samples), PROBE_SIZE)]
    centres, others = scattered[:n_clusters], scattered[n_clusters:]
    values = operator.block(others, centres)
    means, distances = values.mean(axis=0), -np.log(values)
    if not distances.min(axis=1).mean() < FARTHEST_CENTRE * distances.mean():
        return None
    blocks = np.split(samples, range(SAMPLES_PER_BLOCK, len(samples), SAMPLES_PER_BLOCK))
    return np.concatenate([(operator.block(x, centres) / means).argmax(axis=1) for x in blocks])
