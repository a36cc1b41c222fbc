"""The Cobaya Likelihoods of clustering: one for each observable, and one for any mixture."""

import hashlib
from functools import cache
from typing import Any

from cobaya.likelihood import Likelihood
from cobaya.theory import Provider

from cobaya_bisq.datasets import InstallsDatasets
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.plugin.component import BOOKKEEPING, Component, logged
from cobaya_bisq.plugin.preparation import spec_of_model
from cobaya_bisq.plugin.theory import LOG_LIKELIHOOD
from cobaya_bisq.spec import Spec
from cobaya_bisq.spec.kinds import kinds


class ClusteringLikelihood(Component, Likelihood):
    """The theory evaluates it, since one set of weights may be marginalised over several."""

    _bookkeeping = f"{BOOKKEEPING}type: BAO\n"
    _at_resume_prefer_new = [  # noqa: RUF012
        *Likelihood._at_resume_prefer_new,
        *("data", "covariance", "window", "n_z", "samples", "independent"),
    ]

    @classmethod
    def _stored_with(cls, spec: Spec, name: str) -> dict[str, Any]:
        """On resuming, Cobaya compares this in place of `samples`, whose files may have moved."""
        if not spec.info["likelihood"][name].get("samples"):
            return {}
        settings = "".join(spec.sources[source].settings for source in spec.likelihoods[name])
        return {"fingerprint": hashlib.sha256(settings.encode()).hexdigest()}

    def initialize(self) -> None:
        with logged(self.log):
            spec = spec_of_model()
            self._products = {
                name: prefixed(spec.sources[name].measurement.samples[0], LOG_LIKELIHOOD)
                for name in spec.likelihoods[self.get_name()]
            }

    def get_requirements(self) -> dict[str, Any]:
        return dict.fromkeys(self._products.values())

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        self._getters = {n: getattr(provider, f"get_{p}") for n, p in self._products.items()}

    def logp(self, **_: Any) -> float:
        return sum(get()[name] for name, get in self._getters.items())


@cache
def __getattr__(name: str) -> type:
    """XiLikelihood, PkLikelihood, JointLikelihood, and that of any other observable."""
    if (kind := kinds().get(name)) is None or kind.role != "clustering":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    data = kind.observable.__doc__ if kind.observable else "any observables and samples at once"
    doc = f"A whitened Gaussian likelihood of {data}, for `cobaya_bisq.BasisTheory`."
    bases = (*[InstallsDatasets] * ("dataset" in kind.fields), ClusteringLikelihood)
    return type(name, bases, {"_kind": kind, "__doc__": doc, "__module__": __name__})
