"""A survey's data sets in blocks that have parameters of their own, and a linear model of each."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array, Batched, central_steps, differences
from cobaya_bisq.inference.clustering import Clustering, residuals
from cobaya_bisq.inference.marginal import Conditional
from cobaya_bisq.inference.posterior import Posterior, linked
from cobaya_bisq.inference.term import Evaluation
from cobaya_bisq.model.parameters import COMMON
from cobaya_bisq.model.priors import Params, Priors
from cobaya_bisq.model.tracer import Tracer

# A feature that is moved this far has lost its overlap with the data, and χ² levels off. Both are
# on the low side, so that a linear model's tails are the heavier. They are shares of the value.
_COHERENCE = {"r_d": 0.05, "alpha_ap": 0.15}
# What follows each of an anchor's two moves, how far in its logarithm, and the terms that takes.
_MOVING, _FARTHEST, _TERMS = {"r_d": (1, 0), "amplitude": (0, 1)}, np.array([0.1, 2.0]), 10
_TYPICAL_MOVE, _UNSEEN = 0.02, 0.02  # in ln r_d; and in σ, the least that a column must hold


class Block(NamedTuple):
    """The `data` of a `term` that alone depend on the sampled parameters of `priors`.

    The ties and external priors there may also take parameters that are common to all blocks.
    """

    term: Clustering
    data: Clustering
    priors: Priors

    def design(self, params: Params) -> Array:
        return np.concatenate([*self.data.designs(params).values()], axis=-1)


def blocks_of(posterior: Posterior, common: Collection[str] = ()) -> list[Block]:
    """Those that have only a cosmology, a shape and these parameters in `common`.

    None if there are no such blocks.
    """
    priors, sampled = posterior.priors, posterior.priors.sampled_dependencies
    of_all = sampled(
        *common,
        *COMMON,
        *(name for term in posterior.terms if not term.tracers for name in term.inputs),
        *(name for tracer in posterior.tracers.values() for name in tracer.implied),
        *(name for tracer in posterior.tracers.values() for name in tracer.shape.inputs),
    )
    members: dict[Any, set[str]] = {
        (term, name): sampled(*term.of_data([name]).inputs) - of_all
        for term in posterior.clustering
        for name in term.data
    }
    members |= {
        (None, name): sampled(*prior.arguments) - of_all for name, prior in priors.external.items()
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


class Seen(NamedTuple):
    """An input as the data see it, which is with these systematic `shifts`, by their sizes."""

    name: str
    shifts: Mapping[str, float]

    @classmethod
    def of(cls, tracer: Tracer, base: str, own: Collection[str] = ()) -> Self:
        """Without the shifts that are a block's `own` parameters."""
        sign, axis = {"r_d": (-1, "iso"), "alpha_ap": (1, "ap")}.get(base, (0, "none"))
        sizes = {tracer.name(b): size for b, size in tracer.systematic.items() if b.endswith(axis)}
        return cls(tracer.name(base), {n: sign * size for n, size in sizes.items() if n not in own})

    def at(self, params: Params) -> Batched:
        return params[self.name] * np.exp(sum(params[n] * size for n, size in self.shifts.items()))


class Anchor(NamedTuple):
    """The r_d and the amplitude of a term's strongest sample, with their best values.

    Features can mimic a change of all samples' r_d, or of all their amplitudes, far beyond where
    one linear model holds. So each linear model is taken about a point that moves with these two.
    """

    best: list[tuple[Seen, Batched]]

    @staticmethod
    def inputs_in(term: Clustering) -> list[Seen]:
        if len(term.data) < 2 or not term.feature_names:
            return []
        strongest = max(term.data.values(), key=lambda data: data.values @ data.values)
        return [Seen.of(term.tracers[strongest.observation.prefixes[0]], base) for base in _MOVING]

    def moves(self, params: Params, count: int) -> Array:
        """The logarithms of the two factors, for each point."""
        if not self.best:
            return np.zeros((count, len(_MOVING)))
        ratios = np.column_stack([seen.at(params) / value for seen, value in self.best])
        return np.log(ratios.clip(np.exp(-_FARTHEST), np.exp(_FARTHEST)))


class LinearDesign(NamedTuple):
    """A design that follows an anchor, and whose last row is linear in what else has moved.

    Attributes:
        images: the design without the data, as a power series in the anchor's move of r_d. Its
            features have unit amplitude.
        constant, by_moves: what else the last row holds, and its slopes by the anchor's moves.
        origin, following: the best value of some inputs, and which of those moves each follows.
        tilt: the slopes by those moves of a logarithm that the likelihood has beside the design.
        reach, slopes: the most for which each one's offset counts, and the slopes by it.
    """

    anchor: Anchor
    images: Array
    constant: Array
    by_moves: Array
    origin: list[tuple[Seen, Batched]]
    following: Array
    tilt: Array
    reach: Array
    slopes: Array

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Designs of one anchor side by side, in as few columns as hold them."""
        anchors, *columns, origins, following, tilts, reach, slopes = zip(*parts, strict=True)
        images, constant, by_moves = (np.concatenate(each, axis=-1) for each in columns)
        by_inputs, scales = block_diag(*slopes), _TYPICAL_MOVE ** np.arange(len(images))
        rows = np.vstack([*(scales[:, None, None] * images), constant, by_moves, by_inputs])
        _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
        kept = axes[lengths > _UNSEEN].T
        return cls(
            anchors[0],
            images @ kept,
            constant @ kept,
            by_moves @ kept,
            [pair for origin in origins for pair in origin],
            np.hstack(following),
            np.sum(tilts, axis=0),
            np.concatenate(reach),
            by_inputs @ kept,
        )

    def at(self, params: Params, widths: Array) -> Array:
        """For a batch of points, with these factors on the rows."""
        moves = self.anchor.moves(params, len(widths))
        powers = np.vander(moves[:, 0], len(self.images), increasing=True) * np.exp(moves[:, 1:])
        design = np.tensordot(powers, self.images, 1)
        design *= widths[..., None]
        design[:, -1] += self.constant + moves @ self.by_moves
        if self.origin:
            values = np.transpose([seen.at(params) for seen, _ in self.origin])
            offsets = values / np.exp(moves @ self.following) - [best for _, best in self.origin]
            design[:, -1] += offsets / np.hypot(1, offsets / self.reach) @ self.slopes
        return design

    def log_factor(self, params: Params, count: int) -> Array:
        return self.anchor.moves(params, count) @ self.tilt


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
        anchor, tracers = Anchor.inputs_in(block.term), block.data.tracers.values()
        moving = {t.name(base): row for t in tracers for base, row in _MOVING.items() if anchor}
        common = [n for n in block.data.inputs if n not in {*block.priors.names, *features}]
        common = [n for n in common if priors.sampled_dependencies(n) or n in moving]
        # A shift of what is common counts as a change of that, which may cancel it.
        shifted = [Seen.of(t, base, block.priors.names) for t in tracers for base in _COHERENCE]
        kept = {name for each in shifted if each.name not in common for name in each.shifts}
        seen = {s.name: s for s in shifted if s.name in common and kept.isdisjoint(s.shifts)}
        common = [n for n in common if not any(n in each.shifts for each in seen.values())]
        origin = [seen.get(name, Seen(name, {})) for name in common]
        x = posterior.peaks[0].x[[[*priors.sampled].index(name) for name in block.priors.sampled]]
        steps = central_steps(len(x) + len(common))
        given = {name: np.full(len(steps), value) for name, value in best.items()}
        given |= {n: best[n] + step for n, step in zip(common, steps.T[len(x) :], strict=True)}
        sampled = block.priors.quantiles(x + steps[:, : len(x)])
        moved = block.priors.completed(sampled, len(steps), given)
        residuals = block.term.best_state(best) @ block.design(moved)
        by_own, by_common = np.split(differences(residuals), [len(x)])

        # How far the block's own coordinates must move to follow the anchor.
        own = [name for name in moving if name not in common]
        logarithms = np.log([moved[name] for name in own]).reshape(-1, len(steps)).T
        following = np.reshape([moving[name] for name in own], (-1, 2)).T
        x_by_moves = following @ np.linalg.pinv(differences(logarithms)[: len(x)])
        # The prior's centre moves to where this model has its peak at x, as the true one has.
        centre = x + by_own @ residuals[0]
        variances, axes = np.linalg.eigh(np.eye(by_own.shape[1]) + by_own.T @ by_own)
        whitening = axes / np.sqrt(variances) @ axes.T
        shares = {t.name(base): share for t in tracers for base, share in _COHERENCE.items()}
        values = np.concatenate([data.values for data in block.data.data.values()])
        marginal = LinearDesign(
            Anchor([(each, each.at(best)) for each in anchor]),
            _series(block, best | dict.fromkeys(features, 1.0), values, bool(anchor)) @ whitening,
            ((centre - x) @ by_own - values) @ whitening,
            -x_by_moves @ by_own @ whitening,
            [(each, each.at(best)) for each in origin],
            np.reshape([moving.get(name, (0, 0)) for name in common], (-1, 2)).T,
            -x_by_moves @ centre,  # the true prior stays where it is
            np.array([shares[n] * best[n] if n in shares else np.inf for n in common]),
            by_common @ whitening,
        )
        return cls(
            marginal,
            centre,
            whitening @ by_own.T,
            np.linalg.inv(np.eye(len(x)) + by_own @ by_own.T),
        )


def _series(block: Block, point: dict[str, float], values: Array, is_moving: bool) -> Array:
    """A block's design without its data's `values`, in powers of a move of ln r_d."""
    nodes = _FARTHEST[0] * chebpts1(_TERMS) if is_moving else np.zeros(1)
    params = {name: np.full(len(nodes), value) for name, value in point.items()}
    for name in {tracer.name("r_d") for tracer in block.data.tracers.values()} & point.keys():
        params[name] = point[name] * np.exp(nodes)
    images = block.design(params)
    images[:, -1] += values
    return np.tensordot(np.linalg.inv(np.vander(nodes, increasing=True)), images, 1)


class LinearClustering(Clustering):
    """Stands in for a term in a posterior, with the linear designs of its blocks as one."""

    def __init__(self, term: Clustering, parts: list[LinearDesign]) -> None:
        super().__init__(term.tracers, term.multipoles, term.data)
        self._whole = LinearDesign.joined(parts)

    def designs(self, params: Params) -> dict[str, Array]:
        return {self.names[0]: self._whole.at(params, self.widths(params))}

    def of_designs(self, params: Params, designs: Mapping[str, Array], noise: Any) -> Evaluation:
        return self._evaluation_of(params, self.conditional(designs, params))

    def expand(self, params: Params) -> tuple[Evaluation, list[Array]]:
        conditional = self.conditional(designs := self.designs(params), params)
        state = conditional.draw(0.0)
        squared = [*residuals(designs, state).values(), state[..., :-1]]
        return self._evaluation_of(params, conditional), squared

    def _evaluation_of(self, params: Params, conditional: Conditional) -> Evaluation:
        log_factor = self._whole.log_factor(params, len(conditional.log_evidence))
        return Evaluation({self.names[0]: conditional.log_evidence + log_factor}, {})
