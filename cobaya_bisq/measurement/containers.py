"""Opening a source, whatever its file is called: a table, an array, named arrays or HDF5."""

import io
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.sources import MAX_FILE_BYTES, files_of
from cobaya_bisq.measurement.table import Table
from cobaya_bisq.measurement.text import read_text

_FORMATS = {b"\x89HDF": "hdf5", b"\x93NUM": "npy", b"PK\x03\x04": "npz"}
_DAMAGE = (ValueError, EOFError, OSError, MemoryError, SyntaxError, TokenError, RuntimeError)


@dataclass(frozen=True)
class Hdf5:
    path: Path


@dataclass(frozen=True)
class Bare:
    """An array without names."""

    name: str
    values: Array


@dataclass(frozen=True)
class Bundle:
    """Named arrays, each loaded only if it is asked for."""

    name: str
    loaders: Mapping[str, Callable[[], Any]]

    def __getitem__(self, key: str) -> Array:
        return numbers(self.loaders[key](), f"{self.name}: {key}")


Container = Table | Bare | Bundle | Hdf5


def open_source(source: Any, option: str, max_rows: int) -> Container:
    """`source` is the Path of a file, or what was given from Python for `option`."""
    if isinstance(source, Container):
        return source
    if not isinstance(source, Path):
        return _from_python(source, f"`{option}`")
    match format_of(source):
        case "hdf5":
            return Hdf5(source)
        case "npy":
            return _from_python(_load(source, None), str(source))
        case "npz":
            return _open_npz(source)
    return read_text(source, max_rows)


def format_of(source: Any) -> str | None:
    """The format of a source that is one file, by its first bytes."""
    if len(files := files_of(source)) != 1:
        return None
    path = files[0]
    try:
        with path.open("rb") as stream:
            return _FORMATS.get(stream.read(4), "text")
    except OSError as error:
        raise BisqError(f"{path} cannot be read: {error.strerror}. Check the file.") from None


def numbers(source: Any, name: str) -> Array:
    try:
        array = np.ma.asarray(source) if np.ma.isMaskedArray(source) else np.asarray(source)
        if array.dtype.kind == "c" and np.any(array.imag):
            raise ValueError("they are complex")
        values = np.ma.filled(array.real.astype(float), np.nan)
    except (TypeError, ValueError) as error:
        raise BisqError(f"{name} must be a path or a regular array of numbers: {error}.") from None
    if not values.size:
        raise BisqError(f"{name} is empty. Give the numbers.")
    return values


def _from_python(source: Any, name: str) -> Bare | Bundle:
    """Mappings, data frames and structured arrays have names."""
    keys = getattr(getattr(source, "dtype", None), "names", None) or getattr(source, "columns", ())
    keys = list(source if isinstance(source, Mapping) else keys)
    if not any(isinstance(key, str) for key in keys):
        return Bare(name, numbers(source, name))
    labels = {f"xi{key}" if isinstance(key, int) else str(key): key for key in keys}
    return Bundle(name, {label: partial(source.__getitem__, key) for label, key in labels.items()})


def _open_npz(path: Path) -> Bundle:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.namelist() if member.endswith(".npy")]
    except (zipfile.BadZipFile, *_DAMAGE) as error:
        raise _damaged(path, error) from None
    if not members:
        raise BisqError(f"{path} is a spreadsheet or an archive. Export its table as CSV text.")
    return Bundle(str(path), {member[:-4]: partial(_load, path, member) for member in members})


def _load(path: Path, member: str | None) -> Any:
    try:
        if member is None:
            return np.load(path, allow_pickle=False)
        with zipfile.ZipFile(path) as archive:
            if (size := archive.getinfo(member).file_size) <= MAX_FILE_BYTES:
                # Reading the member to its end is what verifies its checksum.
                return np.load(io.BytesIO(archive.read(member)), allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, *_DAMAGE) as error:
        if "allow_pickle" not in str(error):
            raise _damaged(path, error) from None
        raise BisqError(
            f"{path} holds pickled Python objects, which can run code and are never loaded. Save "
            "plain arrays with numpy.savez or, from pycorr, multipoles with save_txt."
        ) from None
    raise BisqError(
        f"{path}: {member} unpacks to {size / 2**30:.1f} GiB, which is over the limit of "
        f"{MAX_FILE_BYTES / 2**30:g} GiB. Save only the bins that you fit."
    )


def _damaged(path: Path, error: Exception) -> BisqError:
    return BisqError(f"{path} is cut off or damaged ({error}). Copy or save it again.")
