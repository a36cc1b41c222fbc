"""The rows of a posterior, with the fit that they came from."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Columns, rows_of
from cobaya_bisq.checks import THRESHOLD
from cobaya_bisq.checks.policy import EVIDENCE, POSTERIOR, Policy, Problem
from cobaya_bisq.checks.priors import noise_margin
from cobaya_bisq.checks.shape import ShapeTest
from cobaya_bisq.files import Prefix
from cobaya_bisq.inference.convergence import Convergence, ImportanceConvergence
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import Samples, mean_and_std, quantiles, refit
from cobaya_bisq.model.parameters import flag_of, plain_label
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.result.storage import quietly
from cobaya_bisq.spec import Spec

if TYPE_CHECKING:
    from getdist import MCSamples
    from pandas import DataFrame

DRAWS = 4000  # of equal weight, on which the priors are judged
LEVELS = (0.025, 0.1587, 0.5, 0.8413, 0.975)


class Constraint(NamedTuple):
    """`mc_error` is the Monte Carlo error of the mean."""

    mean: float
    std: float
    lower_95: float
    lower_68: float
    median: float
    upper_68: float
    upper_95: float
    mc_error: float

    @classmethod
    def of(cls, values: Array, weights: Array, convergence: Convergence) -> "Constraint":
        mean, std = mean_and_std(values, weights)
        levels = quantiles(values, weights, LEVELS)
        error = convergence.error_of_mean(values, weights)
        return cls._make([float(mean), float(std), *levels.tolist(), error])

    @property
    def quantiles(self) -> list[float]:
        """At LEVELS."""
        return [self.lower_95, self.lower_68, self.median, self.upper_68, self.upper_95]

    @property
    def width(self) -> float:
        """Half of the 68% interval."""
        return (self.upper_68 - self.lower_68) / 2


class Sampled:
    """`columns` are those of a Cobaya chain, and `sampler` is the block that drew them.

    A tracer whose feature is less significant than `threshold`, in σ, counts as no detection.
    The problems named in `allow` withhold nothing, but are still listed.
    """

    def __init__(
        self,
        configuration: Spec,
        columns: Columns,
        convergence: Convergence,
        sampler: Mapping[str, Any],
        name: str = "fit",
        threshold: float = THRESHOLD,
        allow: Collection[str] = (),
    ) -> None:
        self.configuration, self.columns, self.convergence = configuration, columns, convergence
        self.sampler, self.name, self.threshold = sampler, name, threshold
        self.prefix = Prefix(Path(), name)  # where it is stored, if it is
        unconverged = Problem("unconverged", str(convergence), (*POSTERIOR, EVIDENCE))
        self.policy = Policy.allowing(allow).adding([] if convergence.converged else [unconverged])

    @cached_property
    def rows(self) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame(self.columns)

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
    def shape_test(self) -> ShapeTest:
        return ShapeTest(self.configuration)

    @cached_property
    def samples(self) -> "MCSamples":
        """Every column, for GetDist. It leaves out one that never varies, as a flag may not."""
        names = [*self.columns][2:]
        return self.getdist({n: n for n in names}, {name: self.label(name) for name in names})

    def label(self, name: str) -> str:
        latex = self.configuration.params.get(name, {}).get("latex")
        return latex or plain_label(name)

    def getdist(
        self, columns: Mapping[str, str], labels: Mapping[str, str], rows: Any = slice(None)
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
        with quietly():
            return MCSamples(
                samples=np.column_stack([self.columns[name][rows] for name in columns.values()]),
                weights=self.columns["weight"][rows].copy(),
                loglikes=self.columns["minuslogpost"][rows].copy(),
                names=[name + "*" * (column not in priors) for name, column in columns.items()],
                labels=[labels[name] for name in columns],
                ranges=ranges,
                sampler=sampler_type(self.configuration) if is_weighted else "mcmc",
                name_tag=self.name + " [blinded]" * bool(self.configuration.blinding),
                settings={"ignore_rows": 0},
            )

    def draws(self, count: int) -> Columns:
        """Every column and every input of the model, at rows of equal weight, evenly spread."""
        rows = _evenly(self.columns, self.columns["weight"], count)
        return rows | self.configuration.inputs_at(rows)

    def settled(
        self, check: Callable[[Columns, float], Iterable[Problem]], names: Collection[str]
    ) -> list[Problem]:
        """What a `check` of the draws of some parameters finds. It takes a factor on its limits.

        Where Monte Carlo errors could change that, draws from one fixed seed decide.
        """
        spec, draws, margin = self.configuration, self.draws(DRAWS), noise_margin(self.n_effective)
        lenient, strict = ([p.name for p in check(draws, m)] for m in (margin, 1 / margin))
        if lenient != strict and self.convergence.converged and not spec.unbatched:
            for part in spec.posterior.independent_parts:
                if part.priors.sampled_dependencies(*names) and (samples := _fixed_seed(part)):
                    draws |= _evenly(samples.params, samples.weights, DRAWS)
        return [*check(draws, 1.0)] if lenient or strict else []

    def constraint(self, name: str, tracer: Tracer | None = None) -> Constraint | None:
        """Of a column, or of a tracer's parameter in the rows that have it. None if it is constant.

        This asks no policy.
        """
        flag = flag_of(name) if tracer else None
        rows = self.columns[tracer.name(flag)] > 0 if tracer and flag else slice(None)
        values = self.columns.get(tracer.name(name) if tracer else name)
        if values is None or not np.ptp(values) > 0 or not len(values[rows]):
            return None
        return Constraint.of(values[rows], self.columns["weight"][rows], self.convergence)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "samples"}


@lru_cache(maxsize=1)  # which the samples of a part ask for in turn
def _fixed_seed(part: Posterior) -> Samples | None:
    return refit(part, DRAWS)


def _evenly(columns: Columns, weights: Array, count: int) -> Columns:
    total = weights.cumsum()
    return rows_of(columns, np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1]))


def sampler_type(spec: Spec) -> str:
    """How GetDist must count the importance sampler's rows, which repeat where parts are joined."""
    return "mcmc" if len(spec.posterior.independent_parts) > 1 else "uncorrelated"
