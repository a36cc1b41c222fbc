"""Mixtures of Student-t densities: drawing from one, and fitting one to weighted points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, ndtri

from cobaya_bisq.arrays import BATCH, Array, batches

# Even, so that a χ² variable is a sum of exponentials. Fewer would waste draws in the tails.
DEGREES = 10
# The uniform numbers that one draw takes, beside one for each dimension.
EXTRA_UNIFORMS = 1 + DEGREES // 2


@dataclass(frozen=True, eq=False)
class Mixture:
    """K components: `shares` (K,) that sum to 1, `centres` (K, d) and `scales` (K, d, d)."""

    shares: Array
    centres: Array
    scales: Array

    @classmethod
    def of_equals(cls, centres: Array, scales: Array) -> "Mixture":
        return cls(np.full(len(centres), 1 / len(centres)), centres, scales)

    def __len__(self) -> int:
        return len(self.shares)

    @cached_property
    def _factors(self) -> Array:
        return np.linalg.cholesky(self.scales)

    @cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(self._factors).mT

    def beside(self, other: "Mixture", share: float) -> "Mixture":
        """These components and the other's, which together take `share` of the draws."""
        return Mixture(
            np.concatenate([(1 - share) * self.shares, share * other.shares]),
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.scales, other.scales]),
        )

    def moments(self) -> tuple[Array, Array]:
        """The centre and the scale of one component that spans them all."""
        centre = self.shares @ self.centres
        offsets = self.centres - centre
        return centre, np.tensordot(
            self.shares, self.scales + offsets[:, None] * offsets[..., None], 1
        )

    def draw(self, uniforms: Array) -> Array:
        """One point for each row of d + EXTRA_UNIFORMS numbers in (0, 1)."""
        dimension = self.centres.shape[1]
        chosen = np.searchsorted(self.shares.cumsum()[:-1], uniforms[:, 0])
        chi2 = -2 * np.log(uniforms[:, 1 + dimension :].prod(axis=1, keepdims=True))
        x = ndtri(uniforms[:, 1 : 1 + dimension]) * np.sqrt(DEGREES / chi2)
        for component, (centre, factor) in enumerate(zip(self.centres, self._factors, strict=True)):
            own = chosen == component
            x[own] = centre + x[own] @ factor.T
        return x

    def squared_distances(self, x: Array) -> Array:
        """Of each point from each component, in that component's scale: (K, n)."""
        white = x @ self._whitening - self.centres[:, None] @ self._whitening
        return np.einsum("knd,knd->kn", white, white)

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

    def refitted(self, x: Array, weights: Array, log_others: Array) -> "Mixture":
        """One step of expectation-maximisation, beside a fixed density whose log is `log_others`.

        A component that few effective points belong to stays near where it was.
        """
        dimension = x.shape[1]
        distances = self.squared_distances(x)
        components = self.log_components(distances)
        highest = np.maximum(components.max(axis=0), log_others)
        belonging = np.exp(components - highest)
        belonging *= weights / (belonging.sum(axis=0) + np.exp(log_others - highest))
        totals = belonging.sum(axis=1).clip(1e-150)
        belonging /= totals[:, None]
        pulls = belonging * (DEGREES + dimension) / (DEGREES + distances)
        centres = pulls @ x / pulls.sum(axis=1, keepdims=True).clip(1e-150)
        offsets = x - centres[:, None]
        scales = (offsets * pulls[..., None]).mT @ offsets

        effective = belonging.sum(axis=1) / np.vecdot(belonging, belonging).clip(1e-150)
        trust = effective / (effective + dimension + 2)
        return Mixture(
            totals / totals.sum(),
            self.centres + trust[:, None] * (centres - self.centres),
            self.scales + trust[:, None, None] * (scales - self.scales),
        )
