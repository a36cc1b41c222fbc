"""The Cobaya Theory that provides ξ_lin = Σ w_i b_i(r) and all that follows from it."""

import math
from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from cobaya.log import LoggedError
from cobaya.theory import Provider, Theory

from cobaya_bisq.arrays import Array
from cobaya_bisq.checks.coarseness import MOST_COARSE, Sensitivity
from cobaya_bisq.cosmology import Needs
from cobaya_bisq.cosmology.emulator import emulation_of
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.marginal import keyed_normals
from cobaya_bisq.model.bao import derived_parameters
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.parallel import one_thread
from cobaya_bisq.plugin import boltzmann, caller, preparation
from cobaya_bisq.plugin.component import BOOKKEEPING, Component, logged
from cobaya_bisq.plugin.emulator import ProvidesCosmology
from cobaya_bisq.plugin.priors import start_about, start_at_peaks, use_closed_forms
from cobaya_bisq.plugin.products import LINEAR, Products, multipole_products
from cobaya_bisq.spec import Spec
from cobaya_bisq.spec.kinds import THEORY

LOG_LIKELIHOOD = "xi_loglike"
# What the parameters mode_i mean. Cobaya refuses to resume a chain that stored another number.
_MODE_FORMAT = {"mode_format": 2}
_FIRST_STEPS = 0.05  # in σ of the priors
_HOPELESS_CHI2 = 50  # above twice the number of data


class BasisTheory(Component, ProvidesCosmology, Theory):
    """The linear correlation function on a learned basis, with BAO smearing.

    With `weights: sampled`, any likelihood may require `xi_lin`, `xi_smeared` or `xi_multipoles`
    and call `get_xi_lin(r)`, `get_xi_smeared(s, sigma)` or `get_xi_multipoles(ells, edges)` on its
    provider; likewise `get_pk_lin(k)` and `get_pk_multipoles(ells, edges)`. A `prefix` goes before
    each name: `get_low_xi_lin`.
    """

    _kind, _bookkeeping = THEORY, f"{BOOKKEEPING}record:\n"
    _citations = files(__package__).joinpath("citations.bibtex").read_text(encoding="utf-8")
    _at_resume_prefer_new = [*Theory._at_resume_prefer_new, "basis", "record"]  # noqa: RUF012

    @classmethod
    def _stored_with(cls, spec: Spec, name: str) -> dict[str, Any]:
        model = spec.declared[name]
        formats = {"record": {"format": 1}, **(_MODE_FORMAT if model.mode_names else {})}
        return formats | {"anisotropic_shift": model.options.anisotropic_shift}

    def initialize(self) -> None:
        with logged(self.log):
            self.spec = preparation.spec_of_model()
            self.bao = self.spec.models[self.get_name()]
        is_emulated = self.bao.options.spectrum == "emulator"
        self._emulation = emulation_of(self.bao.basis) if is_emulated else None
        self._backup, self._multipoles = preparation.SettingsBackup(), multipole_products()
        self._products = {p: Products(t, self.spec.priors) for p, t in self.bao.tracers.items()}
        self._offers = {
            prefixed(prefix, product): (prefix, product)
            for prefix in self.bao.tracers
            for product in (*LINEAR, *self._multipoles, LOG_LIKELIHOOD)
        }
        for name, (prefix, product) in self._offers.items():
            setattr(self, f"get_{name}", partial(BasisTheory._product, self, prefix, product))
        self._offer_cosmology()

    def get_requirements(self) -> dict[str, Any]:
        if not self.bao.supplied:
            return {}
        redshifts = {tracer.z for tracer in self.bao.tracers.values()}
        return boltzmann.requirements(Needs(redshifts, {*self.bao.cosmological_shapes.values()}))

    def get_can_provide(self) -> list[str]:
        return [*self._offers, *super().get_can_provide()]

    def get_can_provide_params(self) -> list[str]:
        return [*self.bao.derived_names, *super().get_can_provide_params()]

    def must_provide(self, **requirements: Any) -> None:
        super().must_provide(**requirements)
        for name in requirements.keys() & self._offers.keys():
            with logged(self.log):
                self._accept(name, requirements[name] or {})

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        with logged(self.log), one_thread():
            self._set_up(provider.model)

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **given: float) -> bool:
        if self._backup.is_due:
            self._backup.write()
        # Cobaya passes NumPy scalars, whose arithmetic is several times slower.
        state["inputs"] = params = {name: float(given[name]) for name in self._inputs}
        implied = self._from_cosmology(params) if self.bao.options.has_cosmology else {}
        if not math.isfinite(sum(implied.values())):
            return False
        params |= implied
        state[LOG_LIKELIHOOD], state["coefficients"] = {}, {}
        for term in self._terms:
            if term.is_out_of_reach(params):
                return False
            log_likelihoods, coefficients = term(params, self._noise(term, params, want_derived))
            state[LOG_LIKELIHOOD] |= log_likelihoods
            state["coefficients"] |= coefficients
        for shape in () if self._terms else self.bao.shapes:
            state["coefficients"][shape.prefix] = shape.coefficients(params, np.ones(1))
        if want_derived:
            tracers = self.bao.tracers.values()
            state["derived"] = derived_parameters(tracers, params, state["coefficients"]) | implied
        if self.bao.supplied:
            self._require_within_basis(sum(state[LOG_LIKELIHOOD].values()))
        return True

    def close(self, *_: Any) -> None:
        self._backup.restore()

    def _from_cosmology(self, params: Mapping[str, float]) -> dict[str, Any]:
        if self._emulation is None:
            return self.bao.implied_by(boltzmann.BoltzmannUniverse(self.provider))
        return dict(self._emulation.implied(params, self._derives, self.bao.implied_by))

    def _require_within_basis(self, log_likelihood: float) -> None:
        """A point that the data rule out anyway need not be exact."""
        count = sum(len(d.observation.values) for term in self._terms for d in term.data.values())
        if -2 * log_likelihood > 2 * count + _HOPELESS_CHI2:
            return
        universe = boltzmann.BoltzmannUniverse(self.provider)
        for shape, z in self.bao.cosmological_shapes.items():
            if (
                size := self._sensitivity(shape, universe.errors(z, shape.prior.basis))
            ) > MOST_COARSE:
                raise LoggedError(
                    self.log,
                    f"The basis misses a part of this cosmology's ξ_lin at z = {z:g} that these "
                    f"data see at {size:.1f}σ, which could bias the fit by as much. Train a basis "
                    "on spectra like it, or set `full_shape: false`.",
                )

    def _noise(
        self, term: Clustering, params: Mapping[str, float], want_derived: bool
    ) -> Array | float | None:
        """How far the weights lie from their conditional mean, in its standard deviations."""
        if self.bao.options.weights == "sampled":
            if not want_derived and term.n_modes and getattr(_minimiser(), "ignore_prior", False):
                raise LoggedError(
                    self.log,
                    "The weights are integrated out of the likelihood, so `ignore_prior` would "
                    "leave the mode_i undetermined. Set `weights: marginalised`.",
                )
            return self._sampled_noise(term, params)
        if not want_derived:
            self._may_be_minimising = True
            return None
        if self._may_be_minimising and _minimiser():  # a best fit reports the mean
            return 0.0
        salt = f"{self.bao.options.seed} {min(term.tracers)}"
        return keyed_normals(params, salt, term.n_modes)

    def _sampled_noise(self, term: Clustering, params: Mapping[str, float]) -> Array:
        names = term.mode_names
        if self.bao.options.sample_features:
            return np.array([params[name] for name in names])
        # The draws follow from the digits that a chain stores, so `post` finds the same weights.
        keys = [name for name in names if name in params] or term.inputs
        drawn = keyed_normals({n: float(f"{params[n]:.8g}") for n in keys}, "", len(names))
        return np.array(
            [params.get(n, draw) for n, draw in zip(names, drawn.tolist(), strict=True)]
        )

    def _accept(self, name: str, request: Mapping[str, Any]) -> None:
        prefix, product = self._offers[name]
        if product == LOG_LIKELIHOOD:
            return
        if self.bao.options.weights == "marginalised":
            raise BisqError(
                f"Only our own likelihoods can marginalise the weights, and {name} was asked for "
                "elsewhere. Set `weights: sampled`."
            )
        if observable := self._multipoles.get(product):
            self.bao.tracers[prefix].require_model()
            if "edges" in request:
                self._products[prefix].prepare(
                    observable, request.get("ells", [0]), request["edges"]
                )

    def _set_up(self, model: Any) -> None:
        spec, tracers = self.spec, self.bao.tracers
        preparation.require_same_weights(spec, self.get_name())
        self.posterior = spec.posterior
        self._sensitivity = Sensitivity(spec.posterior_for_checks)
        self._terms = [term for term in self.posterior.clustering if term.tracers.keys() & tracers]
        parts: list[Any] = [*tracers.values(), *self.bao.shapes]
        inputs = [*(name for part in parts for name in part.inputs), *self.bao.mode_names]
        self._inputs = [name for name in dict.fromkeys(inputs) if name not in self.bao.implied]
        self._inputs += self._emulation.inputs if self._emulation else ()
        for note in self.posterior.notes if self.get_name() == next(iter(spec.models)) else ():
            self.mpi_info("%s", note)
        # A minimiser searches without derived parameters, unless a component or a prior needs them.
        self._may_be_minimising = bool(model.requires_derived or spec.derived_priors)
        if not spec.completed.blocks("sampler") and not caller.post():
            if self.bao.options.is_bare:  # whose posterior only other codes know
                priors = spec.priors.restricted(self._inputs)
                start_about(model, priors, np.zeros(len(priors)), _FIRST_STEPS)
            others = [term for term in self.posterior.terms if not term.tracers]
            start_at_peaks(model, self.posterior.of_terms([*self._terms, *others]))
        use_closed_forms(model, spec.priors, spec.priors.sampled_dependencies(*self._inputs))

    def _product(self, prefix: str, product: str, *args: Any, **kwargs: Any) -> Any:
        state, products = self.current_state, self._products[prefix]
        if product == LOG_LIKELIHOOD:
            return state[LOG_LIKELIHOOD]
        given = state["inputs"], state["coefficients"][self.bao.tracers[prefix].shape.prefix]
        with logged(self.log):
            if observable := self._multipoles.get(product):
                return products.multipoles(observable, *given, *args, **kwargs)
            return getattr(products, product)(*given, *args, **kwargs)


def _minimiser() -> Any:
    """The minimiser that is asking for a point, if one is."""
    return caller.variable(caller.frame_of(caller.MINIMISE), "self")
