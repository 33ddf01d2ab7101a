"""Builds the wheel: Hatchling's back end, with a hook that adds the machine code.

The code is for this machine's system and architecture, in each instruction set that is common
there, whatever this processor itself can run. An editable install gets none.
"""

import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

from hatchling import build
from hatchling.build import (  # noqa: F401 (the other functions of a build back end)
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
)
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
# By the last part of Python's name for the platform.
INSTRUCTION_SETS = {
    "x86_64": ("avx2", "avx512"),
    "amd64": ("avx2", "avx512"),
    "aarch64": ("neon",),
    "arm64": ("neon",),
}
# Compiling imports the package, but none of the modules that need these dependencies.
NOT_NEEDED = {"jinja2", "matplotlib", "pyarrow", "python-calamine", "rich", "typer"}


def get_requires_for_build_wheel(config_settings=None):
    """Asked for here and not in pyproject.toml, so that an editable install does without them."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = [line for line in project["dependencies"] if Requirement(line).name not in NOT_NEEDED]
    return [*build.get_requires_for_build_wheel(config_settings), *needed]


class MachineCodeHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._objects = tempfile.TemporaryDirectory()
        names = INSTRUCTION_SETS.get(architecture())
        if version == "editable" or not names:
            return
        compile_all(names, Path(self._objects.name))
        build_data["force_include"][self._objects.name] = "widemargin/objects"
        # The code calls only CPython's stable ABI.
        build_data.update(pure_python=False, tag=f"cp311-abi3-{platform_tag()}")

    def finalize(self, version, build_data, artifact_path):
        self._objects.cleanup()


def architecture():
    """That of this Python, or None for a 32-bit one. A universal one runs as its processor's."""
    name = sysconfig.get_platform().rpartition("-")[2]
    return None if sys.maxsize < 2**32 else platform.machine() if name == "universal2" else name


def platform_tag():
    """The code needs only a few mathematical functions from the system, which any version has."""
    if sys.platform == "darwin":
        return f"macosx_11_0_{architecture()}"
    if platform.libc_ver()[0] == "glibc":
        return f"manylinux_2_17_{architecture()}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


def compile_all(names, folder):
    """Each instruction set needs its own process, because it fixes constants at import."""
    jobs = max(1, min(os.cpu_count() or 1, 8) // len(names))
    command = [sys.executable, "-B", "-m", "widemargin.precompile", "--jobs", str(jobs)]
    processes = [
        subprocess.Popen(
            [*command, "--into", folder / name],
            cwd=ROOT / "src",  # where `-m` finds the package
            env=os.environ | {"PYTHONSAFEPATH": "", "WIDEMARGIN_INSTRUCTION_SET": name},
        )
        for name in names
    ]
    exit_codes = [process.wait() for process in processes]
    if any(exit_codes):
        raise RuntimeError("widemargin's machine code did not compile. The cause is printed above.")
