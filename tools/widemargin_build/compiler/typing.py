"""Numba's type for each annotation, and two types of our own: records and Python objects."""

import functools
import inspect
from typing import Annotated, Any, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import models, register_model

from widemargin.core.arrays import ArrayLayout
from widemargin.core.jit import RECORD_CLASSES

REAL_TYPES = np.float64, np.float32
SCALAR_TYPES = {int: types.intp, float: types.float64, bool: types.boolean, None: types.none}


class RecordType(types.Type):  # type: ignore[misc]
    """A pointer to a struct with the fields of `cls`. `real` is the dtype of its `Reals`."""

    def __init__(self, cls: type, real: type) -> None:
        self.cls, self.fields = cls, field_types(cls, real)
        is_generic = self.fields != field_types(cls, np.float64)
        super().__init__(f"{cls.__module__}.{cls.__name__}{'32' * is_generic}")

    def struct(self, manager: Any) -> Any:
        return ir.LiteralStructType([manager[t].get_data_type() for t in self.fields.values()])

    def field_address(self, builder: Any, pointer: Any, name: str) -> Any:
        return cgutils.gep_inbounds(builder, pointer, 0, list(self.fields).index(name))


class PythonObjectType(types.Opaque):  # type: ignore[misc]
    """A borrowed reference to a Python object, which compiled code can only pass on."""


PYTHON_OBJECT = PythonObjectType("python object")
register_model(PythonObjectType)(models.OpaqueModel)


@register_model(RecordType)
class _RecordModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, record: RecordType) -> None:
        super().__init__(manager, record, record.struct(manager).as_pointer())


@infer_getattr
class _RecordFields(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return record.fields.get(name)


@lower_getattr_generic(RecordType)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, record: RecordType, pointer: Any, name: str) -> Any:
    address = record.field_address(builder, pointer, name)
    return context.unpack_value(builder, record.fields[name], address)


@lower_setattr_generic(RecordType)  # type: ignore[untyped-decorator]
def _write_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    record, (pointer, value) = signature.args[0], values
    value = context.cast(builder, value, signature.args[1], record.fields[name])
    address = record.field_address(builder, pointer, name)
    context.pack_value(builder, record.fields[name], value, address)


def numba_type(annotation: Any, real: type = np.float64) -> Any:
    """The type of an annotation, with `real` for the dtype of any `Reals` that it leaves open."""
    if get_origin(annotation) is Annotated:
        base, *notes = get_args(annotation)
        real = next((note for note in notes if note in REAL_TYPES), real)
        layout = next((note for note in notes if isinstance(note, ArrayLayout)), None)
        if layout is None:
            return numba_type(base, real)
        return types.Array(from_dtype(np.dtype(layout.dtype or real)), layout.ndim, "C")
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([numba_type(each, real) for each in get_args(annotation)])
    if annotation in SCALAR_TYPES:
        return SCALAR_TYPES[annotation]
    if annotation in RECORD_CLASSES:
        return RecordType(annotation, real)
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types(list(field_types(annotation, real).values()), annotation)
    if isinstance(annotation, type) and annotation not in (Any, inspect.Parameter.empty):
        return PYTHON_OBJECT
    raise TypeError(f"{annotation} does not say enough to compile for. See core/jit.py.")


@functools.cache
def field_types(cls: type, real: type) -> dict[str, Any]:
    return {name: numba_type(each, real) for name, each in cls.__annotations__.items()}


def variant_types(function: Any) -> list[tuple[Any, ...]]:
    """A unit's parameter types for float64, and for float32 if those differ."""
    parameters = inspect.signature(function).parameters.values()
    both = (tuple(numba_type(p.annotation, real) for p in parameters) for real in REAL_TYPES)
    return list(dict.fromkeys(both))


def result_type(function: Any, variant: int) -> Any:
    """None if the function does not say."""
    annotations = function.__annotations__
    return (
        numba_type(annotations["return"], REAL_TYPES[variant]) if "return" in annotations else None
    )
