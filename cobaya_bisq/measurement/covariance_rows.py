"""The sample, multipole and bin of each row of a covariance, where they are certain.

Its diagonal is checked against each reading, since a variance changes smoothly from bin to bin,
grows with the multipole about as 2ℓ + 1, and is far above 1 for P(k) but far below 1 for ξ.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array, Flags, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import SAME, around, in_range, require_distinct, unnamed_ells
from cobaya_bisq.measurement.covariances import Matrix
from cobaya_bisq.measurement.names import OBSERVABLES
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import MAX_POINTS, SCALE, SYMBOL, Points, usual_ells
from cobaya_bisq.measurement.vectors import MOST_MULTIPOLES, Vector
from cobaya_bisq.options import entry


def chosen(points: Points, sample: str, key: str | None, name: str, option: str) -> Flags:
    """The rows that belong to `sample`, in a file that may label several."""
    kept = points.observable != ""
    for observable in OBSERVABLES:
        labels = [label for label, own in points.statistics if own == observable]
        wanted = key or (sample if len(labels) > 1 else None)
        # A label with several parts, such as "correlation-LRG", answers to each of them.
        found = [label for label in labels if label == wanted] or [
            label
            for label in labels
            if not (wanted and label) or wanted in label.replace("/", "-").split("-")
        ]
        if len(found) > 1 or (len(labels) > 1 and not found):
            raise BisqError(
                f"{name} holds {SYMBOL[observable]} for {', '.join(labels)}. Choose one with "
                f"`{option}_key`, or name your samples so."
            )
        kept &= (points.observable != observable) | np.isin(points.sample, found)
    return kept


def place(matrix: Matrix, data: Vector, options: ReadOptions) -> Points:
    samples = list(dict.fromkeys(key.sample for key in data.points.statistics))
    size, known = len(matrix.variances), matrix.points
    if options.covariance_order == "as_data" and not known:
        if size != len(data.points):
            raise _wrong_size(matrix, data, "xi")
        return data.points
    placed: list[tuple[Indices, Points]] = []
    observables = [key.observable for key in data.points.statistics]
    # Coordinates tell samples apart if they label them, or if each has its own observable.
    if known and (len(set(observables)) == len(observables) or any(known.sample.tolist())):
        blocks = [np.arange(size)] * len(samples)
    else:
        blocks = _sample_blocks(matrix, data, samples)
    for sample, block in zip(samples, blocks, strict=True):
        if known:
            is_own = chosen(known[block], sample, options.covariance_key, matrix.name, "covariance")
            kinds = np.where(is_own, known.observable[block], "")
        else:
            kinds = _observables(matrix.variances[block], data.points[data.points.sample == sample])
        for observable in OBSERVABLES:
            rows = block[kinds == observable]
            mine = np.flatnonzero(
                (data.points.sample == sample) & (data.points.observable == observable)
            )
            if len(rows) and (sample, observable) in data.points.statistics:
                bins = known[rows].of_sample(sample) if known else None
                placed.append((rows, _statistic(matrix, rows, bins, data, mine, options)))
    taken = np.array([row for rows, _ in placed for row in rows], np.intp)
    if len(set(taken.tolist())) < len(taken):
        raise BisqError(
            f"{matrix.name} holds one sample. Give the covariance of {', '.join(samples)}."
        )
    others = np.setdiff1d(np.arange(size), taken)
    rest = Points.of("", 0, others * np.nan)
    points = Points.join([*(own for _, own in placed), rest])[np.r_[taken, others].argsort()]
    require_distinct(points, lambda _: matrix.name)
    return points


def _sample_blocks(matrix: Matrix, data: Vector, samples: Sequence[str]) -> list[Indices]:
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
        if abs(np.log10(variances[known[0]] / variances[known[-1]])) > 5 and end >= 3:
            return np.where((np.arange(len(variances)) < end) == is_power[0], "pk", "xi")
    return np.full(len(variances), max(held))


def _statistic(
    matrix: Matrix,
    rows: Indices,
    bins: Points | None,
    data: Vector,
    mine: Indices,
    options: ReadOptions,
) -> Points:
    """The points of these `rows`, which belong with the rows `mine` of the data."""
    if bins and min(bins.ells) >= 0:
        return bins
    own, variances = data.points[mine], matrix.variances[rows]
    sample, observable = own.sample[0], own.observable[0]
    stated = entry(options.covariance_ells, "covariance_ells", sample, observable) or matrix.ells
    order = options.covariance_order or matrix.order
    errors_tell = options.check_errors and data.error_kind != "jackknife"
    errors_tell &= bool(np.mean(data.errors[mine] > 0) > 0.8)

    def ells_of(count: int) -> tuple[int, ...]:
        likely = tuple(sorted(own.ells)) if len(own.ells) == count else usual_ells(count)
        if len(stated or likely) != count or (count > MOST_MULTIPOLES and not stated):
            raise _wrong_size(matrix, data, observable)
        return stated or likely

    if bins:
        block = -1 - unnamed_ells(bins.centre, lambda row: f"{matrix.name}, row {rows[row] + 1}")
        points = replace(bins, ell=np.take(ells_of(block.max() + 1), block))
    else:
        grid, steps = _stated_bins(matrix, own, options), _steps(variances) * (order != "by_s")
        is_whole = grid is None and set(stated or own.ells) == set(own.ells)
        real = own[np.isfinite(own.centre)]
        is_rising = np.count_nonzero(np.diff(real.ell)) < len(own.ells)
        is_rising &= bool(np.all(np.diff(real.centre)[np.diff(real.ell) == 0] > 0))
        if is_whole and len(rows) in (len(own), len(real)):
            whole = own if len(rows) == len(own) else real
            whole = whole if is_rising else whole[whole.centre.argsort(stable=True)]
            points = Points.join([whole[whole.ell == ell] for ell in ells_of(len(own.ells))])
        else:
            widest = grid or own[max(own.multipoles.values(), key=len)]
            count, rest = divmod(len(rows), len(widest))
            if rest or not (grid or stated or steps == count):
                raise _wrong_size(matrix, data, observable, grid)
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
    growth, is_sorted = _growth(variances, points), [*own.ells] == sorted(own.ells)
    if not stated and (growth < 0 or not (growth or is_sorted or errors_tell)):
        cause = (
            "its variances fall with ℓ" if growth else f"{data.name} lists them as {[*own.ells]}"
        )
        raise BisqError(
            f"{matrix.name} may not hold the multipoles in rising order: {cause}. Give its order "
            "in `covariance_ells`, such as [2, 0]; or, for an inverse, `covariance_kind: inverse`."
        )
    return points.of_sample(sample)


def _stated_bins(matrix: Matrix, data: Points, options: ReadOptions) -> Points | None:
    observable = data.observable[0]
    option = f"covariance_{SCALE[observable]}_range"
    if (limits := getattr(options, option)) is None:
        is_named = matrix.edges is not None and observable == "xi"
        return Points.grid(observable, [0], matrix.edges) if is_named else None  # type: ignore[arg-type]
    bins = data[max(data.multipoles.values(), key=len)]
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
    return f"say what it covers with `covariance_{SCALE[observable]}_range` and `covariance_ells`"


def _wrong_size(
    matrix: Matrix, data: Vector, observable: str, bins: Points | None = None
) -> BisqError:
    said = f", and its name or options give it {len(bins or ())} bins" * bool(bins)
    guessed = data.error_kind == "assumed" and (data.errors > 0).any()
    return BisqError(
        f"{matrix.name} has the wrong size: it covers {len(matrix.variances)} values without "
        f"saying which, while {data.name} holds {len(data.points)} "
        f"({data.points.summary()}){said}. Is a file cut off? If not, {_remedy(observable)}."
        + " If the data's positive columns are not errors, name them in `columns`."
        * bool(guessed)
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
