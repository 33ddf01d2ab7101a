"""The finding and keeping of machine code, tested on a small program in subprocesses."""

import os
import subprocess
import sys
from subprocess import PIPE

import pytest

from widemargin.core.instruction_sets import INSTRUCTION_SETS, supported_instruction_sets

FOREIGN = [
    name for name, each in INSTRUCTION_SETS.items() if each not in supported_instruction_sets()
]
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


def start(folder, stderr=None, **variables):
    cache = str(folder / "cache")
    environment = {**os.environ, "XDG_CACHE_HOME": cache, "HOME": cache, **variables}
    command, streams = [sys.executable, "-B", "program.py"], {"stdout": PIPE, "stderr": stderr}
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, **streams)


def output_of(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.strip()


def run(folder, stderr=None, **variables):
    return output_of(start(folder, stderr, **variables))


def object_files(folder):
    return [path for path in (folder / "cache").rglob("*") if path.is_file()]


def with_program(folder, old, new):
    (folder / "program.py").write_text(PROGRAM.replace(old, new))


def test_the_cache_is_used_until_a_callee_or_a_constant_in_another_file_changes(folder):
    assert run(folder) == "1 compiled"
    assert run(folder) == "1 loaded"
    (folder / "callee.py").write_text(CALLEE.format(2))
    assert run(folder) == "2 compiled"
    (folder / "sizes.py").write_text("N = 10")
    assert run(folder) == "20 compiled"


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "zeroed in the middle": lambda content: content[:64] + bytes(64) + content[128:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_object_is_rebuilt(folder, damage):
    run(folder)
    (path,) = object_files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert run(folder) == "1 compiled"
    assert run(folder) == "1 loaded"


@pytest.mark.parametrize("name", FOREIGN)
def test_an_object_for_another_processor_is_rebuilt(folder, name):
    run(folder)
    (path,) = object_files(folder)
    path.unlink()
    build = f"""from pathlib import Path
from widemargin.core.object_files import ObjectFile
file = ObjectFile(answer)
file.write(Path({str(path.parent)!r}), file.compile())
"""
    # One program for both runs, so that only the instruction set differs.
    with_program(
        folder, "print(", f"import os\nif 'BUILD' in os.environ: exec({build!r})\nelse: print("
    )
    run(folder, BUILD="1", WIDEMARGIN_INSTRUCTION_SET=name)
    assert path.exists()
    assert run(folder) == "1 compiled"


def test_an_instruction_set_that_the_processor_lacks_is_refused(folder):
    process = start(folder, PIPE, WIDEMARGIN_INSTRUCTION_SET=FOREIGN[0])
    assert "this processor cannot run. Unset it" in process.communicate()[1]


def test_shipped_code_is_used_without_a_cache_and_rebuilt_there_if_damaged(folder):
    shipping = "from widemargin.core import object_files as o\no.SHIPPED_FOLDER = o.Path('shipped')"
    with_program(folder, "@compiled", f"{shipping}\n@compiled")
    run(folder)
    (folder / "shipped").mkdir()
    (path,) = object_files(folder)
    shipped = path.rename(folder / "shipped" / path.name)
    assert (run(folder), object_files(folder)) == ("1 loaded", [])
    shipped.write_bytes(b"")
    assert (run(folder), object_files(folder)) == ("1 compiled", [path])


def test_a_file_that_is_edited_after_its_import_does_not_poison_the_cache(folder):
    edit = f"open('callee.py', 'w').write({CALLEE.format(2)!r})"
    with_program(folder, "print(", f"{edit}\nprint(")
    assert run(folder) == "1 compiled"
    assert run(folder) == "2 compiled"


def test_four_processes_may_start_together_on_an_empty_cache(folder):
    processes = [start(folder) for _ in range(4)]
    assert {output_of(process)[0] for process in processes} == {"1"}
    assert len(object_files(folder)) == 1
    assert run(folder) == "1 loaded"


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
