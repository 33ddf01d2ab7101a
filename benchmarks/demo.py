"""The same fits by widemargin and scikit-learn, in under a minute: `python -m benchmarks.demo`."""

from sklearn import svm
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

import widemargin
from benchmarks.timing import best_time

DATA = {
    "handwritten digit": lambda: load_digits(return_X_y=True),
    "synthetic": lambda: make_classification(16_000, n_informative=10, random_state=0),
}


def compare(name, X, y):
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    print(f"\nSVC on {len(X_train):,} rows of {name} data, best of three fits:")
    ours, model = best_time(lambda: widemargin.SVC().fit(X_train, y_train))
    theirs, peer = best_time(lambda: svm.SVC().fit(X_train, y_train))
    for library, seconds, fitted in (("widemargin", ours, model), ("scikit-learn", theirs, peer)):
        print(
            f"  {library:<13}{1e3 * seconds:8.1f} ms, accuracy {fitted.score(X_test, y_test):.4f}"
        )
    print(f"  {theirs / ours:.1f} times as fast; the fit's status is {model.certificate_.status}.")


if __name__ == "__main__":
    for name, load in DATA.items():
        compare(name, *load())
