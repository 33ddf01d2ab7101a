"""The libraries for other platforms, built on this one.

To run the arm64 code too, set WIDEMARGIN_ARM64_PYTHON to a command that starts an arm64 Python
which has scikit-learn, for example under qemu-user.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import widemargin

pytestmark = [pytest.mark.shipping, pytest.mark.timeout(900)]
ARM64_PYTHON = os.environ.get("WIDEMARGIN_ARM64_PYTHON")
# Entry points that have SIMD code, a callback and calls of the C library.
BUILD_ONE = """
import sys
from pathlib import Path
from widemargin.kernels.tiles.sweep import sweep
from widemargin.prediction import probabilities
from widemargin.core import crew
from widemargin.core.jit import EntryPoint
from widemargin_build.linking import link
from widemargin_build.objects import object_files_behind
from widemargin_build.targets import Platform
names = vars(probabilities) | vars(crew)
entries = [sweep, *(each for each in names.values() if isinstance(each, EntryPoint))]
platform = Platform.named(sys.argv[1])
link([file.build() for file in object_files_behind(entries, platform)], Path(sys.argv[2]), platform)
"""
# How each platform's files begin.
SIGNATURES = {"linux": b"\x7fELF", "macos": b"\xcf\xfa\xed\xfe", "windows": b"MZ"}


@pytest.mark.parametrize(
    ("platform", "instruction_set"),
    [
        ("linux-aarch64", "neon"),
        ("macos-aarch64", "neon"),
        # The linker first builds its C run-time library for Windows, which takes two minutes.
        pytest.param("windows-x86_64", "avx2", marks=pytest.mark.slow),
    ],
)
def test_a_library_links_for_each_system(platform, instruction_set, tmp_path):
    command = [sys.executable, "-c", BUILD_ONE, platform, tmp_path / "library"]
    environment = os.environ | {"WIDEMARGIN_INSTRUCTION_SET": instruction_set}
    subprocess.run(command, env=environment, check=True)
    content = (tmp_path / "library").read_bytes()
    assert content.startswith(SIGNATURES[platform.partition("-")[0]])
    assert b"widemargin.kernels.tiles.sweep.sweep" in content


@pytest.mark.skipif(not ARM64_PYTHON, reason="WIDEMARGIN_ARM64_PYTHON is not set")
def test_every_fit_reaches_its_optimum_on_arm64(tmp_path):
    copy = shutil.copytree(Path(widemargin.__file__).parent, tmp_path / "widemargin")
    build = [sys.executable, "-m", "widemargin_build", "--platform", "linux-aarch64"]
    environment = os.environ | {"WIDEMARGIN_INSTRUCTION_SET": "neon"}
    subprocess.run([*build, "--into", copy / "libraries"], env=environment, check=True)
    command = [*shlex.split(ARM64_PYTHON), Path(__file__).with_name("every_fit.py")]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": tmp_path}, text=True)
    assert output.strip() == "neon"
