"""How every command ends on an error, a warning or a signal."""

import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from widemargin.core.atomic import remove_drafts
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
            _removing_drafts_on_termination(),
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


@contextmanager
def _removing_drafts_on_termination() -> Iterator[None]:
    """End on SIGTERM or SIGHUP without leaving a half-written file.

    A thread of its own does it, since a handler would wait for a main thread that is reading.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    threading.Thread(target=_watch, args=(receiver, numbers), daemon=True).start()
    previous = signal.set_wakeup_fd(sender.fileno())
    for number in numbers:
        signal.signal(number, lambda *_: None)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(previous)
        sender.close()


def _watch(receiver: socket.socket, numbers: list[signal.Signals]) -> None:
    """Python sends the number of each signal that it receives as one byte."""
    with receiver:
        while received := receiver.recv(1):
            if received[0] in numbers:
                remove_drafts()
                os._exit(128 + received[0])
