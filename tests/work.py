"""Counts the kernel values that the tiles compute, so that tests can judge work without a clock."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from widemargin.kernels.bits import BIT_PRODUCT
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.tiles.shapes import BYTE_PRODUCT, PAIR_PRODUCT
from widemargin.training import table
from widemargin.training.tasks import run_tasks

INTEGER_TYPES = {BIT_PRODUCT: "bit", BYTE_PRODUCT: "uint8", PAIR_PRODUCT: "int16"}


class Sweep(NamedTuple):
    """One call of the tiles. `values` counts kernel values, and `column_bytes` is the size of the
    columns that every panel reads. `number_type` is "bit", "uint8", "int16", "float32" or
    "float64".
    """

    values: float
    number_type: str
    sparse: bool
    column_bytes: float


class Work(list):
    """The sweeps of one `with counted_work()` block."""

    def values(self, number_type=None):
        return sum(sweep.values for sweep in self if number_type in (None, sweep.number_type))


@contextmanager
def counted_work():
    """Yield a `Work` that gains a `Sweep` for each call of the tiles, on any thread."""
    work, run_tiles = Work(), Evaluator._sweep

    def counted(evaluator, rows, columns, destination, threads):
        data = columns.rows
        values = len(rows.chosen) * len(columns.chosen) / (2 if destination.mirrored else 1)
        number_type = INTEGER_TYPES.get(evaluator._formula.combine, data.values.dtype.name)
        column_bytes = len(columns.chosen) * data.entries_per_row * data.values.itemsize
        work.append(Sweep(values, number_type, data.sparse, column_bytes))
        run_tiles(evaluator, rows, columns, destination, threads)

    def counted_tasks(*arguments):
        """The tasks call the tiles themselves, and say how many values they computed."""
        counts, sparse = (
            run_tasks(*arguments),
            arguments[3].double.rows.sparse or arguments[3].single.rows.sparse,
        )
        for values, number_type in zip(counts, ("float32", "float64"), strict=True):
            work.extend([Sweep(values, number_type, sparse, 0)] if values else [])

    with (
        mock.patch.object(Evaluator, "_sweep", counted),
        mock.patch.object(table, "run_tasks", counted_tasks),
    ):
        yield work


def work_of(function, *arguments):
    """Return the `Work` that one call does."""
    with counted_work() as work:
        function(*arguments)
    return work
