"""The platforms to build for, with the names that LLVM, the linker and wheels have for them."""

import platform
import sys
from typing import NamedTuple

from widemargin.core.instruction_sets import AVX2, AVX512, GENERIC, NEON, InstructionSet

# For each system: the rest of LLVM's triple, the rest of the linker's, and the start of a wheel's
# tag. The code needs only a few old C functions, so each is the oldest version in use.
SYSTEMS = {
    "linux": ("unknown-linux-gnu", "linux-gnu.2.17", "manylinux_2_17"),
    "musl": ("unknown-linux-musl", "linux-musl", "musllinux_1_2"),
    "macos": ("apple-macosx11.0", "macos.11.0", "macosx_11_0"),
    "windows": ("pc-windows-gnu", "windows-gnu", "win"),
}
LIBRARY_SUFFIXES = {"macos": ".dylib", "windows": ".dll"}
# Besides the generic one, which every architecture has.
INSTRUCTION_SETS = {"x86_64": (AVX512, AVX2), "aarch64": (NEON,)}
LLVM_PROCESSORS = {AVX512: "x86-64-v4", AVX2: "x86-64-v3"}
# All that the code may call outside itself. These functions of CPython's are in its stable ABI.
C_FUNCTIONS = "clock_gettime", "exp", "log", "log1p", "pow", "sched_yield", "sqrt"
PYTHON_FUNCTIONS = """
    PyBool_FromLong PyBytes_FromStringAndSize PyErr_Clear PyErr_Occurred PyErr_SetString
    PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble PyGILState_Ensure PyGILState_Release
    PyLong_AsLongLong PyMemoryView_FromMemory PyObject_CallFunction PyObject_CallObject
    PyObject_GetAttrString PyObject_IsTrue PyTuple_GetItem PyTuple_Size PyType_IsSubtype
    Py_BuildValue Py_DecRef
""".split()  # noqa: SIM905


class Platform(NamedTuple):
    """A key of `SYSTEMS`, and an architecture by LLVM's name. It is written as "macos-aarch64"."""

    system: str
    architecture: str

    @classmethod
    def named(cls, name: str) -> "Platform":
        system, _, architecture = name.partition("-")
        if system not in SYSTEMS or architecture not in INSTRUCTION_SETS:
            raise ValueError(
                f"{name!r} is not SYSTEM-ARCHITECTURE. The systems are {', '.join(SYSTEMS)}, and "
                f"the architectures {' and '.join(INSTRUCTION_SETS)}."
            )
        return cls(system, architecture)

    @classmethod
    def of_this_machine(cls) -> "Platform":
        linux = "linux" if platform.libc_ver()[0] == "glibc" else "musl"
        system = {"linux": linux, "darwin": "macos", "win32": "windows"}.get(sys.platform)
        machine = platform.machine().lower()
        architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
        return cls.named(f"{system or sys.platform}-{architecture}")

    def __str__(self) -> str:
        return f"{self.system}-{self.architecture}"

    @property
    def instruction_sets(self) -> tuple[InstructionSet, ...]:
        return *INSTRUCTION_SETS[self.architecture], GENERIC

    @property
    def llvm_triple(self) -> str:
        return f"{self.architecture}-{SYSTEMS[self.system][0]}"

    @property
    def linker_target(self) -> str:
        return f"{self.architecture}-{SYSTEMS[self.system][1]}"

    @property
    def library_suffix(self) -> str:
        return LIBRARY_SUFFIXES.get(self.system, ".so")

    @property
    def wheel_tag(self) -> str:
        spellings = {
            "macos": {"aarch64": "arm64"},
            "windows": {"aarch64": "arm64", "x86_64": "amd64"},
        }
        architecture = spellings.get(self.system, {}).get(self.architecture, self.architecture)
        return f"{SYSTEMS[self.system][2]}_{architecture}"
