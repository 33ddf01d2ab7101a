"""Commands that are stopped, and models that come from another machine."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import widemargin as wm
from tests.tables import as_text, rows, run, write


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "t.csv", as_text(rows()))
    assert run("train", "t.csv", "--probability", "-o", "m").code == 0


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_writing_leaves_no_draft(tmp_path, name):
    command = [sys.executable, "-m", "widemargin", "predict", "m", "-", "-o", "out.csv"]
    number = getattr(signal, name)
    previous = signal.signal(number, signal.SIG_DFL)  # under nohup, a child would ignore SIGHUP
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        signal.signal(number, previous)
        process.stdin.write(as_text(rows() * 900).encode())  # and then it waits for more
        process.stdin.flush()
        while len(list(tmp_path.iterdir())) == 2 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "t.csv"]


def test_scores_come_beside_probabilities():
    header, *lines = run("predict", "m", "t.csv", "--scores").out.splitlines()
    assert header.split(",")[1:] == [*(f"P({label})" for label in wm.load("m").labels), "score"]
    expected = wm.load("m").estimator.decision_function(wm.read_dataset("t.csv").X)
    np.testing.assert_allclose([float(line.split(",")[-1]) for line in lines], expected, atol=1e-9)


def test_a_model_for_a_gpu_loads_without_pytorch_and_predicts_on_the_processor(monkeypatch):
    model = wm.load("m")
    model.machine.set_params(device="cuda")
    wm.save(model, "gpu")
    monkeypatch.setattr("widemargin.backends.torch.backend.find_spec", lambda _: None)
    assert wm.load("gpu").machine.device == "cuda"
    assert "needs PyTorch. Pass the device 'cpu'" in run("predict", "gpu", "t.csv").err
    for command in ("predict", "evaluate"):
        assert run(command, "gpu", "t.csv", "--device", "cpu") == run(command, "m", "t.csv")
