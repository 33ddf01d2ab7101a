"""In a checkout each entry point has a library of its own, built when it is first called.

So after an edit, a test waits only for the units that the edit reaches and that the test runs.
"""

import functools
import sys
from pathlib import Path

from widemargin.core.jit import Unit
from widemargin_build.dependencies import short_digest
from widemargin_build.linking import link
from widemargin_build.objects import object_files_behind
from widemargin_build.targets import Platform

THIS_MACHINE = Platform.of_this_machine()


def library_for(entry: Unit) -> Path:
    files = object_files_behind([entry], THIS_MACHINE)
    digest = short_digest(*(file.path.name for file in files))
    library = files[0].path.with_name(f"{entry.name}.{digest}{THIS_MACHINE.library_suffix}")
    if not library.exists():
        if not all(file.path.exists() for file in files):
            _announce_compilation()
        link([file.build() for file in files], library, THIS_MACHINE, strip=False)
    return library


@functools.cache
def _announce_compilation() -> None:
    """Explain the wait, once per process and only on a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("widemargin: compiling what has changed in this checkout.", file=sys.stderr)
