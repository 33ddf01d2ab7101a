"""Where a unit's object file is kept: in the package, if the wheel has it, or in the user's cache.

Each file ends in a checksum of its code and of a key. The key names the system, the instruction set
and all the source that went into the code. So a file that is damaged, stale or foreign does not
match, and counts as missing.
"""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from widemargin.core.atomic import atomic_output
from widemargin.core.dependencies import PACKAGE_FOLDER, Dependencies
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import Unit

SHIPPED_FOLDER = PACKAGE_FOLDER / "objects" / INSTRUCTION_SET.name
CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """Each installation has its own, so that two versions do not keep replacing each other's."""
    import platformdirs  # a wheel's first fit has no need of it

    installation = hashlib.sha256(bytes(PACKAGE_FOLDER)).hexdigest()[:16]
    return platformdirs.user_cache_path("widemargin") / installation / INSTRUCTION_SET.name


class ObjectFile:
    """The object file of one unit, for this process's instruction set."""

    def __init__(self, unit: Unit) -> None:
        self.unit, self.dependencies = unit, Dependencies(unit)
        # The code reads fields of Python objects, whose header is larger in a free-threaded build.
        system = f"{sys.platform} {object.__basicsize__}"
        self._key = f"{system} {INSTRUCTION_SET} {self.dependencies.digest()}".encode()
        self._name = f"{unit.name}.o"

    def find(self) -> bytes | None:
        """The code that was shipped, or else that in the cache."""
        return self.read(SHIPPED_FOLDER) or self.read(cache_folder())

    def read(self, folder: Path) -> bytes | None:
        """The code in this folder, if it is whole and was written with this key."""
        with suppress(OSError):
            content = (folder / self._name).read_bytes()
            code = content[:-CHECKSUM_BYTES]
            if content[-CHECKSUM_BYTES:] == self._checksum(code):
                return code
        return None

    def write(self, folder: Path, code: bytes) -> None:
        """Any number of processes may do this at once."""
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_output(folder / self._name) as temporary:
            temporary.write_bytes(code + self._checksum(code))

    def compile(self) -> bytes:
        from widemargin.core.compiler.build import compile_unit

        return compile_unit(self.unit)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._key + code).digest()
