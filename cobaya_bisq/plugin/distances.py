"""The Cobaya Likelihood of measured distances, and that of each other term of a cosmology."""

from functools import cache
from typing import Any

import numpy as np
from cobaya.likelihood import Likelihood
from cobaya.theory import Provider

from cobaya_bisq.cosmology import TERMS
from cobaya_bisq.plugin import boltzmann, caller
from cobaya_bisq.plugin.component import BOOKKEEPING, Component, logged
from cobaya_bisq.plugin.emulator import ProvidesCosmology, emulated_blocks
from cobaya_bisq.plugin.preparation import model_being_built, spec_of_model
from cobaya_bisq.plugin.priors import start_at_peaks
from cobaya_bisq.spec.kinds import kinds


class CosmologyLikelihood(Component, ProvidesCosmology, Likelihood):
    _at_resume_prefer_new = [*Likelihood._at_resume_prefer_new, "path", "independent"]  # noqa: RUF012

    def initialize(self) -> None:
        with logged(self.log):
            self.spec = spec_of_model()
        self.term = self.spec.cosmology_terms[self.get_name()]
        self._is_class = boltzmann.is_class(model_being_built())
        self._offer_cosmology()

    def get_requirements(self) -> dict[str, Any]:
        if self.term.emulation:
            users = self.spec.priors.names - self.spec.emulated.keys()
            return dict.fromkeys(name for name in self.term.needs.parameters if name in users)
        return boltzmann.requirements(self.term.needs, self._is_class)

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        if self.term.emulation:
            with logged(self.log):
                self.spec.require_emulated()
                # Any theory of ours sets the starts, and is listed first.
                is_first = emulated_blocks(self.spec)[0] == self.get_name()
                if is_first and not (self.spec.completed.blocks("sampler") or caller.post()):
                    posterior = self.spec.posterior
                    terms = [term for term in posterior.terms if not term.tracers]
                    start_at_peaks(provider.model, posterior.of_terms(terms))

    def logp(self, _derived: dict[str, Any] | None = None, **params: float) -> float:
        if self.term.emulation is None:
            return float(self.term.in_universe(boltzmann.BoltzmannUniverse(self.provider)))
        with np.errstate(all="ignore"):
            universe = self.term.emulation(params)
            if _derived is not None:
                _derived |= {name: universe.derived(name) for name in self._derives}
            return float(self.term.in_universe(universe))


@cache
def __getattr__(name: str) -> type:
    if (term := TERMS.get(name)) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    members = {
        "_kind": kinds()[name],
        "_bookkeeping": f"{BOOKKEEPING}type: {term.type or 'null'}\n",
    }
    return type(
        name, (CosmologyLikelihood,), members | {"__doc__": term.__doc__, "__module__": __name__}
    )
