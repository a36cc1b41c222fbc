"""The likelihood of measured distances, in any universe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.cosmology import Emulation, Universe
from cobaya_bisq.inference.priors import BatchedFunction, Params, Priors
from cobaya_bisq.measurement.distances import GaussianDistances, GriddedDistances, Quantity
from cobaya_bisq.physics.background import HUBBLE_LENGTH, Distances


@dataclass(frozen=True, eq=False)
class DistanceComparison:
    """The data's sound horizon is the universe's times `rescaling`.

    Without an `emulation`, the universe is a Boltzmann code's.
    """

    data: GaussianDistances | GriddedDistances
    rescaling: float = 1.0
    emulation: Emulation | None = None

    def __post_init__(self) -> None:
        if self.emulation and self.redshifts("f_sigma8"):
            raise BisqError(
                "f_sigma8 needs the spectrum's amplitude, which the emulator lacks. Add camb or "
                "classy to `theory`, or leave those rows out."
            )

    def redshifts(self, ending: str = "") -> list[float]:
        """Of the quantities whose names end so."""
        return sorted({z for z, name in self.data.quantities if name.endswith(ending)})

    @property
    def needs(self) -> tuple[list[float], list[float], list[float]]:
        """The redshifts at which it takes distances, spectra and growth rates."""
        growth = self.redshifts("f_sigma8")
        return (
            self.redshifts(),
            sorted({*self.redshifts("rlp"), *growth * self.data.is_ours}),
            growth,
        )

    def predictions(self, universe: Universe) -> Array:
        """Along the last axis."""
        distances = {z: universe.distances(z) for z in self.redshifts()}
        found = [self._one(universe, distances[each.z], each) for each in self.data.quantities]
        return np.stack(np.broadcast_arrays(*found), axis=-1)

    def log_likelihood(self, universe: Universe) -> Array:
        """−∞ for a universe that lacks a quantity, such as a linear point."""
        found = self.data.log_likelihood(self.predictions(universe))
        return np.where(np.isnan(found), -np.inf, found)

    def completing(self, priors: Priors, name: str) -> Priors:
        """With this likelihood as one more external prior, if the emulator can evaluate it."""
        if self.emulation is None:
            return priors
        residuals = self._residuals if isinstance(self.data, GaussianDistances) else None
        term = BatchedFunction(self._emulated, self.emulation.inputs, residuals)
        priors = self.emulation.completing(priors)
        return replace(priors, external={**priors.external, name: term})

    def _emulated(self, params: Params) -> Array:
        assert self.emulation is not None
        return self.log_likelihood(self.emulation(params))

    def _residuals(self, params: Params) -> Array:
        assert self.emulation is not None
        assert isinstance(self.data, GaussianDistances)
        return self.data.residuals(self.predictions(self.emulation(params)))

    def _one(self, universe: Any, distances: Distances, quantity: Quantity) -> Batched:
        (z, name), (d_m, d_h, d_v) = quantity, distances
        if name == "f_sigma8":
            return universe.growth(z, is_ours=self.data.is_ours)
        if name == "F_AP":
            return d_m / d_h
        is_linear_point = name.endswith("rlp")
        ruler = universe.linear_point(z) if is_linear_point else universe.r_drag * self.rescaling
        if name == "Hz_rs":
            return 100 * HUBBLE_LENGTH / d_h * ruler
        if name == "rs_over_DV":
            return ruler / d_v
        return {"DM": d_m, "DH": d_h, "DV": d_v, "DA": d_m / (1 + z)}[name[:2]] / ruler
