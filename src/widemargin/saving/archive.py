"""The archive: a ZIP file with `model.json` and the arrays that it refers to, as `.npy` files."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from widemargin.core.arrays import Array
from widemargin.core.errors import ModelFileError
from widemargin.core.resources import total_memory
from widemargin.saving.values import StateDecoder, StateEncoder

NAME, VERSION = "widemargin", 1
LARGEST_JSON = 2**28
# The unpacked content may take this share of the memory.
MEMORY_SHARE = 0.5


def write_archive(model: Any, path: Path) -> None:
    encoder = StateEncoder()
    content = {"format": NAME, "version": VERSION, "model": encoder.encode(model)}
    if not isinstance(content["model"], dict) or "class" not in content["model"]:
        raise ModelFileError(f"A {type(model).__name__} is not a model.")
    with zipfile.ZipFile(path, "w") as archive:
        # A fixed date makes the same model the same bytes.
        archive.writestr(
            zipfile.ZipInfo("model.json"), json.dumps(content, indent=1, allow_nan=False)
        )
        for number, array in enumerate(encoder.arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
                npy.write_array(file, array, version=(1, 0), allow_pickle=False)


def read_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        size, limit = (
            sum(entry.file_size for entry in archive.infolist()),
            MEMORY_SHARE * total_memory(),
        )
        if size > limit or archive.getinfo("model.json").file_size > LARGEST_JSON:
            raise ModelFileError(
                f"is too large: it unpacks to {size / 2**20:,.0f} MB. The limits are half of the "
                f"memory, and {LARGEST_JSON // 2**20} MB of JSON."
            )
        content = json.loads(archive.read("model.json"))
        if content["format"] != NAME or content["version"] < 1 or "class" not in content["model"]:
            raise ModelFileError("is not a widemargin model file.")
        if content["version"] > VERSION:
            raise ModelFileError(
                f"has format {content['version']:g}, and this widemargin reads up to {VERSION}. "
                "Upgrade widemargin."
            )
        unread = set(archive.namelist())

        def read_array(number: int) -> Array:
            unread.remove(name := f"{number}.npy")  # each once, or the limit would not hold
            return _read_array(archive, name)

        return StateDecoder(read_array).decode(content["model"])


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """NumPy would allocate whatever the header claims, so that is checked first."""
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
