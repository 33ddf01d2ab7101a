"""Explicit SIMD for compiled code: vectors one or more registers wide, and operations on them.

Numba's own exp stays scalar, and its loop vectoriser will not keep a tile in registers, so the
hot loops are written with these vectors. LLVM lowers them to whatever the processor has.

    for at in range(0, len(x), lanes(x, 2)):       # 2 registers at a time
        store(y, at, exp2(load(x, at, 2)) + 1)

Vectors support + - * / and abs, and a scalar operand stands for that value in every lane. A
`registers` argument must be a compile-time constant. Nothing checks bounds, and the operations
work only inside compiled functions. The compiler's `vectors.py` implements them.
"""

from typing import Any, TypeAlias

from widemargin.core.arrays import Array
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import intrinsic

Vector: TypeAlias = Any

REGISTER_BYTES, REGISTER_COUNT = INSTRUCTION_SET.register_bytes, INSTRUCTION_SET.register_count
# `transpose` works on squares with a side of this many bytes: 8 x 8 float32 or 4 x 4 float64.
SQUARE_BYTES = 32
# `tagged` tells 2**TAG_BITS indices apart, and leaves a float32 the first 11 bits of its fraction.
TAG_BITS = 12


@intrinsic
def lanes(array: Array, registers: int) -> int:
    """Return how many elements of the array's type fill that many registers."""


@intrinsic
def filled(array: Array, value: float, registers: int) -> Vector:
    """Return a vector of the array's element type with `value` in every lane."""


@intrinsic
def lane_tags(array: Array, registers: int) -> Vector:
    """Return the tags 0, 1, 2, ... for `tagged`. Adding a whole number to them gives later tags."""


@intrinsic
def tagged(values: Vector, tags: Vector) -> Vector:
    """Return the values with their lowest TAG_BITS bits replaced by the tags.

    The largest of many values then carries its own index, so one `maximum` finds both. Values
    that agree in their other bits may win in either order. An infinite value may become NaN.
    """


@intrinsic
def tag_of(value: float) -> int:
    """Return the tag of a lane of `tagged`."""


@intrinsic
def element(array: Array, index: int) -> Any:
    """Return array[index] by flat index, without Numba's test for a negative index."""


@intrinsic
def put(array: Array, index: int, value: float) -> None:
    """Set array[index] = value by flat index, without Numba's test for a negative index."""


@intrinsic
def load(array: Array, index: int, registers: int) -> Vector:
    """Return a vector of consecutive elements of a contiguous array, from a flat index on."""


@intrinsic
def lanes_of(vector: Vector) -> int:
    """Return how many lanes the vector has."""


@intrinsic
def load_like(array: Array, index: int, vector: Vector) -> Vector:
    """Like `load`, with as many lanes as `vector` has. So a function can serve several widths."""


@intrinsic
def load_double(array: Array, index: int, registers: int) -> Vector:
    """Like `load`, but convert to float64: as many elements as fill the registers then."""


@intrinsic
def store(array: Array, index: int, vector: Vector) -> None:
    """Write a vector to consecutive elements of a contiguous array, from a flat index on."""


@intrinsic
def add_to_doubles(array: Array, index: int, vector: Vector) -> None:
    """Add a vector of either precision to consecutive elements of a float64 array."""


@intrinsic
def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """Return a * b + c, as a fused multiply-add where the processor has one."""


@intrinsic
def maximum(a: Vector, b: Vector) -> Vector:
    """Return the larger of a and b in each lane, or b where either is NaN."""


@intrinsic
def minimum(a: Vector, b: Vector) -> Vector:
    """Return the smaller of a and b in each lane, or b where either is NaN."""


@intrinsic
def where_greater(a: Vector, b: Vector, then: Vector, otherwise: Vector) -> Vector:
    """Return `then` in the lanes where a > b, and `otherwise` in the rest."""


@intrinsic
def add_pair_products(a: Vector, b: Vector, sums: Vector) -> Vector:
    """Return sums + a.low * b.low + a.high * b.high in each lane, in integer arithmetic.

    The bits of a float32 lane of a or b are read as two int16, and those of `sums` as one int32.
    On x86 (pmaddwd) one instruction then does twice the multiplications of an `fma`.
    """


@intrinsic
def add_byte_products(a: Vector, b: Vector, sums: Vector) -> Vector:
    """Return sums + sum_k (a_k - 128) * b_k over the four unsigned bytes of each float32 lane.

    The bits of `sums` are read as one int32. This is x86's vpdpbusd, which takes one side signed,
    and it may run only where `instruction_sets.multiplies_bytes` says so.
    """


@intrinsic
def add_common_bits(a: Vector, b: Vector, sums: Vector) -> Vector:
    """Return sums + the number of bits that are set in both a and b, as an integer in each lane."""


@intrinsic
def add_counted_bits(a: Vector, b: Vector, sums: Vector) -> Vector:
    """The same by x86's vpopcntd, which may run only if `instruction_sets.counts_bits`."""


@intrinsic
def from_integer_bits(vector: Vector) -> Vector:
    """Convert the integers that the four functions above keep in the lanes to floating point."""


@intrinsic
def largest(vector: Vector) -> float:
    """Return the largest lane."""


@intrinsic
def smallest(vector: Vector) -> float:
    """Return the smallest lane."""


@intrinsic
def total(vector: Vector) -> float:
    """Return the sum of the lanes, added pairwise."""


@intrinsic
def exp2(power: Vector) -> Vector:
    """Return 2**power in each lane, to about the last bit.

    2**power = 2**n * 2**r, where n is the nearest integer and a polynomial gives 2**r. There is no
    test for overflow: the caller must keep 2**power within the range of the type.
    """


@intrinsic
def transpose(
    source: Array, at: int, starts: Array, first: int, out: Array, place: tuple[int, int]
) -> None:
    """Gather a square of SQUARE_BYTES a side from rows of `source`, and store its transpose.

    With `place` = (start, stride), for r and k less than the side:

        out[start + k * stride + r] = source[at + starts[first + r] + k]
    """


@intrinsic
def claim(counter: Array) -> int:
    """Return counter[0] and add 1 to it, atomically. Threads take tasks from a queue with it."""
