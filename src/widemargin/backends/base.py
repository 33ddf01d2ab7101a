"""The protocol of a back end. Estimators and searches know back ends only through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from widemargin.core.arrays import Array, Floats, Indices, Matrix
from widemargin.operators.sources import KernelSource
from widemargin.prediction.decision import AnyKernel, DecisionFunction
from widemargin.prediction.expansion import Expansion


class FitRequest(NamedTuple):
    """What a back end must know of the estimator whose X it is to hold.

    Attributes
    ----------
    kernel : str or callable
        The estimator's parameter.
    validate : function
        Checks rows that are in this process's memory, records their number of features and their
        names on the estimator, and returns them as float64.
    memory : int
        Bytes for cached kernel values.
    by_row : tuple
        What else has a value for each row, such as y and the weights.
    """

    kernel: Any
    validate: Callable[[Any], Any]
    threads: int
    memory: int
    by_row: tuple[Any, ...] = ()

    @property
    def has_built_in_kernel(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel != "precomputed"


class TrainingData(ABC):
    """The checked X of one fit. `shape` is (n_samples,) for a list of samples.

    `by_row` is that of the request, in this process's memory and in the order of these rows.
    """

    shape: tuple[int, ...]
    by_row: tuple[Any, ...] = ()

    @abstractmethod
    def moments(self, weights: Floats) -> tuple[float, float]:
        """The mean and variance of all entries of X, with row i counted weights[i] times."""

    @abstractmethod
    def kernel_source(self, kernel: AnyKernel) -> KernelSource:
        """The maker of operators for this kernel on X."""

    @abstractmethod
    def take(self, rows: Indices) -> Any:
        """X[rows], in this process's memory."""

    def in_memory(self) -> Any:
        """X itself if this process holds it, and else None."""
        return None


class Backend(ABC):
    """A back end is cheap to make, and equal to another that computes in the same place."""

    # Whether `run_tasks` runs its tasks in other processes.
    has_workers = False

    @abstractmethod
    def hold(self, X: Any, request: FitRequest) -> AbstractContextManager[TrainingData]:
        """Check X and put it where kernel values are computed, for the length of a fit."""

    @abstractmethod
    def map_rows(self, method: Callable[[Any], Array], X: Any) -> Any:
        """method(X), for a method that gives a result for each row, applied to parts of X."""

    def expansion(self, decision: DecisionFunction, threads: int) -> Expansion:
        """What evaluates this decision function here. It is prepared once, on first use."""
        if (expansion := decision.expansions.get(self)) is None:
            expansion = decision.expansions[self] = self._new_expansion(decision, threads)
        return expansion

    def _new_expansion(self, decision: DecisionFunction, threads: int) -> Expansion:
        return decision.local_expansion(threads)

    def scatter(self, X: Matrix) -> Any:
        """Rows from this process's memory, as a collection that this back end fits."""
        return X

    def run_tasks(
        self, function: Callable[..., Any], shared: Any, tasks: Sequence[tuple[Any, ...]]
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield the number and the result of function(shared, *task) as each task ends."""
        for number, task in enumerate(tasks):
            yield number, function(shared, *task)
