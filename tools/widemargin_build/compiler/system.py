"""Emits the two calls of the C library that `core/crew.py` describes."""

from typing import Any

from numba import types
from numba.core import cgutils

from widemargin_build.compiler.boundary import DOUBLE, INT, LONG, Boundary

CLOCK_REALTIME = INT(0)


def wall_clock(_: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        # A timespec. It starts at zero, since Windows writes only half of the second field.
        timespec = cgutils.alloca_once(builder, LONG, size=2)
        fields = [builder.gep(timespec, [INT(field)]) for field in range(2)]
        builder.store(LONG(0), fields[1])
        Boundary(context, builder).call("clock_gettime", INT, CLOCK_REALTIME, timespec)
        seconds, nanoseconds = (builder.sitofp(builder.load(each), DOUBLE) for each in fields)
        return builder.fadd(seconds, builder.fmul(nanoseconds, DOUBLE(1e-9)))

    return types.float64(), emit


def yield_core(_: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        Boundary(context, builder).call("sched_yield", INT)
        return context.get_dummy_value()

    return types.void(), emit
