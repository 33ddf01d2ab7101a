"""Train on scikit-learn's handwritten digits, beside scikit-learn's own SVC."""

import time

from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import widemargin

X, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, digits % 2, random_state=0)
print(f"Odd against even digits: {len(y)} rows to train on, {len(y_test)} to test.")

widemargin.SVC(C=10).fit(X, y)  # the first fit ever compiles, and the first in a process loads
for name, library in (("scikit-learn", svm), ("widemargin", widemargin)):
    start = time.perf_counter()
    model = library.SVC(C=10).fit(X, y)
    milliseconds = 1000 * (time.perf_counter() - start)
    print(f"{name:>12}: accuracy {model.score(X_test, y_test):.4f}, fit in {milliseconds:.1f} ms")

print(f"\nCertificate: {model.certificate_}")
print(f"Recomputed:  {widemargin.verify(model, X, y)}")
print(widemargin.margins(model, X, y))
