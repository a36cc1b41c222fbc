"""The Cobaya Likelihood of measured distances."""

from typing import Any

import numpy as np
from cobaya.likelihood import Likelihood
from cobaya.theory import Provider

from cobaya_bisq.inputs.distances import DistanceOptions, DistanceSource
from cobaya_bisq.inputs.params import read_priors
from cobaya_bisq.plugin import boltzmann
from cobaya_bisq.plugin.component import STOP_AT_ERROR, Component, logged
from cobaya_bisq.plugin.preparation import cosmology_params, prepare, refuse_two_cosmologies


class DistanceLikelihood(Component, Likelihood):
    """Distances over the sound horizon or the linear point, and growth rates, in any cosmology.

    It reads the files of `bisq export`, and those that surveys publish for `bao.generic`.
    """

    _options = (DistanceOptions,)
    _bookkeeping = (
        f"{STOP_AT_ERROR}# filled in for you, to tie a chain to its data\nchecksums:\ntype: BAO\n"
    )
    _at_resume_prefer_new = [*Likelihood._at_resume_prefer_new, "path"]  # noqa: RUF012

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Read the files. This runs before `--force` deletes a chain."""
        cls._typed(defaults, input_options or {})
        if not input_options:
            return defaults
        prepare(input_options)
        source = DistanceSource(input_options)
        input_options["path"] = str(source.folder)
        params = cosmology_params(input_options) if source.comparison.emulation else {}
        return defaults | {"checksums": source.checksums, "params": params}

    def initialize(self) -> None:
        with logged(self.log):
            self.source = DistanceSource(vars(self))
        self._comparison = self.source.comparison

    def get_requirements(self) -> dict[str, Any]:
        if self._comparison.emulation:
            return {}
        return boltzmann.requirements(*self._comparison.needs)

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        if emulation := self._comparison.emulation:
            info = provider.model.info()
            with logged(self.log):
                refuse_two_cosmologies(provider.model)
                emulation.completing(read_priors(info["params"], info.get("prior")))

    def logp(self, _derived: dict[str, Any] | None = None, **params: float) -> float:
        emulation = self._comparison.emulation
        if emulation is None:
            return float(
                self._comparison.log_likelihood(boltzmann.BoltzmannUniverse(self.provider))
            )
        with np.errstate(all="ignore"):
            universe = emulation(params)
            if _derived is not None:
                _derived |= universe.horizons
            return float(self._comparison.log_likelihood(universe))
