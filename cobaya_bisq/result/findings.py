"""All that a result says: each tracer's summary, the cosmology, and the tests of the shape."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cobaya_bisq.checks.policy import COSMOLOGY, Problem
from cobaya_bisq.checks.priors import half_width, problems_of_cosmology
from cobaya_bisq.checks.problems import of_cosmology_term
from cobaya_bisq.checks.shape import Comparison, against_others
from cobaya_bisq.parallel import one_thread, progress
from cobaya_bisq.result.sampled import Constraint, Sampled
from cobaya_bisq.result.summary import DRAWS, Summary


@dataclass(frozen=True, eq=False)
class CosmologySummary:
    """`constraints` is empty if any problem, of its own or of the data, withholds them."""

    constraints: dict[str, Constraint]
    labels: dict[str, str]
    mostly_prior: frozenset[str]
    problems: list[Problem]

    @classmethod
    def of(cls, result: Sampled, summaries: Collection[Summary]) -> "CosmologySummary":
        spec, summaries = result.configuration, [s for s in summaries if s.tracer.has_cosmology]
        inherited = [problem for summary in summaries for problem in summary.problems]
        # Data without a feature do no harm beside data that have one.
        if not (spec.cosmology_terms or any(summary.detected for summary in summaries)):
            inherited += [
                p._replace(withholds=(COSMOLOGY,)) for p in inherited if p.name == "no_detection"
            ]
        policy = result.policy.of_part(inherited)
        is_sound = not policy.withholds(COSMOLOGY)
        for name, term in spec.cosmology_terms.items():
            best = float(result.columns[f"chi2__{name}"].min())
            policy = policy.adding(of_cosmology_term(name, best, term.size))
        if spec.emulation and is_sound:
            policy = policy.adding(problems_of_cosmology(spec.priors, result.draws(DRAWS)))

        names = [] if policy.withholds(COSMOLOGY) else spec.cosmological
        constraints = {name: found for name in names if (found := result.constraint(name))}
        sampled = [name for name in constraints if name in spec.priors.sampled]
        marginal = spec.priors.marginal(sampled)
        before = marginal.equally_weighted(
            np.random.default_rng(0).normal(size=(DRAWS, len(marginal)))
        )
        return cls(
            constraints,
            {name: result.label(name) for name in constraints},
            frozenset(
                n for n in sampled if 2 * constraints[n].width ** 2 > half_width(before[n]) ** 2
            ),
            [*policy.own],
        )


class Findings(Sampled):
    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """Each tracer's constraints, detection and goodness of fit, by its prefix."""
        with one_thread():
            tracers = progress(self.configuration.tracers, "checking", unit=" samples")
            return {tracer.prefix: Summary.of(self, tracer) for tracer in tracers}

    @cached_property
    def cosmology(self) -> CosmologySummary | None:
        """The constraints on the cosmological parameters, if the fit has any."""
        has_cosmology = self.configuration.has_cosmology
        return CosmologySummary.of(self, self.summaries.values()) if has_cosmology else None

    @cached_property
    def template_test(self) -> dict[str, Comparison]:
        """A table `spectrum` against the "reference" template and against the "free" shape."""
        with one_thread():
            return against_others(self.configuration)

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
        sentences = [*map(str, self.policy.own)]
        for prefix, summary in self.summaries.items():
            sentences += [
                f"{prefix}: " * bool(prefix) + str(problem) for problem in summary.problems
            ]
        return sentences + [*map(str, self.cosmology.problems if self.cosmology else ())]
