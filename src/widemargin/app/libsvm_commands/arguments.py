"""Command lines in LIBSVM's style: flags first, each a dash and a letter, and then the files.

`argparse` cannot read these: `-h` is not help, and `-w-1 5` has a label inside the flag's name.
"""

import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from widemargin.core.text import listed, quoted


class Flag(NamedTuple):
    """A flag's values are read by `types`, one each. Its default is used if it is not given."""

    types: tuple[Callable[[str], Any], ...]
    default: Any
    help: str


class CommandLine(NamedTuple):
    """`values` has each flag's value by its letter, and `weights` each -w's label and factor."""

    values: dict[str, Any]
    weights: list[tuple[int, float]]
    files: list[str]


QUIET = Flag((), False, "print nothing but results and errors")


def whole_number(text: str) -> int:
    """Scripts often write 3.0, which C's `atoi` reads as 3."""
    return int(float(text))


def choice(count: int) -> Callable[[str], int]:
    """A reader for one of the numbers from 0 to count - 1."""
    return lambda text: range(count).index(whole_number(text))


def parse(
    arguments: list[str] | None, usage: str, flags: Mapping[str, Flag], n_files: range
) -> CommandLine:
    """Read the command line. Without enough files it prints the usage, and exits as LIBSVM does."""
    rest = list(sys.argv[1:] if arguments is None else arguments)
    line = CommandLine({letter: flag.default for letter, flag in flags.items()}, [], rest)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--help"):
        name = rest.pop(0)
        if name[1] not in flags:
            known = " ".join(f"-{letter}" for letter in flags)
            raise ValueError(f"There is no option {quoted(name)}. The options are {known}.")
        value = _read_values(name, flags[name[1]], rest)
        if name[1] == "w":
            line.weights.append((_read(name, whole_number, name[2:], flags["w"]), value))
        else:
            line.values[name[1]] = value
    if len(rest) < n_files.start or rest[0] == "--help":
        print(f"Usage: {usage}", *(f"-{k} {flag.help}" for k, flag in flags.items()), sep="\n")
        sys.exit(rest != ["--help"])
    if extra := rest[n_files.stop - 1 :]:
        warnings.warn(f"{listed(extra)} had no effect. Options go before the files.", stacklevel=1)
    return line._replace(files=rest[: n_files.stop - 1])


def _read_values(name: str, flag: Flag, rest: list[str]) -> Any:
    """Take the flag's values from the front of `rest`. A flag without any is True."""
    values = [_read(name, read, rest.pop(0) if rest else "", flag) for read in flag.types]
    return values[0] if len(values) == 1 else tuple(values) or True


def _read(name: str, read: Callable[[str], Any], text: str, flag: Flag) -> Any:
    try:
        return read(text)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{quoted(name)} cannot take {quoted(text)}. It is: -{name[1]} {flag.help}."
        ) from None
