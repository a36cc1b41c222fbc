"""Coordinates for the rows of a covariance that has none, where they are certain.

Besides sizes and options, the diagonal is a witness: the variance of ξ_ℓ varies smoothly with
separation, mostly falling, and rises with ℓ about as 2ℓ + 1.
"""

from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import SAME, around, count_blocks
from cobaya_bisq.measurement.bundles import MOST_MULTIPOLES
from cobaya_bisq.measurement.checks import MAX_POINTS
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.parts import FOREIGN, Matrix, Points, Vector, usual_ells

_REMEDY = (
    "say which with `covariance_s_range` (such as [20, 200]) and `covariance_ells` (such as "
    "[0, 2, 4])"
)


def place(matrix: Matrix, data: Vector, options: ReadOptions) -> Points:
    """The multipole and bin of each row of `matrix`."""
    if matrix.points is None:
        return _without_coordinates(matrix, data, options)
    if matrix.points.named:
        return matrix.points
    rows = np.flatnonzero(matrix.points.ell != FOREIGN)
    block = count_blocks(matrix.points.s[rows], lambda row: f"{matrix.name}, row {rows[row] + 1}")
    count = int(block.max()) + 1
    ells = options.covariance_ells or _likely_ells(count, data)
    if len(ells) != count or (count > MOST_MULTIPOLES and not options.covariance_ells):
        raise BisqError(
            f"{matrix.name} holds each separation {count} times. List as many multipoles in "
            "`covariance_ells`."
        )
    ell = matrix.points.ell.copy()
    ell[rows] = np.array(ells)[block]
    points = replace(matrix.points, ell=ell, named=True)
    if not options.covariance_ells and count == len(data.points.ells):
        _require_certain_ells(matrix, points, data, options)
    return points


def _likely_ells(count: int, data: Vector) -> tuple[int, ...]:
    ells = data.points.ells
    return tuple(sorted(ells)) if len(ells) == count else usual_ells(count)


def _without_coordinates(matrix: Matrix, data: Vector, options: ReadOptions) -> Points:
    order = options.covariance_order or matrix.order
    ells = options.covariance_ells or matrix.ells
    bins = _stated_bins(matrix, data, options)
    is_whole = matrix.size == len(data.points) and set(ells or data.points.ells) == {
        *data.points.ells
    }
    if order == "as_data":
        if matrix.size != len(data.points):
            raise _wrong_size(matrix, data)
        return data.points
    blocks = None if order == "by_s" else _blocks_on_diagonal(matrix.variances)

    if bins is None and is_whole:
        ells_taken = ells or tuple(sorted(data.points.ells))
        points = data.points[np.concatenate([data.points.rows_of(ell) for ell in ells_taken])]
    else:
        grid = bins or _bins_of(data)
        count, rest = divmod(matrix.size, len(grid))
        if rest or (count != len(ells) if ells else count > MOST_MULTIPOLES):
            raise _wrong_size(matrix, data, bins, ells)
        if bins is None and ells is None and blocks != count:
            raise _wrong_size(matrix, data)
        ells_taken = ells or _likely_ells(count, data)
        points = Points.grid(ells_taken, grid.s, grid.edges)

    if blocks and not (ells and bins) and blocks != len(ells_taken):
        raise BisqError(
            f"{matrix.name}: its diagonal shows {blocks} multipoles of {matrix.size // blocks} "
            f"bins, which is not {points.summary()}. If the two files belong together, {_REMEDY}."
        )
    by_s = points[np.argsort(points.s, kind="stable")]
    if order is None:
        _require_certain_order(matrix, points, by_s, data, options)
    points = by_s if order == "by_s" else points
    if ells is None and len(ells_taken) == len(data.points.ells):
        _require_certain_ells(matrix, points, data, options)
    return points


def _bins_of(data: Vector) -> Points:
    return data.points[max(map(data.points.rows_of, data.points.ells), key=len)]


def _stated_bins(matrix: Matrix, data: Vector, options: ReadOptions) -> Points | None:
    if options.covariance_s_range is None:
        edges = matrix.edges
        return None if edges is None else Points.grid([0], edges.mean(axis=1), edges)
    low, high = options.covariance_s_range
    bins = _bins_of(data)
    assert bins.edges is not None
    s, edges = bins.s, bins.edges
    width = float(np.diff(edges).mean())
    if np.ptp(np.diff(edges)) < SAME * width:
        # Even bins go on where the covariance reaches beyond the data.
        middle = edges.mean(axis=1)
        steps = width * np.arange(1, MAX_POINTS + 1)
        below, above = (middle[0] - steps[steps < middle[0]])[::-1], middle[-1] + steps
        s, edges = (
            np.r_[below, s, above],
            np.vstack([around(below, width), edges, around(above, width)]),
        )
    inside = in_range(s, (low, high))
    if not inside.any():
        raise BisqError(f"`covariance_s_range: [{low:g}, {high:g}]` holds no bin centre. Widen it.")
    return Points.grid([0], s[inside], edges[inside])


def in_range(s: Array, limits: tuple[float, float]) -> np.ndarray:
    """Ends are included, also where single precision or a change of unit has blurred them."""
    return (s >= limits[0] * (1 - 1e-6)) & (s <= limits[1] * (1 + 1e-6))


def _wrong_size(
    matrix: Matrix, data: Vector, bins: Points | None = None, ells: tuple[int, ...] | None = None
) -> BisqError:
    stated = [f"multipoles {list(ells)}"] if ells else []
    stated += [f"{len(bins)} bins centred on {bins.s[0]:g} to {bins.s[-1]:g}"] if bins else []
    said = f", and its name or options give it {' in '.join(stated)}" if stated else ""
    guessed = data.error_kind == "assumed" and data.errors is not None
    return BisqError(
        f"{matrix.name} has the wrong size: it covers {matrix.size} values without saying which, "
        f"while {data.name} holds {len(data.points)} ({data.points.summary()}){said}. Is a file "
        f"cut off? If the covariance covers other bins or multipoles, {_REMEDY}."
        + " If the data's positive columns are not errors, name them in `columns`."
        * guessed
    )


def _blocks_on_diagonal(variances: Array) -> int | None:
    """The number of multipoles, if the variance leaps up at even intervals and nowhere else."""
    leaps = np.flatnonzero(variances[1:] > 2.5 * variances[:-1]) + 1
    count = len(leaps) + 1
    length = len(variances) / count
    is_plain = 1 < count <= MOST_MULTIPOLES and length >= 6
    return count if is_plain and np.array_equal(leaps, length * np.arange(1, count)) else None


def _rises_with_ell(variances: Array, points: Points) -> bool:
    rows = [points.rows_of(ell) for ell in sorted(points.ells)]
    if len(rows) < 2 or len({len(block) for block in rows}) > 1:
        return False
    table = variances[np.array(rows)]
    return bool(np.mean(table[1:] > 1.3 * table[:-1]) > 0.8)


def _errors_will_tell(data: Vector, options: ReadOptions) -> bool:
    has_errors = data.errors is not None and np.mean(data.errors > 0) > 0.8
    return bool(has_errors and options.check_errors and data.error_kind != "jackknife")


def _require_certain_order(
    matrix: Matrix, by_ell: Points, by_s: Points, data: Vector, options: ReadOptions
) -> None:
    own = data.points
    steps = np.diff(own.s)[np.diff(own.ell) == 0]
    if len(steps) != len(own) - len(own.ells) or np.any(steps < 0):
        if _errors_will_tell(data, options):
            return
        cause = f"the rows of {data.name} are not in that order"
    elif len(own) >= 10 and _rises_with_ell(matrix.variances, by_s):
        cause = "its diagonal alternates as if each separation's multipoles stood together"
    else:
        return
    raise BisqError(
        f"{matrix.name} may not be ordered by multipole and then rising separation: {cause}. Give "
        "`covariance_order`: by_ell if it is, by_s if it goes by separation and then multipole, or "
        "as_data if it follows the data's rows."
    )


def _require_certain_ells(
    matrix: Matrix, points: Points, data: Vector, options: ReadOptions
) -> None:
    listed = list(data.points.ells)
    if listed == sorted(listed) or _errors_will_tell(data, options):
        return
    if not _rises_with_ell(matrix.variances, points):
        raise BisqError(
            f"{data.name} lists the multipoles as {listed}, and {matrix.name} may follow that "
            "order or the rising one. Give its order in `covariance_ells`."
        )
