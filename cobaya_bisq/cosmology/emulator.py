"""The emulator, which gives a cosmology for many points at once."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.parameters import PARAMETERS
from cobaya_bisq.model.priors import Link, Params, Priors
from cobaya_bisq.physics.background import NEUTRINO, PHOTONS, Background, Distances, Universe

# The `params` block of the emulator.
COSMOLOGY: dict[str, dict[str, Any]] = {
    name: row.default | {"latex": row.latex} for name, row in PARAMETERS.items() if row.default
}
HORIZONS = tuple(name for name, info in COSMOLOGY.items() if "derived" in info)
_DRAWS = 4096
_TOLERATED = 1e-3  # of the prior may lie outside the emulator's range, as a normal's tails do


class EmulatedUniverse:
    """A `Universe` of the emulator's inputs. Outside its range, the lengths are NaN."""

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

    def f_sigma8(self, z: float) -> Batched:
        raise BisqError(
            "f_sigma8 needs the spectrum's amplitude, which the emulator lacks. Add camb or "
            "classy to `theory`, or leave those rows out."
        )

    f_sigma8_r40 = f_sigma8

    def weights(self, z: float, basis: Basis) -> Array:
        return self._emulated[0]


class Emulation:
    """The cosmological parameters of `spectrum: emulator`, and what follows from them."""

    inputs = tuple(name for name in COSMOLOGY if name not in HORIZONS)

    def __init__(self, basis: Basis) -> None:
        if basis.emulator is None:
            raise BisqError(
                "`spectrum: emulator` needs a basis that holds an emulator. Use `default`, or "
                "train one with `emulator` in its recipe."
            )
        self._basis, self._emulator = basis, basis.emulator

    def __call__(self, params: Params) -> EmulatedUniverse:
        return EmulatedUniverse(self._basis, params)

    def implied(self, params: Params, more: Callable[[Universe], Params] | None = None) -> Params:
        """The horizons, and `more` of the same universe."""
        with np.errstate(all="ignore"):
            universe = self(params)
            return {**universe.horizons, **(more(universe) if more else {})}

    def tie(
        self, priors: Priors, names: Collection[str] = (), more: Callable[..., Params] | None = None
    ) -> Priors:
        """With the horizons, and the `names` that `more` gives, as functions of the cosmology."""
        link = Link(partial(self.implied, more=more), self.inputs)
        new = {name: link for name in [*HORIZONS, *names] if name not in priors.tied}
        return replace(priors, tied={**priors.tied, **new})

    def require_covered(self, priors: Priors) -> None:
        """Refuse priors that reach beyond the training."""
        marginal = priors.marginal(self.inputs)
        draws = marginal.at(np.random.default_rng(0).normal(size=(_DRAWS, len(marginal))))
        is_allowed = marginal.log_external(draws, _DRAWS) > -np.inf
        for name, is_outside in self._emulator.outside(draws).items():
            if np.sum(is_outside & is_allowed) > _TOLERATED * is_allowed.sum():
                values = self._emulator.physical(draws)[name][is_allowed]
                low, high = self._emulator.ranges[name]
                raise BisqError(
                    f"The priors give {name.replace('omega_m', 'Omega_m h²')} values from "
                    f"{values.min():.3g} to {values.max():.3g}, but the emulator was trained on "
                    f"{low:g} to {high:g}. Narrow them, or use `spectrum: boltzmann`."
                )


emulation_of = lru_cache(maxsize=8)(Emulation)
