"""The emulator's cosmology, for other codes' likelihoods, under the names of a Boltzmann code."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cobaya.log import LoggedError
from cobaya.model import Model
from cobaya.theories.cosmo.boltzmannbase import H_units_conv_factor

from cobaya_bisq.arrays import Array
from cobaya_bisq.cosmology.emulator import HORIZONS, EmulatedUniverse
from cobaya_bisq.physics.background import EARLIEST, Background
from cobaya_bisq.plugin.caller import MODEL, frame_of, variable
from cobaya_bisq.spec import Spec


def _hubble(background: Background, z: Array, units: str = "km/s/Mpc") -> Array:
    return H_units_conv_factor[units] / background.hubble_distance(1 / (1 + z))


_PRODUCTS: dict[str, Callable[..., Array]] = {
    "Hubble": _hubble,
    "comoving_radial_distance": Background.radial_distance,
    "angular_diameter_distance": lambda background, z: background.transverse_distance(z) / (1 + z),
}


class ProvidesCosmology:
    """A mixin. Of the components that use the emulator, the first gives what it derives."""

    spec: Spec
    log: Any
    get_name: Any
    current_state: Any

    def _offer_cosmology(self) -> None:
        spec, emulation = self.spec, self.spec.emulation
        is_first = emulated_blocks(spec)[:1] == [self.get_name()]
        # The horizons are NaN where there is no universe, which each component must know.
        self._derives = [name for name in spec.emulator_derives if is_first or name in HORIZONS]
        self._cosmology_products = [*_PRODUCTS] * bool(
            is_first and emulation and emulation.has_distances
        )
        users = spec.params.keys() - spec.emulated.keys()
        self._cosmology_params = (
            [n for n in emulation.derivable if n not in users] if emulation and is_first else []
        )
        for name in self._cosmology_products:
            setattr(self, f"get_{name}", partial(ProvidesCosmology._cosmology_product, self, name))

    def get_can_provide(self) -> list[str]:
        """Cobaya asks this once all components are there."""
        if self._cosmology_params and (model := variable(frame_of(MODEL), "self")):
            self._refuse_other_cosmologies(model)
        return self._cosmology_products

    def get_can_provide_params(self) -> list[str]:
        return self._cosmology_params

    def get_param(self, p: str) -> float:
        if p in self._cosmology_params and p not in (self.current_state["derived"] or ()):
            return float(self._universe.derived(p))
        return self.current_state["derived"][p]

    def _refuse_other_cosmologies(self, model: Model) -> None:
        for name, theory in model.theory.items():
            is_ours = isinstance(theory, ProvidesCosmology)
            if hasattr(theory, "get_angular_diameter_distance") and not is_ours:
                raise LoggedError(
                    self.log,
                    f"The emulator and {name} would each have a cosmology of their own. Set "
                    f"`spectrum: boltzmann`, or leave {name} out.",
                )

    @property
    def _universe(self) -> EmulatedUniverse:
        assert self.spec.emulation is not None
        return self.spec.emulation(self.current_state["params"])

    def _cosmology_product(self, name: str, z: Any, *args: Any, **kwargs: Any) -> Array:
        background, z = self._universe.background, np.atleast_1d(np.asarray(z, float))
        if background.departure is not None and z.max() > 1 / EARLIEST - 1:
            raise LoggedError(self.log, f"Your model's expansion ends at z = {1 / EARLIEST - 1:g}.")
        with np.errstate(all="ignore"):
            return _PRODUCTS[name](background, z, *args, **kwargs)


def emulated_blocks(spec: Spec) -> list[str]:
    blocks = spec.completed.blocks("theory") | spec.completed.blocks("cosmology")
    return [name for name, block in blocks.items() if block.get("spectrum") == "emulator"]
