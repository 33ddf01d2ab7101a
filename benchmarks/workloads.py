"""The benchmark workloads: which data, split how, under which model."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_files
from sklearn.preprocessing import StandardScaler

# Where Debian's dataset-fashion-mnist puts its files, if the data folder has none.
FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Workload:
    data: str
    parameters: dict
    estimator: str = "SVC"
    train_rows: int | None = None
    standardise: bool = False
    sparse: bool = False
    binary: bool = False

    def load(self, folder):
        """Return X, y, X_test, y_test."""
        if self.data == "fashion":
            X, y = read_fashion(folder, "train", self.train_rows)
            X_test, y_test = read_fashion(folder, "t10k", 2000)
        else:
            X, y, X_test, y_test = read_libsvm(folder, self.data, self.train_rows)
            if not self.sparse:
                X, X_test = X.toarray(), X_test.toarray()
        if self.binary:
            y, y_test = y % 2, y_test % 2
        if self.standardise:
            scaler = StandardScaler().fit(X)
            X, X_test = scaler.transform(X), scaler.transform(X_test)
            if self.estimator.endswith("SVR"):
                y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
        return X, y, X_test, y_test


def read_libsvm(folder, name, train_rows=None):
    """A set's own split, else its first `train_rows` rows, else a seeded 4/5 of them."""
    train, test = (Path(folder) / f"{name}.{part}.gz" for part in ("train", "test"))
    parts = load_svmlight_files([train, test] if test.exists() else [train])
    for X in parts[::2]:  # scikit-learn's SVMs refuse the 64-bit indices that its reader gives
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    if test.exists():
        return parts
    X, y = parts
    order = np.arange(len(y)) if train_rows else np.random.default_rng(0).permutation(len(y))
    fitted, held_out = np.split(order, [train_rows or len(y) * 4 // 5])
    return X[fitted], y[fitted], X[held_out], y[held_out]


def read_fashion(folder, part, rows):
    def read(name, header_bytes):
        path = Path(folder) / name
        with gzip.open(path if path.exists() else FASHION_FOLDER / name) as file:
            return np.frombuffer(file.read(), np.uint8, offset=header_bytes)

    pixels = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28 * 28)
    return pixels[:rows] / 255, read(f"{part}-labels-idx1-ubyte.gz", 8)[:rows].astype(int)


WORKLOADS = {
    "letter": Workload("letter", {"C": 16, "gamma": 4}),
    "usps": Workload("usps", {"C": 10, "gamma": 0.008}),
    "ijcnn1": Workload("ijcnn1", {"C": 32, "gamma": 2}, train_rows=35_000),
    "ijcnn1-large-c": Workload("ijcnn1", {"C": 1e4, "gamma": 0.5}, train_rows=35_000),
    "a9a": Workload("a9a", {"C": 1, "gamma": 0.05}),
    "w8a": Workload("w8a", {"C": 5, "gamma": 0.05}),
    "cod-rna": Workload("cod-rna", {"C": 10, "gamma": 0.125}),
    "skin": Workload("skin_nonskin", {"C": 10, "gamma": 1 / 3}, standardise=True),
    "fashion": Workload("fashion", {"C": 10, "gamma": 0.01}, train_rows=10_000),
    "fashion-binary": Workload("fashion", {"C": 10, "gamma": 0.01}, train_rows=20_000, binary=True),
    "polarity": Workload("polarity", {"C": 10, "gamma": 0.5}, sparse=True),
    "cod-rna-linear": Workload("cod-rna", {"C": 10, "kernel": "linear"}),
    "ijcnn1-nu": Workload("ijcnn1", {"nu": 0.1, "gamma": 2}, "NuSVC", train_rows=35_000),
    "cadata": Workload("cadata", {"C": 10, "gamma": 0.5, "epsilon": 0.1}, "SVR", standardise=True),
}
# No constant of the solver was chosen on these.
UNSEEN = {
    "pendigits": Workload("pendigits", {"C": 10, "gamma": 0.1}, standardise=True),
    "phishing": Workload("phishing", {"C": 10, "gamma": 0.05}),
    "mushrooms": Workload("mushrooms", {"C": 10, "gamma": 0.05}),
    "svmguide1": Workload("svmguide1", {"C": 2, "gamma": 0.5}, standardise=True),
    "madelon": Workload("madelon", {"C": 1, "gamma": 0.002}, standardise=True),
    "cpusmall": Workload("cpusmall", {"C": 10, "gamma": 0.1}, "SVR", standardise=True),
    "abalone": Workload("abalone", {"C": 10, "gamma": 0.1}, "NuSVR", standardise=True),
}
