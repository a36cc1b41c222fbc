"""From bin centres to bins, and from repeated centres to blocks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.parts import Indices, Points, Vector

# Two separations are the same if they differ by less than this share of a bin's width.
SAME = 0.02


def volume_mean(edges: Array) -> Array:
    """The mean separation of evenly spread pairs, which files give in place of the centre."""
    low, high = edges.T
    return 0.75 * (high**4 - low**4) / (high**3 - low**3)


def around(centres: Array, widths: Array | float) -> Array:
    return np.column_stack([centres - widths / 2, centres + widths / 2])


def pairs(edges: Array) -> Array:
    return np.column_stack([edges[:-1], edges[1:]])


def count_blocks(s: Array, place: Callable[[int], str]) -> Indices:
    """The block of each row of stacked multipoles: how often its separation has occurred before."""
    _, which, counts = np.unique(s, return_inverse=True, return_counts=True)
    block = np.empty(len(s), np.intp)
    block[np.argsort(which, kind="stable")] = np.concatenate([np.arange(n) for n in counts])
    usual = int(np.median(counts) + 0.5)
    for row in np.flatnonzero(block >= usual)[:1]:
        raise BisqError(f"{place(row)}: the bin at s = {s[row]:g} is repeated. Keep one of them.")
    for row in np.flatnonzero(counts[which] < usual)[:1]:
        raise BisqError(
            f"{place(row)}: s = {s[row]:g} occurs {counts[which[row]]} times, but other "
            f"separations {usual} times. Is the file cut off? Stacked multipoles need the same "
            "bins, or a column `ell`."
        )
    return block


def require_distinct(points: Points, place: Callable[[int], str]) -> None:
    for ell in points.ells:
        rows = points.rows_of(ell)
        for row in rows[1:][np.diff(points.s[rows]) <= 1e-7 * points.s[rows[1:]]][:1]:
            raise BisqError(
                f"{place(row)}: the bin of {points.describe(row)} is repeated. Keep one of them, "
                "and one sample in a file."
            )


def with_edges(data: Vector, stated: tuple[float, ...] | None) -> Vector:
    """`data` with edges for every point: those stated, the file's, or what its centres imply."""
    points, rough = data.points, False
    s, edges = points.s.copy(), np.empty((len(points), 2))
    for ell in points.ells:
        rows = points.rows_of(ell)
        if stated is not None:
            edges[rows] = _stated_edges(s[rows], pairs(np.array(stated)), data.name)
            on_edge = np.isclose(s[rows, None], edges[rows]).any()
            s[rows] = edges[rows].mean(axis=1) if on_edge else s[rows]
        elif points.edges is not None:
            edges[rows] = points.edges[rows]
        elif (exact := _implied_edges(s[rows], data.name)) is not None:
            edges[rows] = exact
        else:
            edges[rows], rough = _rough_edges(s[rows]), True
        low, high = edges[rows].T
        slack = SAME * (high - low)
        wrong = (low < -slack) | ~((low < s[rows]) & (s[rows] < high))
        wrong[1:] |= (low[1:] < high[:-1] - slack[1:]) & (not rough)
        for row in rows[wrong][:1]:
            raise BisqError(
                f"{data.place(row)}: s = {s[row]:g} in a bin from {edges[row, 0]:g} to "
                f"{edges[row, 1]:g} is impossible: bins hold their centres, start at 0 or above, "
                "and do not overlap. If the file lists edges and not centres, give `s_edges`."
            )
    return replace(data, points=replace(points, s=s, edges=edges.clip(0)), rough_edges=rough)


def _stated_edges(s: Array, edges: Array, name: str) -> Array:
    if len(edges) != len(s) or np.any((s < edges[:, 0] - 1e-6) | (s > edges[:, 1] + 1e-6)):
        raise BisqError(
            f"`s_edges` makes {len(edges)} bins from {edges[0, 0]:g} to {edges[-1, 1]:g}, which "
            f"are not the {len(s)} at {s[0]:g} to {s[-1]:g} in {name}. List the edges of all of "
            "the file's bins, before any cut."
        )
    return edges


def _implied_edges(s: Array, name: str) -> Array | None:
    if len(s) < 2:
        raise BisqError(
            f"{name} has a single bin, of unknown width. Is it cut off? Give `s_edges`."
        )
    steps = np.diff(s)
    if np.ptp(steps) < 1e-4 * steps.mean():
        return around(s, float(steps.mean()))
    runs = _runs_of_even_bins(s)
    return _even_bins(s) if runs is None else runs


def _runs_of_even_bins(s: Array) -> Array | None:
    """Touching bins whose width changes now and then. Three even centres fix every edge."""
    steps = np.diff(s)
    for anchor in np.flatnonzero(np.isclose(steps[1:], steps[:-1], rtol=1e-6))[:1]:
        sign = (-1.0) ** np.arange(len(s))
        widths = sign * np.r_[0, np.cumsum(2 * steps * sign[1:])]
        widths += sign * sign[anchor] * (steps[anchor] - widths[anchor])
        like_next = np.isclose(widths[1:], widths[:-1], rtol=1e-4)
        if np.all(widths > 0) and np.all(np.r_[like_next, False] | np.r_[False, like_next]):
            return around(s, widths)
    return None


def _even_bins(s: Array) -> Array | None:
    """Even bins, perhaps with gaps, if `s` are rounded centres or pair-weighted means."""
    width = float(np.median(np.diff(s)))
    strides = np.round(np.diff(s) / width)
    if len(s) < 4 or strides.min() < 1 or np.mean(strides > 1) > 0.25:
        return None
    index = np.r_[0, np.cumsum(strides)]

    def fit(centres: Array) -> Array:
        slope, first = np.polyfit(index, centres, 1)
        return around(first + slope * index, slope)

    plain = weighted = fit(s)
    for _ in range(12):
        weighted = fit(s - volume_mean(weighted) + weighted.mean(axis=1))
    plain_miss = np.abs(plain.mean(axis=1) - s).max()
    weighted_miss = np.abs(volume_mean(weighted) - s).max()
    miss, edges = (
        (weighted_miss, weighted) if weighted_miss < plain_miss / 2 else (plain_miss, plain)
    )
    return edges if miss < SAME * width else None


def _rough_edges(s: Array) -> Array:
    """Bins about the centres given. An error in a width changes the mean of ξ at second order."""
    steps = np.diff(s)
    nearest = np.minimum(np.r_[steps, np.inf], np.r_[np.inf, steps])
    return around(s, np.minimum.reduce([np.gradient(s), 1.5 * nearest, 2 * s]))
