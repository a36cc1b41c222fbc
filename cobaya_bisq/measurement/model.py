"""A measurement, checked and ready to fit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE, atomic_path, load_arrays
from cobaya_bisq.measurement.points import Points, Statistic, require_within_limit

# In units of the correlation coefficient. It allows for a matrix printed with five digits.
_ASYMMETRY = 2e-4


@dataclass(frozen=True, eq=False)
class WindowMatrix:
    """The data's expectation is `matrix` times the theory, whose multipole and bin `ell` and
    `edges` give for each column. A bin may have no width."""

    matrix: Array
    ell: Indices
    edges: Array


@dataclass(frozen=True, eq=False)
class WindowMultipoles:
    """Q_ℓ(s), a row for each of `ells`. The survey sees the P(k) of Q(s, μ) ξ(s, μ)."""

    s: Array
    ells: Indices
    values: Array


Window = WindowMatrix | WindowMultipoles


@dataclass(frozen=True, eq=False)
class Measurement:
    """Binned multipoles of ξ(s) or P(k), of one sample or several, in Mpc/h.

    Attributes:
        points: the `sample`, `observable`, `ell`, `centre` and `edges` of each value, ordered so.
        values, covariance: the measured multipoles, and their covariance.
        mocks: one row like `values` for each mock, if the covariance was estimated from them.
        windows: that of each observable of each sample that has one.
        provenance: how the files were read, as headings and sentences.
        unmerged: the files' own points, if bins were merged.
    """

    points: Points = field(repr=False)
    values: Array
    covariance: Array = field(repr=False)
    mocks: Array | None = field(default=None, repr=False)
    windows: Mapping[Statistic, Window] = field(default_factory=dict, repr=False)
    provenance: Mapping[str, str] = field(default_factory=dict, repr=False)
    unmerged: Points | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        size, origin = len(self.points), self.provenance.get("covariance", "`covariance`")
        require_within_limit(size, "`values`")
        values, covariance = np.array(self.values, float), np.array(self.covariance, float)
        if values.shape != (size,) or covariance.shape != (size, size):
            raise BisqError(f"`values` and `covariance` have the wrong size for {size} points.")
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise BisqError(f"`values`: {self.points.describe(row)} is not finite.")
        covariance = valid_covariance(covariance, origin, self.points.describe)
        for name, array in (("values", values), ("covariance", covariance)):
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    @classmethod
    def read(
        cls,
        data: Any,
        covariance: Any = None,
        ells: Any = None,
        s_range: Any = None,
        **options: Any,
    ) -> "Measurement":
        """Read files or arrays, match the covariance and any window to the data, and cut all.

        docs/file-formats.md shows the layouts, and `ReadOptions` lists the options.
        """
        from cobaya_bisq.measurement.options import ReadOptions
        from cobaya_bisq.measurement.reading import read  # which imports this module

        return read(data, covariance, ReadOptions.parse(dict(options, ells=ells, s_range=s_range)))

    def save(self, path: str | Path) -> None:
        """Write it whole. As a likelihood's `data`, its name must end in .measurement.npz."""
        arrays = {name: getattr(self, name) for name in ("values", "covariance", "mocks")}
        arrays |= {f"points/{i}": column for i, column in enumerate(self.points.columns)}
        for (sample, observable), window in self.windows.items():
            arrays |= {f"{sample}:{observable}/{n}": own for n, own in vars(window).items()}
        with atomic_path(Path(path)) as scratch:
            np.savez(scratch, version=1, **{n: a for n, a in arrays.items() if a is not None})

    @classmethod
    def load(cls, path: str | Path) -> "Measurement":
        """What `save` wrote."""
        try:
            groups: dict[str, dict[str, Any]] = {}
            for name, array in load_arrays(Path(path)).items():
                groups.setdefault(name.rpartition("/")[0], {})[name.rpartition("/")[2]] = array
            arrays, points = groups.pop(""), Points(*groups.pop("points").values())
            if arrays.pop("version") != 1:
                raise ValueError("its format is newer than this cobaya_bisq")
            windows: dict[Statistic, Window] = {
                Statistic(*key.split(":")): (WindowMultipoles if "s" in own else WindowMatrix)(
                    **own
                )
                for key, own in groups.items()
            }
            return cls(points, **arrays, windows=windows)
        except UNREADABLE as error:
            raise BisqError(
                f"{path} is not a saved Measurement, or is damaged ({error})."
            ) from None

    def only(self, samples: Collection[str]) -> "Measurement":
        rows = np.flatnonzero(np.isin(self.points.sample, list(samples)))
        return Measurement(
            self.points[rows],
            self.values[rows],
            self.covariance[np.ix_(rows, rows)],
            None if self.mocks is None else self.mocks[:, rows],
            {key: window for key, window in self.windows.items() if key.sample in samples},
        )

    def of_sample(self, name: str) -> "Measurement":
        """A measurement of one sample, under this name."""
        windows = {key._replace(sample=name): window for key, window in self.windows.items()}
        return replace(self, points=self.points.of_sample(name), windows=windows)

    @property
    def samples(self) -> Sequence[str]:
        return list(dict.fromkeys(key.sample for key in self.points.statistics))

    @property
    def observables(self) -> Sequence[str]:
        return list(dict.fromkeys(key.observable for key in self.points.statistics))

    @property
    def ells(self) -> tuple[int, ...]:
        return tuple(sorted(self.points.ells))

    @property
    def s(self) -> Array:
        """The bin centres, where all multipoles have the same. `k` is the same for P(k)."""
        return self._common_bins().centre

    k = s

    @property
    def edges(self) -> Array:
        return self._common_bins().edges

    @property
    def n_mocks(self) -> int | None:
        return None if self.mocks is None else len(self.mocks)

    @property
    def errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

    def _common_bins(self) -> Points:
        first, *others = (self.points[rows] for rows in self.points.multipoles.values())
        if any(len(o) != len(first) or not np.allclose(o.edges, first.edges, 0.01) for o in others):
            raise BisqError(f"These bins differ: {self.points.summary()}. Use `points`.")
        return first


def require_symmetric(matrix: Array, name: str, point: Callable[[int], str]) -> None:
    """Rows without a variance pass, since they matter only inside the fit range."""
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.nan))
    with np.errstate(invalid="ignore", over="ignore"):
        uneven = np.abs(matrix - matrix.T) > _ASYMMETRY * np.outer(scale, scale)
    for i, j in np.argwhere(uneven)[:1]:
        raise BisqError(
            f"{name} is not symmetric: the entry for {point(i)} and {point(j)} is "
            f"{matrix[i, j]:g}, but its mirror image is {matrix[j, i]:g}. Save it again."
        )


def valid_covariance(matrix: Array, name: str, point: Callable[[int], str]) -> Array:
    """`matrix` made exactly symmetric, if it is a covariance. `point` describes a row."""
    remedy, variance = "Repair it, or leave that bin out with the cuts.", matrix.diagonal()
    for i, j in np.argwhere(~np.isfinite(matrix))[:1]:
        raise BisqError(
            f"{name}: the entry for {point(i)} and {point(j)} is {matrix[i, j]}. {remedy}"
        )
    for i in np.flatnonzero(variance <= 0)[:1]:
        raise BisqError(
            f"{name} is not positive definite: the diagonal is {variance[i]:g} at {point(i)}. "
            + remedy
        )
    require_symmetric(matrix, name, point)
    matrix = (matrix + matrix.T) / 2
    correlation = matrix / np.outer(np.sqrt(variance), np.sqrt(variance))
    try:  # without the margin, rounding lets a singular matrix through half of the time
        np.linalg.cholesky(correlation - 1e-12 * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        raise BisqError(
            f"{name} is not positive definite: the smallest eigenvalue of its correlation matrix "
            f"is {np.linalg.eigvalsh(correlation)[0]:.2g}. It may come from fewer mocks than it "
            "has bins, or be printed with too few digits. Fit fewer bins or save it again."
        ) from None
    return matrix
