"""What the readers return: numbers with whatever coordinates their files give, in file order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from cobaya_bisq.arrays import Array

Indices = NDArray[np.intp]

# The multipole of a row that is not ξ of the sample asked for, such as one of P(k).
FOREIGN = -1


@dataclass(frozen=True)
class Points:
    """The multipole and the bin of each element of a vector, in the files' unit."""

    ell: Indices
    s: Array
    edges: Array | None = None
    # False where `ell` only counts blocks from 0, because nothing names their multipoles.
    named: bool = True

    @classmethod
    def grid(cls, ells: Sequence[int], s: Array, edges: Array | None = None) -> Self:
        """The same bins for each multipole, flat by multipole and then separation."""
        repeated = None if edges is None else np.tile(edges, (len(ells), 1))
        return cls(np.repeat(ells, len(s)), np.tile(s, len(ells)), repeated)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        edges = [part.edges for part in parts if part.edges is not None]
        return cls(
            np.concatenate([part.ell for part in parts]),
            np.concatenate([part.s for part in parts]),
            np.concatenate(edges) if len(edges) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.s)

    def __getitem__(self, rows: Indices) -> Self:
        edges = None if self.edges is None else self.edges[rows]
        return replace(self, ell=self.ell[rows], s=self.s[rows], edges=edges)

    @property
    def ells(self) -> tuple[int, ...]:
        """The multipoles in order of appearance."""
        return tuple(dict.fromkeys(self.ell[self.ell != FOREIGN].tolist()))

    def rows_of(self, ell: int) -> Indices:
        """The rows of one multipole, by rising separation."""
        rows = np.flatnonzero(self.ell == ell)
        return rows[np.argsort(self.s[rows], kind="stable")]

    def labelled(self, ells: Sequence[int]) -> Self:
        """With counted blocks given their multipoles."""
        return replace(self, ell=np.asarray(ells)[self.ell], named=True)

    def describe(self, row: int) -> str:
        if self.ell[row] == FOREIGN or not self.named:
            return f"row {row + 1}"
        return f"ξ{self.ell[row]} at s = {self.s[row]:g}"

    def summary(self) -> str:
        spans: dict[str, list[str]] = {}
        for ell in self.ells:
            s = self.s[self.rows_of(ell)]
            spans.setdefault(f"{len(s)} bins centred on {s[0]:g} to {s[-1]:g}", []).append(
                f"ξ{ell}"
            )
        return "; ".join(f"{', '.join(names)} in {span}" for span, names in spans.items())


@dataclass(frozen=True)
class RawWindow:
    name: str
    matrix: Array
    observed: Points
    theory: Points


@dataclass(frozen=True)
class Vector:
    """One measurement, or a set of mocks, whose `values` then hold one row for each."""

    name: str
    layout: str
    points: Points
    values: Array
    errors: Array | None = None
    # "assumed" columns have no header; "jackknife" ones need only resemble another estimate.
    error_kind: Literal["named", "assumed", "jackknife"] = "named"
    # The file and line of each point or, in a set, the file of each mock.
    places: Sequence[str] = ()
    comments: str = ""
    window: RawWindow | None = None
    # Whether the edges are a guess from uneven centres.
    rough_edges: bool = False

    def place(self, row: int) -> str:
        return self.places[row] if self.places else self.name


@dataclass(frozen=True)
class Matrix:
    """A covariance, its inverse, or mocks (one a row). `kind` is None where the file is silent."""

    name: str
    layout: str
    values: Array
    kind: Literal["covariance", "inverse", "mocks"] | None = None
    points: Points | None = None
    # What the format or the file's name tells of a matrix without `points`.
    ells: tuple[int, ...] | None = None
    edges: Array | None = None
    order: Literal["by_ell", "by_s"] | None = None
    comments: str = ""
    mock_names: Sequence[str] = ()

    @property
    def size(self) -> int:
        return self.values.shape[1]

    @property
    def variances(self) -> Array:
        if self.kind != "mocks":
            return self.values.diagonal()
        with np.errstate(invalid="ignore"):
            return self.values.var(axis=0)

    def mock_name(self, mock: int) -> str:
        return self.mock_names[mock] if self.mock_names else f"{self.name}, mock {mock}"

    def part(self, rows: Indices) -> Self:
        values = self.values[:, rows] if self.kind == "mocks" else self.values[np.ix_(rows, rows)]
        return replace(self, values=values, points=self.points[rows] if self.points else None)


def usual_ells(count: int) -> tuple[int, ...]:
    return tuple(range(0, 2 * count, 2))
