"""Emits the SIMD operations that `core/simd.py` describes.

Each function here receives a typing context and the types of the operation's arguments. It returns
the operation's signature, and a function that emits its LLVM IR.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from widemargin.core.simd import REGISTER_BYTES, SQUARE_BYTES, TAG_BITS
from widemargin_build.compiler.vector_calls import INT32, VectorCall, VectorType, lanewise, lowered

# By the bits of the float type: the polynomial that interpolates (2**r - 1) / r at Chebyshev nodes
# on [-1/2, 1/2], highest power first.
EXP2_COEFFICIENTS = {
    32: (1.5453163e-4, 1.3390863e-3, 9.6180826e-3, 5.5503571e-2, 2.4022651e-1, 6.9314719e-1),
    64: (
        4.4549605981865186e-10,
        7.072585949269223e-09,
        1.0178062445845774e-07,
        1.321544258792169e-06,
        1.525273382983612e-05,
        0.0001540353044173605,
        0.0013333558146416936,
        0.009618129107606888,
        0.0555041086648216,
        0.24022650695910097,
        0.6931471805599453,
    ),
}
# exp2 raises exponents below -EXP2_LIMIT to that, so later products meet no slow subnormals.
EXP2_LIMIT = {32: 60, 64: 480}


def lanes(_: Any, array: Any, registers: Any) -> Any:
    count = VectorType.filling(registers, array.dtype).count
    return lowered(
        types.intp(array, registers), lambda call: call.context.get_constant(types.intp, count)
    )


def filled(_: Any, array: Any, value: Any, registers: Any) -> Any:
    signature = VectorType.filling(registers, array.dtype)(array, value, registers)
    return lowered(signature, lambda call: call.splat(call.scalar(1, array.dtype)))


def lane_tags(_: Any, array: Any, registers: Any) -> Any:
    """From this power of two on, a float's last bit is worth 1."""
    vector, first = VectorType.filling(registers, array.dtype), 1 / np.finfo(array.dtype.name).eps
    tags = ir.Constant(vector.llvm, [float(first) + lane for lane in range(vector.count)])
    return lowered(vector(array, registers), lambda _: tags)


def tagged(_: Any, values: Any, tags: Any) -> Any:
    integers = ir.VectorType(ir.IntType(values.dtype.bitwidth), values.count)

    def emit(call: VectorCall, *operands: Any) -> Any:
        build, masks = call.builder, (-(2**TAG_BITS), 2**TAG_BITS - 1)
        high, low = (
            build.and_(build.bitcast(each, integers), ir.Constant(integers, [mask] * values.count))
            for each, mask in zip(operands, masks, strict=True)
        )
        return build.bitcast(build.or_(high, low), values.llvm)

    return lanewise(emit, values, tags)


def tag_of(_: Any, value: Any) -> Any:
    def emit(call: VectorCall) -> Any:
        bits = call.builder.bitcast(call.values[0], ir.IntType(value.bitwidth))
        return call.builder.zext(call.builder.trunc(bits, ir.IntType(TAG_BITS)), ir.IntType(64))

    return lowered(types.intp(value), emit)


def element(_: Any, array: Any, index: Any) -> Any:
    return lowered(array.dtype(array, index), lambda call: call.builder.load(call.address(0)))


def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    signature = types.void(array, index, value)
    return lowered(signature, lambda call: call.store(call.address(0), call.scalar(2, array.dtype)))


def load(_: Any, array: Any, index: Any, registers: Any) -> Any:
    vector = VectorType.filling(registers, array.dtype)
    signature = vector(array, index, registers)
    return lowered(signature, lambda call: call.load(call.address(0), vector))


def lanes_of(_: Any, vector: Any) -> Any:
    return lowered(
        types.intp(vector), lambda call: call.context.get_constant(types.intp, vector.count)
    )


def load_like(_: Any, array: Any, index: Any, vector: Any) -> Any:
    return lowered(vector(array, index, vector), lambda call: call.load(call.address(0), vector))


def load_double(_: Any, array: Any, index: Any, registers: Any) -> Any:
    double = VectorType.filling(registers, types.float64)

    def emit(call: VectorCall) -> Any:
        stored = call.load(call.address(0), VectorType(array.dtype, double.count))
        return call.builder.fpext(stored, double.llvm)

    return lowered(double(array, index, registers), emit)


def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    signature = types.void(array, index, vector)
    return lowered(signature, lambda call: call.store(call.address(0), call.values[2]))


def add_to_doubles(_: Any, array: Any, index: Any, vector: Any) -> Any:
    double = VectorType(types.float64, vector.count)

    def emit(call: VectorCall) -> None:
        address, addend = call.address(0), call.builder.fpext(call.values[2], double.llvm)
        call.store(address, call.builder.fadd(call.load(address, double), addend))

    return lowered(types.void(array, index, vector), emit)


def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return lanewise(lambda call, *operands: call.llvm("fmuladd", *operands), a, b, c)


def maximum(_: Any, a: Any, b: Any) -> Any:
    return lanewise(lambda call, *operands: call.pick(">", *operands), a, b)


def minimum(_: Any, a: Any, b: Any) -> Any:
    return lanewise(lambda call, *operands: call.pick("<", *operands), a, b)


def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:

    def emit(call: VectorCall, left: Any, right: Any, *choices: Any) -> Any:
        return call.builder.select(call.builder.fcmp_ordered(">", left, right), *choices)

    return lanewise(emit, a, b, then, otherwise)


def add_pair_products(_: Any, a: Any, b: Any, sums: Any) -> Any:
    count, bits = sums.count, sums.dtype.bitwidth
    halves = ir.VectorType(ir.IntType(bits // 2), 2 * count)
    full_width = ir.IntType(bits)

    def emit(call: VectorCall, *operands: Any) -> Any:
        build = call.builder
        wide = ir.VectorType(full_width, 2 * count)
        products = build.mul(*(build.sext(build.bitcast(v, halves), wide) for v in operands[:2]))
        low, high = (call.shuffle(products, products, [*range(k, 2 * count, 2)]) for k in (0, 1))
        accumulated = build.bitcast(operands[2], ir.VectorType(full_width, count))
        return build.bitcast(build.add(build.add(low, high), accumulated), sums.llvm)

    return lanewise(emit, a, b, sums)


def _assembly(call: VectorCall, instruction: str, constraints: str, *operands: Any) -> Any:
    """Apply an instruction to vectors of int32, a register at a time.

    As assembly it needs no target feature, so one build serves all of AVX-512.
    """
    register = ir.VectorType(INT32, REGISTER_BYTES // 4)
    signature, parts = ir.FunctionType(register, [register] * len(operands)), []
    for first in range(0, operands[0].type.count, register.count):
        picks = [*range(first, first + register.count)]
        pieces = [call.shuffle(each, each, picks) for each in operands]
        parts.append(call.builder.asm(signature, instruction, constraints, pieces, False))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [call.shuffle(low, high, [*range(2 * low.type.count)]) for low, high in pairs]
    return parts[0]


def add_byte_products(_: Any, a: Any, b: Any, sums: Any) -> Any:
    integers = ir.VectorType(INT32, sums.count * sums.dtype.bitwidth // 32)

    def emit(call: VectorCall, *operands: Any) -> Any:
        build = call.builder
        left, right, accumulated = (build.bitcast(each, integers) for each in operands)
        left = build.xor(left, ir.Constant(integers, [0x80808080] * integers.count))
        result = _assembly(call, "vpdpbusd $3, $2, $0", "=v,0,v,v", accumulated, right, left)
        return build.bitcast(result, sums.llvm)

    return lanewise(emit, a, b, sums)


def add_counted_bits(_: Any, a: Any, b: Any, sums: Any) -> Any:
    integers = ir.VectorType(INT32, sums.count * sums.dtype.bitwidth // 32)

    def emit(call: VectorCall, *operands: Any) -> Any:
        build = call.builder
        left, right, accumulated = (build.bitcast(each, integers) for each in operands)
        counts = _assembly(call, "vpopcntd $1, $0", "=v,v", build.and_(left, right))
        return build.bitcast(build.add(counts, accumulated), sums.llvm)

    return lanewise(emit, a, b, sums)


def add_common_bits(_: Any, a: Any, b: Any, sums: Any) -> Any:
    integers = ir.VectorType(ir.IntType(sums.dtype.bitwidth), sums.count)

    def emit(call: VectorCall, *operands: Any) -> Any:
        build = call.builder
        left, right, accumulated = (build.bitcast(each, integers) for each in operands)
        name = f"llvm.ctpop.v{sums.count}i{sums.dtype.bitwidth}"
        count = cgutils.get_or_insert_function(
            build.module, ir.FunctionType(integers, [integers]), name
        )
        counts = build.call(count, [build.and_(left, right)])
        return build.bitcast(build.add(counts, accumulated), sums.llvm)

    return lanewise(emit, a, b, sums)


def from_integer_bits(_: Any, vector: Any) -> Any:
    integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count)
    return lanewise(
        lambda call, bits: call.builder.sitofp(call.builder.bitcast(bits, integers), vector.llvm),
        vector,
    )


def _horizontal(vector: VectorType, combine: Callable[[VectorCall, Any, Any], Any]) -> Any:
    """Reduce a vector to a scalar by combining its halves until one lane is left."""

    def emit(call: VectorCall) -> Any:
        value = call.values[0]
        while (half := value.type.count // 2) >= 1:
            low = call.shuffle(value, value, list(range(half)))
            value = combine(call, low, call.shuffle(value, value, list(range(half, 2 * half))))
        return call.builder.extract_element(value, INT32(0))

    return lowered(vector.dtype(vector), emit)


def largest(_: Any, vector: Any) -> Any:
    return _horizontal(vector, lambda call, low, high: call.pick(">", low, high))


def smallest(_: Any, vector: Any) -> Any:
    return _horizontal(vector, lambda call, low, high: call.pick("<", low, high))


def total(_: Any, vector: Any) -> Any:
    return _horizontal(vector, lambda call, low, high: call.builder.fadd(low, high))


def exp2(_: Any, power: Any) -> Any:
    bits = power.dtype.bitwidth
    mantissa_bits = int(np.finfo(power.dtype.name).nmant)
    integers = ir.VectorType(ir.IntType(bits), power.count)

    def emit(call: VectorCall, x: Any) -> Any:
        build = call.builder
        x = call.pick(">", x, call.constant(-EXP2_LIMIT[bits]))
        # Adding this constant leaves the nearest integer in the low bits of the mantissa.
        rounder = call.constant(1.5 * 2**mantissa_bits)
        rounded = build.fadd(x, rounder)
        fraction = build.fsub(x, build.fsub(rounded, rounder))
        # Horner's rule in the square, on pairs of terms, halves the chain of dependent operations.
        lowest_first = [call.constant(c) for c in reversed(EXP2_COEFFICIENTS[bits])]
        pairs = [
            call.llvm("fmuladd", lowest_first[k + 1], fraction, lowest_first[k])
            if k + 1 < len(lowest_first)
            else lowest_first[k]
            for k in range(0, len(lowest_first), 2)
        ]
        result, square = pairs.pop(), build.fmul(fraction, fraction)
        for pair in reversed(pairs):
            result = call.llvm("fmuladd", result, square, pair)
        result = call.llvm("fmuladd", result, fraction, call.constant(1.0))
        # Multiply by 2**n, by adding n to the exponent field.
        shift = ir.Constant(integers, [mantissa_bits] * power.count)
        exponent = build.shl(build.bitcast(rounded, integers), shift)
        return build.bitcast(build.add(build.bitcast(result, integers), exponent), power.llvm)

    return lanewise(emit, power)


def transpose(_: Any, source: Any, at: Any, starts: Any, first: Any, out: Any, place: Any) -> Any:
    side = SQUARE_BYTES * 8 // source.dtype.bitwidth
    line = VectorType(source.dtype, side)

    def emit(call: VectorCall) -> None:
        build = call.builder
        starts_at = (build.gep(call.address(2), [INT32(r)]) for r in range(side))
        lines = [call.load(build.gep(call.address(0), [build.load(s)]), line) for s in starts_at]
        index, stride = cgutils.unpack_tuple(build, call.values[5])
        for column in _transposed(call, lines):
            call.store(call.address(4, index), column)
            index = build.add(index, stride)

    return lowered(types.void(source, at, starts, first, out, place), emit)


def _transposed(call: VectorCall, lines: list[Any]) -> list[Any]:
    """Transpose a square of vectors by swapping off-diagonal blocks of size 1, 2, 4, ..."""
    side = len(lines)
    block = 1
    while block < side:
        upper = [side + k - block if k & block else k for k in range(side)]
        lower = [side + k if k & block else k + block for k in range(side)]
        for r in (r for r in range(side) if not r & block):
            pair = lines[r], lines[r + block]
            lines[r], lines[r + block] = call.shuffle(*pair, upper), call.shuffle(*pair, lower)
        block *= 2
    return lines


def claim(_: Any, counter: Any) -> Any:

    def emit(call: VectorCall) -> Any:
        one = call.context.get_constant(counter.dtype, 1)
        return call.builder.atomic_rmw("add", call.address(0, INT32(0)), one, "monotonic")

    return lowered(counter.dtype(counter), emit)


def _define_arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    """Make a Python operator work on vectors, and on a vector with a scalar."""

    def result_type(left: Any, right: Any) -> Any:
        return next((side for side in (left, right) if isinstance(side, VectorType)), None)

    def emit(*state: Any) -> Any:
        call = VectorCall(*state)
        return getattr(call.builder, instruction)(*call.vectors())

    type_callable(symbol)(lambda _: result_type)
    for operands in (
        (VectorType, VectorType),
        (VectorType, types.Number),
        (types.Number, VectorType),
    ):
        lower_builtin(symbol, *operands)(emit)


def _emit_abs(*state: Any) -> Any:
    call = VectorCall(*state)
    return call.llvm("fabs", *call.values)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")
type_callable(abs)(lambda _: lambda value: value if isinstance(value, VectorType) else None)
lower_builtin(abs, VectorType)(_emit_abs)
