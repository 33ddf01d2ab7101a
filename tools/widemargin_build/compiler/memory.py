"""Emits the making of arrays and records in an arena. `core/arena.py` describes them."""

import inspect
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import typeof, types
from numba.core import cgutils

from widemargin.core.arena import allocate
from widemargin_build.compiler.boundary import LONG, OBJECT, contiguous_array
from widemargin_build.compiler.typing import RecordType


def _allocated(context: Any, builder: Any, arena_type: Any, arena: Any, n_bytes: Any) -> Any:
    """Emit a call of `allocate`, and return the pointer."""
    function = typeof(allocate)
    signature = function.get_call_type(context.typing_context, (arena_type, types.intp), {})
    address = context.get_function(function, signature)(builder, (arena, n_bytes))
    return builder.inttoptr(address, OBJECT)


def _array_type(shape: Any, dtype: Any) -> tuple[Any, Any]:
    """The type to which `shape` is cast, and that of the array."""
    if isinstance(shape, types.Integer):
        return types.intp, types.Array(dtype.dtype, 1, "C")
    return types.UniTuple(types.intp, len(shape)), types.Array(dtype.dtype, len(shape), "C")


def _lengths(builder: Any, shape: Any) -> list[Any]:
    return [shape] if shape.type == LONG else list(cgutils.unpack_tuple(builder, shape))


def new_array(_: Any, arena: Any, shape: Any, dtype: Any) -> Any:
    shape, array = _array_type(shape, dtype)

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        lengths = _lengths(builder, values[1])
        n_bytes = LONG(context.get_abi_sizeof(context.get_data_type(array.dtype)))
        for length in lengths:
            n_bytes = builder.mul(n_bytes, length)
        data = _allocated(context, builder, arena, values[0], n_bytes)
        return contiguous_array(context, builder, array, data, lengths)

    return array(arena, shape, dtype), emit


def array_at(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    shape, array = _array_type(shape, dtype)

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        data = builder.inttoptr(values[0], OBJECT)
        return contiguous_array(context, builder, array, data, _lengths(builder, values[1]))

    return array(types.intp, shape, dtype), emit


def constructor(cls: type) -> Callable[..., Any]:
    """The intrinsic for a call of a record's class. Its first argument is the arena."""
    record = RecordType(cls, np.float64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        struct = record.struct(context.data_model_manager)
        n_bytes = LONG(context.get_abi_sizeof(struct))
        memory = _allocated(context, builder, signature.args[0], values[0], n_bytes)
        pointer = builder.bitcast(memory, struct.as_pointer())
        for (name, field), value in zip(record.fields.items(), values, strict=True):
            context.pack_value(builder, field, value, record.field_address(builder, pointer, name))
        return pointer

    def construct(*_arguments: Any, **_keywords: Any) -> Any:
        return record(*record.fields.values()), emit

    return with_parameters_of(cls, construct)


def with_parameters_of(model: Any, definition: Any) -> Callable[..., Any]:
    """Have Numba match an intrinsic's arguments, keywords and defaults as `model` would."""
    typing_context = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
    parameters = inspect.signature(model).parameters.values()
    definition.__signature__ = inspect.Signature([typing_context, *parameters])
    return cast(Callable[..., Any], definition)
