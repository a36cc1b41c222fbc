"""Mistakes that leave a file well-formed: s²ξ, an inverse, or another sample's covariance."""

from decimal import Decimal

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.parts import Indices, Matrix, Points, Vector

# Beyond this separation, in Mpc/h, the |ξ| of any tracer is well below 1, and s²ξ well above.
_LINEAR_SCALES = 40.0
_LARGEST_WAVENUMBER = 2.0
# The covariances of neighbouring redshift bins of BOSS differ by more than this in their errors.
_ERROR_TOLERANCE = 0.05
# A factor common to all bins may be a correction for the number of mocks.
_COMMON_FACTOR_TOLERANCE = 0.12
_JACKKNIFE_FACTOR = 2.0


def require_sound_values(data: Vector, kept: Indices, h: float) -> None:
    for row in kept[~np.isfinite(data.values[kept])][:1]:
        raise BisqError(
            f"{data.place(row)}: {data.points.describe(row)} is {data.values[row]}, not a finite "
            "number. Repair it, or leave that bin out with `s_range` or `ells`."
        )
    if h * data.points.s.max() < _LARGEST_WAVENUMBER:
        raise BisqError(
            f"{data.name}: its separations end at {data.points.s.max():g}, so they look like "
            "wavenumbers. Give the correlation function, against s in Mpc/h."
        )
    far = (h * data.points.s > _LINEAR_SCALES) & np.isfinite(data.values)
    seen: dict[bytes, int] = {}
    for ell in data.points[kept].ells:
        sizes = np.abs(data.values[far & (data.points.ell == ell)])
        if len(sizes) and np.median(sizes) > 1:
            raise BisqError(
                f"{data.name}: |ξ{ell}| is about {np.median(sizes):.3g} beyond {_LINEAR_SCALES:g} "
                "Mpc/h, so the values look like s²ξ. Give ξ itself, with its own covariance, or "
                "name the right column in `columns`."
            )
        values = data.values[data.points.rows_of(ell)]
        twin = seen.setdefault(values.tobytes(), ell)
        if twin != ell and np.any(values != values[0]):
            raise BisqError(
                f"{data.name}: ξ{ell} repeats the numbers of ξ{twin}. Give each multipole once."
            )


def require_sound_mocks(mocks: Array, matrix: Matrix, points: Points, h: float) -> None:
    far = np.abs(mocks[:, h * points.s > _LINEAR_SCALES])
    for mock in np.flatnonzero(np.median(far, axis=1) > 1)[:1] if far.size else ():
        raise BisqError(
            f"{matrix.mock_name(mock)}: its values are about {np.median(far[mock]):.3g}, like s²ξ "
            "or a row of separations. Give mocks of ξ itself, and nothing else."
        )


def require_covariance_of_xi(covariance: Array, name: str, data: Vector, kept: Indices) -> None:
    errors = np.sqrt(covariance.diagonal())
    if np.allclose(errors, 1, rtol=1e-4) and np.count_nonzero(covariance) > len(errors):
        raise BisqError(
            f"{name} has ones on its diagonal, so it is a correlation matrix. Give the covariance."
        )
    typical = float(np.median(errors))
    if typical > max(1.5, 30 * np.median(np.abs(data.values[kept]))):
        raise BisqError(
            f"{name} gives errors of about {typical:.3g}, far above any ξ. If it is an inverse "
            "covariance, give `covariance_kind: inverse`; if it is that of s²ξ, divide it by "
            "s_i² s_j²; if it is right, give `covariance_kind: covariance`."
        )


def require_matching_errors(
    covariance: Array, name: str, data: Vector, kept: Indices, options: ReadOptions
) -> None:
    """Error columns may be those before or after `covariance_scale`."""
    if data.errors is None or not (options.check_errors or data.error_kind == "assumed"):
        return
    given = np.isfinite(data.errors[kept]) & (data.errors[kept] != 0)
    if not given.any():
        return
    rows, expected = kept[given], np.sqrt(covariance.diagonal())[given]
    errors = np.abs(data.errors[rows])
    scaled = expected * np.sqrt(options.covariance_scale)
    if any(_agree(errors, one, data.error_kind == "jackknife") for one in (expected, scaled)):
        return
    worst = int(np.abs(np.log(errors / scaled)).argmax())
    remedy = (
        "No header says that this column holds errors: name it in `columns`, as in [s, xi0, xi2] "
        "or [s, xi0, skip]."
        if data.error_kind == "assumed"
        else "If the errors are just another estimate, give `check_errors: false`."
    )
    raise BisqError(
        f"{data.place(rows[worst])}: the error of {data.points.describe(rows[worst])} is "
        f"{errors[worst]:.4g}, but the diagonal of {name} gives {scaled[worst]:.4g}. Check that "
        f"both are of the same sample, and `covariance_scale` and `covariance_order`. {remedy}"
    )


def _agree(errors: Array, expected: Array, loosely: bool) -> bool:
    ratio = errors / expected
    if loosely:
        return bool(np.mean(np.abs(np.log(ratio)) < np.log(_JACKKNIFE_FACTOR)) > 0.9)
    if np.ptp(ratio) < 5e-3 and abs(ratio[0] - 1) < _COMMON_FACTOR_TOLERANCE:
        return True
    return bool(
        np.all(np.abs(errors - expected) <= _ERROR_TOLERANCE * expected + _rounding(errors))
    )


def _rounding(values: Array) -> Array:
    """Half of the last digit printed, whether the format fixes decimals or significant digits."""
    printed = [Decimal(repr(value)).as_tuple() for value in values.tolist()]
    finest = min(int(number.exponent) for number in printed)
    digits = max(len(number.digits) for number in printed)
    return 0.5 * 10.0 ** np.maximum(finest, np.floor(np.log10(values)) - digits + 1)
