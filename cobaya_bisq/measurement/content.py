"""What a file holds once it is understood: values, and the points that they belong to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from cobaya_bisq.arrays import Array, Flags, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import bins
from cobaya_bisq.measurement.names import OBSERVABLES
from cobaya_bisq.measurement.options import VectorOptions
from cobaya_bisq.measurement.points import SYMBOL, Points

_NO_POINTS = Points.of("", 0, np.empty(0))


@dataclass(frozen=True)
class Content:
    """A measurement, mocks (one a row), a covariance or a window, in the file's order and unit."""

    name: str
    layout: str
    values: Array
    points: Points = _NO_POINTS  # none for a matrix without coordinates
    kind: Literal["covariance", "inverse", "mocks"] | None = None  # where the file says
    places: Sequence[str] = ()  # the file and line of each point, or of each mock of a set
    comments: str = ""
    errors: Any = np.nan  # of each point of a measurement
    # "assumed" columns have no header; "jackknife" ones need only resemble another estimate.
    error_kind: Literal["assumed", "jackknife", "named"] = "named"
    is_rough: bool = False  # whether edges are a guess from uneven centres
    # What its format tells of a matrix without coordinates.
    ells: tuple[int, ...] | None = None
    grid: Points | None = None
    order: Literal["by_ell", "by_s"] | None = None
    theory: Points = _NO_POINTS  # those of a window's columns

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The points of measurements, or of the same mocks, one part after another."""
        if len(parts) == 1:
            return parts[0]
        if len({part.values.shape[:-1] for part in parts}) > 1:
            raise BisqError(f"{parts[0].name}: the numbers of mocks differ. Give the same ones.")
        places = [part.place(row) for part in parts for row in range(len(part.points))]
        return replace(
            parts[0],
            name=" and ".join(dict.fromkeys(part.name for part in parts)),
            layout="; ".join(dict.fromkeys(part.layout for part in parts)),
            values=np.concatenate([part.values for part in parts], axis=-1),
            points=Points.join([part.points for part in parts]),
            places=parts[0].places if parts[0].values.ndim > 1 else places,
            errors=np.concatenate([np.full(len(part.points), part.errors) for part in parts]),
            error_kind=min(part.error_kind for part in parts),
        )

    def __getitem__(self, rows: Flags | Indices) -> Self:
        """Some points of a measurement or of mocks."""
        errors = np.full(len(self.points), self.errors)[rows]
        part = replace(self, values=self.values[..., rows], points=self.points[rows], errors=errors)
        places = [self.place(row) for row in np.arange(len(self.points))[rows].tolist()]
        return part if self.values.ndim > 1 else replace(part, places=places)

    @cached_property
    def variances(self) -> Array:
        if self.kind != "mocks":
            return self.values.diagonal()
        with np.errstate(invalid="ignore"):
            return self.values.var(axis=0, ddof=len(self.values) > 1)

    def place(self, row: int) -> str:
        return self.places[row] if self.places and self.values.ndim == 1 else self.name

    def mock_name(self, mock: int) -> str:
        return self.places[mock] if self.places else f"{self.name}, mock {mock}"

    def describe(self, row: int) -> str:
        return self.points.describe(row) if self.points else f"row {row + 1}"

    def rows_for(self, data: Self, kept: Indices, merged: Points) -> Indices:
        """Its row for each of the `kept` points of the data, which are to become the `merged` bins.

        Points that fill a wider bin all get that bin's row, so their mean has it too.
        """
        points = data.points[kept]
        wide = bins.widened(points, self.points)
        rows = bins.match(wide, self.points, not data.is_rough)
        if (worst := rows.min()) < 0:
            cause = "has other bins at" if worst == bins.DIFFERENT else "does not cover"
            raise BisqError(
                f"{self.name} {cause} {data.describe(kept[rows.argmin()])}: it holds "
                f"{self.points.summary()}, while {data.name} holds {data.points.summary()}. Give "
                "files of the same bins and unit, and keep the cuts to what both hold."
            )
        if not np.allclose(self.points[rows].mu, points.mu, atol=0.01, equal_nan=True):
            raise BisqError(
                f"{self.name} holds {self.points.summary()}, but {data.name} holds "
                f"{data.points.summary()}. Give the same wedges or multipoles in both."
            )
        low, high = (wide.edges - bins.widened(points, merged).edges).T
        for row in np.flatnonzero((low < 0) | (high > 0))[:1]:
            count = np.count_nonzero(rows == rows[row])
            raise BisqError(
                f"{self.name} has one bin for {count} of {data.name}, at {wide.describe(row)}. "
                f"Merge the data to its bins with `rebin: {count}`, or a multiple of that."
            )
        return rows


def answers_to(label: str, name: str | None) -> bool:
    """A label with several parts, such as "correlation-BGS_BRIGHT-21.5", answers to any run."""
    return f"-{name}-".replace("/", "-") in f"-{label}-".replace("/", "-")


def in_sample(points: Points, sample: str, side: VectorOptions, name: str) -> Flags:
    """Which points of the file `name` belong to `sample`, or to a key, if it labels several."""
    kept = points.observable != ""
    for observable in OBSERVABLES:
        labels = [held.sample for held in points.statistics if held.observable == observable]
        wanted = side.key or (sample if len(labels) > 1 else None)
        matches = [label for label in labels if label == wanted] or [
            label for label in labels if not (wanted and label) or answers_to(label, wanted)
        ]
        if len(labels) > 1 and len(matches) != 1:
            raise BisqError(
                f"{name} holds {SYMBOL[observable]} for {', '.join(labels)}. Choose one with "
                f"`{side.option}_key`, or name your samples so."
            )
        kept &= (points.observable != observable) | np.isin(points.sample, matches)
    return kept
