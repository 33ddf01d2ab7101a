"""How a checkout builds and keeps machine code, tested on a small program in subprocesses."""

import os
import subprocess
import sys
from subprocess import PIPE

import pytest

from widemargin.core.instruction_sets import INSTRUCTION_SETS, supported_instruction_sets

FOREIGN = [
    name for name, each in INSTRUCTION_SETS.items() if each not in supported_instruction_sets()
]
CALLEE = """from widemargin.core.jit import inlined, unit
from sizes import N
@inlined
def value():
    return {} * N
@unit
def twice(x: int) -> int:
    return 2 * x
"""
PROGRAM = """import sys
import numpy as np
from widemargin.core.jit import compiled
from callee import twice, value
SCALE = np.int64(1)
@compiled
def answer():
    return twice(value()) * SCALE // 2
print(answer(), "compiled" if "numba" in sys.modules else "loaded")
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in [("callee", CALLEE.format(1)), ("sizes", "N = 1"), ("program", PROGRAM)]:
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def start(folder, stderr=None, **variables):
    environment = {**os.environ, "WIDEMARGIN_BUILD_FOLDER": str(folder / "build"), **variables}
    command, streams = [sys.executable, "-B", "program.py"], {"stdout": PIPE, "stderr": stderr}
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, **streams)


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.strip()


def run(folder, stderr=None, **variables):
    return output_of(start(folder, stderr, **variables))


def units_built(folder):
    return sorted(path.name.split(".")[1] for path in folder.glob("build/*/*.o"))


def with_program(folder, old, new):
    (folder / "program.py").write_text(PROGRAM.replace(old, new))


def test_an_edit_rebuilds_the_units_that_it_reaches_and_no_others(folder):
    assert run(folder) == "1 compiled"
    assert run(folder) == "1 loaded"
    (folder / "callee.py").write_text(CALLEE.format(2))
    assert run(folder) == "2 compiled"
    (folder / "sizes.py").write_text("N = 10")
    assert run(folder) == "20 compiled"
    assert units_built(folder) == ["answer"] * 3 + ["twice"]
    (folder / "callee.py").write_text(CALLEE.format(2).replace("2 * x", "4 * x"))
    assert run(folder) == "40 compiled"
    assert units_built(folder) == ["answer"] * 3 + ["twice"] * 2


def test_comments_and_print_options_rebuild_nothing(folder):
    run(folder)
    with_program(folder, "@compiled", "np.set_printoptions(legacy='1.25')  # a comment\n@compiled")
    assert run(folder) == "1 loaded"


def test_a_file_that_is_edited_after_its_import_does_not_poison_the_build(folder):
    edit = f"open('callee.py', 'w').write({CALLEE.format(2)!r})"
    with_program(folder, "print(", f"{edit}\nprint(")
    assert run(folder) == "1 compiled"
    assert run(folder) == "2 compiled"


def test_three_processes_may_start_together(folder):
    processes = [start(folder) for _ in range(3)]
    assert {output_of(process)[0] for process in processes} == {"1"}
    assert units_built(folder) == ["answer", "twice"]
    assert run(folder) == "1 loaded"


def test_an_instruction_set_that_the_processor_lacks_is_refused(folder):
    process = start(folder, PIPE, WIDEMARGIN_INSTRUCTION_SET=FOREIGN[0])
    assert "this processor cannot run. Unset it" in process.communicate()[1]


def test_a_copy_without_machine_code_or_compiler_names_the_cure(folder):
    with_program(folder, "@compiled", "sys.modules['widemargin_build'] = None\n@compiled")
    assert "Install it again with pip" in start(folder, PIPE).communicate()[1]


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_is_told_of_compilation_once(folder):
    reader, terminal = os.openpty()
    run(folder, stderr=terminal)
    run(folder, stderr=terminal)
    assert os.read(reader, 4096).count(b"compiling") == 1
    os.close(reader), os.close(terminal)
