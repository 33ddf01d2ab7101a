"""Builds all the machine code of one instruction set, on every core.

WIDEMARGIN_INSTRUCTION_SET chooses another set than this processor's best. Each needs a process of
its own, because block sizes are fixed when the package is imported.
"""

import argparse
import re
import sys
from importlib import import_module
from pathlib import Path

from joblib import Parallel, delayed

import widemargin
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import EntryPoint, Unit
from widemargin.core.machine_code import library_name
from widemargin_build.checkout import THIS_MACHINE, library_for
from widemargin_build.linking import link
from widemargin_build.objects import ObjectFile, object_files_behind
from widemargin_build.targets import Platform

ENTRY_POINT_DECORATOR = re.compile(rb"^@compiled\b", re.MULTILINE)


def all_entry_points() -> list[Unit]:
    """Only their own modules are imported: others need Dask, PyTorch or Arrow."""
    package = Path(widemargin.__file__).parent
    entries: dict[str, Unit] = {}
    for path in sorted(package.rglob("*.py")):
        if ENTRY_POINT_DECORATOR.search(path.read_bytes()):
            parts = path.relative_to(package.parent).with_suffix("").parts
            values = vars(import_module(".".join(parts))).values()
            entries |= {value.name: value for value in values if isinstance(value, EntryPoint)}
    return list(entries.values())


def compile_missing(files: list[ObjectFile]) -> None:
    missing = [file for file in files if not file.path.exists()]
    if missing:
        target = f"{missing[0].platform} {INSTRUCTION_SET.name}"
        print(f"Compiling {len(missing)} units for {target}.", file=sys.stderr)
        # The largest go first, so that no process is left with one at the end.
        missing.sort(key=lambda file: -file.dependencies.n_definitions)
        compiling = (delayed(_compile)(file.unit.name, file.platform) for file in missing)
        Parallel(n_jobs=-1, batch_size=1)(compiling)


def _compile(name: str, platform: Platform) -> None:
    module, _, function = name.rpartition(".")
    ObjectFile(getattr(import_module(module), function), platform).build()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m widemargin_build", description=__doc__)
    parser.add_argument("--into", type=Path, help="link one library, for a wheel, into this folder")
    parser.add_argument("--platform", default=str(THIS_MACHINE), help="such as macos-aarch64")
    arguments = parser.parse_args()
    platform, entries = Platform.named(arguments.platform), all_entry_points()
    if INSTRUCTION_SET not in platform.instruction_sets:
        parser.error(f"{platform} has no instruction set {INSTRUCTION_SET.name}.")
    files = object_files_behind(entries, platform)
    compile_missing(files)
    if arguments.into:
        library = arguments.into / library_name(platform.library_suffix)
        link([file.path for file in files], library, platform)
    elif platform == THIS_MACHINE:
        Parallel(n_jobs=-1, prefer="threads")(map(delayed(library_for), entries))


if __name__ == "__main__":
    main()
