"""One-vs-one voting: from the decision values of all class pairs to a label or a score per class.

`values` has shape (n_samples, n_pairs), with the pairs in LIBSVM's order (0, 1), (0, 2), ...,
(1, 2), ... A value >= 0 for the pair (i, j) is a vote for class i.
"""

import numpy as np

from widemargin.core.arena import Arena, fill, new_floats, with_arena
from widemargin.core.arrays import Floats, Floats2D, Indices
from widemargin.core.jit import compiled, inlined
from widemargin.core.threads import for_ranges
from widemargin.data.rows import PASS_WORK_PER_ENTRY

# The answer for a row whose winner depends on a sign that is not known.
UNDECIDED = -1
NO_SCORES = np.empty((0, 0))


def most_voted(values: Floats, classes: int, threads: int = 1) -> Indices:
    """Return the number of the class with the most votes for each row; the lowest in a tie.

    It is UNDECIDED where a value is NaN, unless one class wins all of its pairs regardless.
    With two classes the sign is scikit-learn's: a value >= 0 means class 1.
    """
    return _tally(values, classes, NO_SCORES, threads)


def one_vs_rest(values: Floats, classes: int, threads: int = 1) -> Floats:
    """Return scikit-learn's "ovr" decision values, of shape (n_samples, n_classes).

    A class's score is its votes plus its confidence, mapped into (-1/3, 1/3) so that it can only
    break ties.
    """
    scores = np.empty((len(values), classes))
    _tally(values, classes, scores, threads)
    return scores


def _tally(values: Floats, n_classes: int, scores: Floats, threads: int) -> Indices:
    """Return the winners, and fill `scores` unless it is empty."""
    n_samples, n_pairs = values.shape
    if 2 * n_pairs != n_classes * (n_classes - 1):
        raise ValueError(f"{n_pairs} decision values are not the pairs of {n_classes} classes.")
    values, winners = np.ascontiguousarray(values), np.empty(n_samples, np.intp)

    def work(first: int, last: int) -> None:
        with_arena(_tally_rows, values, n_classes, winners, scores, first, last)

    for_ranges(work, n_samples, PASS_WORK_PER_ENTRY * n_pairs, threads)
    return winners


@compiled
def _tally_rows(
    arena: Arena,
    values: Floats2D,
    n_classes: int,
    winners: Indices,
    scores: Floats2D,
    first: int,
    last: int,
) -> None:
    if n_classes == 2 and not len(scores):
        for row in range(first, last):
            winners[row] = UNDECIDED if np.isnan(values[row, 0]) else int(values[row, 0] >= 0)
        return
    votes, confidences = new_floats(arena, n_classes), new_floats(arena, n_classes)
    for row in range(first, last):
        _count_votes(values[row], votes, confidences)
        winners[row] = _winner(votes, confidences)
        for k in range(scores.shape[1]):
            scores[row, k] = votes[k] + confidences[k] / (3 * (abs(confidences[k]) + 1))


@inlined
def _count_votes(values: Floats, votes: Floats, confidences: Floats) -> None:
    """Set each class's votes, and the sum of its pairs' values, signed in its favour."""
    fill(votes, 0.0)
    fill(confidences, 0.0)
    n_classes, first_pair = len(votes), 0
    for i in range(n_classes - 1):
        # The pairs of class i with each later class are consecutive.
        pair_values = values[first_pair : first_pair + n_classes - i - 1]
        later_votes, later_confidences = votes[i + 1 :], confidences[i + 1 :]
        wins = 0
        confidence = 0.0
        for j in range(len(pair_values)):
            wins += pair_values[j] >= 0
            confidence += pair_values[j]
            later_votes[j] += pair_values[j] < 0
            later_confidences[j] -= pair_values[j]
        votes[i] += wins
        confidences[i] += confidence
        first_pair += len(pair_values)


@inlined
def _winner(votes: Floats, confidences: Floats) -> int:
    winner, most, has_nan = 0, -1.0, False
    for k in range(len(votes)):
        winner, most = (k, votes[k]) if votes[k] > most else (winner, most)
        has_nan |= np.isnan(confidences[k])
    return UNDECIDED if has_nan and most < len(votes) - 1 else winner
