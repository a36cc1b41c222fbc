"""Likelihoods under their priors, as a function of coordinates x in which the prior is normal."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array, Columns, Flags, batches, joined, rows_of
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.coverage import require_power_within_basis, require_unbiased_shape
from cobaya_bisq.inference.laplace import LaplaceApproximation, climb, scan
from cobaya_bisq.inference.likelihood import Likelihood, WhitenedData, residuals
from cobaya_bisq.inference.model import BaoModel
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.priors import BatchedFunction, Priors
from cobaya_bisq.inference.tracer import Tracer

Member = TypeVar("Member")

_STEP = 1e-4
_JOINT_STARTS = 200  # over the number of parameters: a climb's cost grows as their square


def coefficients_column(prefix: str) -> str:
    return f"coefficients of {prefix}"


def log_likelihood_column(name: str) -> str:
    return f"log-likelihood of {name}"


@dataclass(frozen=True, eq=False)
class Posterior:
    """It holds no state, so threads may share it, and it can be copied and pickled.

    Where data are compressed, `full` holds the likelihoods of the whole data.
    """

    likelihoods: tuple[Likelihood, ...]
    priors: Priors
    full: tuple[Likelihood, ...] | None = None

    @classmethod
    def of(
        cls, model: BaoModel, observations: Mapping[str, Observation], priors: Priors
    ) -> "Posterior":
        """One theory against the observations of its tracers, by the names of their likelihoods."""
        prefixes = [prefix for each in observations.values() for prefix in each.prefixes]
        if len(set(prefixes)) < len(prefixes):
            raise BisqError(
                "Two likelihoods use the same sample of the theory, and would share all its "
                "parameters. Give each likelihood, and its own theory, a `prefix`. To fit ξ and "
                "P(k) of one sample, use JointLikelihood with their covariance."
            )
        if unused := set(model.tracers) - set(prefixes):
            raise BisqError(f"No likelihood has data for the samples {', '.join(sorted(unused))}.")
        shapes = {
            name: {model.tracer(prefix).shape for prefix in each.prefixes}
            for name, each in observations.items()
        }
        priors = model.completing(priors)
        likelihoods = tuple(
            _likelihood(model, {name: observations[name] for name in names}, priors)
            for names in linked(shapes)
        )
        return cls(likelihoods, priors.restricted(n for each in likelihoods for n in each.inputs))

    @cached_property
    def tracers(self) -> dict[str, Tracer]:
        return {p: tracer for each in self.likelihoods for p, tracer in each.tracers.items()}

    @cached_property
    def observations(self) -> dict[str, Observation]:
        return {n: data.observation for each in self.likelihoods for n, data in each.data.items()}

    @cached_property
    def n_modes(self) -> int:
        return sum(each.n_modes for each in self.likelihoods)

    @cached_property
    def uncompressed(self) -> "Posterior":
        return self if self.full is None else Posterior(self.full, self.priors)

    def likelihood_of(self, prefix: str) -> Likelihood:
        return next(each for each in self.likelihoods if prefix in each.tracers)

    def observation_of(self, prefix: str) -> Observation:
        likelihood = self.likelihood_of(prefix)
        return likelihood.data[likelihood.name_of(prefix)].observation

    def observations_of(self, tracers: Collection[Tracer]) -> list[Observation]:
        """These tracers' own data, as if no other had been measured."""
        return [
            observation.only(own)
            for observation in self.observations.values()
            if (
                own := [
                    tracer.prefix for tracer in tracers if tracer.prefix in observation.prefixes
                ]
            )
        ]

    def log_likelihood(self, **sampled: ArrayLike) -> Array:
        """With the weights integrated out, at one point or at arrays of the sampled parameters."""
        priors = self.priors.restricted(name for each in self.likelihoods for name in each.inputs)
        wrong = [f"{name} is not sampled" for name in sampled if name not in priors.sampled]
        wrong += [f"{name} is missing" for name in priors.sampled if name not in sampled]
        if wrong:
            raise BisqError(f"{'; '.join(wrong)}. Give {', '.join(priors.sampled) or 'nothing'}.")
        total = np.full(np.broadcast_shapes(*map(np.shape, sampled.values())), -np.inf)
        flat = {n: np.broadcast_to(own, total.shape).ravel() * 1.0 for n, own in sampled.items()}
        params = priors.completed(flat, total.size)
        for rows in batches(np.flatnonzero(self._is_in_reach(params, total.size))):
            found = [each(rows_of(params, rows)).log_likelihoods for each in self.likelihoods]
            total.flat[rows] = sum(share for shares in found for share in shares.values())
        return total[()]

    def evaluate(self, points: Columns) -> Columns:
        """Take "x" and the "noise" of the weights, and keep the points that the priors allow.

        To their columns it adds "log_density", the likelihood times all priors per unit of x, each
        data set's log-likelihood, and the coefficients of each shape.
        """
        return self.over(self._evaluate, points)

    def expand(self, points: Columns) -> Columns:
        """As `evaluate`, but with the "residuals" whose squares make up most of the density."""
        return self.over(self._residuals, points)

    @cached_property
    def independent_parts(self) -> list["Posterior"]:
        """The posteriors whose product this is. Each takes what its likelihoods and ties need."""
        sampled = self.priors.sampled_behind
        members: dict[Likelihood | str, set[str]] = {
            **{each: sampled(each.inputs) for each in self.likelihoods},
            **{name: sampled(prior.arguments) for name, prior in self.priors.external.items()},
        }
        parts = []
        for group in linked(members):
            own = [index for index, each in enumerate(self.likelihoods) if each in group]
            likelihoods = tuple(self.likelihoods[index] for index in own)
            priors = self.priors.restricted(
                (name for each in likelihoods for name in each.inputs),
                external=(name for name in group if isinstance(name, str)),
            )
            parts.append(
                Posterior(likelihoods, priors, self.full and tuple(self.full[i] for i in own))
            )
        is_whole = len(parts) == 1 and [*parts[0].priors.sampled] == [*self.priors.sampled]
        return [self] if is_whole else parts

    def part_of(self, prefix: str) -> "Posterior":
        return next(part for part in self.independent_parts if prefix in part.tracers)

    def axes_of(self, tracer: Tracer) -> list[int]:
        """The coordinates on which a tracer's prediction depends."""
        own = self.priors.sampled_behind([*tracer.inputs, *tracer.shape.inputs])
        return [axis for axis, name in enumerate(self.priors.sampled) if name in own]

    @cached_property
    def peaks(self) -> list[LaplaceApproximation]:
        """The peaks of the density, highest first."""
        if len(self.tracers) > 1:
            return climb(self.expand, self._joint_starts())

        def dilation(x: Array) -> Array:
            return self._dilation(self.priors.at(x), len(x))

        return climb(self.expand, scan(self.expand, dilation, len(self.priors)))

    @property
    def best_fit(self) -> dict[str, float]:
        return {name: float(own[0]) for name, own in self.priors.at(self.peaks[0].x[None]).items()}

    def slopes(self) -> dict[str, Array]:
        """∂(whitened prediction)/∂x of each data set at the best fit, with the weights held."""
        steps = _STEP * np.eye(len(self.priors))
        moved = self.priors.at(self.peaks[0].x + np.vstack([steps, -steps, np.zeros(len(steps))]))
        slopes: dict[str, Array] = {}
        for each in self.likelihoods:
            state = each.best_state(self.best_fit)
            for name, rows in residuals(each.designs(moved), state).items():
                slopes[name] = (rows[: len(steps)] - rows[len(steps) : -1]) / (2 * _STEP)
        return slopes

    def _joint_starts(self) -> Array:
        """Each tracer at its own best peak, and then one of them at a time at another."""
        best, others = np.zeros(len(self.priors)), []
        names = [*self.priors.sampled]
        for prefix in self.tracers:
            alone = self.likelihood_of(prefix).alone(prefix)
            own = self.priors.sampled_behind(alone.inputs)
            external = [
                name
                for name, prior in self.priors.external.items()
                if self.priors.sampled_behind(prior.arguments) <= own
            ]
            single = Posterior((alone,), self.priors.restricted(alone.inputs, external))
            axes = [names.index(name) for name in single.priors.sampled]
            best[axes] = single.peaks[0].x
            top = single.peaks[0].log_density
            others += [(top - peak.log_density, axes, peak.x) for peak in single.peaks]
        starts = np.tile(best, (1 + len(others), 1))
        for start, (_, axes, x) in zip(starts[1:], sorted(others, key=lambda o: o[0]), strict=True):
            start[axes] = x
        starts = starts[np.sort(np.unique(starts, axis=0, return_index=True)[1])]
        starts = starts[: max(_JOINT_STARTS // max(len(best), 1), 1)]
        if not self.expand({"x": starts}):  # an external prior that joins tracers forbids them all
            return scan(self.expand, lambda x: np.zeros(len(x)), len(best))
        return starts

    def over(self, function: Callable[[Columns, Columns], Columns], points: Columns) -> Columns:
        """Apply `function` to the parameters and the columns of the allowed points, in batches."""
        x = points["x"]
        params = self.priors.at(x)
        log_normal = -0.5 * (np.vecdot(x, x) + x.shape[1] * np.log(2 * np.pi))
        log_prior = log_normal + self.priors.log_external(params, len(x))
        allowed = np.flatnonzero((log_prior > -np.inf) & self._is_in_reach(params, len(x)))
        points = points | {"log_density": log_prior}
        # A batch needs the tabulated transforms of all its dilations, so outliers go together.
        order = np.argsort(self._remoteness(rows_of(params, allowed), len(allowed)))
        found = joined(
            function(rows_of(params, r), rows_of(points, r)) for r in batches(allowed[order])
        )
        return rows_of(found, np.argsort(order))

    def _dilation(self, params: Columns, count: int) -> Array:
        """That of the first tracer."""
        found = (tracer.dilation(params) for tracer in self.tracers.values())
        return np.zeros(count) + next(found, 0.0)

    def _remoteness(self, params: Columns, count: int) -> Array:
        """How far the farthest q∥ or q⊥ of each point lies from its mean over the points."""
        remoteness = np.zeros(count)
        for tracer in self.tracers.values():
            for q in tracer.distortion(params).dilations:
                remoteness = np.maximum(remoteness, np.abs(q - np.sum(q) / max(np.size(q), 1)))
        return remoteness

    def _is_in_reach(self, params: Columns, count: int) -> Flags:
        outside = [each.is_out_of_reach(params) for each in self.likelihoods]
        return ~reduce(np.logical_or, outside, np.zeros(count, bool))

    def _evaluate(self, params: Columns, points: Columns) -> Columns:
        start = 0
        for each in self.likelihoods:
            found = each(params, points["noise"][:, start : start + each.n_modes])
            start += each.n_modes
            for name, log_likelihood in found.log_likelihoods.items():
                points[log_likelihood_column(name)] = np.asarray(log_likelihood)
                points["log_density"] += log_likelihood
            points |= {coefficients_column(p): own for p, own in found.coefficients.items()}
        return points

    def _residuals(self, params: Columns, points: Columns) -> Columns:
        terms = [own for own in self.priors.external.values() if isinstance(own, BatchedFunction)]
        squared = [points["x"], *(own.residuals(params) for own in terms if own.residuals)]
        for each in self.likelihoods:
            designs = each.designs(params)
            conditional = each.conditional(designs, params)
            state = conditional.draw(0.0)
            squared += [*residuals(designs, state).values(), state[:, :-1]]
            lost = sum(data.lost_chi2 for data in each.data.values())
            points["log_density"] += conditional.log_evidence - 0.5 * lost
        return points | {"residuals": np.hstack(squared)}


def linked(members: Mapping[Member, Collection[Hashable]]) -> list[list[Member]]:
    """The members in groups, such that those who have anything in common are in one group."""
    groups: list[tuple[list[Member], set[Hashable]]] = []
    for member, own in members.items():
        touching = [group for group in groups if not group[1].isdisjoint(own)]
        groups = [group for group in groups if group[1].isdisjoint(own)]
        together = [other for others, _ in touching for other in others]
        groups.append(([*together, member], set(own).union(*(held for _, held in touching))))
    return [together for together, _ in groups]


def _likelihood(
    model: BaoModel, observations: Mapping[str, Observation], priors: Priors
) -> Likelihood:
    tracers, multipoles, data = {}, {}, {}
    for name, observation in observations.items():
        own = [model.tracer(prefix) for prefix in observation.prefixes]
        for tracer in own:
            tracer.require_multipoles(observation.points_of(tracer.prefix).ells)
            require_unbiased_shape(tracer, observation)
            limits = tracer.unlinked(priors).limits
            tracers[tracer.prefix] = tracer
            for key in observation.statistics_of(tracer.prefix):
                bins, window = observation.bins(key), observation.measurement.windows.get(key)
                multipoles[key] = tracer.multipoles(key.observable, bins, window, limits)
            require_power_within_basis(tracer, observation, priors)
        inflation = observation.percival(count_parameters(own, priors))
        data[name] = WhitenedData.of(observation, multipoles, inflation)
    return Likelihood(tracers, multipoles, data)


def count_parameters(tracers: Collection[Tracer], priors: Priors) -> int:
    """For the Percival factor. Weights that a prior holds are left out, which errs wide."""
    names = {name for tracer in tracers for name in tracer.inputs}
    flat = [tracer.shape.prior for tracer in tracers if tracer.shape.prior.is_flat]
    return sum(bool(priors.sampled_behind([name])) for name in names) + sum(
        prior.basis.size for prior in flat
    )
