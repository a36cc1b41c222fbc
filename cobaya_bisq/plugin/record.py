"""Keeping a chain tied to the files and settings from which it was made."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cobaya_bisq.files import verified


class Record:
    """What a theory notes about its run in `stored`, which Cobaya writes to the updated YAML.

    `post` builds only the likelihoods that it adds, so the theory answers for the others.
    """

    def __init__(self, stored: dict[str, Any]) -> None:
        self._stored = stored
        verified([Path(file) for file in stored.get("files") or []], stored.get("checksums"))

    @property
    def is_from_a_chain(self) -> bool:
        return "settings" in self._stored

    def note(self, fingerprints: Sequence[str], files: Sequence[Path]) -> None:
        self._stored["settings"] = sorted(fingerprints)
        self._stored["files"] = [str(path) for path in files]
        self._stored["checksums"] = verified(files, None)

    def has_settings(self, fingerprints: Sequence[str]) -> bool:
        return sorted(fingerprints) == self._stored["settings"]
