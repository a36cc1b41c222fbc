"""Whether a set of samples is good enough to quote, and its Monte Carlo errors."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from cobaya_bisq.arrays import Array, Columns, Indices

# Above this Pareto shape, weighted means are not to be trusted (Vehtari et al., arXiv:1507.02646).
HEAVIEST_TAIL = 0.7
_BLOCKS = 60  # of a Markov chain, each far longer than its memory once it has converged


class Draws(NamedTuple):
    """The columns of the points, their `weights`, and how many points were drawn for them."""

    columns: Columns
    weights: Array
    log_evidence: float
    n_drawn: int

    @property
    def n_effective(self) -> float:
        return effective_size(self.weights)

    @property
    def log_evidence_error(self) -> float:
        """As for independent draws. Ours are quasi-random, and err somewhat less."""
        return float(np.sqrt(max(1 / self.n_effective - 1 / self.n_drawn, 0)))

    @property
    def pareto_shape(self) -> float:
        return pareto_shape(self.weights)

    def passes(self, n_effective: float) -> bool:
        return not _importance_failures(self.n_effective, n_effective, self.pareto_shape)


def _importance_failures(size: float, target: float, tail: float) -> list[str]:
    criteria = {
        "there are too few effective samples": size >= target,
        "a few weights dominate": tail < HEAVIEST_TAIL,
    }
    return [failure for failure, is_met in criteria.items() if not is_met]


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def pareto_shape(weights: Array) -> float:
    """The shape k of the largest weights' tail, by the estimator of Zhang & Stephens (2009)."""
    size = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    if size < 5:
        return np.inf
    largest = np.sort(weights)[-size - 1 :]
    excess = (largest[1:] - largest[0]) / largest[-1]
    quartile = excess[int(size / 4 + 0.5) - 1]
    if quartile < 1e-9:  # equal weights have no tail, and a lone weight is nothing else
        return 0.0 if excess[-1] < 0.5 else np.inf
    nodes = 30 + int(np.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    log_likelihoods = size * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    return float(np.log1p(-rate * excess).mean())


@dataclass(frozen=True)
class Convergence:
    converged: bool = field(init=False)
    n_rows: int
    n_effective: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "converged", not self.failures)

    def __str__(self) -> str:
        if self.converged:
            return f"Converged: {self.figures}."
        return f"NOT CONVERGED: {' and '.join(self.failures)}; {self.figures}. {self.remedy}"

    @property
    def failures(self) -> list[str]:
        """The criteria that are not met."""
        raise NotImplementedError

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

    @classmethod
    def of(cls, rows: Columns, parts: list[list[str]], target: float) -> "ImportanceConvergence":
        """From the rows alone. Those that repeat all parameters of a part are one draw of it."""
        weights, tables = (
            rows["weight"],
            [np.column_stack([rows[n] for n in p]) for p in parts if p],
        )
        merged = [
            np.bincount(np.unique(t, axis=0, return_inverse=True)[1].ravel(), weights)
            for t in tables
        ]
        size, tail = min(map(effective_size, merged or [weights])), pareto_shape(weights)
        return cls(len(weights), size, target, tail)

    @property
    def failures(self) -> list[str]:
        return _importance_failures(self.n_effective, self.target, self.pareto_shape)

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
    """`target` is the R−1 that was asked for. The sampler's checkpoint gives the last two."""

    target: float
    r_minus_1: float | None
    n_chains: int
    n_started: int
    has_finished: bool

    @classmethod
    def of(
        cls, chains: list[Columns], rows: Columns, names: list[str], target: float, state: Any
    ) -> "MarkovConvergence":
        """From the whole `chains` as Cobaya judges them, and the `rows` left after the burn-in."""
        tables = [np.column_stack([chain[name] for name in ["weight", *names]]) for chain in chains]
        if len(tables) == 1:
            r_minus_1 = _r_minus_1(np.array_split(tables[0], 5)[1:])
        else:
            r_minus_1 = _r_minus_1([table[len(table) // 2 :] for table in tables])
        weights = rows["weight"]
        size = min(
            np.cov(values, aweights=weights) / max(cls.error_of_mean(values, weights) ** 2, 1e-300)
            for values in (rows[name] for name in names)
        )
        checkpoint = state.get("mpi_size") or len(chains), bool(state.get("converged", True))
        return cls(len(weights), float(size), target, r_minus_1, len(chains), *checkpoint)

    @property
    def failures(self) -> list[str]:
        # Cobaya's own cuts fall a few rows away from ours.
        if self.r_minus_1 is None or not self.r_minus_1 < 1.2 * self.target:
            return ["R−1 has not reached its target"]
        if self.n_chains < self.n_started:
            return [f"only {self.n_chains} of its {self.n_started} chains are there"]
        unfinished = (
            "its checkpoint says that `mcmc` has not finished, which also takes R−1 to be under "
            "the target twice in a row and the intervals' bounds to meet `Rminus1_cl_stop`"
        )
        return [] if self.has_finished else [unfinished]

    @property
    def figures(self) -> str:
        measured = "not yet measured" if self.r_minus_1 is None else f"= {self.r_minus_1:.3g}"
        return (
            f"R−1 {measured} (target {self.target:g}), {self.n_rows} rows in {self.n_chains} "
            f"chain{'s' * (self.n_chains > 1)}"
        )

    @property
    def remedy(self) -> str:
        return "Resume the chain, or run it again if it has lost rows."

    @staticmethod
    def error_of_mean(values: Array, weights: Array) -> float:
        """From the scatter between long stretches of the chain."""
        return _error(values, weights, np.arange(len(values)) * _BLOCKS // len(values))


def _error(values: Array, weights: Array, independent: Indices) -> float:
    departures = weights * (values - np.average(values, weights=weights))
    return float(np.linalg.norm(np.bincount(independent, departures)) / weights.sum())


def _r_minus_1(pieces: list[Array]) -> float | None:
    """Gelman and Rubin's, in the worst direction, of tables of a weight and the parameters."""
    if min(map(len, pieces)) < 2:
        return None
    means = np.array([np.average(p[:, 1:], axis=0, weights=p[:, 0]) for p in pieces])
    spreads = [np.atleast_2d(np.cov(p[:, 1:].T, aweights=p[:, 0])) for p in pieces]
    within = np.average(spreads, axis=0, weights=[len(piece) for piece in pieces])
    try:
        return float(eigvalsh(np.atleast_2d(np.cov(means.T)), within)[-1])
    except np.linalg.LinAlgError:  # a parameter has not moved
        return None
