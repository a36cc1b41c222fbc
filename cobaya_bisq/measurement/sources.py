"""From what a user gives as `data` or `covariance` to the files behind it."""

import glob
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from cobaya_bisq.errors import BisqError

MAX_FILE_BYTES = 2**30


def is_paths(source: Any) -> bool:
    """Whether `source` is a path or a list of paths, and not arrays."""
    items = source if isinstance(source, list | tuple) else [source]
    return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)


def files_of(source: Any) -> list[Path]:
    """The files of a path, pattern, folder or list of them. Arrays have none."""
    if not is_paths(source):
        return []
    items = source if isinstance(source, list | tuple) else [source]
    files = [path for item in items for path in _expand(Path(item).expanduser())]
    seen = set()
    for path in files:
        status = path.stat()
        if status.st_size > MAX_FILE_BYTES:
            raise BisqError(
                f"{path}: {status.st_size / 2**30:.1f} GiB is over the limit of "
                f"{MAX_FILE_BYTES / 2**30:g} GiB a file. Save only the bins that you fit."
            )
        if (status.st_dev, status.st_ino) in seen:
            raise BisqError(f"{path} is listed twice. List each file once.")
        seen.add((status.st_dev, status.st_ino))
    return files


def input_files(data: Any, covariance: Any = None) -> list[Path]:
    """Every file that a read opens. Either may be a mapping of samples, as in a joint read."""
    sources = [
        source
        for given in (data, covariance)
        for source in (given.values() if isinstance(given, Mapping) else [given])
    ]
    return list(dict.fromkeys(path for source in sources for path in files_of(source)))


def absolute(source: Any) -> Any:
    """The same `data` or `covariance`, with its paths as absolute strings."""
    if isinstance(source, Mapping):
        return {name: absolute(value) for name, value in source.items()}
    if not is_paths(source):
        return source
    if isinstance(source, list | tuple):
        return [absolute(item) for item in source]
    path = Path(source).expanduser()
    if _is_pattern(path):
        return str(Path(glob.escape(str(Path.cwd()))) / path)
    return str(path.absolute())


def _is_pattern(path: Path) -> bool:
    return not path.exists() and glob.escape(str(path)) != str(path)


def _expand(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [child for child in path.iterdir() if not child.name.startswith(".")]
    else:
        found = [Path(match) for match in glob.glob(str(path))]  # noqa: PTH207 (may be absolute)
    if files := sorted((child for child in found if child.is_file()), key=_natural_order):
        return files
    if path.is_dir():
        raise BisqError(f"{path}: the folder holds no files. Check the path.")
    beside = [child.name for child in path.parent.iterdir()] if path.parent.is_dir() else []
    guess = "".join(f" Did you mean {name}?" for name in get_close_matches(path.name, beside, n=1))
    where = "" if path.is_absolute() else f" (relative paths start from {Path.cwd()})"
    raise BisqError(f"{path}: no such file. Check the path{where}.{guess}")


def _natural_order(path: Path) -> list[str]:
    """Puts mock_2 before mock_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
