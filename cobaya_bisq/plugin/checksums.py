"""Keeping a chain tied to the files from which it was made."""

from collections.abc import Sequence
from pathlib import Path

from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import sha256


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
