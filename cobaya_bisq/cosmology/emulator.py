"""The emulator, which gives a cosmology for many points at once: ΛCDM's, or a user's own model."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.parameters import PARAMETERS, flat, plain_label
from cobaya_bisq.model.priors import Link, Params, Priors
from cobaya_bisq.physics.background import NEUTRINO_MASS, Background, Distances, Universe
from cobaya_bisq.physics.recombination import LastScattering

# The `params` block of the emulator of ΛCDM and its usual extensions.
COSMOLOGY: dict[str, dict[str, Any]] = {
    name: row.default | {"latex": row.latex} for name, row in PARAMETERS.items() if row.default
}
HORIZONS = tuple(name for name, info in COSMOLOGY.items() if "derived" in info)
# What is derived only where an input names it.
ON_REQUEST = tuple(
    n for n, row in PARAMETERS.items() if row.owner == "cosmology" and not row.default
)
_LATE = ("w0", "wa", "Omega_k")  # which act on the distances, and need no training
_DRAWS = 4096
_TOLERATED = 1e-3  # of the prior may lie outside the emulator's range, as a normal's tails do


class EmulatedUniverse:
    """A `Universe` of the emulator's inputs. Outside its range, the lengths are NaN."""

    def __init__(self, basis: Basis, params: Params) -> None:
        self._basis, self._params, self._model = basis, params, basis.model

    @cached_property
    def _cosmology(self) -> Params:
        return self._model.completed(self._params) if self._model else self._params

    @cached_property
    def _emulated(self) -> tuple[Array, Array, Array]:
        """The weights, any departure of the expansion, and the sound horizon."""
        network = self._model or self._basis.emulator
        assert network is not None
        assert self._basis.reference is not None
        outputs, r_drag = network(self._params)
        size = len(self._basis.reference.weights)
        return outputs[..., :size], outputs[..., size:], r_drag

    @cached_property
    def background(self) -> Background:
        departure = self._emulated[1] if self._model and self._model.has_expansion else None
        return Background.of(self._cosmology)._replace(departure=departure)

    @cached_property
    def r_drag(self) -> Batched:
        return self._emulated[2] * self.background._replace(departure=None).early_shrinking()

    @cached_property
    def _last_scattering(self) -> LastScattering:
        p = self._cosmology
        return LastScattering.of(self.background, p["omega_b"], p["N_eff"])

    def parameter(self, name: str) -> Batched:
        if name in self._params:
            return self._params[name]
        return self._cosmology[name] if name in self._cosmology else self.derived(name)

    def derived(self, name: str) -> Batched:
        """One of HORIZONS or ON_REQUEST."""
        p = self._cosmology
        if name in LastScattering._fields:
            return getattr(self._last_scattering, name)
        if name in HORIZONS:
            return self.r_drag * (p["h"] if name == "h_rdrag" else 1)
        matter = p["Omega_m"] * p["h"] ** 2
        return {"H0": 100 * p["h"], "omega_bc": matter - p["m_nu"] / NEUTRINO_MASS}[name]

    def distances(self, z: Batched) -> Distances:
        return self.background.distances(z)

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
        weights, _, r_drag = self._emulated
        return np.where(np.isnan(r_drag)[..., None], np.nan, weights)


class Emulation:
    """The parameters of `spectrum: emulator` with one basis, and what follows from them.

    `own` are those that only a user's model has. A model that lacks Omega_m and h sets the shape
    alone: it neither `has_distances` nor derives anything.
    """

    def __init__(self, basis: Basis) -> None:
        network, model = basis.model or basis.emulator, basis.model
        if network is None:
            raise BisqError(
                "`spectrum: emulator` needs a basis that holds an emulator. Use `default`, or "
                "train one from a recipe with a `prior`, or from a table with `r_drag`."
            )
        self.basis, self._network = basis, network
        self.has_distances = model is None or bool(model.cosmology)
        self.params, self.derivable = COSMOLOGY, (*HORIZONS, *ON_REQUEST)
        if model:
            self.params = {name: _trained_on(name, *ends) for name, ends in model.ranges.items()}
            fixed = model.cosmology.keys() - model.ranges.keys()
            free = [n for n in _LATE if n in fixed and not model.has_expansion]
            self.params |= {n: COSMOLOGY[n] | {"value": model.cosmology[n]} for n in free}
            self.params |= {name: COSMOLOGY[name] for name in HORIZONS if self.has_distances}
            unknown = () if model.has_usual_recombination else LastScattering._fields
            self.derivable = tuple(
                n
                for n in self.derivable
                if self.has_distances and n not in {*unknown, *model.ranges}
            )
        self.inputs = tuple(name for name in self.params if name not in self.derivable)
        usual = [*COSMOLOGY, "Omega_b"] if self.has_distances else []
        self.own = tuple(name for name in self.inputs if name not in usual)

    def __call__(self, params: Params) -> EmulatedUniverse:
        return EmulatedUniverse(self.basis, params)

    def defaults(self, named: Collection[str], measured: Collection[str]) -> dict[str, Any]:
        """Its `params`, with those that are derived if they are `named`.

        Where a term has `measured` a parameter, its Gaussian prior gives way to the whole range.
        """
        params = {name: dict(info) for name, info in self.params.items()}
        for name in [name for name in self._network.ranges if name in params and name in measured]:
            if "dist" in params[name].get("prior", ()):
                params[name]["prior"] = flat(*self._network.ranges[name])
        return params | {
            name: {"derived": True, "latex": PARAMETERS[name].latex}
            for name in self.derivable
            if name in named
        }

    def implied(
        self,
        params: Params,
        names: Collection[str],
        more: Callable[[Universe], Params] | None = None,
    ) -> Params:
        """These derived parameters, and `more` of the same universe."""
        with np.errstate(all="ignore"):
            universe = self(params)
            derived = {name: universe.derived(name) for name in names}
            return {**derived, **more(universe)} if more else derived

    def tie(
        self, priors: Priors, names: Collection[str], more: Callable[..., Params] | None = None
    ) -> Priors:
        """With these as functions of the inputs. It derives some, and `more` gives the rest."""
        new = [name for name in names if name not in priors.tied]
        derived = [name for name in new if name in self.derivable]
        link = Link(partial(self.implied, names=derived, more=more), self.inputs)
        return replace(priors, tied={**priors.tied, **dict.fromkeys(new, link)})

    def require_known(self, name: str, others: Collection[str]) -> None:
        """Refuse a parameter that neither it has, nor is among the user's `others`."""
        model = self.basis.model
        known = [
            *dict.fromkeys([*self.inputs, *self.derivable, *(model.cosmology if model else ())])
        ]
        if name in LastScattering._fields and name not in known:
            raise BisqError(
                f"Your model may change the early universe, so we cannot give its {name}. Use "
                "`spectrum: boltzmann` with your own code."
            )
        if name not in known and name not in others:
            raise BisqError(f"The cosmology has no parameter {name}, only: {', '.join(known)}.")

    def require_covered(self, priors: Priors) -> None:
        """Refuse priors that reach beyond the training."""
        marginal = priors.marginal(self.inputs)
        draws = marginal.at(np.random.default_rng(0).normal(size=(_DRAWS, len(marginal))))
        is_allowed = marginal.log_external(draws, _DRAWS) > -np.inf
        for name, is_outside in self._network.outside(draws).items():
            if np.sum(is_outside & is_allowed) > _TOLERATED * is_allowed.sum():
                values = self._network.physical(draws)[name][is_allowed]
                low, high = self._network.ranges[name]
                name = name if self.basis.model else name.replace("omega_m", "Omega_m h²")
                remedy = "train on more" if self.basis.model else "use `spectrum: boltzmann`"
                raise BisqError(
                    f"The priors give {name} values from {values.min():.3g} to {values.max():.3g}, "
                    f"but the emulator was trained on {low:g} to {high:g}. Narrow them, or "
                    f"{remedy}."
                )


def _trained_on(name: str, low: float, high: float) -> dict[str, Any]:
    """A parameter with a flat prior over this range, or with its usual Gaussian one cut to it."""
    usual, prior = COSMOLOGY.get(name, {}), flat(low, high)
    if (normal := usual.get("prior", {})).get("dist") and low < normal["loc"] < high:
        a, b = ((end - normal["loc"]) / normal["scale"] for end in (low, high))
        prior = normal | {"dist": "truncnorm", "a": a, "b": b}
    return {"prior": prior, "latex": usual.get("latex") or plain_label(name)}


emulation_of = lru_cache(maxsize=8)(Emulation)
