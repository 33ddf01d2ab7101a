"""The decorators that compile. Their cache is tested on a small package, in subprocesses."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import njit
from numba.core.codegen import JITCodeLibrary

import widemargin
from widemargin.core.jit import inlined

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


def test_a_change_to_a_constant_in_core_is_not_missed(package):
    (package / "callee.py").write_text("from widemargin.core.sizes import N\n" + CALLEE.format("N"))
    for value in ("1", "20"):
        (package / "core" / "sizes.py").write_text(f"N = {value}\n")
        assert run(package) == [value, "0"]


def test_an_inlined_helper_is_optimised_only_as_part_of_its_caller(monkeypatch):
    optimised, optimise = [], JITCodeLibrary._optimize_final_module

    def counted(library):
        optimised.append(library.name.rpartition(".")[2])
        optimise(library)

    @inlined
    def helper(x):
        return 2 * x

    @njit
    def caller(x):
        return helper(x) + 1

    monkeypatch.setattr(JITCodeLibrary, "_optimize_final_module", counted)
    assert caller(3) == 7
    assert "caller" in optimised
    assert "helper" not in optimised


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
