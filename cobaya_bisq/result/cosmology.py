"""The constraints on a cosmology, and the problems that withhold them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cobaya_bisq.inference.sampling import equal_draws
from cobaya_bisq.measurement.distances import GaussianDistances
from cobaya_bisq.result import problems
from cobaya_bisq.result.problems import Problem, half_width
from cobaya_bisq.result.storage import plain_label
from cobaya_bisq.result.summary import Constraint, varies

if TYPE_CHECKING:
    from cobaya_bisq.result.result import Result

_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class CosmologySummary:
    """`constraints` is empty if any problem, of its own or of the data, withholds them."""

    constraints: dict[str, Constraint]
    labels: dict[str, str]
    mostly_prior: frozenset[str]
    problems: list[Problem]

    @classmethod
    def of(cls, result: "Result") -> "CosmologySummary":
        configuration, rows = result.configuration, result.rows
        names = tuple(name for name in configuration.cosmological if varies(rows, name))
        found: list[Problem] = []
        for name, source in configuration.distances.items():
            if isinstance(data := source.comparison.data, GaussianDistances):
                best = rows[f"chi2__{name}"].min()
                found += problems.of_distances(name, best, len(data.values), names)
        summaries = [own for own in result.summaries.values() if own.tracer.has_cosmology]
        others = [*result.general_problems, *(each for own in summaries for each in own.problems)]
        # Data without a feature do no harm beside data that have one.
        has_ruler = bool(configuration.distances) or any(own.detected for own in summaries)
        harmless = ["no_linear_point", *["no_detection"] * has_ruler]
        is_spoilt = any(not each.allowed and each.name not in harmless for each in others)
        if configuration.emulation and not is_spoilt:
            priors = configuration.emulation.completing(configuration.priors)
            found += problems.of_cosmology(priors, result.draws(_DRAWS)[0], names)
        found = [each._replace(allowed=each.name in result.allow) for each in found]
        if is_spoilt or not all(each.allowed for each in found):
            names = ()

        constraints = {name: Constraint.of(rows, name, result.convergence) for name in names}
        sampled = [name for name in names if name in configuration.priors.sampled]
        before = equal_draws(
            configuration.priors.marginal(sampled), _DRAWS, np.random.default_rng(0)
        )
        return cls(
            constraints,
            {name: configuration.params[name].get("latex") or plain_label(name) for name in names},
            frozenset(
                n for n in sampled if 2 * constraints[n].width ** 2 > half_width(before[n]) ** 2
            ),
            found,
        )
