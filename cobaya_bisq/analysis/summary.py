"""The numbers that a paper can quote from a chain, and those that it must not."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cobaya_bisq.analysis import diagnostics
from cobaya_bisq.analysis.chain import Chain, share_without_feature, with_feature
from cobaya_bisq.analysis.detection import Detection
from cobaya_bisq.analysis.diagnostics import Goodness, LinearPoint
from cobaya_bisq.mock import stored_truth
from cobaya_bisq.model.sample import Sample
from cobaya_bisq.theory import BasisTheory

# What means nothing without an acoustic feature, in the order of the table.
RULERS = (
    *("r_lp", "r_peak", "r_dip", "r_infl", "r_zc", "r_d", "alpha_ap", "alpha_iso"),
    *("alpha_par", "alpha_perp", "DM_over_rd", "DH_over_rd", "DV_over_rd", "DV_over_rlp"),
)
_NUISANCE = (
    *("amplitude", "beta", "sigma", "sigma_perp", "sigma_par"),
    *("mode_coupling", "B_1", "B_v"),
)
QUOTED = (*RULERS, *_NUISANCE)
_EDGE_SHARE = 0.02  # of the posterior, within the outer 2% of the prior; zero is no edge


class Constraint(NamedTuple):
    mean: float
    std: float
    lower_95: float
    lower_68: float
    median: float
    upper_68: float
    upper_95: float

    @classmethod
    def of(cls, rows: pd.DataFrame, name: str) -> "Constraint":
        values, weights = rows[name].to_numpy(), rows["weight"].to_numpy(float)
        mean = np.average(values, weights=weights)
        std = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        levels = [0.025, 0.1587, 0.5, 0.8413, 0.975]
        quantiles = np.quantile(values, levels, weights=weights, method="inverted_cdf")
        return cls(float(mean), float(std), *quantiles.tolist())


@dataclass(frozen=True, eq=False)
class SampleSummary:
    """One redshift bin or tracer. Keys carry no prefix. Without data, the checks are None."""

    sample: Sample
    constraints: dict[str, Constraint]
    without_feature: float
    detection: Detection | None
    detected: bool
    warnings: list[str]
    truth: dict[str, float]
    goodness: Goodness | None = None
    prior: LinearPoint | None = None
    sensitivity: dict[float, LinearPoint] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.detected:
            self.sensitivity.clear()  # each entry is a ruler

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


def rows_for(rows: pd.DataFrame, sample: Sample, base: str) -> pd.DataFrame:
    """The rows in which a parameter means something."""
    if base not in RULERS:
        return rows
    rows = with_feature(rows, sample)
    return rows[rows[sample.name("has_zc")] > 0] if base == "r_zc" else rows


def summarise(chain: Chain, checks: bool = True) -> list[SampleSummary]:
    """Each sample's summary. `checks` adds those that refit the data, which take seconds."""
    summaries = [_summary(chain, sample) for _, sample in chain.samples]
    if not checks:
        return summaries
    found = {theory: _checks(theory) for theory in dict(chain.samples)}
    return [
        replace(summary, **found[theory].get(sample.prefix, {}))
        for summary, (theory, sample) in zip(summaries, chain.samples, strict=True)
    ]


def _summary(chain: Chain, sample: Sample) -> SampleSummary:
    detected = chain.is_detected(sample)
    constraints = {
        base: Constraint.of(rows, sample.name(base))
        for base in (QUOTED if detected else _NUISANCE)
        if chain.varies(sample.name(base)) and len(rows := rows_for(chain.rows, sample, base))
    }
    return SampleSummary(
        sample,
        constraints,
        share_without_feature(chain.rows, sample),
        chain.detections[sample],
        detected,
        _edge_warnings(chain, sample) if detected else [],
        _truth(chain, sample),
    )


def _checks(theory: BasisTheory) -> dict[str, dict[str, Any]]:
    if (posterior := theory.posterior) is None:
        return {}
    goodness = diagnostics.goodness_of_fit(posterior)
    moved = diagnostics.sensitivity(posterior)
    return {
        prefix: {
            "goodness": goodness,
            "prior": prior,
            "sensitivity": {width: points[prefix] for width, points in moved.items()},
        }
        for prefix, prior in diagnostics.prior_linear_points(posterior).items()
    }


def _edge_warnings(chain: Chain, sample: Sample) -> list[str]:
    bounds = dict(zip(chain.model.prior.params, chain.model.prior.bounds(), strict=True))
    warnings = []
    for name in map(sample.name, ("r_d", "alpha_ap", "amplitude")):
        if name in bounds and np.isfinite(bounds[name]).all():
            pdf = chain.model.prior.pdf[chain.model.prior.params.index(name)]
            level = pdf.cdf(chain.rows[name])
            at_edge = (level > 0.98) | (level < 0.02) & (bounds[name][0] != 0)
            if (share := np.average(at_edge, weights=chain.rows["weight"])) > _EDGE_SHARE:
                warnings.append(
                    f"{share:.0%} of the posterior of {name} lies at the edge of its prior, "
                    "which therefore sets its error."
                )
    return warnings


def _truth(chain: Chain, sample: Sample) -> dict[str, float]:
    for likelihood in chain.likelihoods:
        if list(likelihood.observation.measurements) == [sample.prefix] and likelihood.inputs.files:
            return stored_truth(likelihood.inputs.files[0])
    return {}
