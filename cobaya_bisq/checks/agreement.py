"""Whether the data of a fit agree with the model and with each other, and count only once."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import chdtrc

from cobaya_bisq.arrays import Columns
from cobaya_bisq.checks import problems
from cobaya_bisq.checks.coarseness import of_own_model
from cobaya_bisq.checks.goodness import Goodness, goodness_of_fit, set_free
from cobaya_bisq.checks.overlap import of_overlap
from cobaya_bisq.checks.policy import Problem
from cobaya_bisq.checks.shape import ShapeAgreement, ShapeTest, is_unusual
from cobaya_bisq.checks.tension import (
    WHOLE,
    Tension,
    against_geometry,
    counts_in_whole,
    in_chain,
    sample_name,
    tensions,
)
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.spec import Spec

_APART = " To compare them, and not to combine them, set `shared_shape: false`."


@dataclass(frozen=True, eq=False)
class Agreement:
    """How well some data that are fitted together agree. A problem of one is a problem of all.

    Attributes:
        alone, goodness: each sample's own posterior and its goodness of fit, by its prefix.
        of_terms: the goodness of each set of samples that share a shape or a covariance.
        on_shape: how well a sample agrees with those that share its free shape, by its prefix.
    """

    has_cosmology: bool
    alone: dict[str, Posterior]
    goodness: dict[str, Goodness]
    of_terms: list[Goodness]
    on_shape: dict[str, ShapeAgreement]
    tensions: dict[str, Tension]
    problems: list[Problem]

    @classmethod
    def all_of(cls, spec: Spec, test: ShapeTest, draws: Columns, n_effective: float) -> list[Self]:
        """One for each independent part of a fit, and one for all that its cosmology joins."""
        parts = [part for part in spec.posterior_for_checks.independent_parts if part.terms]
        joined = [part for part in parts if _has_cosmology(part)]
        groups = [([part], False) for part in parts if part not in joined]
        groups += [(joined, True)] * spec.has_cosmology
        agreements = []
        for group, has_cosmology in groups:
            free = {term: set_free(part, term) for part in group for term in part.clustering}
            alone = {p: own for part in group for p, own in _each_alone(part, free)}
            tested = [pair for part in group for pair in tensions(part, free, alone).items()]
            if has_cosmology and not spec.emulation:
                tested += _under_boltzmann_code(spec, draws, n_effective, alone).items()
            largest = dict(sorted(tested, key=lambda pair: pair[1].sigma))
            judged = {own: goodness_of_fit(own) for own in {*alone.values(), *free.values()}}
            holdings = [spec.holdings[prefix] for prefix in alone]
            if has_cosmology:
                holdings += [h for term in spec.cosmology_terms.values() for h in term.holdings]
            on_shape = dict(pair for own in free.values() for pair in _on_shape(own))
            judge = partial(_misfits, judged=judged, test=test, sharing=on_shape.keys())
            # A bad sample explains a bad fit of those that it is joined with.
            misfits = [*judge([*alone.values()], is_named=len(alone) > 1)]
            differing = dict.fromkeys(on_shape.values())
            misfits = misfits or [p for each in differing for p in problems.of_disagreement(each)]
            misfits = misfits or [*judge([*free.values()], is_named=True)]
            if has_cosmology:
                misfits += [*_scatter_of_terms(spec), *of_own_model(spec)]
            apart = _APART if spec.shares_shape and not has_cosmology else ""
            overlaps = of_overlap(holdings, "give each `independent: true`", other_remedy=apart)
            agreements.append(
                cls(
                    has_cosmology,
                    alone,
                    {prefix: judged[own] for prefix, own in alone.items()},
                    [judged[own] for own in free.values()],
                    on_shape,
                    largest,
                    [*misfits, *overlaps, *problems.of_tensions(largest)],
                )
            )
        return agreements


def _has_cosmology(part: Posterior) -> bool:
    has_distances = len(part.clustering) < len(part.terms)
    return has_distances or any(tracer.follows_model for tracer in part.tracers.values())


def _scatter_of_terms(spec: Spec) -> Iterator[Problem]:
    """The part of their χ² that no cosmology changes."""
    for name, term in spec.cosmology_terms.items():
        if dof := term.spare_dof:
            goodness = Goodness(term.least_chi2, dof, float(chdtrc(dof, term.least_chi2)), dof)
            yield from problems.of_fit(goodness, f" of {name}", remedy="Check its scale and order.")


def _each_alone(
    part: Posterior, free: Mapping[Clustering, Posterior]
) -> Iterator[tuple[str, Posterior]]:
    for term in part.clustering:
        for prefix in term.tracers:
            is_only = len(term.tracers) == 1
            yield prefix, free[term] if is_only else set_free(part, term.alone(prefix))


def _on_shape(posterior: Posterior) -> list[tuple[str, ShapeAgreement]]:
    shapes = [tracer.shape for tracer in posterior.tracers.values() if tracer.shape.n_free]
    sharing = [p for p, tracer in posterior.tracers.items() if shapes.count(tracer.shape) > 1]
    return [*dict.fromkeys(sharing, ShapeAgreement.of(posterior)).items()] if sharing else []


def _misfits(
    fits: list[Posterior],
    judged: Mapping[Posterior, Goodness],
    test: ShapeTest,
    sharing: Set[str],
    is_named: bool,
) -> Iterator[Problem]:
    """A sample's features are no absorbed noise if all that are `sharing` its shape show them."""
    for posterior in fits:
        goodness, prefixes = judged[posterior], [*posterior.tracers]
        is_doubtful = (
            problems.WORST_P_VALUE <= goodness.p_value < problems.WORST_P_VALUE_WITH_FEATURES
        )
        needs_features = is_doubtful and test.has_features_alone(prefixes)
        if needs_features and not sharing.isdisjoint(prefixes):
            needs_features = not is_unusual(test.p_value(prefixes[0]))
        count = min(each.measurement.n_averaged for each in posterior.observations.values())
        whose = f" of {', '.join(prefixes)}" * is_named
        yield from problems.of_fit(goodness, whose, needs_features, count)


def _under_boltzmann_code(
    spec: Spec, draws: Columns, n_effective: float, alone: Mapping[str, Posterior]
) -> dict[str, Tension]:
    """That code cannot be called here, so all comes from the chain's own draws."""
    means = {name: float(draws[name].mean()) for name in spec.supplied}
    tested = {
        sample_name(posterior.tracers[prefix]): against_geometry(posterior, means)
        for prefix, posterior in alone.items()
    }
    terms, priors = spec.cosmology_terms, spec.priors
    names = [name for name in spec.cosmological if name in priors.sampled]
    chi2s = {name: draws[f"chi2__{name}"] - term.least_chi2 for name, term in terms.items()}
    if counted := [name for name, term in terms.items() if counts_in_whole(term)]:
        least = float(np.sum([chi2s[name] for name in counted], axis=0).min())
        tested[WHOLE] = Tension(least, sum(terms[name].size for name in counted), is_misfit=True)
    for name in [name for name in names if not priors.sampled[name].is_flat]:
        chi2s[f"the prior of {name}"] = -2 * np.asarray(
            priors.sampled[name].log_density(draws[name])
        )
    for name, prior in priors.external.items():
        if prior.arguments <= {*spec.cosmological}:
            chi2s[f"`prior: {name}`"] = 2 * draws[f"minuslogprior__{name}"]
    parameters = np.transpose([draws[name] for name in names])
    return tested | (in_chain(parameters, chi2s, n_effective) if names else {})
