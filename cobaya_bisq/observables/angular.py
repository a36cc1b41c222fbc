"""w(θ) in bins of redshift, as one fixed matrix on P_ℓ(k), with no Limber approximation:

w(θ) = ∬ dz₁ dz₂ n(z₁) D(z₁) n(z₂) D(z₂) Σ_ℓ ξ_ℓ(s) L_ℓ(μ),    μ = (χ₂ − χ₁) / s
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import eval_legendre, j1

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Measurement, Points, Statistic
from cobaya_bisq.measurement.data_vector import RedshiftDistributions
from cobaya_bisq.measurement.points import ANGULAR
from cobaya_bisq.observables.base import Broadband, Observable, Span, power_terms
from cobaya_bisq.observables.power import FFTLOG_S, scaled_correlations, spline_nodes
from cobaya_bisq.physics.background import Background, growth
from cobaya_bisq.physics.exact import Galaxies, NoisyPower, exact_angular
from cobaya_bisq.physics.functions import LinearSpectra, smooth_spectrum
from cobaya_bisq.physics.power import Distortion, Multipoles, PowerMultipoles
from cobaya_bisq.physics.quadrature import gauss_panels
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum

_ELLS = [0, 2, 4]  # which are all, since the smearing is taken alike in every direction
_K = spline_nodes(0, 0.4, 2.0)
_NEAR_Z = 0.05
_SHARPEST = 4.0  # Mpc/h, the finest detail of a smeared ξ
_RADIAL_STEP = 1.5  # Mpc/h, of the integral over n(z)
_BREAKS = np.r_[0:40:10, 40:200:20, np.geomspace(200, 3000, 12)]
_LAGS, _LAG_WEIGHTS = (a.ravel() for a in gauss_panels(np.c_[_BREAKS[:-1], _BREAKS[1:]], 5))


class Angular(Observable):
    """w(θ) in bins of redshift"""

    name, likelihood = ANGULAR, "AngularLikelihood"
    symbol, scale, unit = "w", "theta", "degrees"
    own_options = ("theta_range", "theta_edges", "theta_units", "n_z", "z_bins", "separate_bins")
    usual_range, usual_width, usual_broadband = (0.6, 5.0), 0.2, (0, -1, -2)
    plotted_power, x_label = 1, r"$\theta$ [degrees]"
    y_label = r"$\theta\,{delta}w_{{{ell}}}(\theta)$ [degrees]"
    other_cuts = (("min", 0.4), ("min", -0.2), ("max", -0.6), ("max", 0.6))
    other_broadbands = (
        ("two-term", [0, -1]),
        ("three-term", [0, -1, -2]),
        ("four-term", [1, 0, -1, -2]),
    )
    has_multipoles = False
    beyond_scatter = ([0.0], [0.15])
    mock_extent = ("area", "angular_density", "z_width")

    def distances(self, points: Points) -> tuple[str, ...]:
        return ("DM",)

    def project(
        self, spectra: LinearSpectra, points: Points, window: Any, span: Span
    ) -> Multipoles:
        return AngularCorrelations(spectra, points, window, span)

    def broadband(self, kind: Broadband, points: Points, window: Any) -> Array:
        return super().broadband((0,) if kind == "offset" else kind, points, window)

    def smooth_terms(self, kind: Broadband, points: Points, window: Any) -> Array:
        """Each bin has an amplitude of its own, and so has its smooth spectrum."""
        return np.vstack([self.broadband(kind, points, window), _smooth_by_bin(points, window)])

    def implied(self, data: Measurement, key: Statistic, given: Any) -> dict[str, Any]:
        """Pairs lie where n(z)² does."""
        points = data.points[rows := data.points.statistics[key]]
        window: Any = data.windows[key]
        pairs = window.n[np.array(points.ells) - 1] ** 2 * np.gradient(window.z)
        z = pairs @ window.z / pairs.sum(axis=1)
        if len(given.bin_amplitudes or z) != len(z):
            raise BisqError("`bin_amplitudes` needs one value for each bin that is fitted.")
        if (z_eff := given.z_eff) and not z.min() - _NEAR_Z < z_eff < z.max() + _NEAR_Z:
            raise BisqError(
                f"`z_eff` is {z_eff:g}, but by `n_z` the bins of w(θ) lie at "
                f"{', '.join(f'{each:.2f}' for each in z)}. Correct it, or leave it out."
            )
        # With a constant in each bin, an integral constraint does not pass for an amplitude.
        terms = np.vstack([_smooth_by_bin(points, window), power_terms((0,), points)])
        white = np.c_[terms.T, data.values[rows]] / data.errors[rows, None]
        amplitudes = np.linalg.lstsq(white[:, :-1], white[:, -1])[0][: len(z)]
        if amplitudes.min() <= 0 and not given.bin_amplitudes:
            raise BisqError("A bin of w(θ) rises with θ. Check it, or give `bin_amplitudes`.")
        options = {"model": "transverse", "z_eff": round(float(z.mean()), 3)}
        return options | {"bin_amplitudes": [float(f"{each:.3g}") for each in amplitudes]}

    def exact(
        self, spectrum: Spectrum, galaxies: Galaxies, points: Points, window: Any = None
    ) -> Array:
        return exact_angular(spectrum, galaxies, points.ell - 1, points.edges, window.z, window.n)

    def mock_layout(self, survey: Any) -> tuple[Any, ...]:
        """One bin with a Gaussian n(z). Its `volume` is the solid angle."""
        z = np.linspace(max(survey.z - 5 * survey.z_width, 0), survey.z + 5 * survey.z_width, 201)
        n = np.exp(-0.5 * ((z - survey.z) / survey.z_width) ** 2)
        area, per_steradian = survey.area * np.radians(1) ** 2, np.radians(1 / 60) ** -2
        return [1], RedshiftDistributions(z, n[None]), area, survey.angular_density * per_steradian

    def gaussian_covariance(
        self, points: Points, window: Any, volume: float, first: NoisyPower, second: NoisyPower
    ) -> Array:
        """Of one thin bin on a flat sky, whose C_ℓ is P(k) seen through the transform of n(z)."""
        radii, density = _radial(window, 0, fiducial_spectrum().parameters["Omega_m"])
        shares = density(radii) / density(radii).sum()
        ell, (low, high) = np.arange(1.0, 4000, 2)[:, None], np.radians(points.edges.T)
        depth = (shares @ radii**2 - (distance := shares @ radii) ** 2) ** 0.5
        (along,), (steps,) = gauss_panels([[0, 5 / depth]], 24)
        seen = np.abs(np.exp(1j * np.outer(along, radii)) @ shares) ** 2 * steps / np.pi
        k = np.hypot(ell / distance, along)
        a, b = (each.signal(k, along / k) @ seen / distance**2 for each in (first, second))
        rings = 2 * (high * j1(ell * high) - low * j1(ell * low)) / (ell * (high**2 - low**2))
        variance = (a * b + a * second.noise + b * first.noise) * ell[:, 0] / np.pi
        shot = np.diag(first.noise * second.noise / (np.pi * (high**2 - low**2)))
        return 2 * (rings.T * variance @ rings + shot) / volume


class AngularCorrelations(Multipoles):
    """Each bin has its own factor, so w(θ) itself stands in for P_ℓ(k)."""

    def __init__(self, spectra: LinearSpectra, points: Points, window: Any, span: Span) -> None:
        if window is None or span.omega_m is None:
            raise BisqError("w(θ) needs `n_z`, and a `fiducial` cosmology for its distances.")
        smooth = spectra.smooth.power_at(_K) if spectra.smooth else None
        self._poles = PowerMultipoles(
            lambda nu: spectra.power(np.outer(_K, nu)),
            *(_K, _ELLS, span.reach, span.smoothing, span.n_mu(_ELLS), smooth),
        )
        self._matrix = _projection(points.of_sample(""), window, span.omega_m)
        self._bins = np.unique(points.ell, return_inverse=True)[1]
        self.reach, self.projection = span.reach, np.eye(len(points))

    @property
    def power(self) -> Any:  # type: ignore[override]
        return self

    def __call__(self, distortion: Distortion, projection: Array | None = None) -> Array:
        w = self._poles(distortion._replace(by_bin=None), self._matrix)
        if distortion.by_bin:
            factors = np.stack(np.broadcast_arrays(*distortion.by_bin), axis=-1)
            w = w * factors[..., None, self._bins]
        return w if projection is None else np.tensordot(w, projection, 1)


def _smooth_by_bin(points: Points, window: Any) -> Array:
    """A row for each bin of redshift: a typical tracer's w(θ) without wiggles, and 0 in others."""
    span = Span((1, 1), omega_m=fiducial_spectrum().parameters["Omega_m"])
    w = AngularCorrelations(smooth_spectrum(), points, window, span)(Distortion(beta=0.4))
    return w * (points.ell == np.c_[[*points.ells]])


def _radial(window: Any, row: int, omega_m: float) -> tuple[Array, Callable[[Array], Array]]:
    """Even steps in χ over one bin, and n D per unit of χ, whose integral is 1."""
    held = np.flatnonzero(window.n[row])
    low, high = window.z.take(held[[0, -1]] + [-1, 1], mode="clip")
    z = np.linspace(low, high, 50)
    chi, d_h, _ = np.array(Background(omega_m, 1.0).distances(z))
    factor = make_interp_spline(chi, np.c_[z, [growth(omega_m, at)[0] for at in z] / d_h])
    radii = np.linspace(chi[0], chi[-1], 200 + int(np.ptp(chi) / _RADIAL_STEP))
    at, per_chi = factor(radii).T
    values = np.interp(at, window.z, window.n[row]) * per_chi
    values /= np.trapezoid(values, radii)
    return radii, lambda chi: np.interp(chi, radii, values, left=0, right=0)


@lru_cache(maxsize=16)
def _projection(points: Points, window: Any, omega_m: float) -> Array:
    """Pairs are counted by their lag χ₂ − χ₁ and their mean χ, and then laid onto a grid in s."""
    log_s = np.log(FFTLOG_S)
    counts = np.zeros((len(points), len(_ELLS), len(log_s)))
    for (*_, number), rows in points.multipoles.items():
        radii, density = _radial(window, number - 1, omega_m)
        edges, lag = np.radians(points.edges[rows]), _LAGS[:, None]
        pairs = density(radii - lag / 2) * density(radii + lag / 2) * (radii[1] - radii[0])
        # ξ changes slowly with the mean χ, so a spline through a few values of that serves all.
        means = np.linspace(radii[0], radii[-1], 8 + int(np.ptp(radii) * edges.max() / _SHARPEST))
        pairs = pairs @ make_interp_spline(means, np.eye(len(means)), k=5)(radii)
        pairs *= 2 * _LAG_WEIGHTS[:, None]
        distance = np.average(radii, weights=density(radii))
        for row, ends in zip(rows, edges, strict=True):
            nodes = 3 + int(np.ptp(ends) * distance / 10)
            theta, rings = (a.reshape(-1, 1, 1) for a in gauss_panels([ends], nodes))
            rings = rings * np.sin(theta) / np.sum(rings * np.sin(theta))
            s = np.hypot(lag * np.cos(theta / 2), 2 * means * np.sin(theta / 2))
            below, share = np.divmod((np.log(s).ravel() - log_s[0]) / (log_s[1] - log_s[0]), 1)
            below = below.astype(np.intp)
            for index, ell in enumerate(_ELLS):
                weights = (pairs * rings * eval_legendre(ell, lag / s)).ravel()
                counts[row, index] = np.bincount(below, weights * (1 - share), len(log_s))
                counts[row, index] += np.bincount(below + 1, weights * share, len(log_s))
    xi = np.array([scaled_correlations(_K, ell) for ell in _ELLS]) / (2 * np.pi * FFTLOG_S) ** 1.5
    return (xi @ counts.transpose(1, 2, 0)).swapaxes(0, 1).reshape(-1, len(points))
