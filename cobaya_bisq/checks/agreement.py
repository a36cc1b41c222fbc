"""Whether the data of a fit agree with the model and with each other, and count only once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from cobaya_bisq.arrays import Columns
from cobaya_bisq.checks import problems
from cobaya_bisq.checks.goodness import Goodness, goodness_of_fit, set_free
from cobaya_bisq.checks.overlap import of_overlap
from cobaya_bisq.checks.policy import Problem
from cobaya_bisq.checks.shape import ShapeTest
from cobaya_bisq.checks.tension import WHOLE, Tension, against_geometry, sample_name, tensions
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.posterior import Posterior, linked
from cobaya_bisq.inference.sampling import mean_and_std
from cobaya_bisq.spec import Spec


@dataclass(frozen=True, eq=False)
class Agreement:
    """Of parts that are fitted together, so that a problem of one is a problem of all.

    `alone` and `goodness` are of each sample on its own, by its prefix. `of_terms` is the goodness
    of each set of samples that share a shape or a covariance, with their distances free.
    """

    has_cosmology: bool
    alone: dict[str, Posterior]
    goodness: dict[str, Goodness]
    of_terms: list[Goodness]
    tensions: dict[str, Tension]
    problems: list[Problem]


def agreements(spec: Spec, columns: Columns, shape_test: ShapeTest) -> list[Agreement]:
    """Those of a whole fit, whose rows are `columns`."""
    parts = [part for part in spec.posterior_for_checks.independent_parts if part.terms]
    members: dict[Posterior | None, list[str]] = {
        part: ["cosmology"] * any(not t.tracers for t in part.terms)
        + ["cosmology" for tracer in part.tracers.values() if tracer.has_cosmology]
        for part in parts
    }
    members |= {None: ["cosmology"]} if spec.has_cosmology else {}
    return [
        _agreement(spec, [part for part in group if part], None in group, columns, shape_test)
        for group in linked(members)
    ]


def _agreement(
    spec: Spec, parts: list[Posterior], has_cosmology: bool, columns: Columns, test: ShapeTest
) -> Agreement:
    alone, free, found = dict[str, Posterior](), dict[Clustering, Posterior](), dict[str, Tension]()
    for part in parts:
        for term in part.clustering:
            free[term] = set_free(part, term)
            is_one = len(term.tracers) == 1
            alone |= {
                p: free[term] if is_one else set_free(part, term.alone(p)) for p in term.tracers
            }
        found |= tensions(part, free, alone)
    judged = {each: goodness_of_fit(each) for each in {*alone.values(), *free.values()}}
    goodness = {prefix: judged[posterior] for prefix, posterior in alone.items()}
    misfits: list[Problem] = []
    for prefix in alone:
        whose = f" of {prefix}" * (len(alone) > 1)
        misfits += problems.of_fit(goodness[prefix], whose, partial(test.need_features, prefix))
    for term, posterior in free.items() if not misfits else ():
        whose, unusual = (
            f" of {', '.join(term.tracers)} together",
            partial(test.need_features, *term.tracers),
        )
        misfits += problems.of_fit(judged[posterior], whose, unusual)
    of_terms = [judged[posterior] for posterior in free.values()]
    if has_cosmology and not spec.emulation:
        found |= _under_boltzmann_code(spec, columns, alone)
    holdings = [spec.holdings[prefix] for prefix in alone]
    holdings += [
        h for term in spec.cosmology_terms.values() for h in term.holdings if has_cosmology
    ]
    overlaps = of_overlap(holdings, "`independent: true`")
    every = [*misfits, *overlaps, *problems.of_tensions(found)]
    return Agreement(has_cosmology, alone, goodness, of_terms, found, every)


def _under_boltzmann_code(
    spec: Spec, columns: Columns, alone: Mapping[str, Posterior]
) -> dict[str, Tension]:
    """That code cannot be called here, so the rest stays at the chain's fit. These are too low
    by what the rest would gain."""
    means = {
        name: float(mean_and_std(columns[name], columns["weight"])[0])
        for name in [*spec.priors.sampled, *spec.supplied]
    }
    found = {
        sample_name(posterior.tracers[prefix]): against_geometry(posterior, means)
        for prefix, posterior in alone.items()
    }
    best = np.argmin(columns["minuslogpost"])
    of_terms = {
        name: Tension(float(columns[f"chi2__{name}"][best]) - term.least_chi2, term.size, True)
        for name, term in spec.cosmology_terms.items()
    }
    for name in spec.cosmological:
        if (prior := spec.priors.sampled.get(name)) and prior.is_normal:
            centre, width = prior.centre_and_width
            found[f"the prior of {name}"] = Tension(((means[name] - centre) / width) ** 2, 1)
    every = [*found.values(), *of_terms.values()]
    whole = Tension(sum(each.chi2 for each in every), sum(each.dof for each in every), True)
    return found | of_terms | {WHOLE: whole}
