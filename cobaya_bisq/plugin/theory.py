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
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.cosmology import HORIZONS
from cobaya_bisq.inference.likelihood import Likelihood
from cobaya_bisq.inference.marginal import keyed_normals
from cobaya_bisq.inference.model import derived_parameters, shapes_of
from cobaya_bisq.inference.options import ModelOptions, prefixed
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inputs import params as blocks
from cobaya_bisq.inputs.components import model_of
from cobaya_bisq.inputs.configuration import set_up
from cobaya_bisq.parallel import one_thread
from cobaya_bisq.plugin import boltzmann, caller
from cobaya_bisq.plugin.component import STOP_AT_ERROR, Component, logged
from cobaya_bisq.plugin.preparation import cosmology_params, prepare, refuse_two_cosmologies
from cobaya_bisq.plugin.priors import start_at_peaks, use_closed_forms
from cobaya_bisq.plugin.products import MULTIPOLES, PRODUCTS, Products
from cobaya_bisq.plugin.record import Record
from cobaya_bisq.plugin.safeguards import (
    SettingsBackup,
    drop_rows_that_post_forbids,
)

LOG_LIKELIHOOD = "xi_loglike"
# What the parameters mode_i mean. Cobaya refuses to resume a chain that stored another number.
_MODE_FORMAT = {"mode_format": 2}
_MOST_OUTSIDE = 0.005  # of max r²ξ; about a tenth of a bin's error at ten times BOSS's volume


class BasisTheory(Component, Theory):
    """The linear correlation function on a learned basis, with BAO smearing.

    With `weights: sampled`, any likelihood may require `xi_lin`, `xi_smeared` or `xi_multipoles`
    and call `get_xi_lin(r)`, `get_xi_smeared(s, sigma)` or `get_xi_multipoles(ells, edges)` on its
    provider; likewise `get_pk_lin(k)` and `get_pk_multipoles(ells, edges)`. A `prefix` goes before
    each name: `get_low_xi_lin`.
    """

    _options = (ModelOptions,)
    _citations = files(__package__).joinpath("citations.bibtex").read_text(encoding="utf-8")
    _bookkeeping = (
        f"{STOP_AT_ERROR}# filled in for you, to tie a chain to its basis and its data\n"
        "checksums:\nrecord:\n"
    )
    # Where the last three matter, they change the parameters, which Cobaya compares too.
    _at_resume_prefer_new = [  # noqa: RUF012
        *Theory._at_resume_prefer_new,
        *("basis", "record", "features", "sample_features", "anisotropic_shift"),
    ]

    checksums: list[str] | None
    record: dict[str, Any]

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Complete the input and declare the parameters, before `--force` deletes a chain."""
        cls._typed(defaults, input_options or {})
        prepare(input_options)
        model = model_of(input_options or {})
        for name in model.stored_options.keys() & (input_options or {}).keys():
            input_options[name] = model.stored_options[name]
        cosmology = cosmology_params(input_options) if model.emulation else {}
        return cls._known_to(input_options or {}, defaults) | {
            "anisotropic_shift": model.options.anisotropic_shift,
            "checksums": model.checksums,
            "record": {"format": 1},
            "params": cosmology | blocks.declared(model),
            **(_MODE_FORMAT if model.mode_names else {}),
        }

    def initialize(self) -> None:
        with logged(self.log):
            self.bao = model_of(vars(self))
            self._record = Record(self.record)
            drop_rows_that_post_forbids()
        self._backup = SettingsBackup()
        self.posterior: Posterior | None = None
        self._comparisons: dict[str, Mapping[str, Any]] = {}
        self._requests: list[tuple[str, str, Mapping[str, Any]]] = []
        self._offers = {
            prefixed(prefix, product): (prefix, product)
            for prefix in self.bao.tracers
            for product in (*PRODUCTS, LOG_LIKELIHOOD)
        }
        for name, (prefix, product) in self._offers.items():
            setattr(self, f"get_{name}", partial(BasisTheory._product, self, prefix, product))

    def get_requirements(self) -> dict[str, Any]:
        if not self.bao.supplied:
            return {}
        redshifts = {tracer.options.z_eff or 0.0 for tracer in self.bao.tracers.values()}
        return boltzmann.requirements(redshifts, {*self.bao.cosmological_shapes.values()})

    def get_can_provide(self) -> list[str]:
        return list(self._offers)

    def get_can_provide_params(self) -> list[str]:
        # Inputs too, so that one turned into an output by mistake reaches our own message.
        horizons = [name for name in HORIZONS if name in getattr(self, "params", ())]
        return [*self.bao.derived_names, *self.bao.inputs, *horizons]

    def get_can_support_params(self) -> list[str]:
        # Likewise an output that was given a value.
        return self.bao.derived_names

    def initialize_with_params(self) -> None:
        with logged(self.log):
            blocks.require_inputs(self.bao.default_priors, self.input_params)
            if self.bao.emulation:
                blocks.require_cosmology(self.input_params)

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
        state["inputs"] = params = {name: float(given[name]) for name in self.bao.inputs}
        implied = self._from_cosmology(params) if self.bao.options.has_cosmology else {}
        if not math.isfinite(sum(implied.values())):
            return False
        params |= implied
        state[LOG_LIKELIHOOD], state["coefficients"] = {}, {}
        for likelihood in self.posterior.likelihoods if self.posterior else ():
            if likelihood.is_out_of_reach(params):
                return False
            found = likelihood(params, self._noise(likelihood, params, want_derived))
            state[LOG_LIKELIHOOD] |= found.log_likelihoods
            state["coefficients"] |= found.coefficients
        if self.posterior is None:
            for shape in shapes_of(self.bao.tracers.values()):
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
        if self.bao.emulation is None:
            return self.bao.implied_by(boltzmann.BoltzmannUniverse(self.provider))
        with np.errstate(all="ignore"):
            universe = self.bao.emulation(params)
            return self.bao.implied_by(universe) | universe.horizons

    def _require_within_basis(self, log_likelihood: float) -> None:
        """A point that the data rule out anyway need not be exact."""
        observations = self.posterior.observations.values() if self.posterior else ()
        if -2 * log_likelihood > 2 * sum(len(each.values) for each in observations) + 50:
            return
        universe = boltzmann.BoltzmannUniverse(self.provider)
        for shape, z in self.bao.cosmological_shapes.items():
            if (share := universe.share_outside(z, shape.prior.basis)) > _MOST_OUTSIDE:
                raise LoggedError(
                    self.log,
                    f"The basis misses {share:.1%} of this cosmology's r²ξ at z = {z:g}, which "
                    "would bias the fit. Train a basis on spectra like it, or set `full_shape: "
                    "false`.",
                )

    def _noise(
        self, likelihood: Likelihood, params: Mapping[str, float], want_derived: bool
    ) -> Array | float | None:
        """How far the weights lie from their conditional mean, in its standard deviations."""
        if self.bao.options.weights == "sampled":
            if (
                not want_derived
                and likelihood.n_modes
                and getattr(caller.minimiser(), "ignore_prior", False)
            ):
                raise LoggedError(
                    self.log,
                    "The weights are integrated out of the likelihood, so `ignore_prior` would "
                    "leave the mode_i undetermined. Set `weights: marginalised`.",
                )
            return self._sampled_noise(likelihood, params)
        if not want_derived:
            self._may_be_minimising = True
            return None
        if self._may_be_minimising and caller.minimiser():  # a best fit reports the mean
            return 0.0
        salt = f"{self.bao.options.seed} {min(likelihood.tracers)}"
        return keyed_normals(params, salt, likelihood.n_modes)

    def _sampled_noise(self, likelihood: Likelihood, params: Mapping[str, float]) -> Array:
        names = likelihood.mode_names
        if self.bao.options.sample_features:
            return np.array([params[name] for name in names])
        # The draws follow from the digits that a chain stores, so `post` finds the same weights.
        keys = [name for name in names if name in params] or likelihood.inputs
        drawn = keyed_normals({n: float(f"{params[n]:.8g}") for n in keys}, "", len(names))
        return np.array([params.get(n, own) for n, own in zip(names, drawn.tolist(), strict=True)])

    def _accept(self, name: str, request: Mapping[str, Any]) -> None:
        prefix, product = self._offers[name]
        if product == LOG_LIKELIHOOD or product in MULTIPOLES:
            self.bao.tracers[prefix].require_multipoles()
        if product == LOG_LIKELIHOOD:
            self._comparisons[request["name"]] = request
        elif self.bao.options.weights == "marginalised":
            raise BisqError(
                f"Only our own likelihoods can marginalise the weights, and {name} was asked for "
                "elsewhere. Set `weights: sampled`."
            )
        elif product in MULTIPOLES and "edges" in request:
            self._requests.append((prefix, MULTIPOLES[product], request))

    def _set_up(self, model: Any) -> None:
        info = model.info()
        priors = blocks.read_priors(info["params"], info.get("prior"))
        observations = {name: own["observation"] for name, own in self._comparisons.items()}
        if self.bao.emulation:
            refuse_two_cosmologies(model)
            self.bao.emulation.completing(priors)
        self.bao, self.posterior, notes = set_up(self.bao, observations, priors)
        self._check_record(dict.fromkeys([*priors.sampled, *priors.tied], 0.0) | dict(priors.fixed))
        for note in notes:
            self.mpi_info("%s", note)
        self._products = {
            prefix: Products(tracer, tracer.unlinked(priors).limits)
            for prefix, tracer in self.bao.tracers.items()
        }
        for prefix, observable, request in self._requests:
            self._products[prefix].prepare(observable, request.get("ells", [0]), request["edges"])
        # A minimiser searches without derived parameters, unless another component needs them.
        self._may_be_minimising = bool(model.requires_derived)
        if self.posterior is not None:
            start_at_peaks(model, self.posterior)
        use_closed_forms(model, priors, priors.sampled_behind(self.bao.inputs))

    def _check_record(self, inputs: Mapping[str, float]) -> None:
        """Note what a new chain is made from, or hold `post` to it."""
        # `post` hands over the derived parameters that it leaves alone as inputs of value NaN.
        stale = {
            n for n, value in inputs.items() if self._record.is_from_a_chain and math.isnan(value)
        }
        blocks.require_outputs(self.bao, inputs.keys() - stale)
        sources = [comparison["source"] for comparison in self._comparisons.values()]
        own = self.bao.options.model_dump_json(
            exclude={"basis", "anisotropic_shift"}, exclude_defaults=True
        )
        fingerprints = [own, *(each.fingerprint for each in sources)]
        if sources and self.bao.mode_names:
            fingerprints.append(f"modes are given: {self.bao.modes_are_given}")
        if stale.isdisjoint(self.bao.derived_names):
            self._record.note(fingerprints, [path for each in sources for path in each.own_files])
        elif not self._record.has_settings(fingerprints):
            raise BisqError(
                "`post` can recompute this theory only with the chain's own options and "
                "likelihoods, on which its weights depend. Remove and add those likelihoods "
                "unchanged, or run a new chain."
            )

    def _product(self, prefix: str, product: str, *args: Any, **kwargs: Any) -> Any:
        state = self.current_state
        if product == LOG_LIKELIHOOD:
            return state[LOG_LIKELIHOOD]
        coefficients = state["coefficients"][self.bao.tracers[prefix].shape.prefix]
        with logged(self.log):
            method = getattr(self._products[prefix], product)
            return method(state["inputs"], coefficients, *args, **kwargs)
