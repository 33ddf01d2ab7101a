"""Reading files, and the memory of `predict`: `python -m benchmarks.reading`."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import widemargin
from benchmarks.timing import best_time, in_own_process, peak_growth


def compare(title, path, name, peer):
    ours, theirs = (
        best_time(lambda read=read: read(path))[0] for read in (widemargin.read_dataset, peer)
    )
    print(f"{title}: {ours:.2f} s, and {name} {theirs:.2f} s: {ours / theirs:.2f} times its time")


def predict_memory(model, path):
    model = widemargin.load(model)
    return peak_growth(lambda: widemargin.predict_file(model, path, path.with_suffix(".out")))


def main(folder):
    values = np.random.default_rng(0).normal(size=(1_000_000, 20))
    frame, table, pairs = (
        pd.DataFrame(values.round(6)).add_prefix("x"),
        folder / "t.csv",
        str(folder / "t.libsvm"),
    )
    frame.to_csv(table, index=False)
    compare("CSV, a million rows of 20 numbers", table, "pandas.read_csv", pd.read_csv)
    dump_svmlight_file(values[:300_000].round(6), values[:300_000, 0] > 0, pairs, zero_based=False)
    compare("LIBSVM text, 300,000 rows of 20", pairs, "load_svmlight_file", load_svmlight_file)
    widemargin.save(widemargin.train(widemargin.read_dataset(frame[:500])).model, folder / "model")
    frame[:300_000].to_csv(table, index=False)
    header, _, rows = table.read_text().partition("\n")
    for copies in (1, 10):
        table.write_text(f"{header}\n{rows * copies}")
        growth = in_own_process(predict_memory, folder / "model", table)
        print(f"predict on {300_000 * copies:,} rows: {growth:.0f} MB more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
