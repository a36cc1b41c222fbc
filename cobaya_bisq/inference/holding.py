"""Which data a term holds, so that none count twice. An export carries this record along."""

import json
import math
import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cobaya_bisq.errors import BisqError

MADE_FROM = "Made from: "
INDEPENDENT = "your word that these data share no galaxies with others at the same redshift"
_EXPORTED_MARKS = 32


class Holding(NamedTuple):
    """One sample, or the distances at one redshift.

    `marks` stand for its values, and `bin` is the survey and the range of redshifts of a public
    file. It `is_independent` of all other samples on the user's word. Holdings have one label of
    `covariance` if a matrix gives their correlation, and one of `halves` if they are parts of the
    sky. `significance` is that of its feature, if that is no detection.
    """

    name: str
    z: float | None
    marks: frozenset[int]
    bin: tuple[str, float, float] | None = None
    is_independent: bool = False
    significance: float | None = None
    covariance: object = None
    halves: object = None


def marks_of(values: Iterable[float], salt: str = "") -> frozenset[int]:
    """They survive being saved with fewer digits, down to seven."""
    return frozenset(zlib.crc32(v.tobytes() + salt.encode()) for v in np.float32([*values]))  # type: ignore[attr-defined,arg-type]


def as_comment(holdings: Iterable[Holding]) -> str:
    """One line of a file."""
    records = [
        holding._asdict() | {"marks": sorted(holding.marks)[:_EXPORTED_MARKS]}
        for holding in holdings
    ]
    kept = Holding._fields[: Holding._fields.index("covariance")]
    return MADE_FROM + json.dumps([{key: record[key] for key in kept} for record in records])


def in_comments(comments: str, where: object) -> list[Holding]:
    """Those that `as_comment` wrote."""
    lines = re.findall(rf"(?m)^[#\s]*{MADE_FROM}(\[.*\])[\s,;]*$", comments)
    try:
        return [
            Holding(**r | {"marks": frozenset(r["marks"]), "z": math.fabs(r["z"])})
            for line in lines
            for r in json.loads(line)
        ]
    except (KeyError, TypeError, ValueError):
        raise BisqError(f"{where}: its line `{MADE_FROM}…` is damaged. Export it again.") from None
