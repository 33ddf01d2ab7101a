"""Merging equal rows, against a dictionary."""

import numpy as np
import pytest

from widemargin.training.duplicates import Entries


@pytest.mark.parametrize("n_classes", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_an_entry_has_the_weight_of_the_equal_rows_with_its_target(n_classes, seed):
    rng, starts = np.random.default_rng(seed), np.array([0, 1, 40, 300])
    groups, rows = rng.integers(20, size=100), rng.integers(100, size=300)
    targets = rng.integers(3, size=300) if n_classes > 1 else rng.choice([0.0, -0.0, 0.1], 300)
    weights = rng.choice([0, 0.5, 2], 300)
    entries = Entries.merge(groups, starts, (rows, targets, weights), n_classes)
    for subset, bounds in enumerate(entries.bounds):
        expected = {}
        for at in range(*starts[subset : subset + 2]):
            if weights[at]:
                expected.setdefault((groups[rows[at]], targets[at]), []).append(at)
        members = sorted(expected.values(), key=lambda own: targets[own[0]] * (n_classes > 1))
        assert bounds[-1] - bounds[0] == len(members)
        for entry, own in enumerate(members, bounds[0]):
            assert np.flatnonzero(entries.entry_of == entry).tolist() == own
            assert (entries.leaders[entry], entries.totals[entry]) == (own[0], weights[own].sum())
            assert n_classes == 1 or bounds[targets[own[0]]] <= entry < bounds[targets[own[0]] + 1]
