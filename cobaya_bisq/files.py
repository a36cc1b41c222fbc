"""Writing files whole and only over our own, and telling whether one has changed."""

import hashlib
import os
import pkgutil
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np

from cobaya_bisq.errors import BisqError

# All that NumPy and zipfile raise on a file that is cut short or has had bytes changed.
UNREADABLE = (
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Prefix:
    """How the names of a set of files begin. As in Cobaya, "chains/run/" is a bare folder."""

    folder: Path
    stem: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> Self:
        folder, stem = os.path.split(text)
        return cls(Path(folder), "" if stem == "." else stem)

    @property
    def name(self) -> str:
        return self.stem or self.folder.resolve().name

    def __fspath__(self) -> str:
        return str(self.folder / self.stem) if self.stem else f"{self.folder}{os.sep}"

    __str__ = __fspath__

    def file(self, suffix: str) -> Path:
        return self.folder / (f"{self.stem}.{suffix}" if self.stem else suffix)

    def files(self, pattern: str) -> list[Path]:
        """Those that exist, and whose suffix matches a regular expression."""
        wanted = re.compile(re.escape(f"{self.stem}." if self.stem else "") + pattern)
        return sorted(path for path in self.folder.glob("*") if wanted.fullmatch(path.name))


def import_package(name: str) -> None:
    """Import every module of a package, so that a new file needs no entry in any list."""
    for module in pkgutil.iter_modules(import_module(name).__path__):
        import_module(f"{name}.{module.name}")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def claim(
    paths: Sequence[Path], kind: str, subjects: Sequence[tuple[Path | Prefix, str]], force: bool
) -> str:
    """A mark for files of this `kind` about `subjects`, each a path and a name within it.

    Any of `paths` that exists must hold the mark already. It stays the same if all move together.
    """
    folder = paths[0].resolve().parent
    names = sorted((os.path.relpath(Path(path).resolve(), folder), name) for path, name in subjects)
    mark = f"cobaya_bisq {kind} {hashlib.sha256(repr(names).encode()).hexdigest()[:16]}"
    for path in paths:
        if (
            not force
            and path.exists()
            and not (path.is_file() and mark.encode() in path.read_bytes())
        ):
            raise BisqError(
                f"{path} exists, and is not an earlier {kind} of the same input. Choose another "
                "name, or replace it with --force."
            )
    return mark


def blinded(tag: str) -> str:
    """What everything says that was made from data with this blinding."""
    return f"BLINDED: the distances of these data are shifted in secret ({tag})."


def stamped(figure: Any, blinding: str) -> Any:
    if blinding:
        style = {"color": "#D55E00", "alpha": 0.3, "size": 44, "rotation": 25, "weight": "bold"}
        figure.text(0.5, 0.5, "BLINDED", ha="center", va="center", in_layout=False, **style)
    return figure


def save_figure(figure: Any, path: Path, mark: str) -> None:
    with atomic_path(path) as scratch:
        has_metadata = path.suffix.lower() in (".pdf", ".png", ".svg", ".eps", ".ps")
        figure.savefig(scratch, dpi=130, metadata={"Creator": mark} if has_metadata else None)


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def with_checksums(files: Iterable[Path]) -> list[tuple[Path, str]]:
    return [(path, sha256(path)) for path in files]


def require_unchanged(files: Sequence[tuple[Path, str]], stored: Sequence[str] | None) -> None:
    """The files' checksums must be those that a chain has `stored`, if it has."""
    if stored and list(stored) != [checksum for _, checksum in files]:
        changed = [str(path) for path, checksum in files if checksum not in stored]
        raise BisqError(
            f"{', '.join(changed) or 'The list of input files'} has changed since this chain was "
            "made. Restore it, or start a new chain from your own YAML file."
        )


def load_arrays(path: Path, most_bytes: int = 2**30) -> dict[str, Any]:
    """Every array of an .npz file, with the checksums verified and the file closed."""
    with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > most_bytes:
            raise ValueError(
                f"it unpacks to {size >> 20:,} MiB, over the limit of {most_bytes >> 20:,}"
            )
        if name := archive.testzip():
            raise ValueError(f"the checksum of {name} is wrong")
        with np.lib.npyio.NpzFile(stream) as arrays:
            return dict(arrays)
