"""The instruction sets that machine code is built for, and the choice among them."""

import os
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__ as PROCESSOR_FEATURES

# Set to a name below, it overrides the choice. Code for any can be built, but not run.
OVERRIDE_VARIABLE = "WIDEMARGIN_INSTRUCTION_SET"


class InstructionSet(NamedTuple):
    """A family of processors.

    Attributes
    ----------
    features : str
        What a processor must have to belong to it, in NumPy's names and separated by spaces.
    register_bytes, register_count : int
        The size and the number of its SIMD registers.
    """

    name: str
    features: str
    register_bytes: int
    register_count: int


_X86_V3 = "AVX AVX2 BMI BMI2 F16C FMA3 LZCNT MOVBE POPCNT SSE42"

AVX512 = InstructionSet("avx512", f"{_X86_V3} AVX512_SKX", 64, 32)
AVX2 = InstructionSet("avx2", _X86_V3, 32, 16)
NEON = InstructionSet("neon", "ASIMD", 16, 32)
GENERIC = InstructionSet("generic", "", 16, 16)
INSTRUCTION_SETS = {each.name: each for each in (AVX512, AVX2, NEON, GENERIC)}
# NumPy before 2.4 does not look for these. Every processor with AVX2 has them.
_ASSUMED_FEATURES = dict.fromkeys(["BMI", "BMI2", "LZCNT", "MOVBE"], True)


def supported_instruction_sets() -> list[InstructionSet]:
    """Those that this processor can run, the fastest first."""
    present = _ASSUMED_FEATURES | PROCESSOR_FEATURES
    sets = INSTRUCTION_SETS.values()
    return [each for each in sets if all(map(present.get, each.features.split()))]


def multiplies_bytes() -> bool:
    """Whether the code in use can call on VNNI, which early processors with AVX-512 lack."""
    return INSTRUCTION_SET is AVX512 and bool(PROCESSOR_FEATURES["AVX512VNNI"])


def counts_bits() -> bool:
    """Whether it can count each lane's bits in one instruction, as from Ice Lake and Zen 4 on."""
    return INSTRUCTION_SET is AVX512 and bool(PROCESSOR_FEATURES["AVX512VPOPCNTDQ"])


def refuse_unsupported_instruction_set() -> None:
    """Its first instruction that the processor lacks would end the process."""
    if INSTRUCTION_SET not in supported_instruction_sets():
        supported = ", ".join(each.name for each in supported_instruction_sets())
        raise RuntimeError(
            f"{OVERRIDE_VARIABLE} is {INSTRUCTION_SET.name}, which this processor cannot run. "
            f"Unset it, or use one of: {supported}."
        )


def _chosen() -> InstructionSet:
    name = os.environ.get(OVERRIDE_VARIABLE)
    if not name:
        return supported_instruction_sets()[0]
    if name not in INSTRUCTION_SETS:
        known = ", ".join(INSTRUCTION_SETS)
        raise ValueError(f"{OVERRIDE_VARIABLE} is {name!r}. Unset it, or use one of: {known}.")
    return INSTRUCTION_SETS[name]


# Block sizes depend on it, so it is fixed for the life of the process.
INSTRUCTION_SET = _chosen()
