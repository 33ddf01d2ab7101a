"""The instruction sets that machine code is built for, and the choice among them."""

import functools
import os
from typing import NamedTuple

from llvmlite import binding as llvm

# Set to a name below, it overrides the choice. Code for any can be built, but not run.
OVERRIDE_VARIABLE = "WIDEMARGIN_INSTRUCTION_SET"


class InstructionSet(NamedTuple):
    """A family of processors.

    Attributes
    ----------
    architecture, cpu : str
        LLVM's names for it.
    features : str
        What a processor must have to belong to it, in LLVM's names and separated by spaces.
    register_bytes, register_count : int
        The size and the number of its SIMD registers.
    """

    name: str
    architecture: str
    cpu: str
    features: str
    register_bytes: int
    register_count: int


_ARCHITECTURE, _, _SYSTEM = llvm.get_process_triple().partition("-")
_ARCHITECTURE = "aarch64" if _ARCHITECTURE == "arm64" else _ARCHITECTURE  # Apple's spelling

_X86_V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
_X86_V4 = f"{_X86_V3} avx512bw avx512cd avx512dq avx512f avx512vl"

AVX512 = InstructionSet("avx512", "x86_64", "x86-64-v4", _X86_V4, 64, 32)
AVX2 = InstructionSet("avx2", "x86_64", "x86-64-v3", _X86_V3, 32, 16)
NEON = InstructionSet("neon", "aarch64", "generic", "", 16, 32)
GENERIC = InstructionSet("generic", _ARCHITECTURE, "generic", "", 16, 16)
INSTRUCTION_SETS = {each.name: each for each in (AVX512, AVX2, NEON, GENERIC)}


@functools.cache
def supported_instruction_sets() -> list[InstructionSet]:
    """Those that this processor can run, the fastest first."""
    present = llvm.get_host_cpu_features() if _ARCHITECTURE == "x86_64" else {}
    return [
        each
        for each in INSTRUCTION_SETS.values()
        if each.architecture == _ARCHITECTURE and all(map(present.get, each.features.split()))
    ]


@functools.cache
def multiplies_bytes() -> bool:
    """Whether the code in use can call on VNNI, which early processors with AVX-512 lack."""
    return INSTRUCTION_SET is AVX512 and bool(llvm.get_host_cpu_features().get("avx512vnni"))


def refuse_unsupported_instruction_set() -> None:
    """Its first instruction that the processor lacks would end the process."""
    if INSTRUCTION_SET not in supported_instruction_sets():
        supported = ", ".join(each.name for each in supported_instruction_sets())
        raise RuntimeError(
            f"{OVERRIDE_VARIABLE} is {INSTRUCTION_SET.name}, which this processor cannot run. "
            f"Unset it, or use one of: {supported}."
        )


def target_triple() -> str:
    """LLVM's name for the instruction set's architecture, on this operating system."""
    return f"{INSTRUCTION_SET.architecture}-{_SYSTEM}"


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
