"""The posterior samples of a fit, with the model and the data that they came from."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cobaya_bisq.arrays import Columns
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.options import SamplerOptions
from cobaya_bisq.inference.parameters import QUOTED
from cobaya_bisq.inference.sampling import Samples, sample
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.inputs.components import SAMPLER
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.parallel import one_thread
from cobaya_bisq.result import PROBLEMS, THRESHOLD, storage, tables
from cobaya_bisq.result.convergence import Convergence, ImportanceConvergence
from cobaya_bisq.result.cosmology import CosmologySummary
from cobaya_bisq.result.problems import Problem
from cobaya_bisq.result.shape import Comparison, ShapeTest, against_others
from cobaya_bisq.result.summary import Summary

if TYPE_CHECKING:
    from getdist import MCSamples


class Result:
    """`rows` has the columns of a Cobaya chain, and `sampler` is the block that drew them.

    A tracer whose feature is less significant than `threshold`, in σ, counts as no detection.
    The problems named in `allow` withhold nothing, but are still listed.
    """

    def __init__(
        self,
        configuration: Configuration,
        rows: pd.DataFrame,
        convergence: Convergence,
        sampler: Mapping[str, Any],
        name: str = "fit",
        threshold: float = THRESHOLD,
        allow: Collection[str] = (),
    ) -> None:
        self.allow = frozenset([allow] if isinstance(allow, str) else allow)
        for unknown in sorted(self.allow - set(PROBLEMS)):
            raise BisqError(f"There is no problem `{unknown}`. Choose from: {', '.join(PROBLEMS)}.")
        self.configuration, self.rows, self.convergence = configuration, rows, convergence
        self.sampler, self.name, self.threshold = sampler, name, threshold
        # Where it is stored, if it is.
        self.prefix = Path(name)
        # Those of the whole result. Each summary holds its tracer's.
        self.general_problems: list[Problem] = []
        if not convergence.converged:
            self._add(Problem("unconverged", str(convergence), QUOTED))

    @staticmethod
    def draw(
        configuration: Configuration,
        options: SamplerOptions,
        name: str = "fit",
        threshold: float = THRESHOLD,
        allow: Collection[str] = (),
    ) -> "Result":
        """Sample the posterior by importance sampling."""
        configuration.require_batched()
        seeds = sorted(abs(model.options.seed) for model in configuration.models.values())
        found = sample(configuration.posterior, options, salt=[seed for seed in seeds if seed])
        convergence = ImportanceConvergence(
            found.has_converged(options),
            len(found.weights),
            found.n_effective,
            options.n_effective,
            found.pareto_shape,
            found.log_evidence,
            found.log_evidence_error,
            found.n_draws,
        )
        rows = pd.DataFrame(_chain_columns(configuration, found))
        sampler = {SAMPLER: options.model_dump(exclude_none=True)}
        return Result(configuration, rows, convergence, sampler, name, threshold, allow)

    @property
    def n_effective(self) -> float:
        return self.convergence.n_effective

    @property
    def log_evidence(self) -> float | None:
        """ln ∫ likelihood × prior. A Markov chain has none."""
        return getattr(self.convergence, "log_evidence", None)

    @property
    def log_evidence_error(self) -> float | None:
        return getattr(self.convergence, "log_evidence_error", None)

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """Each tracer's constraints, detection and goodness of fit, by its prefix."""
        with one_thread():
            return {own.prefix: Summary.of(self, own) for own in self.configuration.tracers}

    @cached_property
    def cosmology(self) -> CosmologySummary | None:
        """The constraints on the cosmological parameters, if the fit has any."""
        return CosmologySummary.of(self) if self.configuration.has_cosmology else None

    @cached_property
    def template_test(self) -> dict[str, Comparison]:
        """A table `spectrum` against the "reference" template and against the "free" shape."""
        with one_thread():
            return against_others(self.configuration)

    @cached_property
    def shape_test(self) -> ShapeTest:
        return ShapeTest(self.configuration)

    @property
    def shape_p_value(self) -> float | None:
        """Of the hypothesis that ξ_lin has no unusual feature. None if the basis knows of none."""
        with one_thread():
            return self.shape_test.p_value()

    @cached_property
    def log_bayes_factor(self) -> float | None:
        """ln of the evidence with oscillating features over that without them."""
        return self.shape_test.log_bayes_factor()

    @property
    def problems(self) -> list[str]:
        """Why this result may not be quoted, each with its remedy. It is empty if it may."""
        found = [str(problem) for problem in self.general_problems]
        for prefix, summary in self.summaries.items():
            found += [f"{prefix}: " * bool(prefix) + str(problem) for problem in summary.problems]
        return found + [str(problem) for problem in getattr(self.cosmology, "problems", ())]

    def problems_of_shape(self, tracer: Tracer) -> list[Problem]:
        """Those that spoil the posterior of ξ_lin. That of data without a feature is sound."""
        every = [*self.general_problems, *self.summaries[tracer.prefix].problems]
        return [
            p for p in every if not p.allowed and p.name not in ("no_detection", "no_linear_point")
        ]

    @cached_property
    def samples(self) -> "MCSamples":
        """Every column, for GetDist. It leaves out one that never varies, as a flag may not."""
        params = self.configuration.params
        names = {column: column for column in self.rows.columns[2:]}
        labels = {n: params.get(n, {}).get("latex") or storage.plain_label(n) for n in names}
        return self.getdist(self.rows, names, labels)

    def getdist(
        self, rows: pd.DataFrame, columns: Mapping[str, str], labels: Mapping[str, str]
    ) -> "MCSamples":
        """Some `rows` for GetDist. `columns` and `labels` go by the names that it will use."""
        from getdist import MCSamples

        priors = self.configuration.priors.sampled
        ranges = {
            name: [end if np.isfinite(end) else None for end in (prior.low, prior.high)]
            for name, column in columns.items()
            if (prior := priors.get(column))
        }
        is_weighted = isinstance(self.convergence, ImportanceConvergence)
        with storage.quietly():
            return MCSamples(
                samples=rows[[*columns.values()]].to_numpy(copy=True),
                weights=rows["weight"].to_numpy(float, copy=True),
                loglikes=rows["minuslogpost"].to_numpy(copy=True),
                names=[name + "*" * (column not in priors) for name, column in columns.items()],
                labels=[labels[name] for name in columns],
                ranges=ranges,
                sampler="uncorrelated" if is_weighted else "mcmc",
                name_tag=self.name,
                settings={"ignore_rows": 0},
            )

    def draws(self, count: int) -> tuple[Columns, pd.DataFrame]:
        """The model's inputs at rows of equal weight, evenly spread, and those rows."""
        total = self.rows["weight"].cumsum().to_numpy()
        rows = self.rows.iloc[np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1])]
        return self.configuration.inputs_at(rows), rows

    def table(self, rows: tables.Rows = None) -> pd.DataFrame:
        """What printing shows, with a column for each tracer. `rows` chooses the rows."""
        return tables.as_frame(columns_of([self]), rows)

    def save(self, prefix: str | Path, force: bool = False) -> None:
        """Write a Cobaya chain, which GetDist, `bisq report` and `bisq export` open."""
        storage.save(
            Path(prefix), self.configuration, self.rows, self.convergence, self.sampler, force
        )

    def _add(self, problem: Problem) -> None:
        self.general_problems.append(problem._replace(allowed=problem.name in self.allow))

    def __repr__(self) -> str:
        return tables.as_text([self], columns_of([self]))

    def _repr_html_(self) -> str:
        columns = columns_of([self])
        notes = tables.paragraphs(tables.notes([self], columns))
        frames = tables.as_frame(columns), tables.cosmology_frame([self])
        return notes + "".join(frame.to_html() for frame in frames if not frame.empty)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "samples"}


def columns_of(results: Sequence[Result]) -> dict[str, Summary]:
    """Each tracer of each result, under a name of its own."""
    return {
        name + f" ({prefix})" * bool(prefix): summary
        for name, result in tables.named(results).items()
        for prefix, summary in result.summaries.items()
    }


def _chain_columns(configuration: Configuration, found: Samples) -> Columns:
    """What Cobaya would have written for these points, in its order."""
    priors, params, count = configuration.priors, configuration.params, len(found.weights)
    chi2 = {f"chi2__{name}": -2 * found.log_likelihoods[name] for name in configuration.sources}
    for name in (f"chi2__{name}" for name in configuration.distances):
        chi2[name] = -2 * configuration.posterior.priors.external[name](found.params, count)
    values = found.params | {
        f"chi2__{kind}": np.sum([chi2[f"chi2__{name}"] for name in names], axis=0)
        for kind, names in configuration.types.items()
    }
    for name, formula in configuration.formulae.items():
        values[name] = formula(values | chi2, count)
    own = [prior.log_density(values[name]) for name, prior in priors.sampled.items()]
    minus_log_priors = {"minuslogprior__0": -sum(own, np.zeros(count))} | {
        f"minuslogprior__{name}": -prior(values, count) for name, prior in priors.external.items()
    }
    minus_log_prior, total = (np.sum([*own.values()], axis=0) for own in (minus_log_priors, chi2))
    derived = [name for name, info in params.items() if info.get("derived") and name not in chi2]
    saved = [*priors.sampled, *derived, *(f"chi2__{kind}" for kind in configuration.types)]
    return {
        "weight": found.weights,
        "minuslogpost": minus_log_prior + total / 2,
        **{name: values[name] for name in saved},
        "minuslogprior": minus_log_prior,
        **minus_log_priors,
        "chi2": total,
        **chi2,
    }
