"""How every command ends on an error, a warning or a signal."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from widemargin.app.cli.signals import removing_drafts_on_termination
from widemargin.core.requirements import naming_missing_packages
from widemargin.core.text import printable

EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 130


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """An error that the user can correct is one line, not a traceback. So is a warning."""
    for stream in (sys.stdout, sys.stderr):  # a label need not be in the terminal's encoding
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with (
            warnings.catch_warnings(),
            removing_drafts_on_termination(),
            naming_missing_packages("This command"),
        ):
            warnings.showwarning = lambda message, *_, **__: _tell(f"Warning: {message}")
            yield
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except BrokenPipeError:  # the reader has had enough, and Python would try to flush again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_BAD_INPUT)
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        _tell(f"Error: {' '.join(message.splitlines())}")
        sys.exit(EXIT_BAD_INPUT)


def _tell(line: str) -> None:
    print(printable(line), file=sys.stderr)
