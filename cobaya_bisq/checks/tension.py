"""Each sample, term and informative prior against all the rest.

A tension is the χ² that the joint fit gains if that part may go its own way, as a two-sided σ.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from cobaya_bisq.arrays import Array, Columns, differences
from cobaya_bisq.checks import THRESHOLD
from cobaya_bisq.checks.linear import Linearised, PriorKey, spanned, stepped
from cobaya_bisq.cosmology import CosmologyTerm
from cobaya_bisq.cosmology.emulator import COSMOLOGY
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.term import Term
from cobaya_bisq.model.priors import Distribution, Link, Params
from cobaya_bisq.model.tracer import Tracer

WHOLE, _SAMPLES, _BOUNDS = (
    "all data",
    "the samples",
    "the data, within the bounds of priors and grids",
)
NOTABLE = 3.0  # in σ
_NOTICEABLE = 0.1  # in σ of the data, for a step of 1σ of the priors
_LEAST_FREEDOM = 1e-3  # the rest says nothing of a direction that it knows so many times worse
_AS_FIXED = 3e-4  # the relative width of a prior that stands for a fixed value
_LEAST_LEVERAGE = 0.02  # of what a chain knows of a direction, below which a fit to it is noise


class Tension(NamedTuple):
    """It `is_misfit` if it is of all data, or of some rows of one block, and so blames no block."""

    chi2: float
    dof: int
    is_misfit: bool = False

    @property
    def sigma(self) -> float:
        p_value = chdtrc(self.dof, self.chi2)
        return abs(float(ndtri(p_value / 2))) if p_value > 1e-300 else self.chi2**0.5


class _Departure(NamedTuple):
    """Rows like the residual of a Linearised, along which a part may go its own way."""

    name: str
    rows: Array
    tests_cosmology: bool = True
    is_misfit: bool = False


class _Piece(NamedTuple):
    """A sample, or a term's data at one redshift. `slopes` are the parameters' through it alone."""

    term: str
    label: str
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
    linear = Linearised(_with_narrow_priors(part.with_fixed(held, is_near=True) if held else part))
    departures = [*_of_priors(linear, part), *_of_data(linear)]
    blamed = {d.name: d for d in departures if not d.is_misfit}
    tested = {name: tension for name, d in blamed.items() if (tension := _test(linear, d))}
    for prefix, tracer in part.tracers.items():
        if (name := sample_name(tracer)) in tested:
            # The slopes lose a feature that lies far from where the rest puts it.
            both = tested[name], against_geometry(alone[prefix], linear.best)
            tested[name] = max(both, key=lambda tension: tension.sigma)

    # A notable tension shows in every row near it, where it would add to their own scatter.
    worst = max(tested, key=lambda name: tested[name].sigma, default="")
    explained = linear.fitted
    if worst and tested[worst].sigma > NOTABLE:
        explained = spanned(np.vstack([linear.fitted, spanned(blamed[worst].rows)]))
    inner = {d.name: _test(linear, d, explained) for d in departures if d.is_misfit}
    if _cosmological(part):
        rows = [d.rows for d in departures if d.tests_cosmology and not d.is_misfit]
        rows += [linear.placed(term) for term in part.terms if counts_in_whole(term)]
        whole = np.vstack([linear.slopes[:0], *rows])
        inner[WHOLE] = _test(linear, _Departure(WHOLE, whole, is_misfit=True))
        inner[_BOUNDS] = _against_bounds(linear)
    return tested | {name: tension for name, tension in inner.items() if tension}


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


def in_chain(parameters: Array, chi2s: Columns, n_effective: float) -> dict[str, Tension]:
    """From draws of equal weight alone: their `parameters`, a row each, and each part's χ².

    Where the posterior has unit variance, let a part's χ² be Σ h θ² + 2 g θ. The rest then has
    the curvature 1 − h and the slope −g, and each gains g² over its curvature by going its way.
    """
    axes, lengths, _ = np.linalg.svd(parameters - parameters.mean(axis=0), full_matrices=False)
    theta = axes[:, lengths > 1e-9 * lengths.max(initial=0)] * np.sqrt(len(parameters))
    size, upper = theta.shape[1], np.triu_indices(theta.shape[1])
    design = np.c_[np.ones(len(theta)), 2 * theta, theta[:, upper[0]] * theta[:, upper[1]]]
    # The variance is noisy, and must not make the rest seem weaker than it is.
    caution = max(1 - 2 * np.sqrt(2 / n_effective), 0)
    tested = {}
    for name, chi2 in chi2s.items():
        coefficients, curvature = np.linalg.lstsq(design, chi2)[0], np.zeros((size, size))
        curvature[upper] = coefficients[1 + size :] / 2
        h, directions = np.linalg.eigh(curvature + curvature.T)
        if (is_known := h > _LEAST_LEVERAGE).any():
            g, h = (coefficients[1 : 1 + size] @ directions)[is_known], h[is_known]
            tested[name] = Tension(
                float(g**2 @ (1 / h + 1 / (1 - caution * h.clip(max=1)))), len(h)
            )
    return tested


def counts_in_whole(term: Term) -> bool:
    """The χ² of a weak grid is measured from its highest peak, which may be noise."""
    return isinstance(term, CosmologyTerm) and term.significance >= THRESHOLD


def sample_name(tracer: Tracer) -> str:
    return f"the sample {tracer.prefix}".strip()


def _test(linear: Linearised, departure: _Departure, fitted: Array | None = None) -> Tension | None:
    """None if the rest leaves that part free already."""
    lengths, scores = linear.scores(spanned(departure.rows), fitted)
    scores = scores[lengths > _LEAST_FREEDOM]
    return (
        Tension(float(scores @ scores), len(scores), departure.is_misfit) if len(scores) else None
    )


def _against_bounds(linear: Linearised) -> Tension | None:
    """The χ² that the cosmology would gain beyond the end of a prior or a grid, if notable.

    Every other test takes the parameters to be free to go there.
    """
    posterior, slopes, names = linear.posterior, linear.slopes, _cosmological(linear.posterior)
    is_cosmological = np.array([name in names for name in posterior.priors.sampled], bool)
    departure = _Departure(_BOUNDS, slopes[is_cosmological])
    pushed = _test(linear, departure, spanned(slopes[~is_cosmological]))
    if not (pushed and pushed.chi2 > NOTABLE**2):
        return None
    # A climb may also have ended short of the peak.
    step = np.linalg.solve(slopes @ slopes.T + np.eye(len(slopes)), slopes @ linear.residual)
    heights = posterior.expand({"x": linear.x[0] - np.c_[[0, 0.2, 0.5, 1]] * step})["log_density"]
    return Tension(max(pushed.chi2 - 2 * (heights.max() - heights[0]), 0.0), 1, is_misfit=True)


def _with_narrow_priors(part: Posterior) -> Posterior:
    """In place of each fixed cosmological parameter that is sampled by default."""
    priors, usual = part.priors, [name for name, info in COSMOLOGY.items() if "prior" in info]
    narrow = {
        name: Distribution("norm", value, _AS_FIXED * value)
        for name, value in priors.fixed.items()
        if name in usual and name in _cosmological(part)
    }
    if not narrow:
        return part
    fixed = {name: value for name, value in priors.fixed.items() if name not in narrow}
    priors = replace(priors, sampled={**priors.sampled, **narrow}, fixed=fixed)
    return Posterior(part.terms, priors, starts=np.r_[part.peaks[0].x, np.zeros(len(narrow))][None])


def _cosmological(part: Posterior) -> set[str]:
    """The emulator's inputs and all that they depend on, if the part has a cosmology."""
    names = [name for term in part.terms if not term.tracers for name in term.inputs]
    names += [
        n for tie in part.priors.tied.values() if isinstance(tie, Link) for n in tie.arguments
    ]
    return part.priors.dependencies(names)


def _of_priors(linear: Linearised, part: Posterior) -> Iterator[_Departure]:
    # The volume of flat weights pulls on the parameters too, and is no residual.
    if any(tracer.shape.prior.is_flat for tracer in part.tracers.values()):
        return
    priors, cosmological = linear.posterior.priors, _cosmological(part)
    for key in [key for key in linear.entries if isinstance(key, PriorKey)]:
        name, behind = f"the prior of {key.name}", {key.name}
        if key.is_external:
            name = f"`prior: {key.name}`"
            behind = priors.dependencies(priors.external[key.name].arguments)
        elif key.name in part.priors.fixed:
            name = f"the fixed {key.name}"
        yield _Departure(name, linear.placed(key), bool(behind & cosmological))


def _of_data(linear: Linearised) -> Iterator[_Departure]:
    pieces = []
    for term in linear.posterior.terms:
        if isinstance(term, CosmologyTerm):
            slopes = linear.slopes[:, linear.entries[term]]
            pieces += [
                _Piece(term.name, label, linear.placed(term, slopes @ projector))
                for label, projector in term.pieces.items()
            ]
        elif isinstance(term, Clustering):
            for tracer in term.tracers.values():
                geometry, through_geometry, shape = _slopes_of_sample(linear, term, tracer)
                yield _Departure(sample_name(tracer), geometry, tracer.has_cosmology)
                yield _Departure(f"the shape of {sample_name(tracer)}", _within_priors(shape))
                pieces += [_Piece(_SAMPLES, tracer.prefix, through_geometry)] * tracer.has_cosmology
    yield from _runs(pieces)


def _slopes_of_sample(
    linear: Linearised, term: Clustering, tracer: Tracer
) -> tuple[Array, Array, Array]:
    """Those of its prediction: by r_d and α_AP, by the parameters through those, and by the
    parameters through a shape that a cosmology sets."""
    names, best, state = _geometry(tracer), linear.best, term.best_state(linear.best)

    def slopes(of_tracer: Params, of_shape: Params) -> Array:
        row = term.coefficients(of_shape, state)[tracer.shape.prefix][..., None, :]
        predictions = row @ term.images_of(tracer.prefix, of_tracer)
        return linear.placed(term, differences(predictions[:, 0]))

    nothing = np.zeros((0, len(linear.residual)))
    geometry = slopes(stepped(best, names), best) if names else nothing
    chain = differences(np.reshape([linear.moved[n] for n in names], (-1, len(linear.x))).T)
    shape = slopes(best, linear.moved) if tracer.shape.is_cosmological else nothing
    return geometry, chain @ geometry, shape


def _runs(pieces: list[_Piece]) -> Iterator[_Departure]:
    """Every run of pieces in one term, so that blocks which were joined are still tested apart."""
    for term in dict.fromkeys(piece.term for piece in pieces):
        labels = [piece.label for piece in pieces if piece.term == term]
        slopes = [piece.slopes for piece in pieces if piece.term == term]
        for start, first in enumerate(labels):
            for last, total in zip(labels[start:], np.cumsum(slopes[start:], axis=0), strict=True):
                is_whole = (first, last) == (labels[0], labels[-1])
                name = f"{term} ({first})" if first == last else f"{term} ({first} to {last})"
                if term != _SAMPLES or first != last:  # each sample has its own test
                    is_misfit = not is_whole and term != _SAMPLES
                    yield _Departure(
                        term if is_whole else name, _within_priors(total), False, is_misfit
                    )


def _within_priors(slopes: Array) -> Array:
    """The directions in which the priors let the parameters move the data noticeably."""
    _, lengths, directions = np.linalg.svd(slopes, full_matrices=False)
    return directions[lengths > _NOTICEABLE]


def _geometry(tracer: Tracer) -> list[str]:
    return [tracer.name(base) for base in ("r_d", "alpha_ap") if tracer.name(base) in tracer.inputs]


def _features(posterior: Posterior) -> dict[str, float]:
    names = {tracer.shape.feature_name for tracer in posterior.tracers.values()}
    return {name: posterior.best_fit[name] for name in names & posterior.priors.sampled.keys()}
