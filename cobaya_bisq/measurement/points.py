"""A data vector is a list of points: the sample, observable, multipole and bin of each value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError

MAX_POINTS = 5000
ANGULAR = "w"
# How messages name each observable and its scale. An Observable of another kind adds its own.
SYMBOL = {"xi": "ξ", "pk": "P", ANGULAR: "w"}
SCALE = {"xi": "s", "pk": "k", ANGULAR: "theta"}


class Statistic(NamedTuple):
    """One observable of one sample."""

    sample: str
    observable: str


@dataclass(frozen=True, eq=False)
class Points:
    """While a file is read, a row that is no point has a NaN `centre`, unknown `edges` are NaN,
    and `ell` counts down from −1 over blocks that nothing names.

    `modes` counts the modes or random pairs of each bin, and is NaN where no file has told.
    `mu` holds the two edges of a wedge, and is NaN for a multipole. The `ell` of wedges is 0, 2, …
    in the file's order, and that of w(θ) counts its bins of redshift from 1.
    """

    sample: NDArray[np.str_]
    observable: NDArray[np.str_]
    ell: Indices
    centre: Array
    edges: Array
    modes: Any = np.nan
    mu: Any = np.nan

    @classmethod
    def of(
        cls, observable: Any, ell: Any, centre: Array, edges: ArrayLike = np.nan, sample: Any = ""
    ) -> Self:
        """All but `centre` may be one value for every point."""
        labels = (np.full(len(centre), label) for label in (sample, observable, ell))
        return cls(*labels, np.array(centre, float), np.full((len(centre), 2), edges, float))  # type: ignore[call-arg]

    @classmethod
    def grid(cls, observable: str, ells: Sequence[int], edges: Array, centre: Any = None) -> Self:
        """The same bins for each multipole, one multipole after another."""
        centre = edges.mean(axis=1) if centre is None else centre
        return cls.join([cls.of(observable, ell, centre, edges) for ell in ells])

    @classmethod
    def join(cls, lists: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(part.columns for part in lists), strict=True)))

    @property
    def columns(self) -> tuple[Any, ...]:
        modes, mu = np.full(len(self), self.modes, float), np.full((len(self), 2), self.mu, float)
        return self.sample, self.observable, self.ell, self.centre, self.edges, modes, mu

    @cached_property
    def wedges(self) -> dict[int, tuple[float, float]]:
        """The edges in μ of each `ell` that is a wedge."""
        pairs = zip(self.ell.tolist(), self.columns[-1].tolist(), strict=True)
        return {ell: (low, high) for ell, (low, high) in pairs if low < high}

    def with_wedges(self, wedges: Mapping[int, Sequence[float]]) -> Self:
        mu = [wedges.get(ell, (np.nan, np.nan)) for ell in self.ell.tolist()]
        return replace(self, mu=np.array(mu)) if wedges else self

    def __len__(self) -> int:
        return len(self.centre)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in self.columns))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Points) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    @property
    def _content(self) -> tuple[bytes, ...]:
        return tuple(column.tobytes() for column in self.columns)

    def of_sample(self, name: str) -> Self:
        return replace(self, sample=np.full(len(self), name))

    @cached_property
    def multipoles(self) -> dict[tuple[str, str, int], Indices]:
        """The rows of each sample, observable and multipole, by rising centre."""
        rows: dict[tuple[str, str, int], list[int]] = {}
        keys = [*zip(*(column.tolist() for column in self.columns[:3]), strict=True)]
        for row in np.flatnonzero(np.isfinite(self.centre)).tolist():
            rows.setdefault(keys[row], []).append(row)
        return {k: np.array(r)[self.centre[r].argsort(stable=True)] for k, r in rows.items()}

    @cached_property
    def statistics(self) -> dict[Statistic, Indices]:
        """The rows of each, in the list's own order."""
        keys = dict.fromkeys(Statistic(*key[:2]) for key in self.multipoles)
        return {k: np.flatnonzero((self.sample == k[0]) & (self.observable == k[1])) for k in keys}

    @property
    def ells(self) -> tuple[int, ...]:
        """The multipoles in order of appearance."""
        return tuple(dict.fromkeys(key[2] for key in self.multipoles))

    def describe(self, row: int) -> str:
        if np.isnan(centre := self.centre[row]):
            return f"row {row + 1}"
        return f"{self.name(row)} at {SCALE[self.observable[row]]} = {centre:g}"

    def summary(self) -> str:
        spans: dict[str, list[str]] = {}
        for rows in self.multipoles.values():
            low, high = self.centre[rows[[0, -1]]]
            span = f"{len(rows)} bins centred on {low:g} to {high:g}"
            spans.setdefault(span, []).append(self.name(rows[0]))
        return "; ".join(f"{', '.join(n)} in {span}" for span, n in spans.items()) or "nothing"

    def name(self, row: int) -> str:
        """That of the multipole, wedge or bin of redshift to which a point belongs."""
        sample, observable, ell, *_, (low, high) = (column[row] for column in self.columns)
        part = f"({low:.2g} < μ < {high:.2g})" if low < high else f"{ell}" * bool(ell >= 0)
        return SYMBOL[observable] + part + f" of {sample}" * bool(sample)


def usual_ells(count: int) -> tuple[int, ...]:
    return tuple(range(0, 2 * count, 2))


def require_within_limit(size: int, name: str) -> None:
    if size > MAX_POINTS:
        raise BisqError(
            f"{name}: {size:,} points are over the limit of {MAX_POINTS:,} in a data vector. "
            "Use wider bins, or save only those that you fit."
        )
