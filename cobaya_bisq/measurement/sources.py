"""From what a user gives, to files, and on to a table, named arrays or an lsstypes tree."""

import glob
import gzip
import io
import os
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE
from cobaya_bisq.measurement.names import COORDINATES, role_of
from cobaya_bisq.measurement.points import MAX_POINTS
from cobaya_bisq.measurement.text import Table, read_text

MAX_FILE_BYTES = 2**30


@dataclass(frozen=True)
class Arrays:
    """Named arrays or columns, each loaded only if it is asked for."""

    name: str
    labels: Sequence[str]
    load: Callable[[int], Any]

    def __getitem__(self, index: int) -> Array:
        return numbers(self.load(index), f"{self.name}: {self.labels[index]}")


def is_paths(source: Any) -> bool:
    """Whether `source` is a path, or a list or mapping of paths, and not arrays."""
    if isinstance(source, Mapping):
        return bool(source) and all(own is None or is_paths(own) for own in source.values())
    items = source if isinstance(source, list | tuple) else [source]
    return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)


def is_keyed(source: Any) -> bool:
    """Whether it maps samples or observables to sources, and not names to the arrays of one."""
    if not isinstance(source, Mapping) or not source:
        return False
    return is_paths(source) or not any(role_of(str(key)).kind in COORDINATES for key in source)


def files_of(source: Any) -> list[Path]:
    """Those of a path, pattern, folder or list. lsstypes' text form, a folder, counts as one."""
    if isinstance(source, Mapping) or not is_paths(source):
        return []
    items = source if isinstance(source, list | tuple) else [source]
    files, seen = [path for item in items for path in _expand(Path(item).expanduser())], set()
    for path in files:
        _require_small(path, (status := path.stat()).st_size)
        if (status.st_dev, status.st_ino) in seen:
            raise BisqError(f"{path} is listed twice. List each file once.")
        seen.add((status.st_dev, status.st_ino))
    return files


def input_files(*sources: Any) -> list[Path]:
    """Every file that a read of these opens."""
    found = []
    for source in sources:
        found += input_files(*source.values()) if isinstance(source, Mapping) else []
        for path in files_of(source):
            found += sorted(path.rglob("*.txt")) if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def absolute(source: Any) -> Any:
    """The same source, with its paths as absolute strings."""
    if isinstance(source, Mapping):
        return {name: absolute(value) for name, value in source.items()}
    if not is_paths(source):
        return source
    if isinstance(source, list | tuple):
        return [absolute(item) for item in source]
    path = Path(source).expanduser()
    is_pattern = not path.exists() and glob.escape(str(path)) != str(path)
    return str(Path(glob.escape(str(Path.cwd()))) / path if is_pattern else path.absolute())


def _expand(path: Path) -> list[Path]:
    def is_one(path: Path) -> bool:
        return path.is_file() or (path / "name.txt").is_file()

    def natural_order(path: Path) -> list[str]:
        return [
            part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))
        ]

    if is_one(path):
        return [path]
    pattern = f"{glob.escape(str(path))}/*" if path.is_dir() else str(path)
    found = filter(is_one, map(Path, glob.glob(pattern)))  # noqa: PTH207 (may be absolute)
    if files := sorted(found, key=natural_order):
        return files
    if path.is_dir():
        raise BisqError(f"{path}: the folder holds no files. Check the path.")
    beside = [child.name for child in path.parent.iterdir()] if path.parent.is_dir() else []
    guess = "".join(f" Did you mean {name}?" for name in get_close_matches(path.name, beside, n=1))
    where = "" if path.is_absolute() else f" (relative paths start from {Path.cwd()})"
    raise BisqError(f"{path}: no such file. Check the path{where}.{guess}")


def _require_small(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BisqError(
            f"{path} holds or unpacks to over the limit of {MAX_FILE_BYTES / 2**30:g} GiB a file. "
            "Save only the bins that you fit."
        )


def opened(source: Any, option: str, most_rows: int = MAX_POINTS**2) -> Table | Arrays | Path:
    """One Path, by its first bytes, or what was given from Python. lsstypes' stay Paths."""
    if isinstance(source, Table | Arrays):
        return source
    if not isinstance(source, Path):
        return _from_python(source, f"`{option}`")
    if is_lsstypes(source):
        return source
    content = _load(source, partial(_unpacked, source))
    _require_small(source, len(content))
    if content.startswith(b"\x93NUM"):
        return _from_python(_load(source, lambda: np.load(io.BytesIO(content))), str(source))
    if not content.startswith(b"PK\x03\x04"):
        return read_text(content, str(source), most_rows)
    archive = _load(source, lambda: zipfile.ZipFile(io.BytesIO(content)))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise BisqError(f"{source} is a spreadsheet or an archive. Export its table as CSV text.")

    def member(index: int) -> Any:
        _require_small(source, members[index].file_size)
        return _load(source, lambda: np.load(io.BytesIO(archive.read(members[index]))))

    return Arrays(str(source), [member.filename[:-4] for member in members], member)


def read_table(path: Path, option: str, most_rows: int = MAX_POINTS) -> Table:
    """A plain table, for the `option` that names it."""
    files = files_of(path)
    table = opened(files[0], option, most_rows=most_rows) if len(files) == 1 else None
    if not isinstance(table, Table) or table.numbers.ndim != 2:
        raise BisqError(f"`{option}` must be one table, as text, and {path} is not.")
    if len(table.numbers) > most_rows:
        raise BisqError(f"{path} has over {most_rows:,} rows, the limit of `{option}`. Thin it.")
    return table


def is_lsstypes(path: Path) -> bool:
    return path.is_dir() or _load(path, partial(_first_bytes, path)) == b"\x89HDF"


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(4)


def _unpacked(path: Path) -> bytes:
    if not _first_bytes(path).startswith(b"\x1f\x8b"):
        return path.read_bytes()
    with gzip.open(path) as stream:
        return stream.read(MAX_FILE_BYTES + 1)


def _load(path: Path, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except PermissionError as error:
        raise BisqError(f"{path} cannot be read: {error.strerror}. Check the file.") from None
    except (*UNREADABLE, MemoryError, SyntaxError, TokenError) as error:
        if "allow_pickle" not in str(error):
            raise BisqError(f"{path} is cut off or damaged ({error}). Copy it again.") from None
        raise BisqError(
            f"{path} holds pickled Python objects, which can run code and are never loaded. Save "
            "plain arrays with numpy.savez or, from pycorr or pypower, multipoles with save_txt."
        ) from None


def numbers(source: Any, name: str) -> Array:
    try:
        array = np.ma.asarray(source) if np.ma.isMaskedArray(source) else np.asarray(source)
        # An estimator leaves a small imaginary part in even multipoles, and all of an odd one.
        values = np.ma.filled(array.real.astype(float), np.nan)
    except (TypeError, ValueError) as error:
        raise BisqError(f"{name} must be a path or a regular array of numbers: {error}.") from None
    if not values.size:
        raise BisqError(f"{name} is empty. Give the numbers.")
    return values


def _from_python(source: Any, name: str) -> Table | Arrays:
    """Mappings, data frames and structured arrays have names."""
    keys = getattr(getattr(source, "dtype", None), "names", None) or getattr(source, "columns", ())
    keys = list(source if isinstance(source, Mapping) else keys)
    if not any(isinstance(key, str) for key in keys):
        return Table(name, numbers(source, name))
    labels = [f"value{key}" if isinstance(key, int) else str(key) for key in keys]
    return Arrays(name, labels, lambda index: source[keys[index]])
