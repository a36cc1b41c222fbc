"""The numbers that a paper can quote for one tracer, and those that it must not."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cobaya_bisq.inference.detection import Detection, Detector, is_detected
from cobaya_bisq.inference.goodness import Goodness, goodness_of_fit
from cobaya_bisq.inference.parameters import FLAGS, PARAMETERS
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.mocks.survey import stored_truth
from cobaya_bisq.result.convergence import Convergence

# What means nothing without an acoustic feature, and then the rest.
RULERS = [b for b, row in PARAMETERS.items() if row.owner == "geometry" and b not in FLAGS]
_NUISANCE = [base for base, row in PARAMETERS.items() if row.owner == "observable"]
QUOTED = [*RULERS, *_NUISANCE]
_EDGE_SHARE = 0.02  # of the posterior, within the outer 2% of the prior; zero is no edge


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


@dataclass(frozen=True, eq=False)
class Summary:
    """One redshift bin or tracer. Keys carry no prefix. Without data, the checks are None."""

    tracer: Tracer
    constraints: dict[str, Constraint]
    without_feature: float
    detection: Detection | None
    detected: bool
    goodness: Goodness | None
    warnings: list[str]
    truth: dict[str, float]

    @classmethod
    def of(
        cls,
        configuration: Configuration,
        rows: pd.DataFrame,
        convergence: Convergence,
        tracer: Tracer,
        threshold: float,
    ) -> "Summary":
        posterior, detection, goodness = configuration.posterior, None, None
        if tracer.prefix in posterior.tracers:
            detection = Detector(posterior, tracer.prefix)()
            goodness = goodness_of_fit(posterior.part_of(tracer.prefix))
        without = share_without_feature(rows, tracer)
        detected = is_detected(detection, without, threshold)
        constraints = {
            base: Constraint.of(kept, tracer.name(base), convergence)
            for base in (QUOTED if detected else _NUISANCE)
            if varies(rows, tracer.name(base)) and len(kept := rows_for(rows, tracer, base))
        }
        warnings = _edge_warnings(configuration, rows, tracer) if detected else []
        truth = _truth(configuration, tracer)
        return cls(tracer, constraints, without, detection, detected, goodness, warnings, truth)

    @property
    def notes(self) -> list[str]:
        notes = [self.verdict, *self.warnings]
        if self.goodness is not None:
            notes.append(
                "χ² = {:.1f} for {:.1f} degrees of freedom (p = {:.2g}).".format(*self.goodness)
            )
        return notes

    @property
    def verdict(self) -> str:
        if self.detection is None:
            found = "No XiLikelihood, so no test for a feature"
        else:
            found = "BAO detected at" if self.detected else "NO DETECTION, so no ruler is quoted:"
            found += (
                f" {self.detection.significance:.1f}σ against no wiggles"
                f" (Δχ² = {self.detection.delta_chi2:.1f})"
            )
        return f"{found}. {self.without_feature:.1%} of draws have no dip and peak."


def varies(rows: pd.DataFrame, name: str) -> bool:
    return name in rows and bool(np.ptp(rows[name].to_numpy()) > 0)


def with_feature(rows: pd.DataFrame, tracer: Tracer) -> pd.DataFrame:
    return rows[rows[tracer.name("has_feature")] > 0]


def share_without_feature(rows: pd.DataFrame, tracer: Tracer) -> float:
    return 1 - float(np.average(rows[tracer.name("has_feature")], weights=rows["weight"]))


def rows_for(rows: pd.DataFrame, tracer: Tracer, base: str) -> pd.DataFrame:
    """The weight and the value of the rows in which a parameter means something."""
    own = rows[["weight", tracer.name(base)]]
    if base not in RULERS:
        return own
    return own[rows[tracer.name("has_zc" if base == "r_zc" else "has_feature")] > 0]


def _edge_warnings(configuration: Configuration, rows: pd.DataFrame, tracer: Tracer) -> list[str]:
    warnings = []
    for name in map(tracer.name, ("r_d", "alpha_ap", "amplitude")):
        prior = configuration.posterior.priors.sampled.get(name)
        if prior is not None and np.isfinite([prior.low, prior.high]).all():
            level = prior.level(rows[name].to_numpy())
            at_edge = (level > 0.98) | (level < 0.02) & (prior.low != 0)
            if (share := np.average(at_edge, weights=rows["weight"])) > _EDGE_SHARE:
                warnings.append(
                    f"{share:.0%} of the posterior of {name} lies at the edge of its prior, "
                    "which therefore sets its error."
                )
    return warnings


def _truth(configuration: Configuration, tracer: Tracer) -> dict[str, float]:
    if tracer.prefix not in configuration.posterior.tracers:
        return {}
    name = configuration.posterior.likelihood_of(tracer.prefix).name_of(tracer.prefix)
    files = configuration.sources[name].files
    is_alone = len(configuration.posterior.observation_of(tracer.prefix).measurements) == 1
    return stored_truth(files[0]) if files and is_alone else {}
