"""A cosmology as a fit sees it, and the emulator that gives one for many points at once."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.parameters import COSMOLOGY, PARAMETERS
from cobaya_bisq.inference.priors import BatchedFunction, Params, Priors
from cobaya_bisq.physics.background import NEUTRINO, PHOTONS, Background, Distances

HORIZONS = ("rdrag", "h_rdrag")
_DRAWS = 4096
_TOLERATED = 1e-3  # of the prior may lie outside the emulator's range, as a normal's tails do


class Universe(Protocol):
    """Lengths are in Mpc."""

    @property
    def r_drag(self) -> Batched: ...
    def distances(self, z: float) -> Distances: ...
    def linear_point(self, z: float) -> Batched: ...
    def weights(self, z: float, basis: Basis) -> Array:
        """Of the shape of ξ_lin, at the reference's sound horizon and wiggle height."""


class EmulatedUniverse:
    """The parameters of COSMOLOGY. Outside the emulator's range its lengths are NaN."""

    def __init__(self, basis: Basis, params: Params) -> None:
        self._basis, self._params = basis, params
        late = (params[name] for name in ("Omega_m", "h", "w0", "wa", "Omega_k"))
        self._background = Background._make([*late, PHOTONS * (1 + NEUTRINO * params["N_eff"])])

    @cached_property
    def _emulated(self) -> tuple[Array, Array]:
        assert self._basis.emulator is not None
        return self._basis.emulator(self._params)

    @cached_property
    def r_drag(self) -> Batched:
        return self._emulated[1] * self._background.early_shrinking()

    @property
    def horizons(self) -> dict[str, Batched]:
        return {"rdrag": self.r_drag, "h_rdrag": self._params["h"] * self.r_drag}

    def distances(self, z: float) -> Distances:
        return self._background.distances(z)

    def linear_point(self, z: float) -> Batched:
        assert self._basis.reference is not None
        scales = self._basis.scales(self._emulated[0])
        return scales.linear_point * self.r_drag / self._basis.reference.r_drag

    def weights(self, z: float, basis: Basis) -> Array:
        return self._emulated[0]


class Emulation:
    """The cosmological parameters of `spectrum: emulator`, and what follows from them."""

    def __init__(self, basis: Basis) -> None:
        if basis.emulator is None:
            raise BisqError(
                "`spectrum: emulator` needs a basis that holds an emulator. Use `default`, or "
                "train one with `emulator` in its recipe."
            )
        self._basis, self._emulator = basis, basis.emulator
        self.inputs = tuple(COSMOLOGY)
        self.labels = {name: PARAMETERS[name].latex for name in [*COSMOLOGY, *HORIZONS]}

    def __call__(self, params: Params) -> EmulatedUniverse:
        return EmulatedUniverse(self._basis, params)

    def weights(self, params: Params) -> Array:
        return self._emulator(params)[0]

    def completing(self, priors: Priors) -> Priors:
        """With the sound horizon tied to the parameters, whose priors must lie within range."""
        self._require_covered(priors)
        ties = {n: BatchedFunction(partial(self._horizon, n), self.inputs) for n in HORIZONS}
        return replace(priors, tied={**priors.tied, **ties})

    def _horizon(self, name: str, params: Params) -> Batched:
        return self(params).horizons[name]

    def _require_covered(self, priors: Priors) -> None:
        own = priors.marginal(self.inputs)
        draws: dict[str, Any] = own.at(np.random.default_rng(0).normal(size=(_DRAWS, len(own))))
        is_allowed = own.log_external(draws, _DRAWS) > -np.inf
        for name, is_outside in self._emulator.outside(draws).items():
            if np.sum(is_outside & is_allowed) > _TOLERATED * is_allowed.sum():
                values = self._emulator.physical(draws)[name][is_allowed]
                low, high = self._emulator.ranges[name]
                raise BisqError(
                    f"The priors give {name.replace('omega_m', 'Omega_m h²')} values from "
                    f"{values.min():.3g} to {values.max():.3g}, but the emulator was trained on "
                    f"{low:g} to {high:g}. Narrow them, or use `spectrum: boltzmann`."
                )
