"""The Cobaya Likelihoods of measured multipoles."""

from typing import Any, ClassVar

from cobaya.likelihood import Likelihood
from cobaya.theory import Provider

from cobaya_bisq.datasets import InstallsDatasets
from cobaya_bisq.inference.options import prefixed
from cobaya_bisq.inputs.source import JOINT, OPTIONS, PK, WITHOUT, XI, Source, absolute_paths
from cobaya_bisq.physics.broadband import DEFAULT_BROADBAND
from cobaya_bisq.plugin.component import STOP_AT_ERROR, Component, logged
from cobaya_bisq.plugin.theory import LOG_LIKELIHOOD


class MultipolesLikelihood(Component, Likelihood):
    """It hands its whitened data to the theory, which may have to marginalise one set of weights
    over several likelihoods, and gets its log-likelihood back."""

    _kind: ClassVar[str]
    _bookkeeping = (
        f"{STOP_AT_ERROR}# filled in for you, to tie a chain to its data\nchecksums:\ntype: BAO\n"
    )
    _at_resume_prefer_new = [*Likelihood._at_resume_prefer_new, "data", "covariance"]  # noqa: RUF012

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Read the files. This runs before `--force` deletes a chain."""
        given = cls._typed(defaults, input_options or {})
        defaults = cls._known_to(input_options or {}, defaults)
        if given["data"] is None and given.get("dataset") != "demo":
            return defaults
        # Stored paths are absolute, so that a chain resumes from any folder.
        input_options |= absolute_paths(input_options)
        source = Source(cls._kind, given | input_options)
        source.read_ahead()
        return defaults | {"checksums": source.checksums}

    def initialize(self) -> None:
        with logged(self.log):
            self.source = Source(self._kind, vars(self))
            self.observation = self.source.read()
        self._result = prefixed(self.observation.prefixes[0], LOG_LIKELIHOOD)

    def get_requirements(self) -> dict[str, Any]:
        return {
            self._result: {
                "name": self.get_name(),
                "observation": self.observation,
                "source": self.source,
            }
        }

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        self._log_likelihoods = getattr(provider, f"get_{self._result}")

    def logp(self, **_: Any) -> float:
        return self._log_likelihoods()[self.get_name()]


class XiLikelihood(InstallsDatasets, MultipolesLikelihood):
    """A whitened Gaussian likelihood of ξ0, ξ2 and ξ4, for `cobaya_bisq.BasisTheory`."""

    _kind, _options, _without = XI, OPTIONS, WITHOUT[XI]
    _own_defaults = {"broadband": DEFAULT_BROADBAND["xi"]}  # noqa: RUF012


class PkLikelihood(MultipolesLikelihood):
    """A whitened Gaussian likelihood of P0, P2 and P4, for `cobaya_bisq.BasisTheory`."""

    _kind, _options, _without = PK, OPTIONS, WITHOUT[PK]
    _own_defaults = {"broadband": DEFAULT_BROADBAND["pk"]}  # noqa: RUF012


class JointLikelihood(MultipolesLikelihood):
    """Multipoles of ξ and P(k), of any samples, under one covariance."""

    _kind, _options, _without = JOINT, OPTIONS, WITHOUT[JOINT]
