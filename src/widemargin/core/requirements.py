"""The library itself needs only scikit-learn. A feature that needs more says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager

# For each module that only some features import, the package that has it.
PACKAGES = {
    "charset_normalizer": "charset-normalizer",
    "python_calamine": "python-calamine",
    **{name: name for name in ("jinja2", "matplotlib", "pyarrow", "rich", "typer")},
}


@contextmanager
def naming_missing_packages(feature: str) -> Iterator[None]:
    """Around imports. `feature` begins the message, as in "A progress bar"."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := PACKAGES.get(str(error.name).partition(".")[0])) is None:
            raise
        message = f"{feature} needs the package {package}. Install it with: pip install {package}"
        raise ModuleNotFoundError(message, name=package) from error
