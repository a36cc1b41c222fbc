"""Values with their covariance, mocks and windows, and how all of them are cut and merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import bins
from cobaya_bisq.measurement.points import ANGULAR, SCALE, SYMBOL, Points, Statistic
from cobaya_bisq.options import Options, entry


class _Frozen:
    """With read-only copies of its arrays, since projections through a window are remembered."""

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            vars(self)[name] = array = np.array(given)
            array.flags.writeable = False


@dataclass(frozen=True, eq=False)
class WindowMatrix(_Frozen):
    """The data's expectation is `matrix` times the theory, whose multipole and bin `ell` and
    `edges` give for each column. A bin may have no width."""

    matrix: Array
    ell: Indices
    edges: Array


@dataclass(frozen=True, eq=False)
class WindowMultipoles(_Frozen):
    """Q_ℓ(s), a row for each of `ells`. The survey sees the P(k) of Q(s, μ) ξ(s, μ)."""

    s: Array
    ells: Indices
    values: Array


@dataclass(frozen=True, eq=False)
class RedshiftDistributions(_Frozen):
    """n(z), a row for each bin of w(θ), with any norm. It is linear between the values of `z`."""

    z: Array
    n: Array


Window = WindowMatrix | WindowMultipoles | RedshiftDistributions


@dataclass(frozen=True, eq=False)
class DataVector:
    """The fields of a `Measurement`, unchecked: with few mocks, the covariance of narrow bins is
    singular until they are merged."""

    points: Points = field(repr=False)
    values: Array
    covariance: Array = field(repr=False)
    mocks: Array | None = field(default=None, repr=False)
    windows: Mapping[Statistic, Window] = field(default_factory=dict, repr=False)
    provenance: Mapping[str, str] = field(default_factory=dict, repr=False)
    unmerged: Points | None = field(default=None, repr=False)
    lacks_window: bool = field(default=False, repr=False)
    n_averaged: int = field(default=1, repr=False)
    blinding: str = field(default="", repr=False)
    blinded_at: tuple[float, ...] = field(default=(), repr=False)
    origins: tuple[str, ...] = field(default=(), repr=False)

    def take(self, rows: Indices) -> Self:
        """These points alone. A window matrix keeps the theory's bins that they draw on."""
        points, unmerged = self.points[rows], self.unmerged
        windows = {key: self.windows[key] for key in points.statistics if key in self.windows}
        for key, window in windows.items():
            if isinstance(window, WindowMatrix):
                kept = np.searchsorted(self.points.statistics[key], rows[points.statistics[key]])
                used = window.matrix[kept].any(axis=0)
                matrix = window.matrix[np.ix_(kept, used)]
                windows[key] = WindowMatrix(matrix, window.ell[used], window.edges[used])
        if unmerged:
            parts = np.split(np.arange(len(unmerged)), bins.first_parts(unmerged, self.points)[1:])
            unmerged = unmerged[np.concatenate([parts[row] for row in rows])]
        return replace(
            self,
            points=points,
            values=self.values[rows],
            covariance=self.covariance[np.ix_(rows, rows)],
            mocks=None if self.mocks is None else self.mocks[:, rows],
            windows=windows,
            unmerged=unmerged if unmerged and len(unmerged) > len(points) else None,
        )

    def merged(self, rebin: Any) -> Self:
        """With as many touching bins averaged into one as the option `rebin` says."""
        fine, windows = self.points, dict(self.windows)
        coarse = bins.merged(fine, rebin)
        if len(coarse) == len(fine):
            return self
        for key, window in windows.items():
            if isinstance(window, WindowMatrix):
                before, after = fine[fine.statistics[key]], coarse[coarse.statistics[key]]
                windows[key] = replace(window, matrix=bins.mean(window.matrix.T, before, after).T)
        return replace(
            self,
            points=coarse,
            values=bins.mean(self.values, fine, coarse),
            covariance=bins.mean(bins.mean(self.covariance, fine, coarse).T, fine, coarse),
            mocks=None if self.mocks is None else bins.mean(self.mocks, fine, coarse),
            windows=windows,
            unmerged=self.unmerged or fine,
        )


def stated_range(cuts: Options, *key: Any) -> Any:
    """The range that `cuts` give a sample, observable and multipole, or None. Without the
    multipole it may be a mapping by multipole."""

    def is_keyed(value: Mapping[Any, Any]) -> bool:
        return len(key) > 2 or any(isinstance(name, str) for name in value)

    option = f"{SCALE[key[1]]}_range"
    return entry(getattr(cuts, option), option, *key, is_keyed=is_keyed)


def _wanted(points: Points, key: Statistic, cuts: Any) -> Any:
    """The `ell` of the multipoles, wedges or bins of redshift that `cuts` name, if they do."""
    if key.observable == ANGULAR:
        return entry(cuts.z_bins, "z_bins", *key)
    ells, limits = entry(cuts.ells, "ells", *key), entry(cuts.mu_range, "mu_range", *key)
    if ells if points.wedges else limits:
        raise BisqError(
            f"The data hold {points.summary()}. `ells` chooses multipoles, and `mu_range` wedges."
        )
    low, high = limits or (-1, 1)
    kept = [ell for ell, edges in points.wedges.items() if low <= sum(edges) / 2 <= high]
    if limits and not kept:
        raise BisqError(f"`mu_range: {list(limits)}` holds the middle of no wedge. Widen it.")
    return ells or (limits and kept)


def select(points: Points, name: str, cuts: Any, covered: Points | None = None) -> Indices:
    """The rows that `ells` and the ranges of `cuts` keep, in the order of a Measurement.

    Where a cut is None, all stay; or, given the points that a covariance has `covered`, the even
    multipoles and the span of bins that it shares.
    """
    scales = {SCALE[key.observable] for key in points.statistics}
    for observable in (absent := [other for other in SCALE if SCALE[other] not in scales]):
        options = [f"{SCALE[observable]}_{what}" for what in ("range", "edges")]
        for option in options + {"pk": ["shot_noise"], ANGULAR: ["z_bins"]}.get(observable, []):
            value = getattr(cuts, option, None)
            if value and not (isinstance(value, dict) and value.keys() & absent):
                raise BisqError(f"`{option}` has no effect on what is fitted. Check `observables`.")
    kept, samples = [], points.sample.tolist()
    is_shared = (
        bins.match(points, covered) != bins.ABSENT if covered else np.full(len(points), True)
    )
    for key in sorted(points.statistics, key=lambda key: (samples.index(key[0]), key[1] != "xi")):
        held = {ell for *statistic, ell in points.multipoles if statistic == [*key]}
        usual = {ell for ell in held if covered and (*key, ell) in covered.multipoles}
        ranges = stated_range(cuts, *key)
        wanted = _wanted(points[points.statistics[key]], key, cuts)
        wanted = wanted or (ranges if isinstance(ranges, dict) else ())
        usual = usual if key.observable != ANGULAR else set()
        for ell in sorted(wanted or {ell for ell in usual if ell % 2 == 0} or held):
            if ell not in held:
                option = "z_bins" if key.observable == ANGULAR else "ells"
                raise BisqError(
                    f"`{option}` asks for {SYMBOL[key.observable]}{ell}, but {name} holds "
                    f"{points.summary()}. Change it"
                    + (", or name the file's with `columns` or `data_ells`." if covered else ".")
                )
            rows = points.multipoles[*key, ell]
            shared = points.centre[rows[is_shared[rows]]]
            limits = stated_range(cuts, *key, ell)
            limits = limits or (shared[[0, -1]] if len(shared) else (0, np.inf))
            kept.append(rows[bins.in_range(points.centre[rows], *limits)])
            if not len(kept[-1]):
                raise BisqError(
                    f"`{SCALE[key.observable]}_range: {list(limits)}` is empty: {name} holds "
                    f"{points.summary()}. Give a range that holds some of those centres."
                )
    return np.concatenate(kept)
