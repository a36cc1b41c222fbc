"""A survey's data sets in blocks that have parameters of their own, and a linear model of each."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.inference.clustering import Clustering, residuals
from cobaya_bisq.inference.posterior import Posterior, linked
from cobaya_bisq.inference.term import Evaluation
from cobaya_bisq.model.priors import Params, Priors

_STEP = 1e-4
# A feature that is moved this far has lost its overlap with the data, and χ² levels off. Both are
# on the low side, so that a linear model's tails are the heavier. They are shares of the value.
_COHERENCE = {"r_d": 0.05, "alpha_ap": 0.15}


class Block(NamedTuple):
    """The `data` of a `term` that alone depend on the sampled parameters of `priors`.

    The ties and external priors there may also take parameters that are common to all blocks.
    """

    term: Clustering
    data: Clustering
    priors: Priors

    def design(self, params: Params) -> Array:
        return np.concatenate([*self.data.designs(params).values()], axis=-1)


def blocks_of(posterior: Posterior) -> list[Block]:
    """Those that have only a cosmology or a shape in common. None if there are no such blocks."""
    priors, sampled = posterior.priors, posterior.priors.sampled_dependencies
    cosmology = sampled(
        *(name for term in posterior.terms if not term.tracers for name in term.inputs),
        *(name for tracer in posterior.tracers.values() for name in tracer.implied),
    )
    of_shapes = sampled(*(n for tracer in posterior.tracers.values() for n in tracer.shape.inputs))
    members: dict[Any, set[str]] = {
        (term, name): sampled(*term.of_data([name]).inputs) - cosmology - of_shapes
        for term in posterior.clustering
        for name in term.data
    }
    members |= {
        (None, name): sampled(*prior.arguments) - cosmology - of_shapes
        for name, prior in priors.external.items()
    }
    blocks = []
    for group in linked(members):
        if not (terms := [*{term for term, _ in group if term}]):
            continue
        if len(terms) > 1 or priors.late:
            return []
        data = terms[0].of_data([name for term, name in group if term])
        names = set().union(*(members[member] for member in group))
        if len(data.data) == len(terms[0].data):  # the whole of a term has its features to itself
            names |= {*terms[0].feature_names} & priors.sampled.keys() - priors.used
        own = Priors(
            {name: prior for name, prior in priors.sampled.items() if name in names},
            tied={name: tie for name, tie in priors.tied.items() if sampled(name) & names},
            external={name: priors.external[name] for term, name in group if not term},
        )
        blocks.append(Block(terms[0], data, own))
    return blocks


class LinearDesign(NamedTuple):
    """A design whose last row is linear in some inputs, about their `origin`.

    `design` has features of unit amplitude. An offset counts for no more than its `reach`.
    """

    design: Array
    origin: dict[str, float]
    reach: Array
    slopes: Array

    def at(self, params: Params, widths: Array) -> Array:
        """For a batch of points, with these factors on the rows."""
        design = widths[..., None] * self.design
        if self.origin:
            offsets = np.transpose([params[name] - value for name, value in self.origin.items()])
            design[:, -1] += offsets / np.hypot(1, offsets / self.reach) @ self.slopes
        return design


class LinearBlock(NamedTuple):
    """A block made linear, with its own coordinates integrated out of its `marginal` design.

    At a residual r of that design, they are normal about `centre − r @ response`, with this
    `covariance`.
    """

    marginal: LinearDesign
    centre: Array
    response: Array
    covariance: Array

    @classmethod
    def at_peak(cls, block: Block, posterior: Posterior) -> Self:
        best, priors, features = posterior.best_fit, posterior.priors, block.term.feature_names
        common = [n for n in block.data.inputs if n not in {*block.priors.names, *features}]
        common = [n for n in common if priors.sampled_dependencies(n)]
        x = posterior.peaks[0].x[[[*priors.sampled].index(name) for name in block.priors.sampled]]
        steps = _STEP * np.eye(len(x) + len(common))
        steps = np.vstack([np.zeros(len(steps)), steps, -steps])
        given = {name: np.full(len(steps), value) for name, value in best.items()}
        given |= {n: best[n] + step for n, step in zip(common, steps.T[len(x) :], strict=True)}
        sampled = block.priors.quantiles(x + steps[:, : len(x)])
        moved = block.priors.completed(sampled, len(steps), given)
        residual, *others = block.term.best_state(best) @ block.design(moved)
        slopes = np.subtract(*np.reshape(others, (2, -1, len(residual)))) / (2 * _STEP)
        by_own, by_common = np.split(slopes, [len(x)])

        # The prior's centre moves to where this model has its peak at x, as the true one has.
        centre = x + by_own @ residual
        design = block.design(best | dict.fromkeys(features, 1.0))
        design[-1] += (centre - x) @ by_own
        variances, axes = np.linalg.eigh(np.eye(len(residual)) + by_own.T @ by_own)
        whitening = axes / np.sqrt(variances) @ axes.T
        shares = {t.name(b): s for t in block.data.tracers.values() for b, s in _COHERENCE.items()}
        reach = np.array([shares[n] * best[n] if n in shares else np.inf for n in common])
        origin = {name: best[name] for name in common}
        return cls(
            LinearDesign(design @ whitening, origin, reach, by_common @ whitening),
            centre,
            whitening @ by_own.T,
            np.linalg.inv(np.eye(len(x)) + by_own @ by_own.T),
        )


class LinearClustering(Clustering):
    """Stands in for a term in a posterior, with the linear designs of its blocks as one."""

    def __init__(self, term: Clustering, parts: list[LinearDesign]) -> None:
        super().__init__(term.tracers, term.multipoles, term.data)
        origin = {name: value for part in parts for name, value in part.origin.items()}
        reach, slopes = np.zeros(len(origin)), []
        for part in parts:
            places = [[*origin].index(name) for name in part.origin]
            slopes.append(np.zeros((len(origin), part.design.shape[1])))
            reach[places], slopes[-1][places] = part.reach, part.slopes
        rows = np.vstack([np.hstack([part.design for part in parts]), np.hstack(slopes)])
        axes, lengths, _ = np.linalg.svd(rows, full_matrices=False)  # fewer columns hold them
        design, by_common = np.split(axes * lengths, [self.n_modes + 1])
        self._whole = LinearDesign(design, origin, reach, by_common)

    def designs(self, params: Params) -> dict[str, Array]:
        return {self.names[0]: self._whole.at(params, self.widths(params))}

    def of_designs(self, params: Params, designs: Mapping[str, Array], noise: Any) -> Evaluation:
        log_likelihood: Batched = self.conditional(designs, params).log_evidence
        return Evaluation({self.names[0]: log_likelihood}, {})

    def expand(self, params: Params) -> tuple[Evaluation, list[Array]]:
        conditional = self.conditional(designs := self.designs(params), params)
        state = conditional.draw(0.0)
        squared = [*residuals(designs, state).values(), state[..., :-1]]
        return Evaluation({self.names[0]: conditional.log_evidence}, {}), squared
