"""Emits the conversions between Python objects and compiled values.

It calls only CPython's stable ABI, and reads NumPy's array structs as NumPy's own C macros do. So
one object file serves every version of both.
"""

import itertools
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from widemargin.core.machine_code import ARRAY_CLASS_SYMBOL, TYPE_ERROR_SYMBOL
from widemargin_build.compiler.typing import PYTHON_OBJECT, RecordType

BYTE, INT, LONG, DOUBLE, VOID = *map(ir.IntType, (8, 32, 64)), ir.DoubleType(), ir.VoidType()
OBJECT = BYTE.as_pointer()

# Offsets in bytes: of PyObject.ob_type, and in PyArrayObject and NumPy 2's PyArray_Descr.
HEADER = object.__basicsize__
OBJECT_CLASS = HEADER - 8
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_DTYPE, ARRAY_FLAGS = (
    HEADER + offset for offset in (0, 8, 16, 40, 48)
)
DTYPE_KIND, DTYPE_BYTE_ORDER, DTYPE_ITEMSIZE = HEADER + 8, HEADER + 10, HEADER + 24
C_CONTIGUOUS_FLAG = 0x1
SWAPPED_BYTE_ORDER = ord(">" if sys.byteorder == "little" else "<")
WRITABLE_MEMORY_FLAG = 0x200


class Boundary:
    """Emits code at the builder's position, where the GIL must be held."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def call(self, name: str, result: Any, *arguments: Any, n_fixed: int | None = None) -> Any:
        """Call a C function. One with variable arguments has `n_fixed` before them."""
        parameters = [argument.type for argument in arguments[:n_fixed]]
        signature = ir.FunctionType(result, parameters, var_arg=n_fixed is not None)
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def python_object(self, name: str) -> Any:
        """The object that `core/machine_code.py` puts in the library's variable of this name."""
        module = self.builder.module
        if name not in module.globals:
            variable = ir.GlobalVariable(module, OBJECT, name)
            # The linker makes one variable of those that several object files have.
            variable.linkage, variable.initializer = "common", OBJECT(None)
        return self.builder.load(module.globals[name])

    def text(self, text: str) -> Any:
        return self.context.insert_const_string(self.builder.module, text)

    def set_type_error(self, message: str) -> None:
        self.call(
            "PyErr_SetString", VOID, self.python_object(TYPE_ERROR_SYMBOL), self.text(message)
        )

    def to_python(self, kind: Any, value: Any) -> Any:
        """A new reference to the value. See `core.jit.Callback` for the form of arrays."""
        description, parts = self._described(kind, value)
        return self.call("Py_BuildValue", OBJECT, self.text(description), *parts, n_fixed=1)

    def _described(self, kind: Any, value: Any) -> tuple[str, list[Any]]:
        """A format for Py_BuildValue, and the arguments that go with it."""
        context, builder = self.context, self.builder
        if kind == types.none:
            return "z", [OBJECT(None)]
        if isinstance(kind, types.Boolean):
            return "N", [self.call("PyBool_FromLong", OBJECT, builder.zext(value, LONG))]
        if isinstance(kind, types.Integer):
            return "n", [context.cast(builder, value, kind, types.intp)]
        if isinstance(kind, types.Float):
            return "d", [context.cast(builder, value, kind, types.float64)]
        if kind == PYTHON_OBJECT:
            return "O", [value]
        if isinstance(kind, types.Array) and kind.layout == "C":
            return self._described_array(kind, value)
        if isinstance(kind, types.BaseTuple):
            return self._described_tuple(kind.types, cgutils.unpack_tuple(builder, value))
        if isinstance(kind, RecordType) and issubclass(kind.cls, tuple):
            fields = [
                context.get_getattr(kind, f)(context, builder, kind, value, f) for f in kind.fields
            ]
            return self._described_tuple(kind.fields.values(), fields)
        raise TypeError(f"Compiled code cannot pass {kind} to Python.")

    def _described_tuple(self, kinds: Any, values: Any) -> tuple[str, list[Any]]:
        items = list(map(self._described, kinds, values))
        parts = itertools.chain.from_iterable(parts for _, parts in items)
        return f"({''.join(description for description, _ in items)})", list(parts)

    def _described_array(self, kind: Any, value: Any) -> tuple[str, list[Any]]:
        array = self.context.make_array(kind)(self.context, self.builder, value)
        data = self.builder.bitcast(array.data, OBJECT)
        n_bytes = self.builder.mul(array.nitems, array.itemsize)
        flags = INT(WRITABLE_MEMORY_FLAG)
        memory = self.call("PyMemoryView_FromMemory", OBJECT, data, n_bytes, flags)
        shape = cgutils.unpack_tuple(self.builder, array.shape)
        return f"(Ns({'n' * kind.ndim}))", [memory, self.text(as_dtype(kind.dtype).char), *shape]

    def from_python(self, kind: Any, source: Any, on_mismatch: Any) -> Any:
        """The object as a value of this type. It borrows the memory of arrays.

        If the object is of another type, the code jumps to the block `on_mismatch`.
        """
        value = self._converted(kind, source, on_mismatch)
        self._require(
            cgutils.is_null(self.builder, self.call("PyErr_Occurred", OBJECT)), on_mismatch
        )
        return value

    def _converted(self, kind: Any, source: Any, on_mismatch: Any) -> Any:
        """A number that cannot be converted only sets Python's error."""
        if kind == types.none:
            return self.context.get_dummy_value()
        if kind == types.boolean:
            return self.builder.icmp_signed(">", self.call("PyObject_IsTrue", INT, source), INT(0))
        if kind == types.intp:
            return self.call("PyLong_AsLongLong", LONG, source)
        if kind == types.float64:
            return self.call("PyFloat_AsDouble", DOUBLE, source)
        if kind == PYTHON_OBJECT:
            return source
        if isinstance(kind, types.Array):
            return self._array(kind, source, on_mismatch)
        if isinstance(kind, RecordType):
            return self._record(kind, source, on_mismatch)
        items = self._items(source, len(kind), on_mismatch)
        values = [self._converted(*each, on_mismatch) for each in zip(kind, items, strict=True)]
        return self.context.make_tuple(self.builder, kind, values)

    def _items(self, source: Any, count: int, on_mismatch: Any) -> list[Any]:
        size = self.call("PyTuple_Size", LONG, source)
        self._require(self.builder.icmp_signed("==", size, LONG(count)), on_mismatch)
        return [self.call("PyTuple_GetItem", OBJECT, source, LONG(at)) for at in range(count)]

    def _attribute(self, source: Any, name: str, on_mismatch: Any) -> Any:
        """A borrowed reference, which `source` keeps alive."""
        attribute = self.call("PyObject_GetAttrString", OBJECT, source, self.text(name))
        self._require(cgutils.is_not_null(self.builder, attribute), on_mismatch)
        self.call("Py_DecRef", VOID, attribute)
        return attribute

    def _record(self, kind: RecordType, source: Any, on_mismatch: Any) -> Any:
        """A pointer to a copy of the record on the stack."""
        if issubclass(kind.cls, tuple):
            items = self._items(source, len(kind.fields), on_mismatch)
        else:
            items = [self._attribute(source, name, on_mismatch) for name in kind.fields]
        pointer = cgutils.alloca_once(self.builder, kind.struct(self.context.data_model_manager))
        for (name, field), item in zip(kind.fields.items(), items, strict=True):
            value = self._converted(field, item, on_mismatch)
            address = kind.field_address(self.builder, pointer, name)
            self.context.pack_value(self.builder, field, value, address)
        return pointer

    def _array(self, kind: Any, source: Any, on_mismatch: Any) -> Any:
        dtype = as_dtype(kind.dtype)
        wanted = INT(kind.ndim), BYTE(ord(dtype.kind)), LONG(dtype.itemsize)
        self._require(self.builder.call(self._array_check(), [source, *wanted]), on_mismatch)
        lengths = self._read(source, ARRAY_SHAPE, OBJECT)
        shape = [self._read(lengths, 8 * axis, LONG) for axis in range(kind.ndim)]
        data = self._read(source, ARRAY_DATA, OBJECT)
        return contiguous_array(self.context, self.builder, kind, data, shape)

    def _array_check(self) -> Any:
        """The function that tells if an object is a C-contiguous array of an ndim and a dtype."""
        module, name = self.builder.module, "widemargin.is_array"
        if name in module.globals:
            return module.globals[name]
        signature = ir.FunctionType(ir.IntType(1), [OBJECT, INT, BYTE, LONG])
        function = ir.Function(module, signature, name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        Boundary(self.context, builder)._emit_array_check(*function.args)
        return function

    def _emit_array_check(self, source: Any, ndim: Any, kind: Any, itemsize: Any) -> None:
        builder, mismatch = self.builder, self.builder.append_basic_block()
        classes = self._read(source, OBJECT_CLASS, OBJECT), self.python_object(ARRAY_CLASS_SYMBOL)
        self._require(
            builder.trunc(self.call("PyType_IsSubtype", INT, *classes), ir.IntType(1)), mismatch
        )
        dtype = self._read(source, ARRAY_DTYPE, OBJECT)
        flags = builder.and_(self._read(source, ARRAY_FLAGS, INT), INT(C_CONTIGUOUS_FLAG))
        for comparison in (
            ("!=", flags, INT(0)),
            ("==", self._read(source, ARRAY_NDIM, INT), ndim),
            ("==", self._read(dtype, DTYPE_KIND, BYTE), kind),
            ("==", self._read(dtype, DTYPE_ITEMSIZE, LONG), itemsize),
            ("!=", self._read(dtype, DTYPE_BYTE_ORDER, BYTE), BYTE(SWAPPED_BYTE_ORDER)),
        ):
            self._require(builder.icmp_signed(*comparison), mismatch)
        builder.ret(cgutils.true_bit)
        builder.position_at_end(mismatch)
        builder.ret(cgutils.false_bit)

    def _read(self, pointer: Any, offset: int, kind: Any) -> Any:
        address = self.builder.gep(pointer, [LONG(offset)])
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()))

    def _require(self, condition: Any, otherwise: Any) -> None:
        onwards = self.builder.append_basic_block()
        self.builder.cbranch(condition, onwards, otherwise)
        self.builder.position_at_end(onwards)


def contiguous_array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """Numba's value for a C-contiguous array of this type and shape, at the pointer `data`."""
    strides = [LONG(as_dtype(kind.dtype).itemsize)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data, shape, strides, strides[-1], meminfo=None)
    return array._getvalue()
