"""Which of the data's points to keep, and where each stands in another file."""

from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import bins
from cobaya_bisq.measurement.data_vector import stated_range
from cobaya_bisq.measurement.names import OBSERVABLES
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SCALE, SYMBOL, Points, Statistic
from cobaya_bisq.measurement.vectors import Vector
from cobaya_bisq.options import entry


def with_wanted_observables(data: Vector, options: ReadOptions) -> Vector:
    """The rows of others keep their places, as a covariance may have them, but are no points."""
    points, centre = data.points, data.points.centre.copy()
    for sample in dict.fromkeys(key.sample for key in points.statistics):
        held = [
            observable for observable in OBSERVABLES if (sample, observable) in points.statistics
        ]
        wanted = entry(options.observables, "observables", sample) or held[:1]
        wanted = set(held if wanted == "all" else wanted)
        for observable in wanted - set(held):
            raise BisqError(
                f"{data.name} holds {points.summary()}, and no multipoles of {SYMBOL[observable]}. "
                "Separations go with XiLikelihood or `observables: [xi]`, and wavenumbers with "
                "PkLikelihood or `observables: [pk]`."
            )
        centre[(points.sample == sample) & ~np.isin(points.observable, [*wanted])] = np.nan
    return replace(data, points=replace(points, centre=centre))


def require_whole(
    data: Vector, kept: Indices, other: Points, name: str, options: ReadOptions
) -> None:
    """Refuse data that end inside the fit, while the covariance's `other` points go on."""
    points = data.points
    for key in points[kept].multipoles:
        scale, end = SCALE[key[1]], points.edges[points.multipoles[key][-1], 1]
        # Multipoles of one file that end apart are more likely damaged than meant so.
        reach = np.nanmax(points.edges[points.statistics[Statistic(*key[:2])]])
        if limits := stated_range(options, *key):
            reach = limits[1] / options.scale_of(key[1])
        theirs = other.centre[other.multipoles.get(key, [])]
        if np.any((theirs > end) & (theirs < reach)):
            raise BisqError(
                f"{data.name} ends at {scale} = {end:g}, but the fit and {name} go on. Is the "
                f"file cut off? If not, end `{scale}_range` where the data do."
            )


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
