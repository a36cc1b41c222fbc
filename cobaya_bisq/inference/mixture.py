"""Mixtures of Student-t densities: quasi-random draws from one, and its fit to weighted points."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import gammaln, ndtri

from cobaya_bisq.arrays import BATCH, Array, Indices, batches
from cobaya_bisq.inference.convergence import effective_size
from cobaya_bisq.inference.laplace import FAINT, LaplaceApproximation

# Even, so that a χ² variable is a sum of exponentials. Fewer would waste draws in the tails.
DEGREES = 10
# The uniform numbers that one draw takes, beside one for each dimension.
EXTRA_UNIFORMS = 1 + DEGREES // 2
_SMALLEST_SHARE = 0.01  # that a fit leaves to a component
_SMALLEST_PEAK = 0.08  # its share of the first draws
# The first draws must reach into tails that a peak's curvature does not show. A variance that is
# wider by this over √dimension wastes a like share of them in any dimension.
_WIDENING = 1.3
_MOST_COMPONENTS, _REFITS, _FITTED_POINTS = 12, 3, 10_000
_BITS = 30  # of each quasi-random number
_PLACES = np.arange(_BITS)[::-1]


class Mixture:
    """K components: `shares` (K,) that sum to 1, `centres` (K, d) and `scales` (K, d, d)."""

    def __init__(self, shares: Array, centres: Array, scales: Array) -> None:
        self.shares, self.centres, self.scales = shares, centres, scales
        self._factors = np.linalg.cholesky(scales)
        self._whitening = np.linalg.inv(self._factors)

    @classmethod
    def of_equals(cls, centres: Array, scales: Array) -> "Mixture":
        return cls(np.full(len(centres), 1 / len(centres)), centres, scales)

    @classmethod
    def at_peaks(cls, peaks: Sequence[LaplaceApproximation]) -> "Mixture":
        log_shares = np.array([peak.log_evidence for peak in peaks])
        log_shares -= log_shares.max()
        kept = log_shares > -FAINT
        shares = np.exp(log_shares[kept]).clip(_SMALLEST_PEAK)
        centres, scales = np.array([p.x for p in peaks]), np.array([p.covariance for p in peaks])
        widening = 1 + _WIDENING / math.sqrt(centres.shape[1] or 1)
        return cls(shares / shares.sum(), centres[kept], widening * scales[kept])

    def __len__(self) -> int:
        return len(self.shares)

    def beside(self, other: "Mixture", share: float) -> "Mixture":
        """These components and the other's, which together take `share` of the draws."""
        return Mixture(
            np.concatenate([(1 - share) * self.shares, share * other.shares]),
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.scales, other.scales]),
        )

    def moved(self, origin: Array, matrix: Array) -> "Mixture":
        """The mixture that matrix @ (x − origin) follows, if x follows this one."""
        centres = (self.centres - origin) @ matrix.T
        return Mixture(self.shares, centres, matrix @ self.scales @ matrix.T)

    def moments(self) -> tuple[Array, Array]:
        """The centre and the scale of one component that spans them all."""
        centre = self.shares @ self.centres
        offsets = self.centres - centre
        return centre, np.tensordot(self.shares, self.scales, 1) + offsets.T * self.shares @ offsets

    def draw(self, uniforms: Array) -> Array:
        """One point for each row of d + EXTRA_UNIFORMS numbers in (0, 1)."""
        dimension = self.centres.shape[1]
        chosen = np.searchsorted(self.shares.cumsum()[:-1], uniforms[:, 0])
        chi2 = -2 * np.log(uniforms[:, 1 + dimension :].prod(axis=1, keepdims=True))
        x = ndtri(uniforms[:, 1 : 1 + dimension]) * np.sqrt(DEGREES / chi2)
        for component, (centre, factor) in enumerate(zip(self.centres, self._factors, strict=True)):
            x[chosen == component] = centre + x[chosen == component] @ factor.T
        return x

    def squared_distances(self, x: Array) -> Array:
        """Of each point from each component, in that component's scale: (K, n)."""
        white = self._whitening @ (x.T.copy() - self.centres[..., None])
        return np.einsum("kdn,kdn->kn", white, white)

    def log_components(self, squared_distances: Array) -> Array:
        """The log of each component's share times its density: (K, n)."""
        dimension = self.centres.shape[1]
        power = (DEGREES + dimension) / 2
        constant = gammaln(power) - gammaln(DEGREES / 2) - dimension / 2 * np.log(DEGREES * np.pi)
        log_volumes = np.log(self._factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        peaks = np.log(self.shares) + constant - log_volumes
        return peaks[:, None] - power * np.log(1 + squared_distances / DEGREES)

    def log_density(self, x: Array) -> Array:
        densities = np.empty(len(x))
        for rows in batches(np.arange(len(x)), 8 * BATCH):
            components = self.log_components(self.squared_distances(x[rows]))
            highest = components.max(axis=0)
            densities[rows] = highest + np.log(np.exp(components - highest).sum(axis=0))
        return densities

    def fitted(
        self, x: Array, weights: Array, others: "Mixture", share: float, rng: np.random.Generator
    ) -> "Mixture":
        """Grown and moved towards weighted points, of which fixed `others` draw this `share`."""
        weights = weights * _emphasis(x, weights)
        # Fewer points for the fit: light ones are kept by chance, and then count for more.
        light = weights.sum() / _FITTED_POINTS
        kept = weights > light * rng.random(len(weights))
        x, weights = x[kept], weights[kept].clip(light)
        body, log_others = self._grown(x, weights, rng), np.log(share) + others.log_density(x)
        for _ in range(_REFITS):
            body = body.refitted(x, weights, log_others)
        return body

    def _grown(self, x: Array, weights: Array, rng: np.random.Generator) -> "Mixture":
        """With new components at heavy points, if there are enough draws to fit them."""
        unknowns = (x.shape[1] + 1) * (x.shape[1] + 2) / 2
        supported = int(effective_size(weights) / (3 * unknowns))
        count = min(supported, _MOST_COMPONENTS, len(self) + 2) - len(self)
        if count <= 0:
            return self
        chances = weights**2 / (weights @ weights)
        centres = x[rng.choice(len(x), count, replace=False, p=chances)]
        nearest = self.log_components(self.squared_distances(centres)).argmax(axis=0)
        added = Mixture.of_equals(centres, self.scales[nearest])
        return self.beside(added, 0.5 * count / (count + len(self)))

    def refitted(self, x: Array, weights: Array, log_others: Array) -> "Mixture":
        """One step of expectation-maximisation, beside a fixed density whose log is `log_others`.

        A component that few effective points belong to stays near where it was.
        """
        dimension = x.shape[1]
        distances = self.squared_distances(x)
        components = self.log_components(distances)
        log_totals = np.logaddexp.reduce([*components, log_others])
        belonging = weights * np.exp(components - log_totals)
        totals = belonging.sum(axis=1).clip(1e-150)
        belonging /= totals[:, None]
        pulls = belonging * (DEGREES + dimension) / (DEGREES + distances)
        centres = pulls @ x / pulls.sum(axis=1, keepdims=True).clip(1e-150)
        offsets = x - centres[:, None]
        scales = (offsets * pulls[..., None]).mT @ offsets

        effective = belonging.sum(axis=1) / np.vecdot(belonging, belonging).clip(1e-150)
        trust = effective / (effective + dimension + 2)
        shares = (totals / totals.sum()).clip(_SMALLEST_SHARE)
        return Mixture(
            shares / shares.sum(),
            self.centres + trust[:, None] * (centres - self.centres),
            self.scales + trust[:, None, None] * (scales - self.scales),
        )


def tempered(log_weights: Array, fewest: float) -> Array:
    """Weights to a power of at most 1, such that enough points count for a fit."""
    log_weights = log_weights - log_weights.max()
    for power in 0.7 ** np.arange(40):
        weights = np.exp(power * log_weights)
        if effective_size(weights) >= min(fewest, len(weights) / 2):
            break
    return weights


def _emphasis(x: Array, weights: Array) -> Array:
    """A factor that favours far points, since a thousandth at 20σ adds 40% to a variance."""
    offsets = x - np.average(x, axis=0, weights=weights)
    squared = offsets**2 / np.average(offsets**2, axis=0, weights=weights).clip(1e-300)
    return np.sqrt(1 + 0.1 * squared.max(axis=1, initial=0) ** 2)


def quasi_random(dimension: int, seed: int, start: int, stop: int) -> Array:
    """The points from `start` to `stop` of a scrambled sequence in (0, 1)^dimension.

    It is Niederreiter's (1988), which is as even as Sobol's and spares importing `scipy.stats`.
    """
    rng, generators = np.random.default_rng(seed), _generators(dimension)
    scramble = np.tril(rng.integers(2, size=generators.shape), -1) + np.eye(_BITS)
    bits = (scramble @ generators[..., : (stop - 1).bit_length()]).astype(int) & 1
    points = rng.integers(2**_BITS, size=(1, dimension))
    for direction in (2**_PLACES @ bits).T:
        points = np.vstack([points, points[: stop - len(points)] ^ direction])
    return (points[start:] + 0.5) / 2**_BITS


@cache
def _generators(dimension: int) -> Indices:
    """For each axis a matrix of bits, whose rows are the series of xᵘ/pⁿ for one irreducible p."""
    rows: dict[int, list[int]] = {}
    p = 1
    while len(rows) < dimension:
        p += 1
        if all(_divmod(p, factor)[1] for factor in rows):
            degree = p.bit_length() - 1
            series, rows[p] = 1 << (_BITS + degree), []
            while len(rows[p]) < _BITS:
                series = _divmod(series, p)[0]
                rows[p] += [series >> shift for shift in range(1, degree + 1)]
    return (
        np.array([row[:_BITS] for row in rows.values()], int).reshape(-1, _BITS, 1) >> _PLACES & 1
    )


def _divmod(dividend: int, divisor: int) -> tuple[int, int]:
    """Quotient and remainder of polynomials modulo 2, whose coefficients are an integer's bits."""
    quotient = 0
    while (shift := dividend.bit_length() - divisor.bit_length()) >= 0:
        quotient, dividend = quotient | 1 << shift, dividend ^ divisor << shift
    return quotient, dividend
