"""The wheel, built as pip builds it and run with an empty home."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from widemargin.core.instruction_sets import GENERIC, INSTRUCTION_SET, INSTRUCTION_SETS
from widemargin.precompile import all_units

pytestmark = [pytest.mark.shipping, pytest.mark.timeout(900)]
HERE = Path(__file__).parent
PIP = [sys.executable, "-m", "pip", "--quiet"]
SHIPPED = [
    name
    for name, each in INSTRUCTION_SETS.items()
    if each.architecture == INSTRUCTION_SET.architecture and each is not GENERIC
]
COMMANDS = """
import sys
from widemargin.app.cli.app import app
for line in (
    "convert example:wine wine.libsvm", "train wine.libsvm --probability -o m --report r.html",
    "predict m wine.libsvm -o p.csv", "evaluate m wine.libsvm", "verify m wine.libsvm", "inspect m",
):
    assert not app(line.split(), standalone_mode=False)
assert "numba" not in sys.modules
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "-w", folder, HERE.parents[1]], check=True)
    (path,) = folder.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", folder / "site", path], check=True)
    return path


@pytest.fixture
def python(wheel, tmp_path):
    """Runs Python on the wheel's copy of the package."""
    home = tmp_path / "home"
    home.mkdir(0o555)
    base = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(wheel.parent / "site")}

    def run(*arguments, **variables):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=base | variables, text=True)

    return run


def test_its_tag_names_this_platform_and_the_stable_abi(wheel):
    (tag,) = parse_wheel_filename(wheel.name)[3]
    assert tag in set(sys_tags())
    assert (tag.interpreter, tag.abi) == ("cp311", "abi3")
    assert tag.platform != "any"


@pytest.mark.parametrize("name", SHIPPED)
def test_it_has_every_unit_for_each_instruction_set(python, name):
    facts = json.loads(
        python("-m", "widemargin", "info", "--json", WIDEMARGIN_INSTRUCTION_SET=name)
    )
    assert facts["machine_code"] == {"shipped": len(all_units()), "cached": 0, "missing": 0}


def test_no_estimator_kernel_or_input_type_compiles(python):
    assert python(HERE / "every_fit.py").strip() == "no compiler"


def test_no_command_compiles(python):
    assert "Accuracy" in python("-c", COMMANDS)
