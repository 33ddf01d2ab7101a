"""From the values of all class pairs to a score per class."""

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import compiled


def most_voted(values: Floats, classes: int) -> Indices:
    """The first class with the most votes, or -1 where values that are NaN could change that."""
    if classes == 2:
        return np.where(np.isnan(values[:, 0]), -1, values[:, 0] >= 0)
    votes, confidences = _tallied(values, classes)
    unanimous = votes.max(axis=1) == classes - 1
    return np.where(unanimous | ~np.isnan(confidences.sum(axis=1)), votes.argmax(axis=1), -1)


def one_vs_rest(values: Floats, classes: int) -> Floats:
    """Votes, plus the confidence squeezed into (-1/3, 1/3) so that it only breaks ties."""
    votes, confidences = _tallied(values, classes)
    return np.asarray(votes + confidences / (3 * (np.abs(confidences) + 1)))


def _tallied(values: Floats, classes: int) -> tuple[Floats, Floats]:
    """Each class's votes, and the sum of the values in its favour. f = 0 votes for the first."""
    votes, confidences = np.zeros((2, len(values), classes))
    _tally(values, votes, confidences)
    return votes, confidences


@compiled
def _tally(values: Floats, votes: Floats, confidences: Floats) -> None:
    classes = votes.shape[1]
    for row in range(len(values)):
        first_pair = 0
        for i in range(classes - 1):
            against = values[row, first_pair : first_pair + classes - i - 1]
            later_votes, later_confidences = votes[row, i + 1 :], confidences[row, i + 1 :]
            wins, total = 0, 0.0
            for j in range(len(against)):
                wins, total = wins + (against[j] >= 0), total + against[j]
                later_votes[j] += against[j] < 0
                later_confidences[j] -= against[j]
            votes[row, i] += wins
            confidences[row, i] += total
            first_pair += len(against)
