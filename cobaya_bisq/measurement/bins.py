"""Bins: their edges from their centres, the same bin in another file, and merging."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Flags, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import ANGULAR, SCALE, Points
from cobaya_bisq.options import entry

# Two positions are the same if they differ by less than this share of a bin's width.
SAME = 0.02
ABSENT, DIFFERENT = -1, -2
# Names a row for a message, such as by its file and line.
Place = Callable[[int], str]


def volume_mean(edges: Array) -> Array:
    """The mean of evenly spread pairs or modes, which files give in place of the centre."""
    low, high = edges.T
    return 0.75 * (high**4 - low**4) / (high**3 - low**3)


def around(centres: Array, widths: Array | float) -> Array:
    return np.column_stack([centres - widths / 2, centres + widths / 2])


def pairs(edges: Array) -> Array:
    return np.column_stack([edges[:-1], edges[1:]]) if edges.ndim == 1 else edges


def in_range(centres: Array, low: float, high: float) -> Flags:
    """Ends are included, also where single precision or a change of unit has blurred them."""
    return (centres >= low * (1 - 1e-6)) & (centres <= high * (1 + 1e-6))


def unnamed_ells(centres: Array, place: Place) -> Indices:
    """For stacked multipoles: −1 where a centre first occurs, −2 where it occurs again, ..."""
    _, which, counts = np.unique(centres, return_inverse=True, return_counts=True, equal_nan=False)
    block, is_point = np.empty(len(centres), np.intp), np.isfinite(centres)
    block[which.argsort(stable=True)] = np.concatenate([np.arange(n) for n in counts])
    usual = int(np.median(counts[which][is_point]) + 0.5) if is_point.any() else 1
    for row in np.flatnonzero(block >= usual)[:1]:
        raise BisqError(f"{place(row)}: the bin at {centres[row]:g} is repeated. Keep one of them.")
    for row in np.flatnonzero(is_point & (counts[which] < usual))[:1]:
        raise BisqError(
            f"{place(row)}: the bin at {centres[row]:g} occurs {counts[which[row]]} times, but "
            f"others {usual} times. Is the file cut off? Stacked multipoles need the same bins, or "
            "a column `ell`."
        )
    # Padding goes with the row above it.
    return -1 - block[np.maximum.accumulate(np.arange(len(block)) * is_point)]


def require_distinct(points: Points, place: Place) -> None:
    for rows in points.multipoles.values():
        for row in rows[1:][np.diff(points.centre[rows]) <= 1e-7 * points.centre[rows[1:]]][:1]:
            raise BisqError(
                f"{place(row)}: the bin of {points.describe(row)} is repeated. Keep one of them, "
                "and one sample in a file."
            )


def with_edges(points: Points, options: ReadOptions, place: Place) -> tuple[Points, bool]:
    """With the options' edges, the file's, or those that centres imply; and whether guessed."""
    require_distinct(points, place)
    centre, edges, any_rough = points.centre.copy(), points.edges.copy(), False
    modes = np.full(len(points), points.modes if options.rebin_weights != "volume" else np.nan)
    for (_, observable, _), rows in points.multipoles.items():
        if not np.all(modes[rows] >= 0) or np.isin(modes[rows], (0, 1)).all():
            modes[rows] = np.nan  # a writer that has no counts fills in ones or zeros
        x, option, is_rough = centre[rows], f"{SCALE[observable]}_edges", False
        if getattr(options, option):
            stated = pairs(np.array(getattr(options, option)))
            if len(stated) != len(x) or not in_range(x, *stated.T).all():
                raise BisqError(
                    f"{place(rows[0])}: `{option}` makes {len(stated)} bins from {stated[0, 0]:g} "
                    f"to {stated[-1, 1]:g}, which are not the {len(x)} at {x[0]:g} to {x[-1]:g}. "
                    "List the edges of all of the file's bins, before any cut."
                )
            edges[rows] = stated
            centre[rows] = stated.mean(axis=1) if np.isclose(x[:, None], stated).any() else x
        elif len(x) < 2 and np.isnan(edges[rows]).any():
            raise BisqError(
                f"{place(rows[0])}: one bin has no width. Is it cut off? Give `{option}`."
            )
        elif np.isnan(edges[rows]).any():
            edges[rows], is_rough = _implied_edges(x)
        (low, high), any_rough = edges[rows].T, any_rough or is_rough
        slack = SAME * (high - low)
        wrong = (low < -slack) | ~((low < centre[rows]) & (centre[rows] < high))
        wrong[1:] |= (low[1:] < high[:-1] - slack[1:]) & (not is_rough)
        for row in rows[wrong][:1]:
            raise BisqError(
                f"{place(row)}: {centre[row]:g} in a bin from {edges[row, 0]:g} to "
                f"{edges[row, 1]:g} is impossible: bins hold their centres, start at 0 or above, "
                f"and do not overlap. If the file lists edges and not centres, give `{option}`."
            )
    return replace(points, centre=centre, edges=edges.clip(0), modes=modes), any_rough


def _implied_edges(x: Array) -> tuple[Array, bool]:
    steps = np.diff(x)
    if np.ptp(steps) < 1e-4 * steps.mean():
        return around(x, float(steps.mean())), False
    # Touching bins whose width changes now and then: three even centres fix every edge.
    for anchor in np.flatnonzero(np.isclose(steps[1:], steps[:-1], rtol=1e-6))[:1]:
        sign = (-1.0) ** np.arange(len(x))
        widths = sign * np.r_[0, np.cumsum(2 * steps * sign[1:])]
        widths += sign * sign[anchor] * (steps[anchor] - widths[anchor])
        like_next = np.isclose(widths[1:], widths[:-1], rtol=1e-4)
        if np.all(widths > 0) and np.all(np.r_[like_next, False] | np.r_[False, like_next]):
            return around(x, widths), False
    # The few modes of a box's first bins have means that scatter, so those may be left out.
    for fitted in (slice(None), slice(len(x) // 2, None)):
        if len(x[fitted]) >= 4 and (edges := _even_bins(x, fitted)) is not None:
            return edges, False
    # An error in a width changes a bin's mean at second order only.
    nearest = np.minimum(np.r_[steps, np.inf], np.r_[np.inf, steps])
    return around(x, np.minimum.reduce([np.gradient(x), 1.5 * nearest, 2 * x])), True


def _even_bins(x: Array, fitted: slice) -> Array | None:
    """Even bins, perhaps with gaps, if `x` are rounded centres or weighted means."""
    width = float(np.median(np.diff(x)))
    strides = np.round(np.diff(x) / width)
    if strides.min() < 1 or np.mean(strides > 1) > 0.25:
        return None
    line = np.vander(np.r_[0, np.cumsum(strides)], 2)
    solve = np.linalg.pinv(line[fitted])
    plain = weighted = around(line @ solve @ x[fitted], solve[0] @ x[fitted])
    for _ in range(12):
        slope, _ = fit = solve @ (x - volume_mean(weighted) + weighted.mean(axis=1))[fitted]
        weighted = around(line @ fit, slope)
    miss, edges = np.abs(plain.mean(axis=1) - x), plain
    if (other := np.abs(volume_mean(weighted) - x))[fitted].max() < miss[fitted].max() / 2:
        miss, edges = other, weighted
    return edges if miss[fitted].max() < SAME * width and miss.max() < 0.3 * width else None


def match(points: Points, other: Points, by_edges: bool = True) -> Indices:
    """For each point, the row of `other` that is the same bin, or else ABSENT or DIFFERENT."""
    rows = np.full(len(points), ABSENT)
    for key in points.multipoles.keys() & other.multipoles.keys():
        wanted, held = points.multipoles[key], other.multipoles[key]
        edges = points.edges[wanted]
        first, last = np.searchsorted(other.centre[held], edges.T)
        nearest = held[first.clip(max=len(held) - 1)]
        if by_edges and np.isfinite(other.edges[nearest]).all():
            miss = np.abs(other.edges[nearest] - edges).max(axis=1)
        else:  # either file may give midpoints or weighted means
            centres = np.array([points.centre[wanted], edges.mean(axis=1), volume_mean(edges)])
            miss = np.abs(other.centre[nearest] - centres).min(axis=0)
        same = (miss <= SAME * np.diff(edges)[:, 0]) & (last == first + 1)
        rows[wanted] = np.select([last == first, same], [ABSENT, nearest], DIFFERENT)
    return rows


def widened(points: Points, other: Points) -> Points:
    """Where several of the points fill one bin of `other`, each gets the whole of that bin."""
    centre, edges = points.centre.copy(), points.edges.copy()
    for key in points.multipoles.keys() & other.multipoles.keys():
        rows, held = points.multipoles[key], other.multipoles[key]
        wide = other.edges[held]
        if np.isnan(wide).any() and len(held) > 1:
            wide, _ = _implied_edges(other.centre[held])
        firsts, ends = np.searchsorted(points.edges[rows].mean(axis=1), wide.T)
        for index in np.flatnonzero(ends - firsts > 1):
            parts, slack = rows[firsts[index] : ends[index]], SAME * np.ptp(wide[index])
            low, high = points.edges[parts].T
            if np.allclose(np.r_[low, wide[index, 1]], np.r_[wide[index, 0], high], 0, slack):
                centre[parts], edges[parts] = (low[0] + high[-1]) / 2, (low[0], high[-1])
    return replace(points, centre=centre, edges=edges)


def merged(points: Points, rebin: Any) -> Points:
    """Each `rebin` touching bins as one, from the lowest up. Those left over make a last bin."""
    groups = []
    for key, rows in points.multipoles.items():
        low, high = points.edges[rows].T
        gaps = 1 + np.flatnonzero(low[1:] - high[:-1] > 0.25 * (high - low)[1:])
        factor = entry(rebin, "rebin", *key) or 1
        for run in np.split(rows, gaps):
            groups += np.split(run, range(factor, len(run), factor))
    first, last = (np.array([group[end] for group in groups]) for end in (0, -1))
    edges = np.c_[points.edges[first, 0], points.edges[last, 1]]
    centre = np.where(first == last, points.centre[first], edges.mean(axis=1))
    counts = np.full(len(points), points.modes)
    modes = np.array([counts[group].sum() for group in groups])
    return replace(points[first], centre=centre, edges=edges, modes=modes)


def first_parts(fine: Points, coarse: Points) -> Indices:
    """For each merged bin of `coarse`, the row of `fine` at which it starts."""
    multipoles = zip(fine.multipoles.values(), coarse.multipoles.values(), strict=True)
    return np.concatenate(
        [old[np.searchsorted(fine.edges[old, 0], coarse.edges[new, 0])] for old, new in multipoles]
    )


def mean(values: Array, fine: Points, coarse: Points) -> Array:
    """From the `fine` bins along the last axis to the `coarse` ones. Empty bins may hold NaN."""
    if len(fine) == len(coarse):
        return values
    dimensions = np.where(fine.observable == ANGULAR, 2, 3)[:, None]
    starts, volume = first_parts(fine, coarse), np.diff(fine.edges**dimensions)[:, 0]
    weights = np.where(np.isnan(fine.modes), volume, fine.modes)
    sums = np.add.reduceat(np.where(weights > 0, values, 0) * weights, starts, axis=-1)
    totals = np.add.reduceat(weights, starts)
    return sums / np.where(totals > 0, totals, np.nan)
