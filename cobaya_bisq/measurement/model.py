"""A measurement, checked and ready to fit."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE, atomic_path, load_arrays
from cobaya_bisq.measurement.covariances import valid_covariance

# Stored chains name the two kinds of window as members of this module.
from cobaya_bisq.measurement.data_vector import (
    DataVector,
    RedshiftDistributions,
    WindowMatrix,
    WindowMultipoles,
    select,
)
from cobaya_bisq.measurement.options import ReadOptions, parse_cuts
from cobaya_bisq.measurement.points import Points, Statistic, require_within_limit
from cobaya_bisq.measurement.reading import read_data_vector, read_mocks_at

_OF_BLINDING = ("blinding", "blinded_at", "origins")


@dataclass(frozen=True, eq=False)
class Measurement(DataVector):
    """Binned ξ(s), P(k) or w(θ), of one sample or several, in Mpc/h or in degrees.

    Attributes:
        points: the `sample`, `observable`, `ell`, `centre` and `edges` of each value, ordered so.
        values, covariance: the measured multipoles, and their covariance.
        mocks: one row like `values` for each mock, if the covariance was estimated from them.
        windows: that of each observable of each sample that has one.
        provenance: how the files were read, as headings and sentences.
        unmerged: the files' own points, if bins were merged.
        lacks_window: whether a P(k) was read with neither a window nor word that it is of a box.
        n_averaged: how many mocks it is the mean of, under the covariance of that mean.
        blinding, blinded_at, origins: if it is blinded, its key's tag, the redshift at which each
            sample was shifted, and the checksums of the plain files.
    """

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
        bare = {key.observable for key in self.points.statistics - self.windows.keys()}
        object.__setattr__(self, "lacks_window", bool(self.lacks_window) and "pk" in bare)
        vars(self).update(n_averaged=int(self.n_averaged), blinding=str(self.blinding))
        vars(self).update(origins=tuple(map(str, self.origins)), blinded_at=(*self.blinded_at,))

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
        return read(data, covariance, ReadOptions.parse(dict(options, ells=ells, s_range=s_range)))

    def cut(self, **options: Any) -> Self:
        """Apply `ells`, `z_bins`, the ranges and `rebin` as a read would. None changes nothing.

        They act on the bins as they are now, even if those were merged before.
        """
        cuts = parse_cuts(options)
        return self.take(select(self.points, "the measurement", cuts)).merged(cuts.rebin)

    def save(self, path: str | Path) -> None:
        """Write it whole. As a likelihood's `data`, its name must end in .measurement.npz."""
        arrays = {name: getattr(self, name) for name in ("values", "covariance", "mocks")}
        arrays |= {n: getattr(self, n) or None for n in ("lacks_window", *_OF_BLINDING)}
        arrays |= {"n_averaged": self.n_averaged} if self.n_averaged > 1 else {}
        arrays |= {f"points/{i}": column for i, column in enumerate(self.points.columns)}
        for (sample, observable), window in self.windows.items():
            arrays |= {f"{sample}:{observable}/{n}": a for n, a in vars(window).items()}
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
            windows = {}
            for key, fields in groups.items():
                kinds = {"s": WindowMultipoles, "z": RedshiftDistributions, "matrix": WindowMatrix}
                kind = kinds[next(iter(fields))]
                windows[Statistic(*key.split(":"))] = kind(**fields)
            return cls(points, **arrays, windows=windows)
        except UNREADABLE as error:
            raise BisqError(
                f"{path} is not a saved Measurement, or is damaged ({error})."
            ) from None

    def of_mock(self, values: Array, covariance: Array, n_averaged: int = 1) -> Self:
        """A mock in the same bins, which is not blinded even if these data are."""
        plain = replace(self, blinding="", blinded_at=(), origins=()) if self.blinding else self
        return replace(plain, values=values, covariance=covariance, n_averaged=n_averaged)

    def only(self, samples: Collection[str]) -> Self:
        """The part that belongs to these samples."""
        return self.take(np.flatnonzero(np.isin(self.points.sample, list(samples))))

    def of_sample(self, name: str) -> Self:
        """A measurement of one sample, under this name."""
        return self.renamed(lambda _: name)

    def renamed(self, new: Callable[[str], str]) -> Self:
        """With the `new` name of each sample."""

        def named(points: Points) -> Points:
            return replace(points, sample=np.array([*map(new, points.sample)]))

        windows = {key._replace(sample=new(key.sample)): w for key, w in self.windows.items()}
        unmerged = self.unmerged and named(self.unmerged)
        return replace(self, points=named(self.points), windows=windows, unmerged=unmerged)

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


def read(data: Any, covariance: Any, options: ReadOptions) -> Measurement:
    """`Measurement.read`, with options that are already parsed."""
    return Measurement(**vars(read_data_vector(data, covariance, options)))


def read_mocks(source: Any, like: Measurement, key: str | None = None, **given: Any) -> Array:
    """A set of mocks, one a row, in the bins of `like`.

    `source` and the options are those of a covariance given as mocks. `key` is short for
    `covariance_key`.
    """
    options = ReadOptions.parse({"covariance_key": key, **given, "covariance_kind": "mocks"})
    return read_mocks_at(like.unmerged or like.points, like.points, source, options)[0]
