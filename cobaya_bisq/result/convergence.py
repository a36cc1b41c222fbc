"""Whether a set of samples is good enough to quote, and its Monte Carlo errors."""

from dataclasses import dataclass

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.inference.weighted import HEAVIEST_TAIL

_BLOCKS = 60  # of a Markov chain, each far longer than its memory once it has converged


@dataclass(frozen=True)
class Convergence:
    converged: bool
    n_rows: int
    n_effective: float

    def __str__(self) -> str:
        if self.converged:
            return f"Converged: {self.figures}."
        return f"NOT CONVERGED, so do not quote these numbers: {self.figures}. {self.remedy}"

    @property
    def figures(self) -> str:
        raise NotImplementedError

    @property
    def remedy(self) -> str:
        raise NotImplementedError

    @staticmethod
    def error_of_mean(values: Array, weights: Array) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class ImportanceConvergence(Convergence):
    """`target` is the effective size that was asked for."""

    target: float
    pareto_shape: float
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    n_draws: int | None = None

    @property
    def figures(self) -> str:
        return (
            f"{self.n_effective:.0f} effective samples (target {self.target:g}) in {self.n_rows} "
            f"rows, whose weights have a Pareto shape of {self.pareto_shape:.2f} "
            f"(limit {HEAVIEST_TAIL})"
        )

    @property
    def remedy(self) -> str:
        return "Run it again with a higher `max_draws`, or with `sampler: {mcmc: }`."

    @staticmethod
    def error_of_mean(values: Array, weights: Array) -> float:
        """As for independent draws, of which repeated rows are one."""
        return _error(values, weights, np.unique(values, return_inverse=True)[1])


@dataclass(frozen=True)
class MarkovConvergence(Convergence):
    """`target` is the R−1 that was asked for."""

    target: float
    r_minus_1: float | None
    n_chains: int

    @property
    def figures(self) -> str:
        measured = "not yet measured" if self.r_minus_1 is None else f"= {self.r_minus_1:.3g}"
        return (
            f"R−1 {measured} (target {self.target:g}), {self.n_rows} rows in {self.n_chains} "
            f"chain{'s' * (self.n_chains > 1)}"
        )

    @property
    def remedy(self) -> str:
        return "Resume the chain."

    @staticmethod
    def error_of_mean(values: Array, weights: Array) -> float:
        """From the scatter between long stretches of the chain."""
        return _error(values, weights, np.arange(len(values)) * _BLOCKS // len(values))


def _error(values: Array, weights: Array, independent: Indices) -> float:
    departures = weights * (values - np.average(values, weights=weights))
    return float(np.linalg.norm(np.bincount(independent, departures)) / weights.sum())
