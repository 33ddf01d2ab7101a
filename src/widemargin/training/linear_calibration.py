"""Platt scaling of a `LinearSVC`: a sigmoid for each decision function, on its held-out values.

The folds are those of `calibration.py`. Each starts from the solution on all the rows.
"""

import copy
from typing import Any

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.core.progress import ignore_progress
from widemargin.formulations.linear import LossTable, only_side
from widemargin.solvers.stopping import Stopping
from widemargin.training.calibration import (
    CALIBRATION_FOLDS,
    LabelledClasses,
    small_classes,
    stratified_folds,
    warn_of_small_classes,
    warn_of_small_labels,
)
from widemargin.training.linear import LinearTrainer, LinearWarmStart
from widemargin.training.linear_outputs import ColumnLosses
from widemargin.training.platt import sigmoid_of
from widemargin.training.tasks import SURE_SLOPE


class LinearCalibrator:
    """Finds Platt's A and B, of shape (n_functions, 2), for a solution on all the trainer's rows.

    `weights` are the sample weights. Class weights move the boundary on purpose, and do not make a
    class more frequent, so the sigmoids are fitted without them.
    """

    def __init__(
        self,
        trainer: LinearTrainer,
        l1_penalty: bool,
        stopping: Stopping,
        weights: Floats,
        random: np.random.RandomState,
    ) -> None:
        self._trainer, self._l1_penalty, self._stopping = trainer, l1_penalty, stopping
        self._weights, self._random, self._groups = weights, random, trainer.duplicate_groups()

    def of_classes(self, losses: LossTable, whole: LinearWarmStart, labels: list[Any]) -> Floats:
        """For each class against the rest; or of two classes, for the second."""
        sigmoids, small = self._sigmoids(self._trainer, losses, whole, labels)
        warn_of_small_classes([labels[code] for code in small])
        return sigmoids

    def of_labels(self, losses: ColumnLosses, whole: LinearWarmStart) -> Floats:
        """Each label gets the folds that a fit of it alone would draw."""

        def of_label(trainer: LinearTrainer, label: int) -> tuple[Floats, Indices]:
            if only_side(loss := losses.of_column(label)):
                return np.array([[-SURE_SLOPE, 0.0]]), np.empty(0, np.intp)
            return self._sigmoids(trainer, loss, whole.of_output(label), [0, 1])

        results = self._trainer.side_by_side(of_label, losses.n_losses, self._stopping)
        warn_of_small_labels([label for label, (_, small) in enumerate(results) if len(small)])
        return np.concatenate([sigmoids for sigmoids, _ in results])

    def _sigmoids(
        self, trainer: LinearTrainer, losses: LossTable, whole: LinearWarmStart, labels: list[Any]
    ) -> tuple[Floats, Indices]:
        """Also return the classes that are too small for the folds.

        Those take their training scores, and so do all if time runs out.
        """
        classes = LabelledClasses(losses.labels, labels, self._weights)
        folds = stratified_folds(self._groups, classes, copy.deepcopy(self._random))
        small, is_binary = small_classes(folds, classes), len(labels) == 2
        f = trainer.decision_values(whole, np.arange(len(folds)))
        large = np.setdiff1d(np.arange(f.shape[1]), small)
        if len(large) and not (is_binary and len(small)):
            held_out = self._held_out_values(trainer, losses, whole, folds)
            if not self._stopping.is_out_of_time():
                f[:, large] = held_out[:, large]
        if f.shape[1] == 2:  # Crammer-Singer on two classes, whose function is f_1 - f_0
            f = np.diff(f)
        by_class = enumerate(f.T, start=is_binary)
        sigmoids = [sigmoid_of(own, classes.codes == code, self._weights) for code, own in by_class]
        return np.array(sigmoids), small

    def _held_out_values(
        self, trainer: LinearTrainer, losses: LossTable, whole: LinearWarmStart, folds: Indices
    ) -> Floats:
        """f of each row, of shape (n_samples, n_outputs), by a fit in which its fold has no cost.

        The solver leaves such rows out, so neither X nor the start needs to be cut. If time runs
        out, the values are incomplete.
        """
        f = np.empty((len(folds), len(whole.intercepts)))

        def hold_out(own: LinearTrainer, fold: int) -> None:
            if self._stopping.is_out_of_time():
                return
            others = losses._replace(costs=losses.costs * (folds != fold))
            model = own.fit(others, self._l1_penalty, self._stopping, ignore_progress, whole)
            test = np.flatnonzero(folds == fold)
            f[test] = own.decision_values(model.solution, test)

        if losses.n_losses == 1:
            trainer.side_by_side(hold_out, CALIBRATION_FOLDS, self._stopping)
        else:  # the classes keep the threads busy
            for fold in range(CALIBRATION_FOLDS):
                hold_out(trainer, fold)
        return f
