"""Records the calls of a function, so that tests can count a solver's work."""

from contextlib import contextmanager
from unittest import mock


@contextmanager
def recorded_calls(owner, name):
    """Yield a list that gets the positional arguments of each call of `owner.name`."""
    calls, function = [], getattr(owner, name)

    def recorded(*arguments, **keywords):
        calls.append(arguments)
        return function(*arguments, **keywords)

    with mock.patch.object(owner, name, recorded):
        yield calls
