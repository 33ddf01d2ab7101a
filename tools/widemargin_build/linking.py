"""Joins object files into a shared library, with Zig's linker.

pip installs that, and it links for every platform from any other. So a build needs no compiler and
no system files on the machine.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from widemargin_build.objects import BUILD_FOLDER
from widemargin_build.targets import PYTHON_FUNCTIONS, Platform

WINDOWS_MACHINES = {"x86_64": "i386:x86-64", "aarch64": "arm64"}


def link(objects: list[Path], library: Path, platform: Platform, strip: bool = True) -> None:
    """The library appears whole or not at all. CPython's functions are found when it is loaded.

    Without `strip` it keeps the names of its functions, for a profiler to show.
    """
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as name:
        folder = Path(name).resolve()
        options = ["-dynamic", "-lc", "-OReleaseFast", "-fno-ubsan-rt"]
        options += ["-fstrip" if strip else "-fno-strip"]
        if platform.system == "windows":
            options += [_python_import_library(folder, platform)]
        else:  # building Zig's own run-time library takes seconds, and only Windows needs it
            options += ["-fallow-shlib-undefined", "-fno-compiler-rt"]
        output = ["--name", "widemargin", f"-femit-bin={library.name}"]
        # A file of arguments, because Windows limits the length of a command.
        (folder / "objects").write_text(
            "\n".join(f'"{each.resolve().as_posix()}"' for each in objects), "utf-8"
        )
        _zig(folder, "build-lib", "-target", platform.linker_target, *options, *output, "@objects")
        (folder / library.name).replace(library)


def _python_import_library(folder: Path, platform: Platform) -> str:
    """Windows wants to be told which library has each function. python3.dll is the stable ABI."""
    (folder / "python3.def").write_text(
        "\n".join(["LIBRARY python3.dll", "EXPORTS", *PYTHON_FUNCTIONS])
    )
    machine = WINDOWS_MACHINES[platform.architecture]
    _zig(folder, "dlltool", "-m", machine, "-d", "python3.def", "-l", "python3.lib")
    return "python3.lib"


def _zig(folder: Path, *arguments: str) -> None:
    caches = dict.fromkeys(
        ["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(BUILD_FOLDER.resolve() / "zig")
    )
    command = [sys.executable, "-m", "ziglang", *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | caches, check=True)
