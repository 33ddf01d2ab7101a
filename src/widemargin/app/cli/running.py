"""`widemargin run`, which runs a script under `patch_sklearn`."""

import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

import widemargin

# Everything after the script's name is the script's, even --help.
PASSING_ARGUMENTS_ON = {"allow_interspersed_args": False}


class ScriptToRun(BaseException):
    """Carries the script out of the command, whose handling of errors and signals is not its."""

    def __init__(self, script: str, arguments: list[str]) -> None:
        self.script, self.arguments = script, arguments

    def run(self) -> None:
        """As `python script.py ARGS` would."""
        widemargin.patch_sklearn()
        sys.argv = [self.script, *self.arguments]
        sys.path[0] = str(Path(self.script).resolve().parent)
        runpy.run_path(self.script, run_name="__main__")


def run(
    script: Annotated[str, typer.Argument(help="A Python script that uses sklearn.svm.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own.")] = None,
) -> None:
    """Run a Python script unchanged, with our SVMs in the place of scikit-learn's.

    widemargin run experiment.py --folds 10
    """
    Path(script).open("rb").close()  # so that a wrong name is one line, and not a traceback
    raise ScriptToRun(script, arguments or [])
