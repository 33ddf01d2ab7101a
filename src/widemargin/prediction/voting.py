"""One-vs-one voting: from the decision values of all class pairs to a label or a score per class.

`values` has shape (n_samples, n_pairs), with the pairs in LIBSVM's order (0, 1), (0, 2), ...,
(1, 2), ... A value >= 0 for the pair (i, j) is a vote for class i.
"""

import numpy as np

from widemargin.core.arrays import (
    Floats,
    Floats2D,
    Indices,
)
from widemargin.core.jit import compiled


def most_voted(values: Floats, classes: int) -> Indices:
    """Return the number of the class with the most votes for each row; the lowest in a tie.

    It is -1 where a value is NaN, unless one class wins all of its pairs regardless.
    With two classes the sign is scikit-learn's: a value >= 0 means class 1.
    """
    if classes == 2:
        return np.where(np.isnan(values[:, 0]), -1, values[:, 0] >= 0)
    votes, confidences = _votes_and_confidences(values, classes)
    unanimous = votes.max(axis=1) == classes - 1
    return np.where(unanimous | ~np.isnan(confidences.sum(axis=1)), votes.argmax(axis=1), -1)


def one_vs_rest(values: Floats, classes: int) -> Floats:
    """Return scikit-learn's "ovr" decision values, of shape (n_samples, n_classes).

    A class's score is its votes plus its confidence, mapped into (-1/3, 1/3) so that it can only
    break ties.
    """
    votes, confidences = _votes_and_confidences(values, classes)
    return np.asarray(votes + confidences / (3 * (np.abs(confidences) + 1)))


def _votes_and_confidences(values: Floats, n_classes: int) -> tuple[Floats, Floats]:
    """Return each class's votes, and the sum of its pairs' values, signed in its favour."""
    votes, confidences = np.zeros((2, len(values), n_classes))
    _count_votes(np.ascontiguousarray(values), votes, confidences)
    return votes, confidences


@compiled
def _count_votes(values: Floats2D, votes: Floats2D, confidences: Floats2D) -> None:
    n_classes = votes.shape[1]
    for row in range(len(values)):
        first_pair = 0
        for i in range(n_classes - 1):
            # The pairs of class i with each later class are consecutive.
            pair_values = values[row, first_pair : first_pair + n_classes - i - 1]
            later_votes, later_confidences = votes[row, i + 1 :], confidences[row, i + 1 :]
            wins = 0
            confidence = 0.0
            for j in range(len(pair_values)):
                wins += pair_values[j] >= 0
                confidence += pair_values[j]
                later_votes[j] += pair_values[j] < 0
                later_confidences[j] -= pair_values[j]
            votes[row, i] += wins
            confidences[row, i] += confidence
            first_pair += len(pair_values)
