"""The cache of machine code, tested on a small program in subprocesses."""

import os
import subprocess
import sys

import pytest

CALLEE = """from widemargin.core.jit import inlined
from sizes import N
@inlined
def value():
    return {} * N
"""
PROGRAM = """import sys
from widemargin.core.jit import compiled
from callee import value
@compiled
def answer():
    return value()
print(answer(), "compiled" if "numba" in sys.modules else "loaded")
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in [("callee", CALLEE.format(1)), ("sizes", "N = 1"), ("program", PROGRAM)]:
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def run(folder, stderr=None):
    cache = str(folder / "cache")
    environment = {**os.environ, "XDG_CACHE_HOME": cache, "HOME": cache}
    command = [sys.executable, "-B", "program.py"]
    output = subprocess.check_output(command, cwd=folder, env=environment, stderr=stderr, text=True)
    return output.strip()


def test_the_cache_is_used_until_a_callee_or_a_constant_in_another_file_changes(folder):
    assert run(folder) == "1 compiled"
    assert run(folder) == "1 loaded"
    (folder / "callee.py").write_text(CALLEE.format(2))
    assert run(folder) == "2 compiled"
    (folder / "sizes.py").write_text("N = 10")
    assert run(folder) == "20 compiled"


def test_it_works_where_no_cache_folder_can_be_made(folder):
    (folder / "cache").write_text("a file in the way, which stops even root")
    assert run(folder) == "1 compiled"


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_is_told_of_compilation_once(folder):
    reader, terminal = os.openpty()
    run(folder, stderr=terminal)
    run(folder, stderr=terminal)
    assert os.read(reader, 4096).count(b"compiling") == 1
    os.close(reader), os.close(terminal)
