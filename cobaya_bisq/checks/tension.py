"""Each sample, term and informative prior against all the rest.

A tension is the χ² that the joint fit gains if that part may go its own way, as a two-sided σ.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from cobaya_bisq.arrays import Array
from cobaya_bisq.checks.linear import Linearised, differences, spanned, stepped
from cobaya_bisq.cosmology import CosmologyTerm
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.model.priors import Params
from cobaya_bisq.model.tracer import Tracer

WHOLE, _SAMPLES = "all data", "the samples"
_NOTICEABLE = 0.1  # in σ of the data, for a step of 1σ of the priors
_LEAST_FREEDOM = 1e-3  # the rest says nothing of a direction that it knows so many times worse


class Tension(NamedTuple):
    """It `is_misfit` if it is of all data, or of some rows of one block, and so blames no block."""

    chi2: float
    dof: int
    is_misfit: bool = False

    @property
    def sigma(self) -> float:
        p_value = chdtrc(self.dof, self.chi2)
        return abs(float(ndtri(p_value / 2))) if p_value > 1e-300 else self.chi2**0.5


class _Piece(NamedTuple):
    """A sample, or a term's data at one redshift. `slopes` are the parameters' through it alone."""

    name: str
    term: str
    slopes: Array


def tensions(
    part: Posterior, free: Mapping[Clustering, Posterior], alone: Mapping[str, Posterior]
) -> dict[str, Tension]:
    """By what is tested, in words. `free` and `alone` are `set_free` of each term and sample.

    Features can move the peak, and would rise to hide a tension. So they are held where the data
    of their own shape put them.
    """
    others = [free[term] for term in part.clustering if free[term] is not part]
    held = {name: value for each in others for name, value in _features(each).items()}
    linear = Linearised(part.with_fixed(held, is_near=True) if held else part)
    found: dict[str, Tension] = {}
    every: list[Array] = []  # the departures that test the cosmology

    def test(
        name: str, departures: Array, in_whole: bool = False, dof: int = 0, is_misfit: bool = False
    ) -> None:
        lengths, scores = linear.scores(spanned(departures))
        if len(scores := scores[lengths > _LEAST_FREEDOM]):
            found[name] = Tension(float(scores @ scores), max(len(scores), dof), is_misfit)
        every.extend([departures] * in_whole)

    pieces = []
    for term in part.clustering:
        for tracer in term.tracers.values():
            geometry, piece, shape = _of_sample(linear, term, tracer)
            test(piece.name, geometry, tracer.has_cosmology)
            test(f"the shape of {piece.name}", _within_priors(shape), True)
            pieces += [piece] * tracer.has_cosmology
            if piece.name in found:
                # The slopes lose a feature that lies far from where the rest puts it.
                exact = against_geometry(alone[tracer.prefix], linear.best)
                found[piece.name] = max(found[piece.name], exact, key=lambda t: t.sigma)
    for other in [term for term in part.terms if isinstance(term, CosmologyTerm)]:
        slopes = linear.slopes[:, linear.rows[other]]
        pieces += [
            _Piece(name, other.name, linear.placed(other, slopes @ projector))
            for name, projector in other.pieces.items()
        ]
        every.append(linear.placed(other, np.eye(slopes.shape[1])))
    for name, slopes, is_misfit in _runs(pieces):
        test(name, _within_priors(slopes), is_misfit=is_misfit)
    cosmological = part.priors.sampled_dependencies(*_set_by_cosmology(part))
    for key in [key for key in linear.rows if isinstance(key, str)]:
        row, external = linear.placed(key, np.eye(1)), key.removeprefix("prior: ")
        if key == external:
            test(f"the prior of {key}", row, key in cosmological)
        else:
            behind = part.priors.sampled_dependencies(*part.priors.external[external].arguments)
            dof = min(len(behind), len(part.priors.external[external].arguments))
            test(f"`{key}`", row, bool(behind & cosmological), dof)
    if pieces:
        test(WHOLE, np.vstack(every), is_misfit=True)
    return found


def against_geometry(alone: Posterior, values: Mapping[str, float]) -> Tension:
    """What a sample's own posterior loses with r_d and α_AP at these `values`."""
    (tracer,) = alone.tracers.values()
    names = [name for name in _geometry(tracer) if alone.priors.sampled_dependencies(name)]
    behind = alone.priors.sampled_dependencies(*names)
    free = alone.with_fixed(_features(alone), is_near=True)
    moved = free.with_fixed({name: values[name] for name in names}, is_near=True)

    def chi2(posterior: Posterior) -> float:
        """At the peak, without the priors of the geometry."""
        x, _, log_density = posterior.peaks[0]
        geometry = x[[name in behind for name in posterior.priors.sampled]]
        return -2 * log_density - len(x) * np.log(2 * np.pi) - float(geometry @ geometry)

    return Tension(max(chi2(moved) - chi2(free), 0.0), max(len(names), 1))


def sample_name(tracer: Tracer) -> str:
    return f"the sample {tracer.prefix}".strip()


def _within_priors(slopes: Array) -> Array:
    """The directions in which the priors let the parameters move the data noticeably."""
    _, lengths, directions = np.linalg.svd(slopes, full_matrices=False)
    return directions[lengths > _NOTICEABLE]


def _geometry(tracer: Tracer) -> list[str]:
    return [tracer.name(base) for base in ("r_d", "alpha_ap") if tracer.name(base) in tracer.inputs]


def _features(posterior: Posterior) -> dict[str, float]:
    names = {tracer.shape.feature_name for tracer in posterior.tracers.values()}
    return {name: posterior.best_fit[name] for name in names & posterior.priors.sampled.keys()}


def _set_by_cosmology(part: Posterior) -> Collection[str]:
    inputs = [name for term in part.terms if not term.tracers for name in term.inputs]
    return [*inputs, *(name for tracer in part.tracers.values() for name in tracer.implied)]


def _of_sample(linear: Linearised, term: Clustering, tracer: Tracer) -> tuple[Array, _Piece, Array]:
    """The slopes of a sample's prediction: by r_d and α_AP, by the parameters through those, and
    by the parameters through a shape that a cosmology sets."""
    names, best, state = _geometry(tracer), linear.best, term.best_state(linear.best)

    def slopes(of_tracer: Params, of_shape: Params) -> Array:
        row = term.coefficients(of_shape, state)[tracer.shape.prefix][..., None, :]
        predictions = row @ term.images_of(tracer.prefix, of_tracer)
        return linear.placed(term, differences(predictions[:, 0]))

    nothing = np.zeros((0, len(linear.residual)))
    geometry = slopes(stepped(best, names), best) if names else nothing
    chain = differences(np.reshape([linear.moved[n] for n in names], (-1, len(linear.x))).T)
    shape = slopes(best, linear.moved) if tracer.shape.is_cosmological else nothing
    return geometry, _Piece(sample_name(tracer), _SAMPLES, chain @ geometry), shape


def _runs(pieces: list[_Piece]) -> Iterator[tuple[str, Array, bool]]:
    """Every run of neighbours, so that it does not matter how data are cut into blocks."""
    terms = [piece.term for piece in pieces]
    for start, first in enumerate(pieces):
        slopes = np.zeros_like(first.slopes)
        for stop, last in enumerate(pieces[start:], start + 1):
            slopes = slopes + last.slopes
            if first is last and first.term == _SAMPLES:
                continue
            is_within = last.term == first.term
            is_term = is_within and stop - start == terms.count(first.term)
            name = first.name if first is last else f"{first.name} to {last.name}"
            is_misfit = is_within and not is_term and first.term != _SAMPLES
            yield first.term if is_term else name, slopes, is_misfit
