"""Terms under their priors, as a function of coordinates x in which the prior is normal."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import (
    Array,
    Columns,
    Flags,
    batches,
    central_steps,
    differences,
    joined,
    rows_of,
)
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.clustering import OFFSET, Clustering, residuals
from cobaya_bisq.inference.laplace import FAINT, LaplaceApproximation, climb, scan
from cobaya_bisq.inference.observation import Observation, distances_in
from cobaya_bisq.inference.term import Evaluation, Term
from cobaya_bisq.model.bao import derived_in_batches
from cobaya_bisq.model.parameters import ANISOTROPIC
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.model.tracer import Tracer

Member = TypeVar("Member")

_JOINT_STARTS = 200  # over the number of parameters: a climb's cost grows as their square
# How the columns of `evaluate` begin. The name of a data set, or the prefix of a shape, follows.
LOG_LIKELIHOOD, COEFFICIENTS = "log-likelihood of ", "coefficients of "


class Neighbourhood(NamedTuple):
    """Each data set's `residuals` at some points and their `slopes` by x; those of all by mode."""

    term: Clustering
    residuals: dict[str, Array]
    slopes: dict[str, Array]
    by_mode: Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """It holds no state, so threads may share it, and it can be copied and pickled.

    Where data are compressed, `notes` say how, and `full` is the posterior of the whole data.
    Its peaks are sought from `starts`, if those are known.
    """

    terms: tuple[Term, ...]
    priors: Priors
    full: "Posterior | None" = None
    notes: Sequence[str] = ()
    starts: Array | None = None

    def of_terms(self, terms: Iterable[Term], external: Iterable[str] = ()) -> "Posterior":
        """Of these terms and external priors alone."""
        terms = tuple(terms)
        inputs = (name for term in terms for name in term.inputs)
        return Posterior(terms, self.priors.restricted(inputs, external))

    def with_fixed(self, values: Mapping[str, float], is_near: bool) -> "Posterior":
        """If its peaks are `near` the present ones, they are sought from those."""
        priors = self.priors.with_fixed(values)
        axes = [name in priors.sampled for name in self.priors.sampled]
        peaks = self.peaks if is_near else []
        starts = [peak.x[axes] for peak in peaks if peak.log_density > peaks[0].log_density - FAINT]
        return Posterior(self.terms, priors, starts=np.array(starts) if is_near else None)

    def with_values(self, values: Mapping[str, Array]) -> "Posterior":
        """For other data in the same bins, by the name of each set, under the same covariance."""
        changed: dict[Term, Term] = {term: term.with_values(values) for term in self.clustering}
        return Posterior(tuple(changed.get(term, term) for term in self.terms), self.priors)

    @cached_property
    def clustering(self) -> list[Clustering]:
        return [term for term in self.terms if isinstance(term, Clustering)]

    @cached_property
    def tracers(self) -> dict[str, Tracer]:
        return {prefix: tracer for term in self.terms for prefix, tracer in term.tracers.items()}

    @cached_property
    def observations(self) -> dict[str, Observation]:
        return {n: data.observation for term in self.clustering for n, data in term.data.items()}

    @property
    def n_modes(self) -> int:
        return sum(term.n_modes for term in self.terms)

    @property
    def uncompressed(self) -> "Posterior":
        return self.full or self

    def term_of(self, prefix: str) -> Clustering:
        return next(term for term in self.clustering if prefix in term.tracers)

    def observation_of(self, prefix: str) -> Observation:
        return self.observations[self.term_of(prefix).name_of(prefix)]

    def observations_of(self, tracers: Collection[Tracer]) -> list[Observation]:
        """These tracers' own data, as if no other had been measured."""
        return [
            observation.only(prefixes)
            for observation in self.observations.values()
            if (prefixes := [t.prefix for t in tracers if t.prefix in observation.prefixes])
        ]

    def measures_alpha_ap(self, tracer: Tracer) -> bool:
        """Not if it is fixed, and not from a monopole alone, which leaves it to its prior."""
        free = self.priors.sampled_dependencies(tracer.name("alpha_ap"))
        distances = [
            distances_in(self.observation_of(prefix).measurement, prefix)
            for prefix, other in self.tracers.items()
            if free & self.priors.sampled_dependencies(other.name("alpha_ap"))
        ]
        return bool(free) and (not distances or any(len(kinds) > 1 for kinds in distances))

    def unmeasured(self, tracer: Tracer) -> tuple[str, ...]:
        """What a tracer derives from an α_AP that its data do not measure."""
        return () if tracer.options.is_transverse or self.measures_alpha_ap(tracer) else ANISOTROPIC

    def log_likelihood(self, **sampled: ArrayLike) -> Array:
        """With the weights integrated out, at one point or at arrays of the sampled parameters."""
        priors = self.of_terms(self.terms).priors
        wrong = [f"{name} is not sampled" for name in sampled if name not in priors.sampled]
        wrong += [f"{name} is missing" for name in priors.sampled if name not in sampled]
        if wrong:
            raise BisqError(f"{'; '.join(wrong)}. Give {', '.join(priors.sampled) or 'nothing'}.")
        total = np.full(np.broadcast_shapes(*map(np.shape, sampled.values())), -np.inf)
        flat = {n: np.broadcast_to(x, total.shape).ravel() * 1.0 for n, x in sampled.items()}
        params = priors.completed(flat, total.size)
        for rows in batches(np.flatnonzero(self.is_in_reach(params, total.size))):
            shares = [term(rows_of(params, rows)).log_likelihoods for term in self.terms]
            total.flat[rows] = sum(share for of_term in shares for share in of_term.values())
        return total[()]

    def evaluate(self, points: Columns) -> Columns:
        """Take "x" and the "noise" of the weights, and keep the points that have a density.

        To their columns it adds "log_density", the likelihood times all priors per unit of x, each
        data set's log-likelihood, and the coefficients of each shape.
        """
        return self.map_in_batches(self.evaluate_batch, points)

    def expand(self, points: Columns) -> Columns:
        """As `evaluate`, but with the "residuals" whose squares make up most of the density."""
        return self.map_in_batches(self._expand, points)

    @cached_property
    def independent_parts(self) -> list["Posterior"]:
        """The posteriors whose product this is. Each takes what its terms and ties need."""
        sampled, external = self.priors.sampled_dependencies, self.priors.external
        used = self.priors.used
        members: dict[Term | str, set[str]] = {
            **{term: sampled(*term.inputs) | term.outputs & used for term in self.terms},
            **{
                n: sampled(*f.arguments) | f.arguments - self.priors.names
                for n, f in external.items()
            },
        }
        parts = [
            self.of_terms(
                [t for t in self.terms if t in group], [n for n in external if n in group]
            )
            for group in linked(members)
        ]
        is_whole = len(parts) == 1 and [*parts[0].priors.sampled] == [*self.priors.sampled]
        return [self] if is_whole else parts

    def part_of(self, prefix: str) -> "Posterior":
        return next(part for part in self.independent_parts if prefix in part.tracers)

    def axes_of(self, tracer: Tracer) -> list[int]:
        """The coordinates on which a tracer's prediction depends."""
        names = self.priors.sampled_dependencies(*tracer.inputs, *tracer.shape.inputs)
        return [axis for axis, name in enumerate(self.priors.sampled) if name in names]

    @cached_property
    def peaks(self) -> list[LaplaceApproximation]:
        """The peaks of the density, highest first."""

        def dilation(x: Array) -> Array:
            of_tracers = (tracer.dilation(self.priors.at(x)) for tracer in self.tracers.values())
            return np.zeros(len(x)) + next(of_tracers, 0.0)

        starts = self.starts
        if starts is None and len(self.tracers) > 1:
            starts = self._joint_starts()
        # An external prior may forbid them all.
        if starts is None or not self.expand({"x": starts}):
            starts = scan(self.expand, dilation, len(self.priors))
        return climb(self.expand, starts)

    @property
    def best_fit(self) -> dict[str, float]:
        return self.priors.point_at(self.peaks[0].x)

    def about(self, x: Array, offsets: Columns | None = None) -> Iterator[Neighbourhood]:
        """Each clustering term at points x, with the best weights, and for data with `offsets`."""
        steps = central_steps(len(self.priors))
        params = self.priors.at((x[:, None] + steps).reshape(len(x) * len(steps), -1))
        params |= rows_of(offsets or {}, np.repeat(np.arange(len(x)), len(steps)))
        for term in self.clustering:
            designs = {
                name: design.reshape(len(x), len(steps), *design.shape[1:])
                for name, design in term.designs(params).items()
            }
            central = {name: design[:, 0] for name, design in designs.items()}
            moved = residuals(designs, term.conditional(central, params).draw(0.0)[:, None])
            yield Neighbourhood(
                term,
                {name: rows[:, 0] for name, rows in moved.items()},
                {name: differences(rows, 1) for name, rows in moved.items()},
                np.concatenate([*central.values()], axis=-1)[:, :-1],
            )

    def slopes(self) -> dict[str, Array]:
        """∂(whitened prediction)/∂x of each set of clustering data, at the best fit and weights."""
        terms = self.about(self.peaks[0].x[None])
        return {name: rows[0] for term in terms for name, rows in term.slopes.items()}

    def _joint_starts(self) -> Array:
        """Each tracer at its own best peak, and then one of them at a time at another."""
        priors, sampled = self.priors, self.priors.sampled_dependencies
        best, others = np.zeros(len(priors)), []
        # A cross-correlation alone says little of its two samples, so they have the last word.
        for prefix in sorted(self.tracers, key=lambda prefix: not self.tracers[prefix].parents):
            alone = self.term_of(prefix).alone(prefix)
            free, known = sampled(*alone.inputs), priors.names | alone.outputs
            single = self.of_terms(
                [alone, *(t for t in self.terms if not t.tracers and sampled(*t.inputs) <= free)],
                [
                    name
                    for name, prior in priors.external.items()
                    if sampled(*prior.arguments) <= free and prior.arguments <= known
                ],
            )
            axes = [[*priors.sampled].index(name) for name in single.priors.sampled]
            best[axes], top = single.peaks[0].x, single.peaks[0].log_density
            others += [(top - peak.log_density, axes, peak.x) for peak in single.peaks]
        starts = np.tile(best, (1 + len(others), 1))
        for start, (_, axes, x) in zip(starts[1:], sorted(others, key=lambda o: o[0]), strict=True):
            start[axes] = x
        starts = starts[np.sort(np.unique(starts, axis=0, return_index=True)[1])]
        return starts[: max(_JOINT_STARTS // max(len(best), 1), 1)]

    def map_in_batches(
        self, function: Callable[[Columns, Columns], Columns], points: Columns
    ) -> Columns:
        """Apply `function` to the parameters and columns of the points that the priors allow."""
        x = points["x"]
        params = self.priors.at(x) | {n: points[n] for n in points if n.startswith(OFFSET)}
        log_normal = -0.5 * (np.vecdot(x, x) + x.shape[1] * np.log(2 * np.pi))
        log_prior = log_normal + self.priors.log_external(params, len(x))
        allowed = np.flatnonzero((log_prior > -np.inf) & self.is_in_reach(params, len(x)))
        points = points | {"log_density": log_prior}
        # A batch needs the tabulated transforms of all its dilations, so outliers go together.
        inside, zeros = rows_of(params, allowed), np.zeros(len(allowed))
        order = np.max(
            [zeros, *(t.remoteness(inside, len(zeros)) for t in self.clustering)], 0
        ).argsort()
        columns = joined(
            function(rows_of(params, r), rows_of(points, r)) for r in batches(allowed[order])
        )
        rows = np.argsort(order)
        if "log_density" in columns:
            rows = rows[columns["log_density"][rows] > -np.inf]
        return rows_of(columns, rows) if len(rows) else {}

    def is_in_reach(self, params: Columns, count: int) -> Flags:
        outside = [term.is_out_of_reach(params) for term in self.terms]
        return ~reduce(np.logical_or, outside, np.zeros(count, bool))

    def evaluate_batch(
        self, params: Columns, points: Columns, designs: Columns | None = None
    ) -> Columns:
        """`evaluate`, at points whose parameters are known, and perhaps their `designs` too."""
        ends = np.cumsum([term.n_modes for term in self.terms], dtype=int)
        noises = zip(self.terms, np.split(points["noise"], ends, axis=1), strict=False)
        evaluations = [
            term.of_designs(params, designs, noise)
            if designs and isinstance(term, Clustering)
            else term(params, noise)
            for term, noise in noises
        ]
        for log_likelihoods, coefficients in evaluations:
            points |= {LOG_LIKELIHOOD + n: np.asarray(ln) for n, ln in log_likelihoods.items()}
            points |= {COEFFICIENTS + prefix: values for prefix, values in coefficients.items()}
        return self._with_density(params, points, evaluations)

    def _expand(self, params: Columns, points: Columns) -> Columns:
        expansions = [term.expand(params) for term in self.terms]
        points["residuals"] = np.hstack([points["x"], *(r for _, rows in expansions for r in rows)])
        return self._with_density(params, points, [evaluation for evaluation, _ in expansions])

    def _with_density(
        self, params: Columns, points: Columns, evaluations: list[Evaluation]
    ) -> Columns:
        points["log_density"] += sum(ln for e in evaluations for ln in e.log_likelihoods.values())
        if self.priors.late:
            coefficients = {p: values for e in evaluations for p, values in e.coefficients.items()}
            values = params | derived_in_batches(self.tracers.values(), params, coefficients)
            late = Priors({}, external=self.priors.late).log_external(values, len(points["x"]))
            points["log_density"] = points["log_density"] + late
        return points


def linked(members: Mapping[Member, Collection[Hashable]]) -> list[list[Member]]:
    """The members in groups, such that those who have anything in common are in one group."""
    groups: list[tuple[list[Member], set[Hashable]]] = []
    for member, held in members.items():
        touching = [group for group in groups if not group[1].isdisjoint(held)]
        groups = [group for group in groups if group[1].isdisjoint(held)]
        together = [other for others, _ in touching for other in others]
        groups.append(([*together, member], set(held).union(*(more for _, more in touching))))
    return [together for together, _ in groups]
