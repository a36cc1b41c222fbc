"""Mistakes that leave a file well-formed: padding, s²ξ, an inverse, another sample's covariance."""

from decimal import Decimal

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import Place
from cobaya_bisq.measurement.columns import observable_of
from cobaya_bisq.measurement.content import Content
from cobaya_bisq.measurement.data_vector import stated_range
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import ANGULAR, SCALE, Points, Statistic

# Beyond this separation, in Mpc/h, the |ξ| of any tracer is well below 1, and s²ξ well above.
_LINEAR_SCALES = 40.0
# The covariances of neighbouring redshift bins of BOSS differ by more than this in their errors.
_ERROR_TOLERANCE = 0.05
# A factor common to all bins may be a correction for the number of mocks.
_COMMON_FACTOR_TOLERANCE = 0.12
_JACKKNIFE_FACTOR = 2.0
_LEAVE_OUT = "Repair it, or leave it out with `ells`, `s_range` or `k_range`."


def _is_far(points: Points, options: ReadOptions) -> np.ndarray:
    return (points.observable == "xi") & (points.centre * options.scale_of("xi") > _LINEAR_SCALES)


def require_whole(data: Content, kept: Indices, matrix: Content, options: ReadOptions) -> None:
    """Refuse data that end inside the fit, where their covariance goes on."""
    points = data.points
    for key in points[kept].multipoles:
        scale, end = SCALE[key[1]], points.edges[points.multipoles[key][-1], 1]
        # Multipoles of one file that end apart are more likely damaged than meant so.
        reach = np.nanmax(points.edges[points.statistics[Statistic(*key[:2])]])
        if limits := stated_range(options, *key):
            reach = limits[1] / options.scale_of(key[1])
        covered = matrix.points.centre[matrix.points.multipoles.get(key, [])]
        if np.any((covered > end) & (covered < reach)):
            raise BisqError(
                f"{data.name} ends at {scale} = {end:g}, but the fit and {matrix.name} go on. Is "
                f"the file cut off? If not, end `{scale}_range` where the data do."
            )


def require_sound_values(data: Content, kept: Indices, options: ReadOptions) -> None:
    points, values, seen = data.points, data.values, dict[tuple[str, bytes], int]()

    def refuse_first(rows: Indices, cause: str) -> None:
        for row in rows[:1]:
            raise BisqError(f"{data.place(row)}: {data.describe(row)} {cause.format(values[row])}")

    refuse_first(kept[~np.isfinite(values[kept])], "is {}, not a finite number. " + _LEAVE_OUT)
    for key in points[kept].multipoles:
        whole = points.multipoles[key]
        rows = whole[is_kept := np.isin(whole, kept)]
        if key[1] not in (ANGULAR, observable_of(points.centre[whole])):
            looks = "wavenumbers" if key[1] == "xi" else "separations"
            refuse_first(rows, f"is in bins that look like {looks}. Check the names and the unit.")
        # A number printed with few digits can round to zero, but hardly at the end of a run.
        zeros = whole[is_kept & _is_in_a_run(values[whole] == 0)]
        refuse_first(zeros, f"is exactly zero, like its neighbours, so it is padding. {_LEAVE_OUT}")
        far = rows[_is_far(points, options)[rows]]
        if len(far) and (size := np.median(np.abs(values[far]))) > 1:
            raise BisqError(
                f"{data.name}: |ξ{key[2]}| is about {size:.3g} beyond {_LINEAR_SCALES:g} Mpc/h, so "
                "the values look like s²ξ. Give ξ itself, with its own covariance, or name the "
                "right column in `columns`."
            )
        twin = seen.setdefault((key[0], values[rows].tobytes()), rows[0])
        if twin != rows[0] and np.ptp(values[rows]):
            later, first = (data.describe(row).partition(" at ")[0] for row in (rows[0], twin))
            raise BisqError(f"{data.name}: {later} repeats the numbers of {first}. Give each once.")


def _is_in_a_run(is_zero: np.ndarray) -> np.ndarray:
    """Whether each value lies in a run of three zeros, or in one of two that reaches an end."""
    padded = np.r_[True, is_zero, True]
    middle = np.r_[False, padded[:-2] & padded[1:-1] & padded[2:], False]
    return middle[:-2] | middle[1:-1] | middle[2:]


def require_sound_mocks(mocks: Array, name: Place, points: Points, options: ReadOptions) -> None:
    seen, is_far = dict[bytes, int](), _is_far(points, options)
    for mock, column in np.argwhere(~np.isfinite(mocks))[:1]:
        raise BisqError(
            f"{name(mock)}: {points.describe(column)} is {mocks[mock, column]}, not a finite "
            "number. Leave out that mock, or that bin."
        )
    for mock, values in enumerate(mocks):
        if (twin := seen.setdefault(values.tobytes(), mock)) != mock:
            raise BisqError(f"{name(mock)} repeats {name(twin)}. Count each mock once.")
        is_large = is_far.any() and np.mean(np.abs(values[is_far]) > 1) > 0.5
        if is_large or np.allclose(values, points.centre, 0.01):
            raise BisqError(
                f"{name(mock)}: its values look like s²ξ or a row of separations or wavenumbers. "
                "Give mocks of the multipoles themselves, and nothing else."
            )


def require_sound_errors(errors: Array, name: str, data: Content, options: ReadOptions) -> None:
    """`errors` are those of the covariance as it was read, before `covariance_scale`."""
    points, values, scaled = data.points, data.values, errors * np.sqrt(options.covariance_scale)
    for (_, observable), rows in points.statistics.items():
        typical, signal = np.median(scaled[rows]), np.median(np.abs(values[rows]))
        least, most = (1e-5 * signal, np.inf) if observable == "pk" else (0, max(1.5, 30 * signal))
        if options.covariance_kind != "covariance" and np.allclose(errors[rows], 1, rtol=1e-4):
            raise BisqError(
                f"{name} has ones on its diagonal, like a correlation matrix. Give the covariance."
            )
        if options.covariance_kind != "covariance" and not least <= typical <= most:
            raise BisqError(
                f"{name} gives errors of about {typical:.3g} to values of about {signal:.3g}. If "
                "it is an inverse, give `covariance_kind: inverse`; if it is that of s²ξ, divide "
                "it by s_i² s_j²; if it is right, give `covariance_kind: covariance`."
            )
        monopole, *others = points[rows].multipoles.values()
        is_unnamed = data.error_kind == "assumed" and others and len(others[0]) == len(monopole) > 4
        if is_unnamed and np.allclose(values[rows[others[0]]], errors[rows[monopole]], 0.3, 0):
            raise BisqError(f"{data.name}: a column looks like errors. Name each in `columns`.")

    given = np.flatnonzero(data.errors > 0)
    if not len(given) or not (options.check_errors or data.error_kind == "assumed"):
        return
    stated, loosely = data.errors[given], data.error_kind == "jackknife"
    if not any(_agree(stated, sigma[given], loosely) for sigma in (errors, scaled)):
        worst = given[np.abs(np.log(stated / scaled[given])).argmax()]
        remedy = "If the errors are just another estimate, give `check_errors: false`."
        if data.error_kind == "assumed":
            remedy = "No header says that this column holds errors: name it in `columns`."
        raise BisqError(
            f"{data.place(worst)}: the error of {points.describe(worst)} is "
            f"{data.errors[worst]:.4g}, but the diagonal of {name} gives "
            f"{scaled[worst]:.4g}. Check that both are of the same sample, and `covariance_scale` "
            f"and the order. {remedy}"
        )


def _agree(errors: Array, expected: Array, loosely: bool) -> bool:
    ratio = errors / expected
    if loosely:
        return bool(np.mean(np.abs(np.log(ratio)) < np.log(_JACKKNIFE_FACTOR)) > 0.9)
    # Half of the last digit printed, whether the format fixes decimals or significant digits.
    printed = [Decimal(repr(value)).as_tuple() for value in errors.tolist()]
    finest, digits = min(int(p.exponent) for p in printed), max(len(p.digits) for p in printed)
    rounding = 0.5 * 10.0 ** np.maximum(finest, np.floor(np.log10(errors)) - digits + 1)
    is_common = np.ptp(ratio) < 5e-3 and abs(ratio[0] - 1) < _COMMON_FACTOR_TOLERANCE
    return bool(
        is_common or np.all(np.abs(errors - expected) <= _ERROR_TOLERANCE * expected + rounding)
    )
