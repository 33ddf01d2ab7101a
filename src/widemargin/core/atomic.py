"""Writing a file so that readers see all of it or none."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The temporary files being written now.
_DRAFTS: set[Path] = set()


@contextmanager
def atomic_output(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it only if the block succeeds."""
    target = Path(path)
    if target.exists() and not target.is_file():  # such as /dev/null or a pipe
        yield target
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    _DRAFTS.add(temporary)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
        _DRAFTS.remove(temporary)


def remove_drafts() -> None:
    """For a process that is about to end without unwinding its threads."""
    for draft in _DRAFTS.copy():
        draft.unlink(missing_ok=True)


def check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace another file."""
    taken = [Path(name).resolve() for name in inputs if name]
    for path in (Path(name).resolve() for name in outputs if name and name != "-"):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
        if path in taken:
            raise ValueError(
                f"Writing {path} would replace another file of this command. Rename it."
            )
        taken.append(path)
