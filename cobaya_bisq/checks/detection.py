"""Whether the data hold an acoustic feature at all, against a spectrum with no wiggles."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from scipy.special import log_ndtr, ndtri_exp

from cobaya_bisq.arrays import Array, Batched, batches
from cobaya_bisq.inference.observation import Observation, binnings, broadband_of
from cobaya_bisq.inference.posterior import Posterior, linked
from cobaya_bisq.measurement import Statistic
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import Span, remembered
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Multipoles
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.physics.template import TabulatedTemplate

_FREE_DILATIONS = (1 / 1.15, 1 / 0.85)  # where flat weights leave no r_d to set the range
_ANY_DILATIONS = (0.6, 1.6)  # which take in separations in Mpc, and those converted twice
_STEPS = (0.006, 0.04)  # between filters, in ln q and ln α_AP; each is far less than their widths
_NODES = 32  # heights of a filter, between which many significances are interpolated
_CLEARLY_BETTER = 16.0  # in Δχ², which a search over all dilations does not reach by chance


class Detection(NamedTuple):
    """`significance`, in one-sided σ, allows for the search over the feature's position."""

    delta_chi2: float
    significance: float


def sharing_r_d(posterior: Posterior, prefix: str) -> list[Tracer]:
    """The tracers whose r_d is this one's or is tied to it, and which so have one detection."""
    setters = {
        tracer: {
            (tracer.geometry,),
            *tracer.free_priors(posterior.priors).sampled_dependencies(tracer.name("r_d")),
        }
        for tracer in posterior.tracers.values()
    }
    return next(group for group in linked(setters) if posterior.tracers[prefix] in group)


class Detector:
    """A matched filter for the wiggles in the data of a tracer, and of any that share its r_d.

    The null is any mixture of smooth spectra and the broadband. The alternative adds wiggles of
    any positive height, anywhere in the prior of r_d and α_AP. The filters do not depend on the
    data, so the null distribution of the best one is known exactly.
    """

    def __init__(self, posterior: Posterior, prefix: str) -> None:
        tracers = sharing_r_d(posterior, prefix)
        self._posterior, self._observations = posterior, posterior.observations_of(tracers)
        centre = {n: v for t in tracers for n, v in t.free_priors(posterior.priors).centre.items()}
        lead = next(tracer for tracer in tracers if tracer.is_lead)
        priors, horizon = lead.free_priors(posterior.priors), fiducial_spectrum().r_drag
        r_d = priors.limits.get(lead.name("r_d"))
        self._q_range = _FREE_DILATIONS if r_d is None else (horizon / r_d[1], horizon / r_d[0])
        self._alpha_range = priors.limits.get(lead.name("alpha_ap"), (1.0, 1.0))

        self._typical, self._multipoles = {}, {}
        for tracer in tracers:
            # Tied tracers keep the ratios of their dilations.
            self._typical[tracer.prefix] = tracer.distortion(centre)._replace(
                amplitude=1.0,
                q=tracer.dilation(centre) / lead.dilation(centre),
                alpha_ap=tracer.value(centre, "alpha_ap") / lead.value(centre, "alpha_ap"),
            )
            self._multipoles[tracer.prefix] = wiggle_templates(posterior, tracer)
        self.prefixes = [tracer.prefix for tracer in tracers]
        self._null = self._smooth_directions(tracers)
        self._grid = _grid(self._q_range, self._alpha_range, _STEPS)
        self._filters = self._filters_at(*self._grid)
        values = np.concatenate([o.values for o in self._observations])
        self._data = self._whitened(values)

    def __call__(self) -> Detection:
        """The detection in the tracers' own data, at the best position between the filters too."""
        (q, alpha), heights = self._grid, self._filters @ self._data
        for zoom in (1, 1 / 4):
            best, steps = heights.argmax(), zoom * np.array(_STEPS)
            near = [
                np.clip(centre * np.exp([-step, step]), *limits)
                for centre, step, limits in zip(
                    (q[best], alpha[best]), steps, (self._q_range, self._alpha_range), strict=True
                )
            ]
            q, alpha = _grid(near[0], near[1], steps / 4)
            heights = self._filters_at(q, alpha) @ self._data
        delta_chi2 = float(heights.max().clip(0) ** 2)
        return Detection(delta_chi2, self.significance(delta_chi2))

    def delta_chi2(self, values: Array) -> Array:
        """What the best filter gains on a vector like the tracers' data, or on each row."""
        return (self._whitened(values) @ self._filters.T).max(axis=-1).clip(0) ** 2

    def of_each(self, values: Array) -> list[Detection]:
        """The detection in each row of other data like the tracers', from finer filters."""
        filters = self._filters_at(*_grid(self._q_range, self._alpha_range, np.array(_STEPS) / 3))
        white = self._whitened(values)
        pieces = [(white[rows] @ filters.T).max(axis=1) for rows in batches(np.arange(len(white)))]
        heights = np.concatenate(pieces).clip(0)
        nodes = np.linspace(heights.min() ** 0.5, heights.max() ** 0.5 + 1e-6, _NODES) ** 2
        significances = np.interp(heights, nodes, [self.significance(node**2) for node in nodes])
        return [*map(Detection, (heights**2).tolist(), significances.tolist())]

    def significance(self, delta_chi2: float) -> float:
        return max(-float(ndtri_exp(self._log_chance_of(np.sqrt(delta_chi2)))), 0.0)

    def r_d_elsewhere(self, values: Array | None = None) -> list[float | None]:
        """The r_d of a feature outside the prior that fits clearly better than any inside it, for
        the tracers' own data or for each row of others."""
        white = self._data[None] if values is None else self._whitened(values)
        q, alpha = _grid(_ANY_DILATIONS, (1.0, 1.0), _STEPS)
        gains = (white @ self._filters_at(q, alpha).T).clip(0) ** 2
        inside = np.vstack([self._filters, *self._table_filter()])
        inside = np.array([(inside @ row).max().clip(0) ** 2 for row in white])
        best = q[gains.argmax(axis=1)]
        is_outside = (best < self._q_range[0]) | (best > self._q_range[1])
        is_outside &= gains.max(axis=1) > 1.5 * inside + _CLEARLY_BETTER
        r_d = (fiducial_spectrum().r_drag / best).tolist()
        return [value if is_far else None for value, is_far in zip(r_d, is_outside, strict=True)]

    def _table_filter(self) -> list[Array]:
        """That of the best fit of a table, whose own wiggles may hold a second feature."""
        theories: dict[Statistic, Array] = {}
        for prefix in self._typical:
            tracer, part = self._posterior.tracers[prefix], self._posterior.part_of(prefix)
            if isinstance(tracer.shape.prior, TabulatedTemplate):
                tables, best = part.term_of(prefix).multipoles, tracer.distortion(part.best_fit)
                theories |= {key: tables[key](best)[-1] for key in self._multipoles[prefix]}
        return [self._as_filters(self._white(theories))] if theories else []

    def _smooth_directions(self, tracers: list[Tracer]) -> Array:
        """Orthonormal rows that span the smooth spectra and each observable's smooth terms."""
        rows = []
        for tracer in tracers:
            changes = [{"q": 1.0}, {"q": 1.2}]
            changes += [{"q": 1.0, "extra_beta": 0.3}] * tracer.options.has_flows
            rows += [self._seen(tracer.prefix, **change)[:, 1] for change in changes]
        for o in self._observations:
            for key, (observable, points, window) in binnings(o.measurement).items():
                terms = observable.smooth_terms(broadband_of(o.broadband, key), points, window)
                rows += [self._white({key: terms})] if len(terms) else []
        smooth = np.vstack(rows)
        return orth((smooth / np.linalg.norm(smooth, axis=1, keepdims=True)).T, 1e-12).T

    def _without_smooth(self, white: Array) -> Array:
        return white - white @ self._null.T @ self._null

    def _seen(
        self, prefix: str, q: Batched, alpha_ap: Batched = 1.0, extra_beta: float = 0.0
    ) -> Array:
        """One tracer's whitened multipoles, (n, 2, n_data), with wiggles and without them."""
        typical = self._typical[prefix]
        distortion = typical._replace(
            q=np.atleast_1d(q * typical.q),
            alpha_ap=alpha_ap * typical.alpha_ap,
            beta=typical.beta + extra_beta,
        )
        return self._white({k: table(distortion) for k, table in self._multipoles[prefix].items()})

    def _white(self, theories: dict[Statistic, Array]) -> Array:
        rows = np.concatenate([o.placed(theories) for o in self._observations], axis=-1)
        return self._whitened(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape)

    def _filters_at(self, q: Array, alpha_ap: Array) -> Array:
        # A batch of like dilations needs few of the tabulated transforms.
        order, seen = np.argsort(q), np.zeros((len(q), 2, self._null.shape[1]))
        for rows, prefix in itertools.product(batches(order), self._typical):
            seen[rows] += self._seen(prefix, q[rows], alpha_ap[rows])
        return self._as_filters(seen[:, 0] - seen[:, 1])

    def _as_filters(self, white: Array) -> Array:
        """Unit filters for these wiggles: blind to the smooth null, and nearly to the broadband."""
        parts = self._by_observation(self._without_smooth(white))
        wiggles = np.concatenate([o.without_broadband(part) for o, part in parts], axis=-1)
        wiggles = self._without_smooth(wiggles)
        return wiggles / np.linalg.norm(wiggles, axis=-1, keepdims=True)

    def _whitened(self, values: Array) -> Array:
        parts = self._by_observation(values)
        white = [o.metric.whiten(part) / np.sqrt(o.percival(1)) for o, part in parts]
        return np.concatenate(white, axis=-1)

    def _by_observation(self, values: Array) -> Iterator[tuple[Observation, Array]]:
        ends = np.cumsum([len(o.values) for o in self._observations])
        return zip(self._observations, np.split(values, ends[:-1], axis=-1), strict=True)

    def _log_chance_of(self, height: float) -> float:
        """The log of the chance that noise lifts any filter above `height`.

        Each draw is made to lift one filter, and counts once over the number that it lifts (Owen,
        Maximov & Chertkov 2019, arXiv:1710.06965). That is as precise at 10σ as at 2σ.
        """
        rng, draws = np.random.default_rng(0), 2000
        chosen = self._filters[rng.integers(len(self._filters), size=draws)]
        noise = rng.standard_normal(chosen.shape)
        log_tail = log_ndtr(-height)
        lifted = -ndtri_exp(log_tail - rng.exponential(size=draws))
        noise += (lifted - np.sum(noise * chosen, axis=1))[:, None] * chosen
        counts = np.sum(noise @ self._filters.T >= height, axis=1).clip(1)
        return min(float(log_tail + np.log(len(self._filters) * np.mean(1 / counts))), 0.0)


def _grid(q_range: ArrayLike, alpha_range: ArrayLike, steps: ArrayLike) -> tuple[Array, Array]:
    """Each pair of q and α_AP, evenly spaced in their logarithms from end to end."""
    axes = [
        np.geomspace(low, high, 1 + int(np.ceil(np.log(high / low) / step)))
        for (low, high), step in zip(np.array([q_range, alpha_range]), np.array(steps), strict=True)
    ]
    q, alpha = np.meshgrid(*axes)
    return q.ravel(), alpha.ravel()


def wiggle_templates(posterior: Posterior, tracer: Tracer) -> dict[Statistic, Multipoles]:
    """The tracer's multipoles of the fiducial spectrum, and of that without wiggles."""
    low, high = posterior.term_of(tracer.prefix).reach[tracer.prefix]
    # The filters pair every r_d with every α_AP, even where the priors tie them.
    alphas = tracer.free_priors(posterior.priors).limits.get(tracer.name("alpha_ap"), (1, 1))
    stretch = max(alphas[1], 1 / alphas[0]) ** (2 / 3)
    span = Span((min(low / stretch, 0.5), max(high * stretch, 1.9)), smoothing=tracer.smoothing)
    own = tracer.span(posterior.priors)
    span = span._replace(is_isotropic=own.is_isotropic, omega_m=own.omega_m)
    seen = binnings(posterior.observation_of(tracer.prefix).measurement, tracer.prefix)
    return {
        key: remembered(observable.project, _with_and_without_wiggles(), points, window, span)
        for key, (observable, points, window) in seen.items()
    }


@cache
def _with_and_without_wiggles() -> LinearSpectra:
    return LinearSpectra([fiducial_spectrum(), without_wiggles(fiducial_spectrum())], np.eye(2))
