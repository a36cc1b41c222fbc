"""What a paper can quote of each tracer and of the cosmology, and what withholds the rest."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cobaya_bisq.checks import problems
from cobaya_bisq.checks.agreement import Agreement
from cobaya_bisq.checks.detection import Detection, Detector, sharing_r_d
from cobaya_bisq.checks.goodness import Goodness
from cobaya_bisq.checks.limits import problems_of_cosmology
from cobaya_bisq.checks.policy import COSMOLOGY, DETECTION, SHAPE_TEST, Policy, Problem
from cobaya_bisq.checks.priors import (
    prior_share,
    problems_of_derived_priors,
    problems_of_tracer,
)
from cobaya_bisq.checks.settings import of_settings, of_theories
from cobaya_bisq.checks.shape import Comparison, against_others
from cobaya_bisq.checks.tension import Tension, sample_name
from cobaya_bisq.inference.observation import leaves_smooth_shape
from cobaya_bisq.inference.sampling import prior_draws
from cobaya_bisq.mocks.survey import stored_truth
from cobaya_bisq.model.parameters import QUOTED, RULERS
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.parallel import one_thread, progress
from cobaya_bisq.result.best import BestFit
from cobaya_bisq.result.cosmology import CosmologySummary
from cobaya_bisq.result.sampled import DRAWS, Constraint, Sampled
from cobaya_bisq.result.shapes import (
    ShapeSummary,
    Split,
    Splitter,
    common_errors,
    reliance_of_cosmology,
    reliance_of_distances,
)

_SHARED = ("bad_fit", "overlap", "tension", "separate_shapes", "coarse_model")
_SPLIT = ("r_lp", "r_d", "alpha_iso", *(base for base in RULERS if "_over_" in base))


@dataclass(frozen=True, eq=False)
class Summary:
    """One redshift bin or tracer. Keys carry no prefix. Without data, the checks are None.

    `constraints` holds only what its `policy` lets one quote. Under a free shape, `splits` holds
    the parts of the errors of its rulers and distances.
    """

    tracer: Tracer
    policy: Policy
    constraints: dict[str, Constraint]
    splits: dict[str, Split]
    mostly_prior: frozenset[str]
    without_feature: float
    detection: Detection | None
    detected: bool
    goodness: Goodness | None
    shape_p_value: float | None
    truth: dict[str, float]
    correlation: float | None  # of D_M and D_H
    uses_smooth_shape: bool  # whether its broadband is at most a constant
    shared: list[Problem]  # those of its problems that bear alike on all that it is fitted with

    @classmethod
    def of(cls, result: "Findings", tracer: Tracer) -> "Summary":
        spec, columns, prefix = result.configuration, result.columns, tracer.prefix
        policy, truth = result.policy.of_part(), {}
        detection = goodness = shape_p_value = None
        if source := spec.source_of.get(prefix):
            agreement = next(each for each in result.agreements if prefix in each.alone)
            (detection, elsewhere), goodness = result.detection(prefix), agreement.goodness[prefix]
            if goodness.p_value >= problems.WORST_P_VALUE:
                shape_p_value = result.shape_test.p_value(prefix)
            policy = policy.adding(of_settings(spec, agreement.alone[prefix]))
            if spec.posterior_for_checks.priors.sampled_dependencies(tracer.name("r_d")):
                policy = policy.adding(problems.of_position(tracer, elsewhere))
            policy = _with_shared(policy, result, agreement)
            if source.files and len(source.measurement.samples) == 1:
                truth = stored_truth(next(iter(source.files)))
        without = 1 - float(
            np.average(columns[tracer.name("has_feature")], weights=columns["weight"])
        )
        detected = problems.is_detected(detection, without, result.threshold)
        after = result.draws(DRAWS)
        of_priors = result.settled(
            partial(problems_of_tracer, tracer, spec.posterior.priors), tracer.inputs
        )
        of_derived = problems_of_derived_priors(tracer, spec.posterior) if source else iter(())
        checks = problems.of_rulers(detection, without, result.threshold, of_priors)
        policy = policy.until_withheld([*checks, of_derived])

        unmeasured = spec.posterior.unmeasured(tracer)
        constraints = {
            base: constraint
            for base in QUOTED
            if base not in unmeasured and not policy.withholds(base)
            if (constraint := result.constraint(base, tracer))
        }
        before = prior_draws(spec.posterior.priors, tracer)
        judged = [base for base in constraints if not (tracer.has_cosmology and base in RULERS)]
        correlation = None
        if "DH_over_rd" in constraints:
            distances = [columns[tracer.name(base)] for base in ("DM_over_rd", "DH_over_rd")]
            covariance = np.cov(distances, aweights=columns["weight"])
            correlation = float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))
        splitter = Splitter([tracer], after, result.n_effective)
        return cls(
            tracer,
            policy,
            constraints,
            {
                base: splitter(splitter.values_of(tracer, base)).of_width(constraints[base].width)
                for base in _SPLIT
                if base in constraints and splitter.can_split
            },
            frozenset(base for base in judged if prior_share(tracer, base, before, after) > 0.5),
            without,
            detection,
            detected,
            goodness,
            shape_p_value,
            truth,
            correlation,
            not source
            or leaves_smooth_shape(source.measurement, prefix, source.comparison.broadband),
            [problem for problem in policy.own if problem.name in _SHARED],
        )

    def beside(self, others: Collection["Summary"]) -> "Summary":
        """With the problems that reach it through a shared shape. Weak data do no harm there."""
        shape, weak = self.tracer.shape, ("no_detection", "no_linear_point")
        sharing = [other for other in others if other.tracer.shape is shape and shape.is_free]
        spoiling = [p for other in sharing for p in other.problems if p not in self.problems]
        spoiling = [p for p in spoiling if "r_d" in p.withholds and p.name not in weak]
        policy = replace(self.policy, inherited=(*self.policy.inherited, *dict.fromkeys(spoiling)))
        return replace(
            self,
            policy=policy,
            constraints={b: c for b, c in self.constraints.items() if not policy.withholds(b)},
            splits={b: split for b, split in self.splits.items() if not policy.withholds(b)},
            correlation=None if policy.withholds("DM_over_rd") else self.correlation,
            shape_p_value=None if policy.withholds(SHAPE_TEST) else self.shape_p_value,
        )

    @property
    def problems(self) -> list[Problem]:
        """This tracer's own."""
        return [*self.policy.own]

    @property
    def notes(self) -> list[str]:
        notes = [self.verdict, *map(str, self.problems)]
        notes += [self.use_of_cosmology] * self.tracer.follows_model
        if self.goodness is not None and self.goodness.p_value >= problems.WORST_P_VALUE:
            notes.append(
                "χ² = {:.1f} for {:.1f} degrees of freedom (p = {:.2g}).".format(*self.goodness)
            )
        return notes

    @property
    def use_of_cosmology(self) -> str:
        if not self.tracer.shape.is_cosmological:
            return (
                "The cosmology sets the distances, and the shape is free."
                * self.tracer.has_cosmology
            )
        shape = "the shape" if self.uses_smooth_shape else "the wiggles, but not the broadband"
        if self.tracer.has_cosmology:
            return f"The cosmology sets the distances and {shape}."
        return f"The distances are free, and your model sets {shape}."

    @property
    def significance(self) -> float | None:
        """Of the detection, if the model describes the data."""
        is_withheld = self.policy.withholds(DETECTION)
        return None if self.detection is None or is_withheld else self.detection.significance

    @property
    def verdict(self) -> str:
        if self.detection is None:
            test = "No likelihood of ours, so no test for a feature"
        elif self.significance is None:
            return "The model does not describe these data, so there is no test for a feature."
        else:
            test = (
                f"{'BAO detected at' if self.detected else 'NO DETECTION:'} "
                f"{self.significance:.1f}σ against no wiggles "
                f"(Δχ² = {self.detection.delta_chi2:.1f})"
            )
        return f"{test}. {self.without_feature:.1%} of draws have no dip and peak."


def _with_shared(policy: Policy, result: "Findings", agreement: Agreement) -> Policy:
    """With the problems of all that is fitted together. A graver one would explain a tension."""
    for problem in [*result.problems_of_all_fits, *agreement.problems]:
        if problem.name != "tension" or not Policy(policy.allow, policy.own).withholds("r_d"):
            policy = policy.adding([problem])
    return policy


def _cosmology_of(result: "Findings") -> CosmologySummary:
    spec = result.configuration
    summaries = [summary for summary in result.summaries.values() if summary.tracer.follows_model]
    policy = result.policy.of_part(problem for summary in summaries for problem in summary.problems)
    if not any(summary.goodness for summary in summaries):  # or they have listed these
        policy = _with_shared(policy, result, next(a for a in result.agreements if a.has_cosmology))
    # Data without a feature do no harm beside data that have one, or beside another code's.
    is_measured = any(s.detected for s in summaries) or spec.completed.foreign("likelihood")
    if not (policy.withholds(COSMOLOGY) or is_measured):
        weak = _significance(result, summaries)
        policy = policy.adding(problems.of_weak_features(weak, result.threshold))
    names = [] if policy.withholds(COSMOLOGY) else spec.cosmological
    if names and spec.emulation:
        edges = result.settled(partial(problems_of_cosmology, spec), spec.emulation.inputs)
        # A user's own parameters are still quoted, with a note of the priors that cut.
        names = (
            [*spec.own_parameters]
            if (policy := policy.adding(edges)).withholds(COSMOLOGY)
            else names
        )
    return CosmologySummary.of(result, names, [s.tracer for s in summaries], [*policy.own])


def _significance(result: "Findings", summaries: Collection[Summary]) -> float:
    """Of all features together. Each loses the χ² by which the best fit misses its own peak."""
    best, columns = result.columns["minuslogpost"].argmin(), result.columns
    squares = [
        term.significance**2 - (columns[f"chi2__{name}"][best] - term.least_chi2)
        for name, term in result.configuration.cosmology_terms.items()
    ]
    tensions = next(each.tensions for each in result.agreements if each.has_cosmology)
    for summary in [s for s in summaries if s.tracer.is_lead]:
        missed = tensions.get(sample_name(summary.tracer), Tension(0.0, 1)).chi2
        squares += [summary.detection.significance**2 - missed] if summary.detection else []
    return float(np.sqrt(np.clip(squares, 0, None).sum()))


class Findings(Sampled):
    @cached_property
    def agreements(self) -> list[Agreement]:
        with one_thread():
            draws = self.draws(DRAWS) if self.configuration.unbatched else {}
            return Agreement.all_of(self.configuration, self.shape_test, draws, self.n_effective)

    @property
    def tensions(self) -> dict[str, float]:
        """Of each sample, term and informative prior against the rest, in σ, the largest first."""
        every = [(name, t.sigma) for each in self.agreements for name, t in each.tensions.items()]
        return dict(sorted(every, key=lambda pair: -pair[1]))

    @cached_property
    def problems_of_all_fits(self) -> list[Problem]:
        fits = [goodness for each in self.agreements for goodness in each.of_terms]
        return [*problems.of_all_fits(fits), *of_theories(self.configuration)]

    def detection(self, prefix: str) -> tuple[Detection, float | None]:
        """Which tracers that share r_d share too, and the r_d of any feature outside its prior."""
        posterior = self.configuration.posterior_for_checks
        if (lead := sharing_r_d(posterior, prefix)[0].prefix) not in self._detections:
            detector = Detector(posterior, lead)
            self._detections[lead] = detector(), detector.r_d_elsewhere()[0]
        return self._detections[lead]

    @cached_property
    def _detections(self) -> dict[str, tuple[Detection, float | None]]:
        return {}

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """Each tracer's constraints, detection and goodness of fit, by its prefix."""
        with one_thread():
            tracers = progress(self.configuration.tracers, "checking", unit=" samples")
            alone = [Summary.of(self, tracer) for tracer in tracers]
        return {summary.tracer.prefix: summary.beside(alone) for summary in alone}

    @cached_property
    def cosmology(self) -> CosmologySummary | None:
        """The constraints on the cosmological parameters, if the fit has any."""
        return _cosmology_of(self) if self.configuration.has_cosmology else None

    @cached_property
    def best(self) -> BestFit:
        with one_thread():
            return BestFit.of(self.configuration, self.columns)

    @property
    def best_chi2(self) -> dict[str, float]:
        """The data's χ² at the best fit, by likelihood."""
        return self.best.chi2

    @cached_property
    def shapes(self) -> dict[str, ShapeSummary]:
        """The tests and the common error of each shape that has data, by its prefix."""
        sharing: dict[str, list[Summary]] = {}
        for summary in [summary for summary in self.summaries.values() if summary.goodness]:
            sharing.setdefault(summary.tracer.shape.prefix, []).append(summary)
        with one_thread():
            return {owner: self._shape_of(summaries) for owner, summaries in sharing.items()}

    def _shape_of(self, summaries: list[Summary]) -> ShapeSummary:
        prefixes = [summary.tracer.prefix for summary in summaries]
        p_values = [s.shape_p_value for s in summaries if s.shape_p_value is not None]
        tested = [
            each.on_shape[p] for each in self.agreements for p in prefixes if p in each.on_shape
        ]
        quoted = {summary.tracer: summary.splits.keys() for summary in summaries}
        return ShapeSummary(
            prefixes,
            next(iter(p_values), None),
            tested[0].p_value if tested else None,
            common_errors(quoted, Splitter(quoted, self.draws(DRAWS), self.n_effective))
            if len(summaries) > 1
            else {},
        )

    @property
    def reliance(self) -> list[str]:
        """Which of its quoted numbers rest on the prior of the shape, in sentences."""
        quoted = [s.tracer for s in self.summaries.values() if "r_d" in s.constraints]
        free = [tracer for tracer in quoted if not tracer.has_cosmology]
        sentences = [reliance_of_distances(free) if free else None]
        if self.cosmology and self.cosmology.constraints:
            sentences.append(reliance_of_cosmology(self.configuration, self.cosmology.splits))
        return [sentence for sentence in sentences if sentence]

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
        owners: dict[Problem, list[str]] = {}
        for prefix, summary in self.summaries.items():
            for problem in summary.problems:
                owners.setdefault(problem, []).extend([prefix] * bool(prefix))
        sentences += [f"{', '.join(names)}: " * bool(names) + str(p) for p, names in owners.items()]
        return [*sentences, *map(str, self.cosmology.problems if self.cosmology else ())]
