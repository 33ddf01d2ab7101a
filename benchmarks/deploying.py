"""ONNX against our own predictions, and one request: `python -m benchmarks.deploying DATA`.

It needs the `interop` extra. Each model is what `widemargin train` makes by default.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import widemargin as wm
from benchmarks.tables import print_header, print_row

ROWS = 10_000
DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}


def tables(folder):
    """Each table's name, its rows and its target."""
    options = {"na_values": "?", "skipinitialspace": True}
    titanic = pd.read_csv(folder / "titanic.csv", **options).drop(columns=["boat", "body"])
    adult = pd.read_csv(folder / "adult.train.csv.gz", header=None, nrows=ROWS, **options)
    flights = pd.read_csv(folder / "flights.csv.gz").sample(ROWS, random_state=0)
    yield "titanic", titanic, "survived"
    yield "penguins", pd.read_csv(folder / "penguins.csv"), "sex"
    yield "adult", adult.add_prefix("column"), "column14"
    yield "flights", flights, "late"


def onnx_outputs(model, frame):
    """The labels, the scores, and how many of the inputs are float64."""
    with tempfile.TemporaryDirectory() as folder:
        wm.save(model, Path(folder) / "model.onnx", format="onnx")
        session = onnxruntime.InferenceSession(Path(folder) / "model.onnx")
    feed = {}
    for each in session.get_inputs():
        column = frame[[each.name]]
        column = column.fillna("") if each.type == "tensor(string)" else column
        feed[each.name] = column.to_numpy(DTYPES[each.type])
    n_double = sum(values.dtype == np.float64 for values in feed.values())
    return *session.run(None, feed), f"{n_double} of {len(feed)}"


def measure(frame, target, C):
    frame = frame.dropna(subset=target)
    data = wm.read_dataset(frame, target)
    model = wm.train(data, wm.SVC(C=C)).model
    labels, scores, doubles = onnx_outputs(model, frame)
    difference = np.abs(scores[:, 1] - model.answers(data.X, with_scores=True).scores).max()
    request = frame.iloc[0].to_dict()
    seconds = min(timeit.repeat(lambda: model.predict(request), number=100, repeat=5)) / 100
    n_other = np.count_nonzero(labels != model.predict(frame))
    return doubles, f"{difference:.0e}", f"{n_other} of {len(frame):,}", f"{1e3 * seconds:.2f}"


def main(folder):
    print_header(
        ["data", "C", "float64 inputs", "ONNX differs by", "labels that differ", "one dict, ms"]
    )
    for name, frame, target in tables(Path(folder)):
        for C in (1, 1000):
            print_row([name, str(C), *measure(frame, target, C)])


if __name__ == "__main__":
    main(sys.argv[1])
