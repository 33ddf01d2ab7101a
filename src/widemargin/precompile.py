"""Compiles all the machine code ahead of its first use: `python -m widemargin.precompile`.

It fills the user's cache, for an editable install. The wheel's build gives it a folder instead.
"""

import argparse
import re
import sys
from importlib import import_module
from pathlib import Path

from joblib import Parallel, delayed

from widemargin.core.dependencies import PACKAGE_FOLDER
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import Unit
from widemargin.core.object_files import SHIPPED_FOLDER, ObjectFile, cache_folder

UNIT_DECORATOR = re.compile(rb"^@(compiled|unit)\b", re.MULTILINE)


def all_units() -> dict[str, Unit]:
    """Every unit by name. Only their own modules are imported: others need Dask or PyTorch."""
    units: dict[str, Unit] = {}
    for path in sorted(PACKAGE_FOLDER.rglob("*.py")):
        if UNIT_DECORATOR.search(path.read_bytes()):
            parts = path.relative_to(PACKAGE_FOLDER.parent).with_suffix("").parts
            values = vars(import_module(".".join(parts))).values()
            units |= {value.name: value for value in values if isinstance(value, Unit)}
    return units


def precompile(folder: Path, n_jobs: int) -> None:
    """Put in the folder each object file that neither it nor the package has."""
    files = [ObjectFile(unit) for unit in all_units().values()]
    missing = [file for file in files if not (file.read(folder) or file.read(SHIPPED_FOLDER))]
    if missing:
        print(f"Compiling {len(missing)} units for {INSTRUCTION_SET.name}.", file=sys.stderr)
    # The largest go first, so that no process is left with one at the end.
    missing.sort(key=lambda file: -file.dependencies.n_definitions)
    Parallel(n_jobs, batch_size=1)(delayed(_store)(file.unit.name, folder) for file in missing)


def _store(name: str, folder: Path) -> None:
    module, _, function = name.rpartition(".")
    file = ObjectFile(getattr(import_module(module), function))
    file.write(folder, file.find() or file.compile())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m widemargin.precompile", description=__doc__)
    parser.add_argument("--into", type=Path, default=cache_folder(), help="the folder to fill")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default one per core")
    arguments = parser.parse_args()
    precompile(arguments.into, arguments.jobs)
