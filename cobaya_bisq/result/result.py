"""A whole fit in one call, and its result as a user prints and saves it."""

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cobaya_bisq.arrays import Columns
from cobaya_bisq.checks import THRESHOLD
from cobaya_bisq.checks.policy import Policy
from cobaya_bisq.files import Prefix
from cobaya_bisq.inference.sampling import SamplerOptions, Samples, sample
from cobaya_bisq.result import storage, tables
from cobaya_bisq.result.findings import Findings
from cobaya_bisq.result.sampled import sampler_type
from cobaya_bisq.spec import Spec, resolve
from cobaya_bisq.spec.kinds import SAMPLER
from cobaya_bisq.spec.typed import Input

if TYPE_CHECKING:
    from pandas import DataFrame


class Result(Findings):
    """The posterior samples of a fit, with the model and the data that they came from."""

    @staticmethod
    def draw(
        spec: Spec,
        name: str = "fit",
        threshold: float = THRESHOLD,
        allow: Collection[str] = (),
        options: SamplerOptions | None = None,
    ) -> "Result":
        """Sample the posterior by importance sampling, by default with the input's options."""
        Policy.allowing(allow)
        spec.require_batched()
        options = options or spec.sampling
        seeds = sorted(abs(model.options.seed) for model in spec.models.values())
        samples = sample(spec.posterior, options, salt=[seed for seed in seeds if seed])
        block = options.model_dump(exclude_none=True) | {"sampler_type": sampler_type(spec)}
        columns, sampler = _chain_columns(spec, samples), {SAMPLER.path: block}
        return Result(spec, columns, samples.convergence, sampler, name, threshold, allow)

    def table(self, rows: tables.Rows = None) -> "DataFrame":
        """What printing shows, with a column for each tracer. `rows` chooses the rows."""
        return tables.of_tracers(tables.columns_of([self]), rows).frame

    def save(self, prefix: str | os.PathLike[str], force: bool = False) -> None:
        """Write a Cobaya chain, which GetDist, `bisq report` and `bisq export` open."""
        parts = self.configuration, self.columns, self.convergence, self.sampler
        storage.save(Prefix.of(prefix), *parts, force)

    def __repr__(self) -> str:
        return tables.as_text([self], tables.columns_of([self]))

    def _repr_html_(self) -> str:
        columns = tables.columns_of([self])
        both = tables.of_tracers(columns), tables.of_cosmologies([self])
        notes = tables.paragraphs(tables.notes([self], columns))
        return notes + "".join(table.frame.to_html() for table in both if table.body)


def fit(
    info: Input | None = None,
    /,
    *,
    params: Mapping[str, Any] | None = None,
    prior: Mapping[str, Any] | None = None,
    packages_path: str | os.PathLike[str] | None = None,
    threshold: float = THRESHOLD,
    allow: Collection[str] = (),
    name: str | None = None,
    **options: Any,
) -> Result:
    """Fit BAO data by importance sampling, with no Cobaya run and nothing on disk.

    `options` are those of BasisTheory, the likelihoods and ImportanceSampler, by their YAML
    names, and `params` and `prior` are Cobaya's blocks. `data` may be files, arrays or a
    Measurement:

        fit(data="xi.txt", covariance="cov.txt", s_range=[50, 150], reconstruction="recsym")

    `observables` is ["xi"], ["pk"] or both. Without it, a `k_range` stands for P(k). For a survey,
    `samples` gives each sample's own files, cuts and facts, and the other options apply to all:

        fit(samples={"lrg": {"data": ..., "covariance": ..., "z_eff": 0.7}, ...}, fiducial="desi")

    `info` is a whole Cobaya input, as a mapping or a YAML file. Options given beside it replace
    its own, in every theory and every likelihood of multipoles. `name` labels the result in tables
    and figures, and `allow` names problems that are to withhold nothing.
    """
    spec = resolve(
        info, options | {"params": params, "prior": prior, "packages_path": packages_path}
    )
    return Result.draw(
        spec, name or Prefix.of(spec.info.get("output") or "fit").name, threshold, allow
    )


def _chain_columns(spec: Spec, samples: Samples) -> Columns:
    """What Cobaya would have written for these points, in its order."""
    priors, count = spec.priors, len(samples.weights)
    chi2 = {
        f"chi2__{name}": -2 * np.sum([samples.log_likelihoods[n] for n in data_sets], axis=0)
        for name, data_sets in spec.likelihoods.items()
    }
    by_type = {
        f"chi2__{kind}": np.sum([chi2[f"chi2__{name}"] for name in names], axis=0)
        for kind, names in spec.types.items()
    }
    values = samples.params | by_type | chi2
    values |= {name: formula(values, count) for name, formula in spec.formulae.items()}
    densities = [prior.log_density(values[name]) for name, prior in priors.sampled.items()]
    minus_log_priors = {"minuslogprior__0": -sum(densities, np.zeros(count))} | {
        f"minuslogprior__{name}": -prior(values, count) for name, prior in priors.external.items()
    }
    minus_log_prior, total = (np.sum([*part.values()], axis=0) for part in (minus_log_priors, chi2))
    derived = [
        name for name, info in spec.params.items() if info.get("derived") and name not in chi2
    ]
    return {
        "weight": samples.weights,
        "minuslogpost": minus_log_prior + total / 2,
        **{name: values[name] for name in [*priors.sampled, *derived, *by_type]},
        "minuslogprior": minus_log_prior,
        **minus_log_priors,
        "chi2": total,
        **chi2,
    }
