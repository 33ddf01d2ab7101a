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


class FlagValues:
    """Each flag's value by its letter, read when it is asked for.

    As in LIBSVM, the last of a repeated flag counts, and one that is not used may hold anything.
    """

    def __init__(self, flags: Mapping[str, Flag], texts: Mapping[str, list[str]]) -> None:
        self._flags, self._texts = flags, texts

    def __getitem__(self, letter: str) -> Any:
        """A flag without any value is True if it is given."""
        flag = self._flags[letter]
        if letter not in self._texts:
            return flag.default
        pairs = zip(flag.types, self._texts[letter], strict=True)
        values = [_read(f"-{letter}", read, text, flag) for read, text in pairs]
        return values[0] if len(values) == 1 else tuple(values) or True


class CommandLine(NamedTuple):
    """`values` has each flag's value by its letter, and `weights` each -w's label and factor."""

    values: FlagValues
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
    texts: dict[str, list[str]] = {}
    line = CommandLine(FlagValues(flags, texts), [], rest)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--help"):
        name = rest.pop(0)
        if name[1] not in flags:
            known = " ".join(f"-{letter}" for letter in flags)
            raise ValueError(f"There is no option {quoted(name)}. The options are {known}.")
        flag = flags[name[1]]
        if len(rest) < len(flag.types):
            raise ValueError(f"{quoted(name)} lacks its value. It is: -{name[1]} {flag.help}.")
        texts[name[1]] = [rest.pop(0) for _ in flag.types]
        if name[1] == "w":
            line.weights.append((_read(name, whole_number, name[2:], flag), line.values["w"]))
    if len(rest) < n_files.start or rest[0] == "--help":
        print(f"Usage: {usage}", *(f"-{k} {flag.help}" for k, flag in flags.items()), sep="\n")
        sys.exit(rest != ["--help"])
    if extra := rest[n_files.stop - 1 :]:
        warnings.warn(f"{listed(extra)} had no effect. Options go before the files.", stacklevel=1)
    return line._replace(files=rest[: n_files.stop - 1])


def _read(name: str, read: Callable[[str], Any], text: str, flag: Flag) -> Any:
    try:
        return read(text)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{quoted(name)} cannot take {quoted(text)}. It is: -{name[1]} {flag.help}."
        ) from None
