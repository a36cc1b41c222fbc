"""Writing files whole and only over our own, and telling whether one has changed."""

import hashlib
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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


def claim(
    paths: Sequence[Path], kind: str, subjects: Sequence[tuple[Path, str]], force: bool
) -> str:
    """A mark for files of this `kind` about `subjects`, each a path and a name within it.

    Any of `paths` that exists must hold the mark already. It stays the same if all move together.
    """
    folder = paths[0].resolve().parent
    names = sorted((os.path.relpath(path.resolve(), folder), name) for path, name in subjects)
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


def save_figure(figure: Any, path: Path, mark: str) -> None:
    with atomic_path(path) as scratch:
        has_metadata = path.suffix.lower() in (".pdf", ".png", ".svg", ".eps", ".ps")
        figure.savefig(scratch, dpi=130, metadata={"Creator": mark} if has_metadata else None)


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def verified(files: Sequence[Path], stored: Sequence[str] | None) -> list[str]:
    """The checksums of the files, which must be those that a chain has `stored`, if it has."""
    for path in files:
        if not path.is_file():
            raise BisqError(f"{path}, which this chain was made from, is missing. Put it back.")
    current = [sha256(path) for path in files]
    if stored and list(stored) != current:
        changed = [str(path) for path, new in zip(files, current, strict=True) if new not in stored]
        raise BisqError(
            f"{', '.join(changed) or 'The list of input files'} has changed since this chain was "
            "made. Restore it, or start a new chain from your own YAML file."
        )
    return current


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
