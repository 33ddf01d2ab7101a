"""The Numba type of a SIMD vector, and what `vectors.py` emits each operation with."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from widemargin.core.simd import REGISTER_BYTES

INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a SIMD vector: `count` lanes of float32 or float64."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.llvm = ir.VectorType(element, count)
        super().__init__(f"{dtype}x{count}")

    @classmethod
    def filling(cls, registers: Any, dtype: Any) -> "VectorType":
        """Return the vector type of `dtype` that fills this many registers."""
        return cls(dtype, registers.literal_value * REGISTER_BYTES * 8 // dtype.bitwidth)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to represent a `VectorType` as a plain LLVM vector."""

    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


class VectorCall:
    """One call of an operation during code generation: its arguments, and helpers to emit IR."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result = signature.args, values, signature.return_type

    def scalar(self, position: int, dtype: Any) -> Any:
        """Emit the argument at `position`, cast to `dtype`."""
        return self.context.cast(self.builder, self.values[position], self.types[position], dtype)

    def address(self, position: int, index: Any = None) -> Any:
        """Emit &array[index] for the array at `position`. `index` defaults to the next argument."""
        array = self.context.make_array(self.types[position])
        data = array(self.context, self.builder, self.values[position]).data
        index = self.scalar(position + 1, types.intp) if index is None else index
        return self.builder.gep(data, [index], inbounds=True)

    def load(self, address: Any, vector: VectorType) -> Any:
        return self.builder.load(self.builder.bitcast(address, vector.llvm.as_pointer()), align=1)

    def store(self, address: Any, value: Any) -> None:
        self.builder.store(value, self.builder.bitcast(address, value.type.as_pointer()), align=1)

    def shuffle(self, first: Any, second: Any, picks: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(INT32, len(picks)), picks)
        return self.builder.shuffle_vector(first, second, mask)

    def splat(self, scalar: Any) -> Any:
        """Emit a vector of the result type with `scalar` in every lane."""
        blank = ir.Constant(self.result.llvm, ir.Undefined)
        first = self.builder.insert_element(blank, scalar, INT32(0))
        return self.shuffle(first, blank, [0] * self.result.count)

    def constant(self, value: float) -> Any:
        return ir.Constant(self.result.llvm, [value] * self.result.count)

    def vectors(self) -> list[Any]:
        """Return the arguments as vectors, with each scalar broadcast to all lanes."""
        return [
            value
            if isinstance(kind, VectorType)
            else self.splat(self.scalar(at, self.result.dtype))
            for at, (kind, value) in enumerate(zip(self.types, self.values, strict=True))
        ]

    def llvm(self, name: str, *operands: Any) -> Any:
        """Emit a call of the lane-wise LLVM intrinsic of this name, such as fabs."""
        vector = self.result
        signature = ir.FunctionType(vector.llvm, [vector.llvm] * len(operands))
        name = f"llvm.{name}.v{vector.count}f{vector.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, operands)

    def pick(self, comparison: str, first: Any, second: Any) -> Any:
        """Emit max (">") or min ("<") in the form that is one instruction. NaN gives `second`."""
        first_wins = self.builder.fcmp_ordered(comparison, first, second)
        return self.builder.select(first_wins, first, second)


def lowered(signature: Any, emit: Callable[[VectorCall], Any]) -> Any:
    """Pair a signature with its code generator, as Numba expects of an intrinsic."""
    return signature, lambda *state: emit(VectorCall(*state))


def lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Like `lowered`, for an operation that works lane by lane on vectors and scalars."""
    vector = next(operand for operand in operands if isinstance(operand, VectorType))
    return lowered(vector(*operands), lambda call: emit(call, *call.vectors()))
