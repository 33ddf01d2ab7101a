"""What a first fit and the command import, and what `info` reports."""

import ast
import json
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from widemargin_build.__main__ import all_entry_points

import widemargin as wm
from tests.tables import run
from widemargin.app.cli.training import KERNEL_NAMES
from widemargin.core.instruction_sets import INSTRUCTION_SET
from widemargin.core.jit import EntryPoint
from widemargin.kernels.records import KERNELS

FITS = """
import numpy as np, scipy.sparse as sp, widemargin as wm
X = np.random.default_rng(0).normal(size=(60, 20))
for rows in (X, sp.csr_array(X * (X > 1))):
    for model in (wm.SVC(), wm.NuSVR(), wm.OneClassSVM(), wm.LinearSVC()):
        model.fit(rows, X[:, 0] > 0).predict(rows)
"""
COMMAND = """
import contextlib
from widemargin.app.cli.app import main
with contextlib.suppress(SystemExit):
    main({!r})
"""


def modules_after(program):
    program += "\nimport sys; print(); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    return set(output.splitlines()[-1].split())


def test_a_fit_imports_no_compiler_tables_plots_or_progress_bars():
    modules_after(FITS)  # compiles, in a fresh editable install
    # Where pandas is installed, scikit-learn imports it, and pandas imports Arrow.
    ours = modules_after(FITS) - modules_after("import sklearn.base")
    heavy = {"numba", "pyarrow", "matplotlib", "rich", "typer", "torch", "dask", "sklearn.metrics"}
    assert "widemargin.solvers.qp.solve" in ours
    assert not heavy & ours


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["train", "--help"], []], ids=str)
def test_help_and_version_do_not_import_scikit_learn(arguments):
    modules = modules_after(COMMAND.format(arguments))
    assert "typer" in modules
    assert not {"sklearn", "scipy", "pyarrow"} & modules


def test_help_names_every_kernel():
    assert KERNEL_NAMES.split(", ") == list(KERNELS)


def test_the_build_finds_every_entry_point():
    names = [each.name for each in pkgutil.walk_packages(wm.__path__, "widemargin.")]
    modules = [import_module(n) for n in names if not n.endswith("__main__") and ".torch" not in n]
    values = [value for module in modules for value in vars(module).values()]
    assert {value for value in values if isinstance(value, EntryPoint)} == set(all_entry_points())


def test_info_has_what_a_bug_report_needs(capsys):
    wm.SVC().fit([[0.0], [1.0]], [0, 1])
    wm.show_versions()
    text = capsys.readouterr().out
    assert run("info").out == text
    for part in (wm.__version__, np.__version__, INSTRUCTION_SET.name, "Threads", "Machine code"):
        assert part in text
    assert json.loads(run("info", "--json").out)["instruction_set"] == INSTRUCTION_SET.name


def test_type_checkers_see_the_names_that_python_does():
    stub = ast.parse(Path(wm.__file__).with_suffix(".pyi").read_text("utf-8")).body
    imports = [node for node in stub if isinstance(node, ast.ImportFrom)]
    assert {each.name: node.module for node in imports for each in node.names} == wm._MODULES
