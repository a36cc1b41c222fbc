"""Which data a term holds, so that none count twice. An export carries this record along."""

import re
import zlib
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.errors import BisqError

MADE_FROM = "Made from:"
INDEPENDENT = "your word that these data share no galaxies with others that have this option"
SUPERNOVAE = "supernovae"  # the survey in the `bin` of any compilation, since they share many
SAME_REDSHIFT = 0.0051  # which rounding to two decimals can span
_EXPORTED_MARKS = 32

Bin = tuple[str, float, float] | None


class Holding(NamedTuple):
    """One sample, or the distances at one redshift.

    Attributes:
        marks: checksums of its values.
        origin: a checksum of the files that it was read from, and of its place in them.
        bin: the survey and the range of redshifts, for a public file that we know.
        is_independent: the user's word.
        significance: that of its feature, if that is no detection.
        covariance: equal for holdings whose correlation a matrix gives.
        sky: equal for holdings that are parts of one sample's sky.
        is_exported: whether its distances come from a fit of ours.
        blinding: the tag of the key, if it is blinded.
    """

    name: str
    z: float | None
    marks: frozenset[int]
    origin: int | None = None
    bin: Bin = None
    is_independent: bool = False
    significance: float | None = None
    covariance: Hashable = None
    sky: Hashable = None
    is_exported: bool = False
    blinding: str = ""

    @property
    def comment(self) -> str:
        """A line for an export. It has no comma or quote for a spreadsheet to change."""
        fields = {
            "z": self.z,
            "origin": self.origin,
            "bin": self.bin and "/".join(map(str, self.bin)).replace(" ", "_"),
            "independent": self.is_independent or None,
            "significance": self.significance,
            "blinded": self.blinding or None,
            "marks": "/".join(f"{mark:x}" for mark in sorted(self.marks)[:_EXPORTED_MARKS]) + "/",
        }
        return " ".join([MADE_FROM, *(f"{k}={v}" for k, v in fields.items() if v is not None)])


def share_galaxies(first: Bin, second: Bin) -> bool:
    if not (first and second):
        return False
    (survey, low, high), (other, other_low, other_high) = first, second
    return survey == other and low < other_high and other_low < high


def one_blinding(tags: Mapping[str, str]) -> str:
    """The tag that all these data have, by their names. Plain data have an empty one."""
    first_with = {tag: name for name, tag in reversed([*tags.items()])}
    if len(first_with) > 1:
        kinds = [
            f"{name} is {'blinded as ' + t if t else 'plain'}" for t, name in first_with.items()
        ]
        raise BisqError(
            f"{', and '.join(kinds)}. Together they would show the shift. Blind all with one key "
            "and width, or leave the others out."
        )
    return next(iter(first_with), "")


def marks_of(values: ArrayLike, salt: str = "") -> frozenset[int]:
    """They survive being saved with fewer digits, down to seven."""
    rounded = np.asarray(values, np.float32)
    return frozenset(zlib.crc32(value.tobytes() + salt.encode()) for value in rounded)


def exported_holdings(comments: str, path: object) -> list[Holding]:
    """Those whose `comment` stands among the comments of an export. They have no names."""
    holdings = []
    for record in re.split(r"Made\W+from:", comments)[1:]:
        fields = dict(re.findall(r"(\w+)=([\w./+-]+)", record.partition("/\n")[0] + "/"))
        try:
            survey, *ends = fields["bin"].split("/") if "bin" in fields else [""]
            holding = Holding(
                "",
                float(fields["z"]),
                frozenset(int(mark, 16) for mark in fields["marks"].strip("/").split("/")),
                int(fields["origin"]) if "origin" in fields else None,
                (survey.replace("_", " "), float(ends[0]), float(ends[1])) if survey else None,
                "independent" in fields,
                float(fields["significance"]) if "significance" in fields else None,
                is_exported=True,
                blinding=fields.get("blinded", ""),
            )
        except (LookupError, ValueError):
            raise BisqError(f"{path}: a line `{MADE_FROM} …` is damaged. Export again.") from None
        holdings.append(holding)
    return holdings
