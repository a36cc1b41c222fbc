"""Is the shape of ξ_lin standard, and do the samples that share it agree on it?"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr

from cobaya_bisq.arrays import Array
from cobaya_bisq.checks.goodness import goodness_of_fit, set_free
from cobaya_bisq.checks.linear import Linearised, spanned
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import refit
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.spec import Spec

_UNUSUAL = 0.00135  # 3σ
_EVIDENCE = {"n_effective": 1000, "max_draws": 60_000}  # good to about 0.03 in each logarithm


class FeatureScores(NamedTuple):
    """The directions in which features of unit amplitude move the data, and nothing else can.

    `variances` are what the features add along each. Without features, the data's `scores` along
    them are independent unit normals.
    """

    variances: Array
    scores: Array

    @classmethod
    def of(cls, smooth: Linearised, amplitudes: Collection[str]) -> "FeatureScores":
        """From a posterior in which these `feature_amplitude` are held at zero."""
        features = []
        for term in smooth.posterior.clustering:
            without, with_features = (
                np.hstack([*term.designs(params).values()])
                for params in (smooth.best, smooth.best | dict.fromkeys(amplitudes, 1.0))
            )
            added = (with_features - without)[:-1]
            features.append(smooth.placed(term, added[added.any(axis=1)]))
        lengths, scores = smooth.scores(np.vstack(features))
        return cls(lengths**2, scores)

    @property
    def p_value(self) -> float:
        """Of the likelihood ratio for features of unit amplitude, Σ c z² with c = λ / (1 + λ).

        The tail of that sum is the saddlepoint approximation of Lugannani & Rice (1980), which is
        good to a few per cent of p however small p is.
        """
        c = self.variances / (1 + self.variances)
        if not c.max(initial=0) > 1e-12:
            return 1.0
        c = c / c.max()
        total = max(float(c @ self.scores**2), 1e-9)
        if abs(total / c.sum() - 1) < 1e-3:  # the formula is 0/0 at the mean
            total = 1.001 * c.sum()
        t = brentq(
            lambda t: np.sum(c / (1 - 2 * t * c)) - total, -len(c) / total, 0.5 - 0.25 / (total + 1)
        )
        w = np.sign(t) * np.sqrt(2 * t * total + np.log1p(-2 * t * c).sum())
        v = t * np.sqrt(2 * np.sum((c / (1 - 2 * t * c)) ** 2))
        return float(np.exp(log_ndtr(-w - np.log(v / w) / w)))


class ShapeAgreement(NamedTuple):
    """The chance that samples with one shape look as different, and the one that differs most."""

    p_value: float
    outlier: str

    @classmethod
    def of(cls, posterior: Posterior) -> "ShapeAgreement":
        """Of the likelihood ratio for a departure of each sample's own, drawn from the prior with
        features of unit amplitude. Whatever a common shape could do is left out of the test."""
        linear, (term,) = Linearised(posterior), posterior.clustering
        own, common = {}, dict[Shape, Array]()
        for prefix, tracer in term.tracers.items():
            if tracer.shape.is_free:
                own[prefix] = linear.placed(term, term.images_of(prefix, linear.best)[:-1])
                common[tracer.shape] = common.get(tracer.shape, 0) + own[prefix]
        fitted = spanned(np.vstack([linear.fitted, *common.values()]))

        def p_value(*departures: Array) -> float:
            lengths, scores = linear.scores(np.vstack(departures), fitted)
            return FeatureScores(lengths**2, scores).p_value

        return cls(p_value(*own.values()), min(own, key=lambda prefix: p_value(own[prefix])))


class ShapeTest:
    """Of any fit whose basis has a block for features, whether or not that fit used it.

    Each answer is for the tracer with a `prefix`, or for all.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._linearised: dict[Posterior, Linearised] = {}
        self._log_ratios: dict[tuple[Posterior, ...], float | None] = {}

    def p_value(self, prefix: str | None = None) -> float | None:
        """The chance that a smooth shape looks as much like features. None without such a block.

        A shape that is free in a cosmology is tested there, where other data may say where its
        feature must lie.
        """
        amplitudes: dict[Posterior, set[str]] = {}
        for name in self._spec.source_of if prefix is None else [prefix]:
            smooth = self._in_cosmology.get(name) or next(iter(self._parts(name).values()), None)
            if smooth and (amplitude := smooth.tracers[name].shape.feature_name):
                amplitudes.setdefault(smooth, set()).add(amplitude)
        self._linearised |= {s: Linearised(s) for s in amplitudes if s not in self._linearised}
        scores = [FeatureScores.of(self._linearised[s], names) for s, names in amplitudes.items()]
        return FeatureScores(*np.hstack(scores)).p_value if scores else None

    def p_value_of(
        self, prefix: str, values: Mapping[str, Array], near: Mapping[str, float]
    ) -> float | None:
        """The same for other data in the same bins, whose peak lies `near` these parameters."""
        if (smooth := next(iter(self._parts(prefix).values()), None)) is None:
            return None
        start = smooth.priors.coordinates({**smooth.priors.centre, **near})
        other = replace(smooth.with_values(values), starts=start[None])
        amplitude = smooth.tracers[prefix].shape.feature_name
        return FeatureScores.of(Linearised(other), [amplitude]).p_value

    def has_features_alone(self, prefixes: list[str]) -> bool:
        """Whether one sample, or all samples of one term, show unusual features on their own."""
        if (smooth := next(iter(self._parts(prefixes[0]).values()), None)) is None:
            return False
        term = smooth.term_of(prefixes[0])
        if len(prefixes) < len(term.tracers):
            is_one = len(prefixes) == 1
            term = term.alone(*prefixes) if is_one else term.of_data({*map(term.name_of, prefixes)})
        own = set_free(smooth, term)
        names = {tracer.shape.feature_name for tracer in own.tracers.values()} - {""}
        return is_unusual(FeatureScores.of(Linearised(own), names).p_value)

    def log_bayes_factor(self, prefix: str | None = None) -> float | None:
        """For features against none, with the distances free. It counts the tracers that are
        fitted jointly with this one. None also where an evidence is beyond the sampler."""
        parts = self._parts(prefix)
        if (key := tuple(parts)) not in self._log_ratios:
            self._log_ratios[key] = _log_ratio(key, parts.values()) if parts else None
        return self._log_ratios[key]

    def _parts(self, prefix: str | None) -> dict[Posterior, Posterior]:
        pairs = self._without_features.items()
        return {part: smooth for part, smooth in pairs if prefix is None or prefix in part.tracers}

    @cached_property
    def _in_cosmology(self) -> dict[str, Posterior]:
        """The fit itself without features, by the prefix of each tracer that has some there.

        Not where the cosmology sets the shape of others, with which it has one test.
        """
        smooth: dict[str, Posterior] = {}
        models = self._spec.models.values()
        mixed = {
            p for m in models if m.options.shared_shape and m.cosmological_shapes for p in m.tracers
        }
        for part in (
            self._spec.posterior_for_checks.independent_parts if self._spec.emulation else ()
        ):
            names = {
                prefix: tracer.shape.feature_name
                for prefix, tracer in part.tracers.items()
                if tracer.has_cosmology and tracer.shape.n_free and tracer.shape.feature_name
                if prefix not in mixed
            }
            if names:
                without = part.with_fixed(dict.fromkeys(names.values(), 0.0), is_near=True)
                smooth |= dict.fromkeys(names, without)
        return smooth

    @cached_property
    def _without_features(self) -> dict[Posterior, Posterior]:
        """Each part of the fit with free shapes and distances, and the same without features."""
        spec, changes = self._spec, dict[str, dict[str, Any]]()
        for name, model in spec.models_with_data.items():
            # A template has no smooth block of its own to be judged by.
            width = model.options.weight_prior or None
            changes[name] = {"spectrum": "free", "features": True, "weight_prior": width}
            changes[name] |= {"weights": "marginalised"} if model.modes_are_given else {}
        featured = spec.keeping_data(theory=changes)
        names = {name for tracer in featured.tracers for name in tracer.shape.default_priors}
        # The user's own prior of the features' amplitude serves, unless it is a fixed value.
        if held := [name for name in names if not featured.priors.sampled_dependencies(name)]:
            featured = featured.keeping_data(params={n: featured.defaults[n] for n in held})
        parts = featured.posterior_for_checks.independent_parts if names else []
        return {
            part: part.with_fixed(dict.fromkeys(amplitudes, 0.0), is_near=featured is spec)
            for part in parts
            if (amplitudes := names & part.priors.names)
        }


def is_unusual(p_value: float | None) -> bool:
    return p_value is not None and p_value < _UNUSUAL


class Comparison(NamedTuple):
    """One model less another: the data's χ² at the best fit, and ln of the evidence."""

    delta_chi2: float
    log_bayes_factor: float | None


def against_others(spec: Spec) -> dict[str, Comparison]:
    """Tables against the reference template and the free shape, under the same other priors."""
    tables = {name: model for name, model in spec.models_with_data.items() if model.options.table}
    prefixes = {prefix for model in tables.values() for prefix in model.tracers}

    def parts(**changes: Any) -> list[Posterior]:
        other = spec.keeping_data(theory=dict.fromkeys(tables, changes))
        every = other.posterior_for_checks.independent_parts
        return [part for part in every if prefixes & part.tracers.keys()]

    def chi2(parts: list[Posterior]) -> float:
        return sum(goodness_of_fit(part).chi2 for part in parts)

    widths = {"reference": 0, "free": None} if tables else {}
    rivals = {name: parts(spectrum="free", weight_prior=width) for name, width in widths.items()}
    return {
        name: Comparison(chi2(parts()) - chi2(rival), _log_ratio(parts(), rival))
        for name, rival in rivals.items()
    }


def _log_ratio(above: Collection[Posterior], below: Collection[Posterior]) -> float | None:
    """Of the evidences. None where one is beyond the sampler."""
    total = 0.0
    for sign, parts in ((1, above), (-1, below)):
        for part in parts:
            if (samples := refit(part, **_EVIDENCE)) is None:
                return None
            total += sign * (samples.convergence.log_evidence or 0.0)
    return total
