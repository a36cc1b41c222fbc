"""Which of the data's points to keep, and where each stands in another file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import bins
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SCALE, SYMBOL, Points, Statistic
from cobaya_bisq.measurement.vectors import Vector
from cobaya_bisq.options import entry


def with_wanted_observables(data: Vector, options: ReadOptions) -> Vector:
    """The rows of others keep their places, as a covariance may have them, but are no points."""
    points, centre, fitted = data.points, data.points.centre.copy(), set()
    for sample in dict.fromkeys(key.sample for key in points.statistics):
        held = [observable for observable in SYMBOL if (sample, observable) in points.statistics]
        wanted = entry(options.observables, "observables", sample) or held[:1]
        fitted |= (wanted := set(held if wanted == "all" else wanted))
        for observable in wanted - set(held):
            raise BisqError(
                f"{data.name} holds {points.summary()}, and no multipoles of {SYMBOL[observable]}. "
                "Separations go with XiLikelihood or `observables: [xi]`, and wavenumbers with "
                "PkLikelihood or `observables: [pk]`."
            )
        centre[(points.sample == sample) & ~np.isin(points.observable, [*wanted])] = np.nan
    own = {"xi": ["s_range", "s_edges"], "pk": ["k_range", "k_edges", "shot_noise"]}
    for option in [name for o in own.keys() - fitted for name in own[o] if getattr(options, name)]:
        raise BisqError(f"`{option}` has no effect on what is fitted. Check `observables`.")
    return replace(data, points=replace(points, centre=centre))


def select(data: Vector, other: Points, name: str, options: ReadOptions) -> Indices:
    """The points to fit, in the order of a Measurement. `other` are the covariance's."""
    points, kept, samples = data.points, [], data.points.sample.tolist()
    is_shared = bins.match(points, other, not data.is_rough) != bins.ABSENT
    for own in sorted(points.statistics, key=lambda k: (samples.index(k[0]), k[1] != "xi")):
        scale = SCALE[own.observable]
        for ell in _ells(data, other, own, f"{scale}_range", options):
            rows = points.multipoles[*own, ell]
            stated = entry(getattr(options, f"{scale}_range"), f"{scale}_range", *own, ell)
            if stated:
                low, high = np.divide(stated, options.scale_of(own.observable))
            else:
                shared = points.centre[rows[is_shared[rows]]]
                low, high = (shared[0], shared[-1]) if len(shared) else (0, np.inf)
            kept.append(rows[bins.in_range(points.centre[rows], low, high)])
            if not len(kept[-1]):
                raise BisqError(
                    f"`{scale}_range: {list(stated)}` is empty: {data.name} holds "
                    f"{points.summary()}. Give a range that holds some of those centres."
                )
            end, theirs = (
                points.edges[rows[-1], 1],
                other.centre[other.multipoles.get((*own, ell), [])],
            )
            # Multipoles of one file that end apart are more likely damaged than meant so.
            reach = high if stated else np.nanmax(points.edges[points.statistics[own]])
            if np.any((theirs > end) & (theirs < reach)):
                raise BisqError(
                    f"{data.name} ends at {scale} = {end:g}, but the fit and {name} go on. Is the "
                    f"file cut off? If not, end `{scale}_range` where the data do."
                )
    return np.concatenate(kept)


def _ells(
    data: Vector, other: Points, key: Statistic, option: str, options: ReadOptions
) -> list[int]:
    held, covered = (
        {k[2] for k in each.multipoles if k[:2] == key} for each in (data.points, other)
    )
    ranges = entry(getattr(options, option), option, *key, is_keyed=_has_names)
    wanted = entry(options.ells, "ells", *key) or (ranges if isinstance(ranges, dict) else ())
    for ell in sorted(set(wanted) - held):
        raise BisqError(
            f"`ells` asks for {SYMBOL[key.observable]}{ell}, but {data.name} holds "
            f"{data.points.summary()}. Change it, or say what the file holds with `columns` or "
            "`data_ells`."
        )
    return sorted(wanted or {ell for ell in held & covered if ell % 2 == 0} or held)


def _has_names(value: Any) -> bool:
    return isinstance(value, Mapping) and any(isinstance(key, str) for key in value)


def rows_in(other: Points, name: str, points: Points, data: Vector) -> Indices:
    """The rows of `other`, from the file `name`, for these points of the data."""
    rows = bins.match(points, other, not data.is_rough)
    if (worst := rows.min()) < 0:
        cause = "has other bins at" if worst == bins.DIFFERENT else "does not cover"
        raise BisqError(
            f"{name} {cause} {points.describe(int(rows.argmin()))}: it holds {other.summary()}, "
            f"while {data.name} holds {data.points.summary()}. Give files of the same bins and "
            "unit, and keep the cuts to what both hold."
        )
    return rows
