"""The Cobaya Sampler that draws a whole posterior by importance sampling."""

import logging
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from cobaya import mpi
from cobaya.collection import SampleCollection
from cobaya.sampler import Sampler

from cobaya_bisq.inference.options import SamplerOptions
from cobaya_bisq.inputs import params as blocks
from cobaya_bisq.inputs.configuration import Configuration, refuse_unbatched
from cobaya_bisq.inputs.distances import DistanceSource
from cobaya_bisq.plugin.component import Component, logged
from cobaya_bisq.plugin.distances import DistanceLikelihood
from cobaya_bisq.plugin.likelihood import JointLikelihood, PkLikelihood, XiLikelihood
from cobaya_bisq.plugin.theory import BasisTheory
from cobaya_bisq.result.chain import Chain
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import write_samples


class ImportanceSampler(Component, Sampler):
    """Weighted samples and the evidence, for inputs that hold only our components.

    `products()` holds the "sample", "logZ" and "logZstd", and the whole "result". Under MPI the
    first rank does the work.
    """

    _options = (SamplerOptions,)
    _bookkeeping = "# tells GetDist that the rows are independent\nsampler_type: uncorrelated\n"
    _at_resume_prefer_new = [*Sampler._at_resume_prefer_new, "n_effective", "max_draws"]  # noqa: RUF012

    def set_instance_defaults(self) -> None:
        self.supports_periodic_params = True
        self.converged = False  # until a checkpoint or a run says otherwise

    def converge_info_changed(self, old_info: Any, new_info: Any) -> bool:
        return False  # the stored samples are judged when the run starts

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Check the options. This runs before `--force` deletes a chain."""
        SamplerOptions.pick(cls._typed(defaults, input_options or {}))
        return defaults

    @classmethod
    def output_files_regexps(
        cls, output: Any, info: Any = None, minimal: bool = False
    ) -> list[tuple[re.Pattern[str], None]]:
        others = [re.compile(output.prefix_regexp_str + "(checkpoint|progress|covmat)$")]
        return [(own, None) for own in [output.collection_regexp(), *([] if minimal else others)]]

    def initialize(self) -> None:
        model = self.model
        with logged(self.log):
            self._settings = SamplerOptions.pick(vars(self))
            ours = (BasisTheory, XiLikelihood, PkLikelihood, JointLikelihood, DistanceLikelihood)
            refuse_unbatched(
                [each.get_name() for each in model.components if type(each) not in ours]
            )
            info = model.info()
            sources = {name: likelihood.source for name, likelihood in model.likelihood.items()}
            distances = {n: own for n, own in sources.items() if isinstance(own, DistanceSource)}
            self._configuration = Configuration(
                info,
                {name: theory.bao for name, theory in model.theory.items()},
                {name: own for name, own in sources.items() if name not in distances},
                distances,
                info["params"],
                blocks.read_priors(info["params"], info.get("prior")),
                foreign=[],
            ).joining([theory.posterior for theory in model.theory.values() if theory.posterior])
            self._configuration.require_batched()

    def run(self) -> None:
        with logged(self.log):
            self.result: Result = mpi.share(self._sampled() if mpi.is_main_process() else None)
        self.converged = self.result.convergence.converged

    def samples(self, to_getdist: bool = False, **_: Any) -> Any:
        """A Cobaya collection, or GetDist's samples. There is no burn-in to skip."""
        return self.result.samples if to_getdist else self.collection

    def products(self, **options: Any) -> dict[str, Any]:
        return {
            "sample": self.samples(**options),
            "logZ": self.result.log_evidence,
            "logZstd": self.result.log_evidence_error,
            "result": self.result,
        }

    @cached_property
    def collection(self) -> SampleCollection:
        rows = self.result.rows
        own = SampleCollection(self.model, sample_type="nested", cache_size=len(rows))
        columns = (own.sampled_params, own.minuslogprior_names, own.chi2_names, own.derived_params)
        for weight, point, priors, chi2, derived in zip(
            rows["weight"], *(rows[names].to_numpy() for names in columns), strict=True
        ):
            own.add(point, logpriors=-priors, loglikes=-chi2 / 2, derived=derived, weight=weight)
        return own

    def _sampled(self) -> Result:
        prefix = Path(self.output.folder, self.output.prefix) if self.output else None
        if prefix and self.output.is_resuming() and self.converged:
            stored = Chain(prefix)
            if stored.convergence.converged and stored.n_effective >= self._settings.n_effective:
                self.log.info("The stored samples have converged, so there is nothing to do.")
                return stored
        result = Result.draw(self._configuration, self._settings, prefix.name if prefix else "fit")
        if prefix:
            result.prefix = prefix
            write_samples(prefix, self.get_name(), result.rows, result.convergence)
        if self.log.isEnabledFor(logging.INFO):
            self.log.info("%s", result)
        elif self.log.isEnabledFor(logging.WARNING):
            for problem in result.problems:
                self.log.warning("%s", problem)
        return result
