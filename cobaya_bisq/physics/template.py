"""A theorist's own template, from a table of P(k) or ξ(r). It is used whole, and not projected."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.scales import ScaleFinder
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.sources import read_table
from cobaya_bisq.physics.alignment import Alignment, without_broadband
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import Spectrum, reference_spectrum
from cobaya_bisq.physics.weight_prior import WeightPrior

_STATED = re.compile(r"(?i)\br_?(?:drag|d)\s*[=:]\s*(\d+\.?\d*(?:e[-+]?\d+)?)")
_MOST_ROWS = 10**6
_FAR = 600.0
# Two ranges of r, each wide enough for an oscillation to average out.
_PROBES = np.geomspace([22.0, 45.0], [45.0, 80.0], 60)
# The feature's height over ξ in the first of those, as a share of the reference's.
_FAINTEST_FEATURE = 0.15
_TILTED_AT = (0.02, 0.3)  # h/Mpc; k P(k) gains 15 between these
_STRONG_FEATURES, _MISFIT = 3.0, 0.1  # as `feature_amplitude`; and as a share of the wiggle
# What a table must cover, and its widest step there, at the reference's sound horizon.
_NEEDED = {"k": (0.015, 0.4, 0.016), "r": (22.0, 180.0, 5.5)}


class TabulatedTemplate(WeightPrior):
    """The table, at the reference's sound horizon and wiggle height, as a prior with no modes.

    Beyond its ends it continues with the reference's shape.
    """

    def __init__(self, basis: Basis, path: Path, r_drag: float | None) -> None:
        super().__init__(basis, 0)
        usual = reference_spectrum(basis)
        x, y, r_drag = _read(path, r_drag)
        self.stated_r_drag, stretch = r_drag, r_drag / usual.r_drag
        # ξ turns negative beyond the peak, and P(k) never does.
        is_power = bool(y.min() > 0 and x[0] < 1)
        whole = usual
        if is_power:
            _require_range(path, "k", x * stretch, 1 / stretch)
            whole = _continued_power(usual, x * stretch, y)
            shape: Callable[[Array], Array] = whole.xi
        else:
            _require_range(path, "r", x / stretch, stretch)
            shape = _continued_xi(usual, x / stretch, y)
            # Only the ends of the priors reach so far beyond the bins.
            self.r_range = basis.r_range[0], min(1.3 * x[-1] / stretch, _FAR)
        alignment = Alignment(basis, usual)
        height = float(alignment.height(shape(alignment.r)))
        near, far = np.mean(shape(_PROBES) / usual.xi(_PROBES), axis=0)
        if not height > _FAINTEST_FEATURE * near:  # an oscillation may cancel the peak
            height = _height_among_features(basis, alignment.r, shape(alignment.r))
        low, high = whole.power_at(_TILTED_AT) / usual.power_at(_TILTED_AT)
        is_plain = near > 0 and abs(far / near) < 3 and high / low < 10
        if not (is_plain and height / near > _FAINTEST_FEATURE):
            raise BisqError(
                f"{path} is no linear spectrum with an acoustic feature at {r_drag:g}. Give the "
                "sound horizon in the table's own unit (Mpc/h or Mpc), and plain P(k) or ξ(r), not "
                "multiplied by k or r."
            )

        def xi(r: Array) -> Array:
            return shape(r) / height

        if is_power:
            whole = replace(whole, computed_power=whole.computed_power / height)
        rise = basis.scales(self.directions[-1]).neighbourhood
        self._span(self.directions[:0].T, basis.fit_extended(xi), 0)
        self.scales = ScaleFinder(basis.r, xi(basis.r)[None], rise)
        self.functions = RadialFunctions.tabulate(xi, 0, _FAR)
        self._reference = whole
        self._departures = RadialFunctions.tabulate(lambda r: xi(r) - whole.xi(r), 0, _FAR)


def _height_among_features(basis: Basis, r: Array, xi: Array) -> float:
    """That of the reference's wiggle, in a fit that allows strong features beside it."""
    prior = WeightPrior(basis, None)
    curves = prior.directions[:, : basis.size] @ basis(r)
    modes, (mean,) = np.split(r * without_broadband(r, curves), [-1])
    modes = modes * np.where(prior.is_feature[:-1, None], _STRONG_FEATURES, 1)
    noise = (_MISFIT * np.abs(mean).max()) ** 2 * np.eye(len(r))
    weights = np.linalg.solve(modes.T @ modes + noise, mean)
    return float(weights @ (r * without_broadband(r, xi)) / (weights @ mean))


def _read(path: Path, r_drag: float | None) -> tuple[Array, Array, float]:
    table = read_table(path, "spectrum", _MOST_ROWS)
    if len(table.body) != 2:
        raise BisqError(
            f"{path} has {len(table.body)} columns of numbers. A `spectrum` has two: k and P(k), "
            "or r and ξ(r)."
        )
    rows = table.columns(table.body)
    rows = rows[rows[:, 0] != 0]
    x, y = rows[np.argsort(rows[:, 0])].T
    if not (np.isfinite(rows).all() and len(x) > 3 and x[0] > 0 and np.diff(x).min() > 0):
        raise BisqError(
            f"{path} must hold one finite value at each of several positive k or r. Remove rows "
            "that are empty or repeated, and give no logarithms."
        )
    stated = {float(number) for number in _STATED.findall(table.comments)}
    if not (r_drag or (len(stated) == 1 and min(stated))):
        raise BisqError(
            f"{path} needs its sound horizon, in the table's own unit of length. Give "
            "`sound_horizon`, or start the file with one line such as `# r_drag = 99.0`."
        )
    return x, y, r_drag or min(stated)


def _require_range(path: Path, name: str, x: Array, unit: float) -> None:
    """`x` times `unit` is the table's own column."""
    low, high, step = _NEEDED[name]
    inside = x[max(np.searchsorted(x, low) - 1, 0) : np.searchsorted(x, 0.75 * high) + 1]
    if x[0] > low or x[-1] < high or np.diff(inside).max() > step:
        raise BisqError(
            f"{path} was read as {'P(k)' if name == 'k' else 'ξ(r)'} from {x[0] * unit:.3g} to "
            f"{x[-1] * unit:.3g}. For its sound horizon it must cover {low * unit:.3g} to "
            f"{high * unit:.3g} in steps below {step * unit:.2g}. Extend it, or check that the "
            "sound horizon is in the table's unit of length."
        )


def _continued_power(usual: Spectrum, k: Array, power: Array) -> Spectrum:
    ratio = CubicSpline(np.log(k), np.log(power / usual.power_at(k)))
    fine = np.geomspace(1e-5, 100, 2**14)
    values = usual.power_at(fine) * np.exp(ratio(np.log(fine.clip(k[0], k[-1]))))
    return replace(usual, computed_k=fine, computed_power=values)


def _continued_xi(usual: Spectrum, r: Array, xi: Array) -> Callable[[Array], Array]:
    scaled = CubicSpline(r, r**2 * xi)

    def continued(at: Array) -> Array:
        inside = at.clip(r[0], r[-1])
        return scaled(inside) / inside**2 * usual.xi(at) / usual.xi(inside)

    return continued
