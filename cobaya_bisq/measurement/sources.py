"""From what a user gives, to files, and on to a table or an lsstypes tree."""

import glob
import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from gzip import GzipFile
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.lsstypes import Tree
from cobaya_bisq.measurement.names import COORDINATES, angular_name, role_of
from cobaya_bisq.measurement.points import MAX_POINTS
from cobaya_bisq.measurement.text import Table, as_numbers, read_text, refusing_damage

MAX_FILE_BYTES = 2**30
BOX = "box"  # as a `window`, this is no path


def is_paths(source: Any) -> bool:
    """Whether `source` is a path, or a list or mapping of paths, and not arrays."""
    if isinstance(source, Mapping):
        return bool(source) and all(item is None or is_paths(item) for item in source.values())
    items = source if isinstance(source, list | tuple) else [source]
    return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)


def is_keyed(source: Any) -> bool:
    """Whether it maps samples or observables to sources, and not names to the arrays of one."""
    if not isinstance(source, Mapping) or not source:
        return False
    names = [name for key in source for name in (str(key), angular_name(str(key))[0])]
    return is_paths(source) or not any(role_of(name).kind in COORDINATES for name in names)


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


def items_of(source: Any) -> list[Any]:
    """Its files, or the entries of a list of tables whose columns have names. Else it has none."""
    entries = source if isinstance(source, list | tuple) else ()
    has_names = bool(entries) and all(any(isinstance(k, str) for k in _keys(e)) for e in entries)
    return [*entries] if has_names else files_of(source)


def input_files(*sources: Any) -> list[Path]:
    """Every file that a read of these opens."""
    files = []
    for source in sources:
        files += input_files(*source.values()) if isinstance(source, Mapping) else []
        for path in files_of(source):
            files += sorted(path.rglob("*.txt")) if path.is_dir() else [path]
    return list(dict.fromkeys(files))


def is_box(source: Any, option: str | None = "window") -> bool:
    return option == "window" and isinstance(source, str) and source == BOX


def without_boxes(window: Any) -> Any:
    if isinstance(window, Mapping):
        return {name: without_boxes(value) for name, value in window.items()}
    return None if is_box(window) else window


def absolute(source: Any, option: str | None = None) -> Any:
    """The same source of this `option`, with its paths as absolute strings."""
    if isinstance(source, Mapping):
        return {name: absolute(value, option) for name, value in source.items()}
    if not is_paths(source) or is_box(source, option):
        return source
    if isinstance(source, list | tuple):
        return [absolute(item) for item in source]
    path = Path(source).expanduser()
    is_pattern = not path.exists() and glob.escape(str(path)) != str(path)
    return str(Path(glob.escape(str(Path.cwd()))) / path if is_pattern else path.absolute())


def _expand(path: Path) -> list[Path]:
    def is_one(path: Path) -> bool:
        return path.is_file() or (path / "name.txt").is_file()

    if is_one(path):
        return [path]
    pattern = f"{glob.escape(str(path))}/*" if path.is_dir() else str(path)
    names = glob.glob(pattern)  # noqa: PTH207 (may be absolute)
    if not names and path.suffix == ".txt":  # lsstypes writes x.txt as the folder x
        names = [str(Path(name).parent) for name in glob.glob(f"{pattern[:-4]}/name.txt")]  # noqa: PTH207
    # mock9 comes before mock10.
    names.sort(key=lambda name: [x.zfill(20 * x.isdigit()) for x in re.split(r"(\d+)", name)])
    if files := list(filter(is_one, map(Path, names))):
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


def opened(source: Any, option: str, most_rows: int = MAX_POINTS**2) -> Table | Tree:
    """One Path, by its first bytes, or what was given from Python."""
    if isinstance(source, Table | Tree):
        return source
    if not isinstance(source, Path):
        return _from_python(source, f"`{option}`")
    if source.is_dir():
        return Tree(str(source))
    with refusing_damage(name := str(source)), source.open("rb", buffering=0) as stream:
        if (signature := stream.read(4)) == b"\x89HDF":
            return Tree(name)
        stream.seek(0)
        is_packed = signature.startswith(b"\x1f\x8b")
        content = GzipFile(fileobj=stream).read(MAX_FILE_BYTES + 1) if is_packed else stream.read()
        _require_small(source, len(content))
        if content.startswith(b"\x93NUM"):
            return _from_python(np.load(io.BytesIO(content)), name)
        if content.startswith(b"PK\x03\x04"):
            return _from_archive(zipfile.ZipFile(io.BytesIO(content)), source)
    return read_text(content, name, most_rows)


def open_all(items: Iterable[Any], option: str) -> Iterator[Table | Tree]:
    """Measurements or mocks, one after another."""
    return (opened(item, option, MAX_POINTS) for item in items)


def read_table(path: Path, option: str, most_rows: int = MAX_POINTS) -> Table:
    """A plain table, for the `option` that names it."""
    files = files_of(path)
    table = opened(files[0], option, most_rows) if len(files) == 1 else None
    if not isinstance(table, Table) or table.numbers.ndim != 2:
        raise BisqError(f"`{option}` must be one table, as text, and {path} is not.")
    if len(table.numbers) > most_rows:
        raise BisqError(f"{path} has over {most_rows:,} rows, the limit of `{option}`. Thin it.")
    return table


def _from_archive(archive: zipfile.ZipFile, path: Path) -> Table:
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise BisqError(f"{path} is a spreadsheet or an archive. Export its table as CSV text.")

    def load(index: int) -> Any:
        _require_small(path, members[index].file_size)
        with refusing_damage(str(path)):
            return np.load(io.BytesIO(archive.read(members[index])))

    return Table(str(path), names=[member.filename[:-4] for member in members], load=load)


def _keys(source: Any) -> list[Any]:
    """Mappings, data frames and structured arrays have names."""
    keys = getattr(getattr(source, "dtype", None), "names", None) or getattr(source, "columns", ())
    return list(source if isinstance(source, Mapping) else keys)


def _from_python(source: Any, name: str) -> Table:
    keys = _keys(source)
    if not any(isinstance(key, str) for key in keys):
        return Table(name, as_numbers(source, name))
    names = [f"value{key}" if isinstance(key, int) else str(key) for key in keys]
    return Table(name, names=names, load=lambda index: source[keys[index]])
