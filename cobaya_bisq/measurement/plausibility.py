"""Mistakes that leave a file well-formed: padding, s²ξ, an inverse, another sample's covariance."""

from decimal import Decimal

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.columns import observable_of
from cobaya_bisq.measurement.covariances import Matrix
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import Points
from cobaya_bisq.measurement.vectors import Vector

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


def require_sound_values(data: Vector, kept: Indices, options: ReadOptions) -> None:
    points, values = data.points[kept], data.values[kept]
    seen: dict[tuple[str, bytes], int] = {}
    is_far = _is_far(points, options)

    def refuse(row: int, cause: str) -> BisqError:
        return BisqError(f"{data.place(kept[row])}: {points.describe(row)} {cause}")

    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        raise refuse(row, f"is {values[row]}, not a finite number. {_LEAVE_OUT}")
    for key, rows in points.multipoles.items():
        if observable_of(data.points.centre[data.points.multipoles[key]]) != key[1]:
            looks = "wavenumbers" if key[1] == "xi" else "separations"
            raise refuse(
                rows[0], f"is in bins that look like {looks}. Check the names and the unit."
            )
        # A number printed with few digits can round to zero, but hardly at the end of a run.
        whole = data.values[data.points.multipoles[key]] == 0
        is_padded = np.isin(kept[rows], data.points.multipoles[key][whole & _has_neighbour(whole)])
        for row in rows[is_padded][:1]:
            raise refuse(
                row, f"is exactly zero, as its neighbours are, so it is padding. {_LEAVE_OUT}"
            )
        if is_far[rows].any() and (size := np.median(np.abs(values[rows[is_far[rows]]]))) > 1:
            raise BisqError(
                f"{data.name}: |ξ{key[2]}| is about {size:.3g} beyond {_LINEAR_SCALES:g} Mpc/h, so "
                "the values look like s²ξ. Give ξ itself, with its own covariance, or name the "
                "right column in `columns`."
            )
        twin = seen.setdefault((key[0], values[rows].tobytes()), rows[0])
        if twin != rows[0] and np.ptp(values[rows]):
            names = [points.describe(row).partition(" at ")[0] for row in (rows[0], twin)]
            raise BisqError(
                "{}: {} repeats the numbers of {}. Give each once.".format(data.name, *names)
            )


def _has_neighbour(is_zero: np.ndarray) -> np.ndarray:
    """Whether each lies in a run of three, or in one of two that reaches an end."""
    padded = np.r_[True, is_zero, True]
    middle = np.r_[False, padded[:-2] & padded[1:-1] & padded[2:], False]
    return middle[:-2] | middle[1:-1] | middle[2:]


def require_sound_mocks(mocks: Array, matrix: Matrix, points: Points, options: ReadOptions) -> None:
    name, seen = matrix.mock_name, dict[bytes, int]()
    for mock, column in np.argwhere(~np.isfinite(mocks))[:1]:
        raise BisqError(
            f"{name(mock)}: {points.describe(column)} is {mocks[mock, column]}, not a finite "
            "number. Leave out that mock, or that bin."
        )
    is_far = _is_far(points, options)
    for mock, values in enumerate(mocks):
        if (twin := seen.setdefault(values.tobytes(), mock)) != mock:
            raise BisqError(f"{name(mock)} repeats {name(twin)}. Count each mock once.")
        if np.mean(np.abs(values[is_far]) > 1 if is_far.any() else 0) > 0.5 or np.allclose(
            values, points.centre, 0.01
        ):
            raise BisqError(
                f"{name(mock)}: its values look like s²ξ or a row of separations or wavenumbers. "
                "Give mocks of the multipoles themselves, and nothing else."
            )


def require_sound_errors(
    errors: Array, name: str, data: Vector, kept: Indices, options: ReadOptions
) -> None:
    """`errors` are those of the covariance as it was read, before `covariance_scale`."""
    points, values = data.points[kept], data.values[kept]
    scaled = errors * np.sqrt(options.covariance_scale)
    for (_, observable), rows in points.statistics.items():
        typical, signal = np.median(scaled[rows]), np.median(np.abs(values[rows]))
        is_wrong = (
            typical > max(1.5, 30 * signal) if observable == "xi" else typical < 1e-5 * signal
        )
        if options.covariance_kind != "covariance" and np.allclose(errors[rows], 1, rtol=1e-4):
            raise BisqError(
                f"{name} has ones on its diagonal, like a correlation matrix. Give the covariance."
            )
        if options.covariance_kind != "covariance" and is_wrong:
            raise BisqError(
                f"{name} gives errors of about {typical:.3g} to values of about {signal:.3g}. If "
                "it is an inverse, give `covariance_kind: inverse`; if it is that of s²ξ, divide "
                "it by s_i² s_j²; if it is right, give `covariance_kind: covariance`."
            )
        monopole, *others = points[rows].multipoles.values()
        is_unnamed = data.error_kind == "assumed" and others and len(others[0]) == len(monopole) > 4
        if is_unnamed and np.allclose(values[rows[others[0]]], errors[rows[monopole]], 0.3, 0):
            raise BisqError(f"{data.name}: a column looks like errors. Name each in `columns`.")

    given = np.flatnonzero(data.errors[kept] > 0)
    if not len(given) or not (options.check_errors or data.error_kind == "assumed"):
        return
    stated, loosely = data.errors[kept[given]], data.error_kind == "jackknife"
    if not any(_agree(stated, own[given], loosely) for own in (errors, scaled)):
        worst = given[np.abs(np.log(stated / scaled[given])).argmax()]
        remedy = "If the errors are just another estimate, give `check_errors: false`."
        if data.error_kind == "assumed":
            remedy = "No header says that this column holds errors: name it in `columns`."
        raise BisqError(
            f"{data.place(kept[worst])}: the error of {points.describe(worst)} is "
            f"{data.errors[kept[worst]]:.4g}, but the diagonal of {name} gives "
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
