"""What a bug report needs to say about this installation."""

import os
import platform
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

import widemargin
from widemargin.core.instruction_sets import (
    INSTRUCTION_SET,
    OVERRIDE_VARIABLE,
    supported_instruction_sets,
)
from widemargin.core.machine_code import SHIPPED_LIBRARY
from widemargin.core.public import public
from widemargin.core.resources import thread_count
from widemargin.core.text import printable

LIBRARIES = "numpy scipy scikit-learn pyarrow pandas dask distributed torch"


@public
def show_versions() -> None:
    """Print what a bug report needs, as `widemargin info` does.

    That is the versions, the instruction set, the threads, and where the machine code comes from.
    """
    for line in _lines(installation_facts()):
        print(printable(line))


def installation_facts() -> dict[str, Any]:
    import_module("scipy.linalg")  # which loads the BLAS libraries that are listed below
    return {
        "widemargin": widemargin.__version__,
        "folder": str(Path(widemargin.__file__).parent),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": platform.platform(),
        "libraries": _library_versions(),
        "instruction_set": INSTRUCTION_SET.name,
        "instruction_set_is_forced": bool(os.environ.get(OVERRIDE_VARIABLE)),
        "supported_instruction_sets": [each.name for each in supported_instruction_sets()],
        "threads": thread_count(None),
        "blas": [
            f"{pool['internal_api']} {pool['version']} (threads: {pool['num_threads']})"
            for pool in threadpool_info()
            if pool["user_api"] == "blas"
        ],
        "machine_code": str(SHIPPED_LIBRARY) if SHIPPED_LIBRARY.exists() else None,
    }


def _library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _lines(facts: dict[str, Any]) -> list[str]:
    supported = ", ".join(facts["supported_instruction_sets"])
    forced = f", set by {OVERRIDE_VARIABLE}" if facts["instruction_set_is_forced"] else ""
    rows = {
        "widemargin": f"{facts['widemargin']}, in {facts['folder']}",
        "Python": facts["python"],
        "System": facts["system"],
        **facts["libraries"],
        "Instruction set": f"{facts['instruction_set']}{forced} (the processor runs {supported})",
        "Threads": facts["threads"],
        "BLAS": ", ".join(facts["blas"]) or "not found",
        "Machine code": facts["machine_code"] or "none is shipped; a checkout builds its own",
    }
    return [f"{name:<17}{value}" for name, value in rows.items()]
