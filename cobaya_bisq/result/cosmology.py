"""What a paper can quote of a cosmology, or of a user's own model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from cobaya_bisq.checks.limits import Cut, Limit, cuts_of, related, unmeasured
from cobaya_bisq.checks.policy import Problem
from cobaya_bisq.checks.priors import half_width
from cobaya_bisq.inference.sampling import quantiles
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.result.sampled import DRAWS, Constraint, Sampled
from cobaya_bisq.result.shapes import Split, Splitter


@dataclass(frozen=True, eq=False)
class CosmologySummary:
    """`constraints` lacks what a problem withholds, and what the data say nothing of.

    A parameter that its prior cuts on one side is in `limits` too, and is quoted as that limit.
    `notes` name each prior that cuts the posterior, and on which the other values so rest.
    """

    constraints: dict[str, Constraint]
    limits: dict[str, Limit]
    notes: list[str]
    splits: dict[str, Split]
    labels: dict[str, str]
    mostly_prior: frozenset[str]
    problems: list[Problem]

    @classmethod
    def of(
        cls, result: Sampled, names: list[str], tracers: Collection[Tracer], problems: list[Problem]
    ) -> Self:
        """Of the parameters that may be quoted."""
        spec, draws = result.configuration, result.draws(DRAWS)
        constraints = {name: value for name in names if (value := result.constraint(name))}
        cuts = cuts_of(spec, draws) if constraints else []
        idle = unmeasured(spec, draws, cuts)
        for name in {other for each in idle for other in related(each, constraints, draws)}:
            del constraints[name]
        by_name = {c.name: [each for each in cuts if each.name == c.name] for c in cuts}
        limits = {
            name: _limit(result, cut)
            for name, (cut, *others) in by_name.items()
            if name in constraints and cut.bound is not None and not others
        }
        notes = [
            f"The data do not measure {name}, nor what follows from it." for name in sorted(idle)
        ]
        notes += [_note(each) for name, each in by_name.items() if name not in idle]

        sampled = [name for name in constraints if name in spec.priors.sampled]
        marginal = spec.priors.marginal(sampled)
        before = marginal.equally_weighted(
            np.random.default_rng(0).normal(size=(DRAWS, len(marginal)))
        )
        splitter = Splitter(tracers, draws, result.n_effective)
        return cls(
            constraints,
            limits,
            notes,
            {
                name: splitter(draws[name]).of_width(constraint.width)
                for name, constraint in constraints.items()
                if splitter.can_split and constraint.width
            },
            {name: result.label(name) for name in constraints},
            frozenset(
                n for n in sampled if 2 * constraints[n].width ** 2 > half_width(before[n]) ** 2
            ),
            problems,
        )


def _limit(result: Sampled, cut: Cut) -> Limit:
    assert cut.bound is not None
    values = -cut.side * result.columns[cut.name]
    at_68, at_95 = (-cut.side * quantiles(values, result.columns["weight"], (0.68, 0.95))).tolist()
    return Limit(cut.side < 0, at_68, at_95, cut.bound)


def _note(cuts: list[Cut]) -> str:
    name = cuts[0].name
    bounds = [
        f"{name} {'>' if c.side < 0 else '<'} {c.bound:g}" for c in cuts if c.bound is not None
    ]
    bounds += [f"a joint bound on {name}"] * (len(bounds) < len(cuts))
    return f"The prior cuts the posterior, so the values hold given {' and '.join(bounds)}."
