"""Each unit's object file. Its name has the digest of all that went into it, so none goes stale."""

import functools
import os
from pathlib import Path

from widemargin.core.atomic import atomic_output
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import Unit
from widemargin_build.dependencies import Dependencies
from widemargin_build.targets import Platform

# All that is built is kept here. It is safe to delete.
BUILD_FOLDER = Path(
    os.environ.get("WIDEMARGIN_BUILD_FOLDER") or Path(__file__).parents[2] / "build"
)


class ObjectFile:
    """The object file of one unit, for a platform and this process's instruction set."""

    def __init__(self, unit: Unit, platform: Platform) -> None:
        self.unit, self.platform, self.dependencies = unit, platform, Dependencies(unit)
        name = f"{unit.name}.{self.dependencies.digest()}.o"
        self.path = BUILD_FOLDER / f"{platform}-{INSTRUCTION_SET.name}" / name

    def build(self) -> Path:
        """Compile it, unless it is there. Any number of processes may do this at once."""
        if not self.path.exists():
            from widemargin_build.compiler.build import compile_unit  # Numba takes long to import

            code = compile_unit(self.unit, self.platform)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_output(self.path) as temporary:
                temporary.write_bytes(code)
        return self.path


object_file = functools.cache(ObjectFile)


def object_files_behind(units: list[Unit], platform: Platform) -> list[ObjectFile]:
    """Those of these units, and of all the units that they call."""
    files: dict[Unit, ObjectFile] = {}
    waiting = list(units)
    while waiting:
        if (unit := waiting.pop()) not in files:
            files[unit] = object_file(unit, platform)
            waiting += files[unit].dependencies.units
    return sorted(files.values(), key=lambda file: file.unit.name)
