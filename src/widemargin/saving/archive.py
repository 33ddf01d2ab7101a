"""widemargin's own model format: a ZIP archive of `model.json` and the `.npy` arrays it refers to.

`values.py` converts between objects and that JSON. docs/formats.md specifies the format.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from widemargin.core.arrays import Array
from widemargin.core.errors import ModelFileError
from widemargin.core.persistence import FORMAT_VERSION
from widemargin.core.resources import total_memory
from widemargin.saving.values import StateDecoder, StateEncoder

FORMAT_NAME = "widemargin"
ZIP_SIGNATURE = b"PK\3\4"
# These keep a damaged or hostile archive from exhausting the memory when it is unpacked.
MAX_JSON_BYTES, MAX_ARCHIVE_MEMORY_SHARE = 2**28, 0.5


def write_archive(model: Any, path: Path) -> None:
    encoder = StateEncoder()
    content = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "model": encoder.encode(model)}
    if not isinstance(content["model"], dict) or "class" not in content["model"]:
        raise ModelFileError(f"A {type(model).__name__} is not a model.")
    text = json.dumps(content, allow_nan=False)
    if len(text) > MAX_JSON_BYTES:
        raise ModelFileError(
            f"Cannot save a model with over {MAX_JSON_BYTES // 2**20} MB of names and words. "
            "Drop columns, or shorten their names."
        )
    with zipfile.ZipFile(path, "w") as archive:
        # ZipInfo's default date is fixed, so the same model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo("model.json"), text)
        for number, array in enumerate(encoder.arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                npy.write_array(file, array, version=(1, 0), allow_pickle=False)


def read_archive(file: IO[bytes]) -> Any:
    """Return the model in an archive. `load` puts the file's name in front of any error."""
    with zipfile.ZipFile(file) as archive:
        _check_unpacked_size(archive)
        content = json.loads(archive.read("model.json"))
        if (
            content["format"] != FORMAT_NAME
            or content["version"] < 1
            or "class" not in content["model"]
        ):
            raise ModelFileError("is not a widemargin model file.")
        if content["version"] > FORMAT_VERSION:
            raise ModelFileError(
                f"has format {content['version']:g}, and this widemargin reads up to "
                f"{FORMAT_VERSION}. Upgrade widemargin."
            )
        unread = set(archive.namelist())

        def read_array(number: int) -> Array:
            name = f"{number}.npy"
            unread.remove(name)  # reading an array many times would get around the size limit
            return _read_array(archive, name)

        return StateDecoder(read_array).decode(content["model"])


def _check_unpacked_size(archive: zipfile.ZipFile) -> None:
    n_bytes = sum(entry.file_size for entry in archive.infolist())
    max_bytes = MAX_ARCHIVE_MEMORY_SHARE * total_memory()
    if n_bytes > max_bytes or archive.getinfo("model.json").file_size > MAX_JSON_BYTES:
        raise ModelFileError(
            f"is too large: it unpacks to {n_bytes / 2**20:,.0f} MB. The limits are half of the "
            f"memory, and {MAX_JSON_BYTES // 2**20} MB of JSON."
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """Read a `.npy` entry, in C order and native byte order.

    NumPy would allocate whatever the header claims, so that is checked against the entry's size.
    """
    with archive.open(name) as file:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
        claimed = file.tell() + math.prod(shape) * dtype.itemsize
        if (
            dtype.kind not in "biufUSMm"
            or not dtype.itemsize
            or claimed != archive.getinfo(name).file_size
        ):
            raise ModelFileError(f"is damaged: {name} is not the array that it claims to be.")
        file.seek(0)
        array: Array = npy.read_array(file, allow_pickle=False)
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")
