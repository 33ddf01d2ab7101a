"""Ends a command on SIGTERM or SIGHUP without leaving a half-written file."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from widemargin.core.atomic import remove_drafts


@contextmanager
def removing_drafts_on_termination() -> Iterator[None]:
    """A thread of its own does it, since a handler would wait for a main thread that is reading."""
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
