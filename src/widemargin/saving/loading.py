"""Turns whatever goes wrong while a model file is read into one error that names the file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from widemargin.core.errors import ModelFileError
from widemargin.core.requirements import naming_missing_packages
from widemargin.core.text import printable


@contextmanager
def naming_the_file(name: str) -> Iterator[None]:
    """The readers' own messages continue a sentence that starts with the name."""
    try:
        with (
            warnings.catch_warnings(action="error", category=RuntimeWarning),
            naming_missing_packages(f"The model in {name}"),
        ):
            yield
    except ImportError:  # the installation is at fault, and not the file
        raise
    except ModelFileError as error:
        raise ModelFileError(f"{name} {error}") from None
    except Exception as error:  # damaged content can raise anything in any library
        cause = printable(f"{type(error).__name__}: {error}")[:300]
        raise ModelFileError(f"{name} is damaged, or is not a model file ({cause}).") from None
