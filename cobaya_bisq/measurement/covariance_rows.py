"""The sample, multipole and bin of each row of a covariance, where they are certain.

Its diagonal is checked against each reading, since a variance changes smoothly from bin to bin,
grows with the multipole about as 2ℓ + 1, and is far above 1 for P(k) but far below 1 for ξ.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import (
    SAME,
    around,
    in_range,
    merged,
    require_distinct,
    unnamed_ells,
)
from cobaya_bisq.measurement.content import Content, in_sample
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import ANGULAR, MAX_POINTS, SCALE, Points, Statistic, usual_ells
from cobaya_bisq.measurement.vectors import MOST_MULTIPOLES
from cobaya_bisq.options import entry


def placed(matrix: Content, data: Content, options: ReadOptions) -> Content:
    """The matrix with a point for each row. A row that is not of the data's statistics has none."""
    samples = list(dict.fromkeys(key.sample for key in data.points.statistics))
    size, known = len(matrix.variances), matrix.points
    if (options.covariance_order == "as_data" or options.is_angular) and not known:
        if size != len(data.points):
            raise _wrong_size(matrix, data, ANGULAR if options.is_angular else "xi")
        return replace(matrix, points=data.points)
    parts: list[tuple[Indices, Points]] = []
    observables = [key.observable for key in data.points.statistics]
    # Coordinates tell samples apart if they label them, or if each has its own observable.
    if known and (len(set(observables)) == len(observables) or any(known.sample.tolist())):
        blocks = [np.arange(size)] * len(samples)
    else:
        blocks = _sample_blocks(matrix, data, samples)
    for sample, block in zip(samples, blocks, strict=True):
        if known:
            kept = in_sample(known[block], sample, options.covariance_side(), matrix.name)
            kinds = np.where(kept, known.observable[block], "")
        else:
            kinds = _observables(matrix.variances[block], data.points[data.points.sample == sample])
        for key in data.points.statistics:
            if key.sample == sample and len(rows := block[kinds == key.observable]):
                parts.append((rows, _statistic(matrix, rows, data, key, options).of_sample(sample)))
    taken = np.array([row for rows, _ in parts for row in rows], np.intp)
    if len(set(taken.tolist())) < len(taken):
        raise BisqError(
            f"{matrix.name} holds one sample. Give the covariance of {', '.join(samples)}."
        )
    others = np.setdiff1d(np.arange(size), taken)
    rest = Points.of("", 0, others * np.nan)
    points = Points.join([*(part for _, part in parts), rest])[np.r_[taken, others].argsort()]
    require_distinct(points, lambda _: matrix.name)
    return replace(matrix, points=points)


def _sample_blocks(matrix: Content, data: Content, samples: Sequence[str]) -> list[Indices]:
    rows = np.arange(len(matrix.variances))
    sizes = [np.count_nonzero(data.points.sample == sample) for sample in samples]
    if sum(sizes) == len(rows):
        return np.split(rows, np.cumsum(sizes)[:-1])
    if len(set(sizes)) == 1 and len(rows) % len(sizes) == 0:
        blocks = np.split(rows, len(sizes))
        if not matrix.points or len({matrix.points[block].summary() for block in blocks}) == 1:
            return blocks
    held = ", ".join(f"{name} {size}" for name, size in zip(samples, sizes, strict=True))
    raise BisqError(
        f"{matrix.name} has the wrong size: it covers {len(rows)} values, but the samples hold "
        f"{sum(sizes)} ({held}). Give the covariance of all of them, one sample after another."
    )


def _observables(variances: Array, data: Points) -> np.ndarray:
    """Those of rows without labels. P(k) and ξ are told apart where each has a block of its own."""
    held, known = set(data.observable.tolist()) - {""}, np.flatnonzero(variances > 0)
    if len(held) > 1 and len(variances) == len(data):
        for order in (data.observable, np.sort(data.observable), np.sort(data.observable)[::-1]):
            if np.array_equal(order[known] == "pk", variances[known] > 1):
                return order
    is_power = variances[known] > 1
    for end in known[1:][np.diff(is_power)] if np.count_nonzero(np.diff(is_power)) == 1 else ():
        # A precise P(k) alone takes its variance through 1 too, but smoothly.
        is_leap = np.ptp(np.log10(variances[known[known <= end][-2:]])) > 1
        if is_leap and np.ptp(np.log10(variances[known[[0, -1]]])) > 5 and end >= 3:
            return np.where((np.arange(len(variances)) < end) == is_power[0], "pk", "xi")
    return np.full(len(variances), max(held))


def _statistic(
    matrix: Content, rows: Indices, data: Content, key: Statistic, options: ReadOptions
) -> Points:
    """The points of the matrix's `rows`, which cover one observable of one sample."""
    bins = matrix.points and matrix.points[rows].of_sample("")
    if bins and min(bins.ells) >= 0:
        return bins
    measured, observable = data[data.points.statistics[key]], key.observable
    held, variances = measured.points, matrix.variances[rows]
    stated = entry(options.covariance_ells, "covariance_ells", *key) or matrix.ells
    stated = stated or (*held.wedges,)  # whose variances follow no rule
    order = options.covariance_order or matrix.order
    errors_tell = options.check_errors and data.error_kind != "jackknife"
    errors_tell &= bool(np.mean(measured.errors > 0) > 0.8)

    def ells_of(count: int) -> tuple[int, ...]:
        likely = tuple(sorted(held.ells)) if len(held.ells) == count else usual_ells(count)
        if len(stated or likely) != count or count > max(MOST_MULTIPOLES, len(stated or held.ells)):
            raise _wrong_size(matrix, data, observable, stated)
        return stated or likely

    if bins:
        block = -1 - unnamed_ells(bins.centre, lambda row: f"{matrix.name}, row {rows[row] + 1}")
        points = replace(bins, ell=np.take(ells_of(block.max() + 1), block))
    else:
        widest = held[max(held.multipoles.values(), key=len)]
        grid = _stated_bins(widest, options) or (matrix.grid if observable == "xi" else None)
        steps, real = _steps(variances) * (order != "by_s"), held[np.isfinite(held.centre)]
        is_whole = grid is None and set(stated or held.ells) == set(held.ells)
        is_rising = np.count_nonzero(np.diff(real.ell)) < len(held.ells)
        is_rising &= bool(np.all(np.diff(real.centre)[np.diff(real.ell) == 0] > 0))
        if is_whole and len(rows) in (len(held), len(real)):
            whole = held if len(rows) == len(held) else real
            whole = whole if is_rising else whole[whole.centre.argsort(stable=True)]
            points = Points.join([whole[whole.ell == ell] for ell in ells_of(len(held.ells))])
        else:
            if grid and grid is not matrix.grid and stated and options.rebin:
                # Its size tells how many of the data's bins make one of its own.
                grid = merged(grid, len(grid) * len(stated) // len(rows))
            count, rest = divmod(len(rows), len(widest := grid or widest))
            if rest or not (grid or stated or steps == count):
                raise _wrong_size(matrix, data, observable, stated, len(grid or ()))
            points = Points.grid(observable, ells_of(count), widest.edges, widest.centre)
        if steps and steps != len(points.ells) and not (stated and grid):
            raise BisqError(
                f"{matrix.name}: its diagonal shows {steps} multipoles of {len(rows) // steps} "
                f"bins, which is not {points.summary()}. If the files belong together, "
                f"{_remedy(observable)}."
            )
        by_bin = points[points.centre.argsort(stable=True)]
        alternates = len(rows) >= 10 and _growth(variances, by_bin) > 0
        if order is None and (alternates or not (is_rising or errors_tell)):
            cause = "its diagonal alternates" if alternates else f"the rows of {data.name} are not"
            raise BisqError(
                f"{matrix.name} may not be ordered by multipole and then rising bin: {cause}. Give "
                "`covariance_order`: by_ell if it is, by_s if each bin's multipoles stand "
                "together, or as_data if it follows the data's rows."
            )
        points = by_bin if order == "by_s" else points
    growth, is_sorted = _growth(variances, points), [*held.ells] == sorted(held.ells)
    if not stated and (growth < 0 or not (growth or is_sorted or errors_tell)):
        cause = f"{data.name} lists them as {[*held.ells]}"
        cause = "its variances fall with ℓ" if growth else cause
        raise BisqError(
            f"{matrix.name} may not hold the multipoles in rising order: {cause}. Give its order "
            "in `covariance_ells`, such as [2, 0]; or, for an inverse, `covariance_kind: inverse`."
        )
    return points.with_wedges(held.wedges)


def _stated_bins(bins: Points, options: ReadOptions) -> Points | None:
    """Those in the range that an option gives the covariance, from one multipole's `bins`."""
    observable = bins.observable[0]
    option = f"covariance_{SCALE[observable]}_range"
    if (limits := getattr(options, option)) is None:
        return None
    middle, width = bins.edges.mean(axis=1), float(np.diff(bins.edges).mean())
    if np.ptp(np.diff(bins.edges)) < SAME * width:  # even bins go on beyond the data
        steps = width * np.arange(1, MAX_POINTS + 1)
        below, above = (middle[0] - steps[steps < middle[0]])[::-1], middle[-1] + steps
        ends = [Points.grid(observable, [0], around(x, width)) for x in (below, above)]
        bins = Points.join([ends[0], bins, ends[1]])
    if not (inside := in_range(bins.centre, *limits)).any():
        raise BisqError(f"`{option}: {list(limits)}` holds no bin centre. Widen it.")
    return bins[inside]


def _remedy(observable: str) -> str:
    if observable == ANGULAR:
        return "give that of all values, by bin of redshift and then θ; `z_bins` leaves bins out"
    return f"say what it covers with `covariance_{SCALE[observable]}_range` and `covariance_ells`"


def _wrong_size(
    matrix: Content, data: Content, observable: str, ells: Sequence[int] | None = (), bins: int = 0
) -> BisqError:
    claims = [f"{bins} bins"] * bool(bins) + ([f"the multipoles {[*ells]}"] if ells else [])
    if len(matrix.variances) == len(data.points) and claims:
        return BisqError(
            f"{matrix.name} fits {data.name} ({data.points.summary()}), but has the wrong size for "
            f"{' and '.join(claims)}, which its name or options give it. Correct those: "
            f"{_remedy(observable)}, and not what to fit."
        )
    said = f", and its name or options give it {' and '.join(claims)}" if claims else ""
    is_guess = data.error_kind == "assumed" and bool(np.any(data.errors > 0))
    return BisqError(
        f"{matrix.name} has the wrong size: it covers {len(matrix.variances)} values without "
        f"saying which, while {data.name} holds {len(data.points)} "
        f"({data.points.summary()}){said}. Is a file cut off? If not, {_remedy(observable)}."
        + " If the data's positive columns are not errors, name them in `columns`."
        * is_guess
    )


def _steps(variances: Array) -> int:
    """How many multipoles there are if the variance leaps at even intervals alone, or else 0."""
    leaps = np.flatnonzero((variances[1:] > 2.5 * variances[:-1]) & (variances[:-1] > 0)) + 1
    count, length = len(leaps) + 1, len(variances) / (len(leaps) + 1)
    is_plain = 1 < count <= MOST_MULTIPOLES and length >= 6
    return count * (is_plain and np.array_equal(leaps, length * np.arange(1, count)))


def _growth(variances: Array, points: Points) -> int:
    """1 if the variance grows from each multipole to the next, −1 if it falls anywhere, or 0."""
    rows = [points.multipoles[key] for key in sorted(points.multipoles)]
    if len(rows) < 2 or len({len(block) for block in rows}) > 1:
        return 0
    low, high = variances[np.array(rows[:-1])], variances[np.array(rows[1:])]
    is_known = np.all((low > 0) & (high > 0) & (low != high), axis=0)  # and so is no padding
    if not is_known.any():
        return 0
    ratios = high[:, is_known] / low[:, is_known]
    return -1 if np.mean(ratios < 1 / 1.3, axis=1).max() > 0.8 else int(np.mean(ratios > 1.3) > 0.8)
