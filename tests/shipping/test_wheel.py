"""The wheel that `make wheel` built, installed beside scikit-learn alone, as in a serving image."""

import compileall
import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from tests.tables import run
from widemargin.core.instruction_sets import INSTRUCTION_SET, supported_instruction_sets
from widemargin.core.requirements import PACKAGES

pytestmark = [pytest.mark.shipping, pytest.mark.timeout(900)]
HERE = Path(__file__).parent
UV = [sys.executable, "-m", "uv", "--quiet"]
SERVING = """
import pickle, numpy as np, widemargin as wm
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
np.set_printoptions(legacy="1.25")
X, y = load_iris(return_X_y=True)
search = wm.SearchCV(make_pipeline(StandardScaler(), wm.SVC())).fit(X, y)
wm.save(search, "search.model")
wm.save(wm.SVC().fit(X, y), "model.gz", format="libsvm")
for model in (wm.load("search.model"), wm.load("model.gz"), pickle.loads(pickle.dumps(search))):
    assert model.score(X, y) > 0.95
wm.patch_sklearn()
print("served")
"""
# No memory may become executable from here on, as under systemd's MemoryDenyWriteExecute.
DENY_WRITE_EXECUTE = """
import ctypes, sys
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
    print("unsupported")
    sys.exit()
"""


@pytest.fixture(scope="module")
def wheel():
    (path,) = (HERE.parents[1] / "build" / "wheel").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def serving(wheel, tmp_path_factory):
    """The folder of an environment."""
    folder = tmp_path_factory.mktemp("serving")
    subprocess.run([*UV, "venv", "--python", sys.executable, folder], check=True)
    for packages in (["scikit-learn"], ["--no-deps", wheel]):
        subprocess.run([*UV, "pip", "install", "--python", folder, *packages], check=True)
    return folder


@pytest.fixture
def python(serving, tmp_path):
    """Runs that environment's Python, with an empty PATH and a home that must stay empty."""
    home = tmp_path / "home"
    home.mkdir(0o555)

    def run_python(*arguments, under=(), check=True, **variables):
        command = [*under, serving / "bin" / "python", *arguments]
        environment = {"PATH": "", "HOME": str(home), **variables}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return (done.stderr if done.returncode else done.stdout).strip()

    yield run_python
    assert not list(home.iterdir())


def test_its_tag_names_this_platform_and_the_stable_abi(wheel):
    (tag,) = parse_wheel_filename(wheel.name)[3]
    assert tag in set(sys_tags())
    assert (tag.interpreter, tag.abi) == ("cp311", "abi3")
    assert tag.platform != "any"


@pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")
def test_auditwheel_accepts_its_tag(wheel):
    report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    said = " ".join(report.split())
    assert any(f'platform tag: "manylinux_2_{minor}_' in said for minor in (5, 17)), said


def test_it_has_and_requires_no_compiler(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert sum(each.file_size for each in archive.infolist()) < 10 * 2**20
        assert not [name for name in archive.namelist() if "compiler" in name or "_build" in name]
        (info,) = (each for each in zipfile.Path(archive).iterdir() if "dist-info" in each.name)
        required = {
            each.partition(">")[0] for each in PathDistribution(info).requires if ";" not in each
        }
    library = {"joblib", "numpy", "scikit-learn", "scipy", "threadpoolctl"}
    assert required == library | set(PACKAGES.values())


@pytest.mark.parametrize("name", [each.name for each in supported_instruction_sets()])
def test_every_fit_reaches_its_optimum_in_each_instruction_set(python, name):
    assert python(HERE / "every_fit.py", WIDEMARGIN_INSTRUCTION_SET=name) == name


def test_it_fits_searches_saves_and_loads_beside_scikit_learn_alone(python):
    assert python("-c", SERVING) == "served"


@pytest.mark.skipif(sys.platform != "linux", reason="uses prctl")
def test_it_needs_no_memory_that_becomes_executable(python):
    if (output := python("-c", DENY_WRITE_EXECUTE + SERVING)) == "unsupported":
        pytest.skip("this needs Linux 6.3")
    assert output == "served"


def test_it_needs_no_source_files(python, serving, tmp_path):
    (package,) = serving.glob("lib/*/site-packages/widemargin")
    copy = shutil.copytree(package, tmp_path / "site" / "widemargin")
    assert compileall.compile_dir(copy, legacy=True, quiet=1)
    for path in [*copy.rglob("*.py"), *copy.rglob("*.pyi")]:
        path.unlink()
    program = f"{SERVING}assert wm.__file__.endswith('.pyc')"
    assert python("-c", program, PYTHONPATH=str(copy.parent)) == "served"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="is about x86-64")
def test_a_processor_without_avx2_gets_the_generic_library(python):
    if not (qemu := shutil.which("qemu-x86_64")) and not os.environ.get("CI"):
        pytest.skip("needs qemu-user")
    program = """
import widemargin as wm
from widemargin.core.instruction_sets import INSTRUCTION_SET
assert wm.SVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1]).predict([[3.5]]) == 1
print(INSTRUCTION_SET.name)
"""
    assert python("-c", program, under=(qemu, "-cpu", "Nehalem")) == "generic"


@pytest.mark.parametrize(
    ("program", "package"),
    [
        ("wm.read_dataset('example:iris')", "pyarrow"),
        ("wm.plot_confusion", "matplotlib"),
        ("wm.SVC(verbose=True).fit([[0], [1]], [0, 1])", "rich"),
        ("wm.load('table.model')", "pyarrow"),
        ("wm.save(wm.SVC().fit([[0], [1]], [0, 1]), 'model', format='onnx')", "onnx"),
        ("import widemargin.__main__ as commands; commands.main()", "typer"),
    ],
)
def test_a_feature_names_the_package_that_it_lacks(python, tmp_path, program, package):
    run("train", "example:iris", "--folds", "0", "-o", str(tmp_path / "table.model"))
    message = python("-c", f"import widemargin as wm; {program}", check=False).splitlines()[-1]
    assert package in message.partition("pip install")[2]


def test_the_commands_run_from_the_wheel(serving, tmp_path):
    """The other requirements come from this environment, and the package from the wheel."""
    (package,) = serving.glob("lib/*/site-packages/widemargin")
    site = shutil.copytree(package, tmp_path / "site" / "widemargin").parent
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}

    def command(line):
        return subprocess.check_output(
            [sys.executable, "-m", "widemargin", *line.split()], **options
        )

    library = json.loads(command("info --json"))["machine_code"]
    assert library.startswith(str(site))
    assert INSTRUCTION_SET.name in library
    assert "Accuracy" in command("train example:digits --report report.html")
