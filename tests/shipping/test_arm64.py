"""The machine code for arm64, built on any processor.

To run it too, set WIDEMARGIN_ARM64_PYTHON to a command that starts an arm64 Python, for example
under qemu-user. That Python needs llvmlite, scikit-learn, lazy-loader, platformdirs and psutil.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from widemargin.core.dependencies import PACKAGE_FOLDER
from widemargin.precompile import all_units

pytestmark = [
    pytest.mark.shipping,
    pytest.mark.timeout(900),
    pytest.mark.skipif(sys.platform != "linux", reason="reads ELF headers"),
]
ARM64_PYTHON = os.environ.get("WIDEMARGIN_ARM64_PYTHON")
ELF_MACHINE, AARCH64 = slice(18, 20), 183


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A copy of the package, with the object files that an arm64 wheel has."""
    copy = shutil.copytree(PACKAGE_FOLDER, tmp_path_factory.mktemp("arm64") / "widemargin")
    command = [sys.executable, "-m", "widemargin.precompile", "--into", copy / "objects" / "neon"]
    subprocess.run(command, env=os.environ | {"WIDEMARGIN_INSTRUCTION_SET": "neon"}, check=True)
    return copy


def test_every_unit_builds(package):
    headers = [path.read_bytes()[ELF_MACHINE] for path in package.glob("objects/neon/*.o")]
    assert [int.from_bytes(each, "little") for each in headers] == [AARCH64] * len(all_units())


@pytest.mark.skipif(not ARM64_PYTHON, reason="WIDEMARGIN_ARM64_PYTHON is not set")
def test_every_fit_reaches_its_optimum(package):
    paths = os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))
    command = [*shlex.split(ARM64_PYTHON), Path(__file__).with_name("every_fit.py")]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}, text=True)
    assert output.strip() == "no compiler"
