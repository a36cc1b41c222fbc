"""Which of the data's points to keep, and where each stands in the covariance and the window."""

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import SAME, volume_mean
from cobaya_bisq.measurement.model import Window
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.parts import FOREIGN, Indices, Points, RawWindow, Vector
from cobaya_bisq.measurement.placing import in_range

_ABSENT, _DIFFERENT = -1, -2


def _match(data: Vector, other: Points) -> Indices:
    """For each of the data's points, the row of `other` that is the same bin."""
    points = data.points
    assert points.edges is not None
    rows = np.full(len(points), _ABSENT)
    for ell in set(points.ells) & set(other.ells):
        mine, theirs = points.rows_of(ell), other.rows_of(ell)
        edges = points.edges[mine]
        first, last = np.searchsorted(other.s[theirs], edges.T)
        found = theirs[first.clip(max=len(theirs) - 1)]
        slack = SAME * np.diff(edges)[:, 0]
        if other.edges is not None and not data.rough_edges:
            same = np.abs(other.edges[found] - edges).max(axis=1) <= slack
        else:
            # Either file may give midpoints or pair-weighted means.
            centres = np.array([points.s[mine], edges.mean(axis=1), volume_mean(edges)])
            same = np.abs(other.s[found] - centres).min(axis=0) <= slack
        rows[mine] = np.select(
            [last == first, same & (last == first + 1)], [_ABSENT, found], _DIFFERENT
        )
    return rows


def rows_in(other: Points, name: str, data: Vector, kept: Indices) -> Indices:
    """The rows of `other`, from the file `name`, for the points kept of the data."""
    rows = _match(data, other)[kept]
    for index in np.argsort(rows, kind="stable")[: int(rows.min() < 0)]:
        point = data.points.describe(kept[index])
        cause = "has other bins at" if rows[index] == _DIFFERENT else "does not cover"
        raise BisqError(
            f"{name} {cause} {point}: it holds {other.summary() or 'no ξ'}, while {data.name} "
            f"holds {data.points.summary()}. Give files of the same bins and unit, and keep "
            "`s_range` and `ells` to what both hold."
        )
    return rows


def select(data: Vector, other: Points, name: str, options: ReadOptions) -> Indices:
    """The points to fit, by multipole and then separation. `other` are the covariance's."""
    points = data.points
    for ell in sorted(set(options.ells or ()) - set(points.ells)):
        raise BisqError(
            f"`ells` asks for ξ{ell}, but {data.name} holds {points.summary()}. Change `ells`, or "
            "say what the file holds with `columns` or `data_ells`."
        )
    ells = sorted(options.ells or set(points.ells) & set(other.ells) or points.ells)
    if options.s_range is None:
        shared = points.s[(_match(data, other) != _ABSENT) & np.isin(points.ell, ells)]
        limits = (shared.min(), shared.max()) if len(shared) else (0, np.inf)
    else:
        limits = (options.s_range[0] / (options.h or 1), options.s_range[1] / (options.h or 1))
    inside = in_range(points.s, limits)
    blocks = [rows[inside[rows]] for rows in map(points.rows_of, ells)]
    kept = np.concatenate(blocks)
    if not len(kept):
        raise BisqError(
            f"`s_range: {list(options.s_range or ())}` is empty: {data.name} holds "
            f"{points.summary()}. Give a range, in Mpc/h, that holds some of those centres."
        )
    _require_same_bins(data, blocks)
    if options.s_range is not None:
        assert points.edges is not None
        end = points.edges[points.ell == ells[0], 1].max()
        beyond = (other.ell == ells[0]) & (other.s > end) & in_range(other.s, limits)
        if beyond.any():
            raise BisqError(
                f"{data.name} ends at s = {end:g}, but `s_range` and {name} go on. Is the file cut "
                "off? If not, end `s_range` where the data do."
            )
    return kept


def _require_same_bins(data: Vector, blocks: list[Indices]) -> None:
    assert data.points.edges is not None
    first, *others = (data.points.edges[rows] for rows in blocks)
    for edges in others:
        if edges.shape != first.shape or np.any(np.abs(edges - first) > SAME * np.diff(first)):
            raise BisqError(
                f"{data.name}: the multipoles have different bins ({data.points.summary()}). Is a "
                "file cut off? If not, keep `s_range` and `ells` to the bins that they share."
            )


def cut_window(raw: RawWindow, data: Vector, kept: Indices, h: float) -> Window:
    """The window's rows for the points kept, on the theory bins that they draw from."""
    matrix = raw.matrix[rows_in(raw.observed, raw.name, data, kept)]
    for row in np.flatnonzero(~np.isfinite(matrix).all(axis=1) | ~matrix.any(axis=1))[:1]:
        raise BisqError(
            f"{raw.name}: the window is zero or not finite for {data.points.describe(kept[row])}. "
            "Leave that bin out with `s_range` or `ells`."
        )
    used = np.flatnonzero(matrix.any(axis=0))
    theory = raw.theory[used]
    assert theory.edges is not None
    ells, block = np.unique(theory.ell, return_inverse=True)
    edges, index = np.unique(theory.edges, axis=0, return_inverse=True)
    columns = block * len(edges) + index.ravel()
    if FOREIGN in ells or len(set(columns.tolist())) < len(columns):
        raise BisqError(
            f"{raw.name}: the window draws on theory other than one set of multipoles of ξ(s), "
            "such as P(k) or templates. Give a window from ξ(s) to ξ(s)."
        )
    cut = np.zeros((len(kept), len(ells) * len(edges)))
    cut[:, columns] = matrix[:, used]
    return Window(cut, tuple(ells.tolist()), h * edges)
