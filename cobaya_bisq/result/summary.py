"""The numbers that a paper can quote for one tracer, and the problems that withhold the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from cobaya_bisq.arrays import Columns
from cobaya_bisq.inference.detection import Detection, Detector
from cobaya_bisq.inference.goodness import Goodness, goodness_of_fit
from cobaya_bisq.inference.parameters import ANISOTROPIC, QUOTED, RULERS, SCALES
from cobaya_bisq.inference.sampling import prior_draws
from cobaya_bisq.inference.shape import CosmologicalShape
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.inputs.completion import contradictions
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.mocks.survey import stored_truth
from cobaya_bisq.physics.template import TabulatedTemplate
from cobaya_bisq.result import problems
from cobaya_bisq.result.convergence import Convergence
from cobaya_bisq.result.problems import Problem, half_width

if TYPE_CHECKING:
    from cobaya_bisq.result.result import Result

_DRAWS = 4000
_UNUSUAL = 0.00135  # 3σ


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
    def of(cls, rows: pd.DataFrame, name: str, convergence: Convergence) -> "Constraint":
        values, weights = rows[name].to_numpy(), rows["weight"].to_numpy(float)
        mean = np.average(values, weights=weights)
        std = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        levels = [0.025, 0.1587, 0.5, 0.8413, 0.975]
        quantiles = np.quantile(values, levels, weights=weights, method="inverted_cdf")
        error = convergence.error_of_mean(values, weights)
        return cls._make([float(mean), float(std), *quantiles.tolist(), error])

    @property
    def width(self) -> float:
        """Half of the 68% interval."""
        return (self.upper_68 - self.lower_68) / 2


@dataclass(frozen=True, eq=False)
class Summary:
    """One redshift bin or tracer. Keys carry no prefix. Without data, the checks are None.

    `constraints` holds only what may be quoted. `problems` are this tracer's own, and `withheld`
    also obeys those of the whole result.
    """

    tracer: Tracer
    constraints: dict[str, Constraint]
    mostly_prior: frozenset[str]
    withheld: frozenset[str]
    problems: list[Problem]
    without_feature: float
    detection: Detection | None
    detected: bool
    goodness: Goodness | None
    shape_p_value: float | None
    truth: dict[str, float]
    correlation: float | None  # of D_M and D_H

    @classmethod
    def of(cls, result: "Result", tracer: Tracer) -> "Summary":
        configuration, rows = result.configuration, result.rows
        posterior, detection, goodness, shape_p_value = configuration.posterior, None, None, None
        found = [*_wrong_settings(configuration, tracer)]
        if tracer.prefix in posterior.tracers:
            detector = Detector(posterior, tracer.prefix)
            detection, goodness = detector(), goodness_of_fit(posterior.part_of(tracer.prefix))
            # A table may have a second feature, and vouches for the units by fitting well.
            is_vouched = (
                isinstance(tracer.shape.prior, TabulatedTemplate) and goodness.p_value > 0.05
            )
            is_sampled = bool(posterior.priors.sampled_behind([tracer.name("r_d")]))
            if is_sampled and not is_vouched and (r_d := detector.r_d_elsewhere()):
                found.append(problems.of_position(tracer, r_d))
            if goodness.p_value >= problems.WORST_P_VALUE:
                shape_p_value = result.shape_test.p_value(tracer.prefix)
            found += problems.of_fit(goodness, _is_unusual(shape_p_value))
        without = share_without_feature(rows, tracer)
        detected = detection.significance >= result.threshold if detection else without < 0.5
        params, drawn = result.draws(_DRAWS)
        # A problem that a graver one explains would only mislead.
        checks = [problems.of_detection(detection, without, result.threshold)]
        checks.insert(not detected, problems.of_priors(tracer, posterior.priors, params))
        for check in checks:
            if not any("r_d" in each.withholds and each.name not in result.allow for each in found):
                found += check
        found = [each._replace(allowed=each.name in result.allow) for each in found]

        every = [*result.general_problems, *found]
        withheld = frozenset(base for each in every if not each.allowed for base in each.withholds)
        unmeasured = () if measures_alpha_ap(configuration, tracer) else ANISOTROPIC
        constraints = {
            base: Constraint.of(kept, tracer.name(base), result.convergence)
            for base in QUOTED
            if base not in withheld and base not in unmeasured
            if varies(rows, tracer.name(base)) and len(kept := rows_for(rows, tracer, base))
        }
        before = prior_draws(posterior.priors, tracer, _DRAWS)
        after = params | {name: drawn[name].to_numpy() for name in tracer.derived_names}
        judged = [b for b in constraints if not (tracer.has_cosmology and b in RULERS)]
        marked = frozenset(b for b in judged if _prior_share(tracer, b, before, after) > 0.5)
        truth = _truth(configuration, tracer)
        return cls(
            tracer,
            constraints,
            marked,
            withheld,
            found,
            without,
            detection,
            detected,
            goodness,
            None if withheld.issuperset(QUOTED) else shape_p_value,
            truth,
            _correlation(rows, tracer) if "DM_over_rd" in constraints else None,
        )

    @property
    def notes(self) -> list[str]:
        notes = [self.verdict, *map(str, self.problems)]
        notes += [self.use_of_cosmology] * self.tracer.has_cosmology
        if self.goodness is not None and self.goodness.p_value >= problems.WORST_P_VALUE:
            notes.append(
                "χ² = {:.1f} for {:.1f} degrees of freedom (p = {:.2g}).".format(*self.goodness)
            )
        if self.shape_p_value is not None:
            verdict = (
                "unusual features at over 3σ"
                if _is_unusual(self.shape_p_value)
                else "no unusual feature"
            )
            notes.append(f"The shape shows {verdict} (p = {self.shape_p_value:.2g}).")
        return notes

    @property
    def use_of_cosmology(self) -> str:
        if isinstance(self.tracer.shape, CosmologicalShape):
            return "The cosmology sets the distances and the shape."
        return (
            "The cosmology sets the distances, and the shape is free." * self.tracer.has_cosmology
        )

    @property
    def significance(self) -> float | None:
        """Of the detection, if the model describes the data."""
        is_wrong = any(p.name in ("units", "bad_fit") and not p.allowed for p in self.problems)
        return None if is_wrong or self.detection is None else self.detection.significance

    @property
    def verdict(self) -> str:
        if self.detection is None:
            found = "No likelihood of ours, so no test for a feature"
        elif self.significance is None:
            return "The model does not describe these data, so there is no test for a feature."
        else:
            found = (
                f"{'BAO detected at' if self.detected else 'NO DETECTION:'} "
                f"{self.detection.significance:.1f}σ against no wiggles "
                f"(Δχ² = {self.detection.delta_chi2:.1f})"
            )
        return f"{found}. {self.without_feature:.1%} of draws have no dip and peak."


def _correlation(rows: pd.DataFrame, tracer: Tracer) -> float:
    columns = rows[[tracer.name("DM_over_rd"), tracer.name("DH_over_rd")]]
    covariance = np.cov(columns.T, aweights=rows["weight"])
    return float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


def _is_unusual(shape_p_value: float | None) -> bool:
    return shape_p_value is not None and shape_p_value < _UNUSUAL


def varies(rows: pd.DataFrame, name: str) -> bool:
    return name in rows and bool(np.ptp(rows[name].to_numpy()) > 0)


def share_without_feature(rows: pd.DataFrame, tracer: Tracer) -> float:
    return 1 - float(np.average(rows[tracer.name("has_feature")], weights=rows["weight"]))


def flag_of(base: str) -> str | None:
    """The flag of the draws that have a parameter, if some may lack it."""
    if base == "r_zc":
        return "has_zc"
    return "has_feature" if base in (*SCALES, "DV_over_rlp") else None


def rows_for(rows: pd.DataFrame, tracer: Tracer, base: str) -> pd.DataFrame:
    """The weight and the value of the rows in which a parameter means something."""
    own, flag = rows[["weight", tracer.name(base)]], flag_of(base)
    return own if flag is None else own[rows[tracer.name(flag)] > 0]


def measures_alpha_ap(configuration: Configuration, tracer: Tracer) -> bool:
    """Not if it is fixed, and not from a monopole alone, which leaves it to its prior."""
    posterior = configuration.posterior
    if not posterior.priors.sampled_behind([tracer.name("alpha_ap")]):
        return False
    name = tracer.name("alpha_ap")
    sharing = [
        prefix
        for prefix, other in posterior.tracers.items()
        if posterior.priors.sampled_behind([other.name("alpha_ap")])
        & posterior.priors.behind([name])
    ]
    return not sharing or any(
        posterior.observation_of(p).points_of(p).ells != (0,) for p in sharing
    )


def _prior_share(tracer: Tracer, base: str, before: Columns, after: Columns) -> float:
    """Roughly how much of a variance the priors set, from draws without data and with them."""
    name, flag = tracer.name(base), flag_of(base)
    pairs = []
    for draws in (before, after):
        has = draws[tracer.name(flag)] > 0 if flag else np.ones(len(draws[name]), bool)
        if has.sum() < 20:
            return 0.0
        r_d = np.broadcast_to(tracer.value(draws, "r_d"), has.shape)[has]
        # A scale over r_d belongs to the shape alone, whose prior is far narrower than r_d's.
        shape = draws[name][has] / r_d * np.median(r_d)
        pairs.append((half_width(draws[name][has]), half_width(shape)))
    (prior, shape_prior), (posterior, shape_posterior) = pairs
    share = (posterior / prior) ** 2 if prior else 0.0
    if base in SCALES and shape_prior > 1e-6 and posterior:
        share = max(
            share, (shape_posterior / shape_prior * min(shape_posterior / posterior, 1)) ** 2
        )
    return share


def _wrong_settings(configuration: Configuration, tracer: Tracer) -> Iterator[Problem]:
    """A stored chain may have been run against what its data set knows."""
    source = configuration.source_of(tracer)
    if source is not None and source.dataset is not None:
        n_mocks = configuration.posterior.observation_of(tracer.prefix).n_mocks
        for sentence in contradictions(source.dataset, tracer.options, n_mocks):
            yield Problem("wrong_settings", f"WRONG SETTINGS: {sentence} Fit it again.", QUOTED)


def _truth(configuration: Configuration, tracer: Tracer) -> dict[str, float]:
    source = configuration.source_of(tracer)
    if source is None or not source.files:
        return {}
    is_alone = len(configuration.posterior.observation_of(tracer.prefix).prefixes) == 1
    return stored_truth(source.files[0]) if is_alone else {}
