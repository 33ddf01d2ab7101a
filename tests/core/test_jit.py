"""The compile cache, on a small copy of the package in processes of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import widemargin

CALLEE = "from widemargin.core.jit import inlined\n@inlined\ndef value():\n    return {}\n"
CALLER = """from widemargin.core.jit import compiled
from widemargin.callee import value
@compiled
def answer():
    return value()
"""
SCRIPT = "from widemargin.caller import answer; print(answer(), len(answer.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    root = tmp_path / "widemargin"
    (root / "core").mkdir(parents=True)
    shutil.copy(Path(widemargin.__file__).parent / "core" / "jit.py", root / "core")
    for name, text in [("__init__", ""), ("callee", CALLEE.format(1)), ("caller", CALLER)]:
        (root / f"{name}.py").write_text(text)
    return root


def run(package, stderr=None, **variables):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": "", **variables}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.check_output(
        command, cwd=package.parent, env=environment, stderr=stderr, text=True
    ).split()


def test_the_cache_is_used_until_a_callee_in_another_file_changes(package):
    assert run(package) == ["1", "0"]
    assert run(package) == ["1", "1"]
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == ["2", "0"]


def test_the_cache_of_other_source_is_never_opened(package):
    run(package)
    for index in package.rglob("*.nbi"):
        index.write_bytes(b"cwidemargin.gone\nRows\n.")  # a pickle of a class that has moved
    (package / "callee.py").write_text(CALLEE.format(2))
    assert run(package) == ["2", "0"]
    assert run(package) == ["2", "1"]


def test_it_works_where_no_cache_folder_can_be_made(package):
    blocked = package / "__pycache__"
    blocked.write_text("a file in the way, which stops even root")
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["1", "0"]


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_is_told_of_compilation_once(package):
    reader, terminal = os.openpty()
    run(package, stderr=terminal)
    run(package, stderr=terminal)
    assert os.read(reader, 4096).count(b"compiling") == 1
    os.close(reader), os.close(terminal)
