"""The Cobaya Likelihood of measured correlation function multipoles."""

from typing import Any

from cobaya.likelihood import Likelihood
from cobaya.theory import Provider

from cobaya_bisq.datasets import InstallsDatasets
from cobaya_bisq.measurement import ReadOptions
from cobaya_bisq.model.options import ComparisonOptions, prefixed
from cobaya_bisq.plugin.component import Component, logged
from cobaya_bisq.plugin.inputs import Inputs, SourceOptions, absolute_paths
from cobaya_bisq.theory import LOG_LIKELIHOOD


class XiLikelihood(Component, InstallsDatasets, Likelihood):
    """A whitened Gaussian likelihood of ξ0, ξ2 and ξ4, for `cobaya_bisq.BasisTheory`.

    It hands its whitened data to the theory, which may have to marginalise one set of weights over
    several likelihoods, and gets its log-likelihood back.
    """

    _options = (SourceOptions, ReadOptions, ComparisonOptions)
    _bookkeeping = "# filled in for you, to tie a chain to its data\nchecksums:\ntype: BAO\n"
    _at_resume_prefer_new = [*Likelihood._at_resume_prefer_new, "data", "covariance"]  # noqa: RUF012

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Read the files. This runs before `--force` deletes a chain."""
        given = cls._typed(defaults, input_options or {})
        if given["data"] is None and given["dataset"] != "demo":
            return defaults
        # Stored paths are absolute, so that a chain resumes from any folder.
        input_options |= absolute_paths(input_options)
        inputs = Inputs(given | input_options)
        inputs.read_ahead()
        return defaults | {"checksums": inputs.checksums}

    def initialize(self) -> None:
        with logged(self.log):
            self.inputs = Inputs(vars(self))
            self.observation = self.inputs.read()
        self._result = prefixed(next(iter(self.observation.measurements)), LOG_LIKELIHOOD)

    def get_requirements(self) -> dict[str, Any]:
        return {self._result: {"observation": self.observation, "inputs": self.inputs}}

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        self._log_likelihood = getattr(provider, f"get_{self._result}")

    def logp(self, **_: Any) -> float:
        return self._log_likelihood()
