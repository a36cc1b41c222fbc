"""The Cobaya Sampler that draws a whole posterior by importance sampling."""

import logging
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from cobaya import mpi
from cobaya.collection import SampleCollection
from cobaya.sampler import Sampler

from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix
from cobaya_bisq.inference.sampling import SamplerOptions
from cobaya_bisq.options import refuse_unknown
from cobaya_bisq.plugin.component import Component, logged
from cobaya_bisq.result.chain import Chain
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.sampled import sampler_type
from cobaya_bisq.result.storage import write_samples
from cobaya_bisq.spec.kinds import COBAYA_KEYS, SAMPLER


class ImportanceSampler(Component, Sampler):
    """Weighted samples and the evidence, for inputs that hold only our components.

    `products()` holds the "sample", "logZ" and "logZstd", and the whole "result". Under MPI the
    first rank does the work.
    """

    _kind = SAMPLER
    _bookkeeping = "# tells GetDist whether rows may repeat a draw\nsampler_type: uncorrelated\n"
    _at_resume_prefer_new = [  # noqa: RUF012
        *Sampler._at_resume_prefer_new,
        *("n_effective", "max_draws", "sampler_type"),
    ]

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
        refuse_unknown(set(input_options or ()) - {*COBAYA_KEYS}, defaults)
        SamplerOptions.pick(input_options or {})
        return defaults

    @classmethod
    def output_files_regexps(
        cls, output: Any, info: Any = None, minimal: bool = False
    ) -> list[tuple[re.Pattern[str], None]]:
        others = [re.compile(rf"{re.escape(output.prefix)}\.(checkpoint|progress|covmat)$")]
        return [(regexp, None) for regexp in [output.collection_regexp(), *others * (not minimal)]]

    def initialize(self) -> None:
        with logged(self.log):
            if not hasattr(self.model, "bisq_spec"):
                raise BisqError("This sampler draws only our likelihoods. Use `sampler: {mcmc: }`.")
            self._spec, self._settings = self.model.bisq_spec, SamplerOptions.pick(vars(self))
            self._spec.require_batched()
        self._updated_info["sampler_type"] = sampler_type(self._spec)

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
        whole = SampleCollection(self.model, sample_type="nested", cache_size=len(rows))
        columns = (
            whole.sampled_params,
            whole.minuslogprior_names,
            whole.chi2_names,
            whole.derived_params,
        )
        for weight, point, priors, chi2, derived in zip(
            rows["weight"], *(rows[names].to_numpy() for names in columns), strict=True
        ):
            whole.add(point, logpriors=-priors, loglikes=-chi2 / 2, derived=derived, weight=weight)
        return whole

    def _sampled(self) -> Result:
        prefix = Prefix(Path(self.output.folder), self.output.prefix) if self.output else None
        if prefix and self.output.is_resuming() and self.converged:
            stored = Chain(prefix)
            if stored.convergence.converged and stored.n_effective >= self._settings.n_effective:
                self.log.info("The stored samples have converged, so there is nothing to do.")
                return stored
        result = Result.draw(self._spec, prefix.name if prefix else "fit", options=self._settings)
        if prefix:
            result.prefix = prefix
            write_samples(prefix, self.get_name(), result.columns, result.convergence)
        if self.log.isEnabledFor(logging.INFO):
            self.log.info("%s", result)
        elif self.log.isEnabledFor(logging.WARNING):
            for problem in result.problems:
                self.log.warning("%s", problem)
        return result
