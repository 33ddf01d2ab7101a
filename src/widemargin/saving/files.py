"""`save` and `load`, which choose among the formats of model files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin.core.atomic import atomic_output
from widemargin.core.errors import ModelFileError
from widemargin.core.public import public
from widemargin.core.requirements import naming_missing_packages
from widemargin.core.streams import ByteStream, PathLike, TextStream, text_output
from widemargin.core.text import printable
from widemargin.saving.archive import ZIP_SIGNATURE, read_archive, write_archive
from widemargin.saving.liblinear import is_liblinear_model, read_liblinear_model
from widemargin.saving.libsvm import is_libsvm_model, libsvm_lines, read_libsvm_model


@public
def save(model: Any, path: PathLike, *, format: str = "widemargin") -> None:
    """Write a fitted model. If writing fails, any earlier file stays as it was.

    "widemargin" is an archive of JSON and arrays, for any of our estimators, a `TableModel`, a
    `SearchCV`, and scikit-learn's usual holders and steps. "libsvm" is what `svm-predict`
    reads, for the five kernel SVMs. "onnx" is for onnxruntime and the like, includes the
    preprocessing, and cannot be loaded again. What a format cannot hold raises a `ModelFileError`.
    """
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    if format == "libsvm":
        with text_output(path) as file:
            file.writelines(libsvm_lines(model))
    elif format == "widemargin":
        with atomic_output(path) as temporary:
            write_archive(model, temporary)
    elif format == "onnx":
        from widemargin.interop.onnx_export import onnx_bytes

        with atomic_output(path) as temporary:
            temporary.write_bytes(onnx_bytes(model))
    else:
        raise ValueError(f'format must be "widemargin", "libsvm" or "onnx", and is {format!r}.')


@public
def load(path: PathLike, *, n_features: int | None = None, first_index: int | None = None) -> Any:
    """Read a model in our format, LIBSVM's or LIBLINEAR's. No code in the file is run.

    LIBSVM's format does not say how many features there are. Pass `n_features` if the last ones may
    be zero in every support vector. Likewise, pass `first_index=0` if column 0 of your arrays is
    index 0 of the file. By default that is so only if a support vector has that index.
    """
    if first_index not in (None, 0, 1):
        raise ValueError("first_index must be 0 or 1.")
    with ByteStream(path) as content, naming_the_file(content.name):
        if content.head.startswith(ZIP_SIGNATURE):
            return _require_fitted(read_archive(content.seekable_file()))
        if is_libsvm_model(content.head):
            return read_libsvm_model(TextStream(content, "utf-8"), n_features, first_index)
        if not is_liblinear_model(content.head):
            raise ModelFileError("is not a widemargin, LIBSVM or LIBLINEAR model file.")
        if first_index == 0:
            raise ModelFileError("is LIBLINEAR's, whose indices start at 1.")
        return read_liblinear_model(TextStream(content, "utf-8"), n_features)


@contextmanager
def naming_the_file(name: str) -> Iterator[None]:
    """Turn whatever goes wrong while a model is read into one error that names the file.

    The readers' own messages continue a sentence that starts with the name.
    """
    try:
        with (
            warnings.catch_warnings(action="error", category=RuntimeWarning),
            naming_missing_packages(f"The model in {name}"),
        ):
            yield
    except ImportError:  # the installation is at fault, and not the file
        raise
    except ModelFileError as error:
        raise ModelFileError(f"{name} {error}") from None
    except Exception as error:  # damaged content can raise anything in any library
        cause = printable(f"{type(error).__name__}: {error}")[:300]
        raise ModelFileError(f"{name} is damaged, or is not a model file ({cause}).") from None


def _require_fitted(model: Any) -> Any:
    is_table_model = type(model).__name__ == "TableModel"
    check_is_fitted(model.estimator if is_table_model else model)
    return model


def is_model_file(path: PathLike) -> bool:
    """Tell a model file from a data file, such as an xlsx workbook, which is also a ZIP file."""
    if not Path(path).is_file():
        return False
    with ByteStream(path) as content:
        head = content.head
    is_archive = head.startswith(ZIP_SIGNATURE) and b"model.json" in head[:64]
    return is_archive or is_libsvm_model(head) or is_liblinear_model(head)


def default_format(source: PathLike, output: PathLike) -> str:
    """What to convert a model to: ONNX by that suffix, ours to LIBSVM's, and others to ours."""
    if Path(output).suffix.lower() == ".onnx":
        return "onnx"
    with ByteStream(source) as content:
        return "libsvm" if content.head.startswith(ZIP_SIGNATURE) else "widemargin"
