"""Every example in the manual runs, and every link in it leads somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import widemargin
from tests.tables import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The examples of these two need the libraries that `make test-interop` installs.
DEPLOYING = ROOT / "docs" / "deploying.md"
LOOPS = ROOT / "docs" / "loops.md"
PLAIN_PAGES = [page for page in PAGES if page not in (DEPLOYING, LOOPS)]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PLAIN_PAGES)), ids=lambda p: p.stem)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), namespace)


def shell_lines(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return "".join(blocks)


def commands(page):
    return re.findall(r"^widemargin (.*)", shell_lines(page), re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(commands, PLAIN_PAGES)), ids=lambda p: p.stem)
def test_a_pages_commands_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands(page):
        result = run(*shlex.split(command, comments=True))
        assert result.code == 0, (command, result.err)


@pytest.mark.filterwarnings("ignore")  # those libraries' own deprecations
def test_deploying(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for library in ("onnx", "onnxruntime", "m2cgen", "skops", "mlflow"):
        pytest.importorskip(library)
    test_a_pages_examples_run_in_order(DEPLOYING, tmp_path, monkeypatch)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(["sh", "-ec", shell_lines(DEPLOYING)], check=True)
    assert (tmp_path / "wine.predictions").read_text().startswith("labels 0 1 2\n")


def test_loops(tmp_path, monkeypatch):
    pytest.importorskip("nilearn")
    test_a_pages_examples_run_in_order(LOOPS, tmp_path, monkeypatch)


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"::: widemargin\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert sorted(listed) == sorted(widemargin.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
