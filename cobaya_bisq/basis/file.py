"""The container of a basis: a NumPy archive with a JSON header, or a plain table of functions."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE, atomic_path, load_arrays

FORMAT = "cobaya_bisq basis"
VERSION = 2
_MOST_BYTES = 2**26
UNITS = {"r": "Mpc/h", "k": "h/Mpc", "power": "(Mpc/h)^3"}


def damaged(path: Path, cause: object) -> BisqError:
    return BisqError(
        f"{path} is damaged, or is not a basis file ({cause}). "
        "Restore it from a copy, or make it again with `bisq train`."
    )


def check_name(path: Path) -> None:
    if path.suffix != ".npz":
        raise BisqError(f"{path}: the name of a basis file must end in .npz.")


def write(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    check_name(path)
    text = json.dumps({"format": FORMAT, "version": VERSION, "units": UNITS, **header})
    with atomic_path(path) as scratch:
        np.savez(scratch, allow_pickle=False, header=np.array(text.encode()), **arrays)


def read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays. A plain table has an empty header."""
    if path.suffix != ".npz":
        return {}, _read_table(path)
    try:
        arrays = load_arrays(path, _MOST_BYTES)
        header = json.loads(arrays.pop("header").item())
        newer = header["version"] > VERSION
    except UNREADABLE as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error
    if newer:
        raise BisqError(
            f"{path} has version {header['version']} of the basis format, which is newer than "
            f"version {VERSION} that this cobaya_bisq reads. Run: pip install -U cobaya_bisq"
        )
    if header.get("format") != FORMAT or header.get("units") != UNITS:
        raise damaged(path, "its header names another format or other units")
    for name, array in arrays.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise damaged(path, f"{name} does not hold finite numbers")
    if header["version"] == 1 and "prior" in header:
        header["prior"] = {"width": 3.0, "arrays": []}
    return header, arrays


def _read_table(path: Path) -> dict[str, Array]:
    """r and the functions, from a text file with r in its first column."""
    try:
        with warnings.catch_warnings(action="error"):  # an empty file is only a warning
            columns = np.loadtxt(path, ndmin=2).T
    except (UserWarning, ValueError) as error:
        raise BisqError(
            f"{path} is not a table of functions ({error}). Give a basis file ending in .npz, or "
            "a text file with r in Mpc/h in its first column and a function in each other column."
        ) from error
    return {"r": columns[0], "functions": columns[1:]}
