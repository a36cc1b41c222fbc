"""The best fit of a result, and the χ² of each likelihood there."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from cobaya_bisq.arrays import Array, Columns, rows_of
from cobaya_bisq.checks.goodness import chi2_of_data
from cobaya_bisq.cosmology import CosmologyTerm
from cobaya_bisq.inference.clustering import Clustering, residuals
from cobaya_bisq.inference.laplace import climb
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.term import Term
from cobaya_bisq.model.priors import Params
from cobaya_bisq.spec import Spec

_WEAK_PULL = 0.03  # of x towards the middle of a flat prior, which keeps a climb's steps finite
_STARTS = 8


class BestFit(NamedTuple):
    """Where the likelihood times the priors is highest.

    Attributes:
        chi2: the data's, by likelihood.
        total: the sum of all squares there, with those of priors that are not flat.
        excess: by how much that may lie above its least, if it is of a chain's best row.
    """

    params: dict[str, float]
    chi2: dict[str, float]
    total: float
    excess: float = 0.0

    @classmethod
    def of(cls, spec: Spec, columns: Columns) -> "BestFit":
        if spec.unbatched:
            return cls._of_best_row(spec, columns)
        # A user's own model may have many peaks, as an oscillation has in its frequency.
        count = _STARTS if spec.own_parameters else 1
        rows = [_row(spec, columns, int(n)) for n in columns["minuslogpost"].argsort()[:count]]
        params, chi2, total = dict[str, float](), dict[str, float](), 0.0
        for part in [part for part in spec.posterior_for_checks.independent_parts if part.terms]:
            x = _summit(part, spec.cosmological if spec.has_cosmology else [], rows)
            params |= (point := part.priors.point_at(x))
            total += sum(
                v * v for v, p in zip(x, part.priors.sampled.values(), strict=True) if not p.is_flat
            )
            total -= 2 * part.priors.log_external(part.priors.at(x[None]), 1)[0]
            for term in part.terms:
                chi2 |= _chi2(term, point)
                total += sum(np.sum(rows**2) for rows in term.expand(point)[1])
            total += sum(data.lost_chi2 for term in part.clustering for data in term.data.values())
        by_likelihood = {
            name: sum(chi2[n] for n in names) for name, names in spec.likelihoods.items()
        }
        return cls(params, by_likelihood, float(total))

    @classmethod
    def _of_best_row(cls, spec: Spec, columns: Columns) -> "BestFit":
        """Another code cannot be asked again."""
        modes = {name for model in spec.models.values() for name in model.mode_names}
        priors = {name: p for name, p in spec.priors.sampled.items() if name not in modes}
        external = [columns[f"minuslogprior__{name}"] for name in spec.priors.external]
        totals = columns["chi2"] + 2 * np.sum(external, axis=0)
        for name, prior in priors.items():
            if not prior.is_flat:
                log_density = prior.log_density(columns[name])
                totals = totals + 2 * (np.max(log_density) - log_density)
        row = _row(spec, columns, int(totals.argmin()))
        chi2 = {name: row[f"chi2__{name}"] for name in spec.info["likelihood"]}
        ours = {
            n: c for t in spec.posterior_for_checks.clustering for n, c in _chi2(t, row).items()
        }
        for name, names in spec.likelihoods.items():
            if ours.keys() >= {*names} and not spec.is_modified(name):
                chi2[name] = sum(ours[n] for n in names)
        excess = chdtri(len(priors), 1 - 1 / len(totals))
        return cls({name: row[name] for name in priors}, chi2, float(totals.min()), float(excess))


def _row(spec: Spec, columns: Columns, index: int) -> dict[str, float]:
    row = rows_of(columns, slice(index, index + 1))
    return {name: float(value[0]) for name, value in (row | spec.inputs_at(row)).items()}


def _summit(part: Posterior, cosmological: list[str], rows: list[dict[str, float]]) -> Array:
    """The x of the peak in the cosmological parameters themselves.

    A flat prior is a unit normal in x, whose pull would raise the χ² of a weak parameter.
    """
    priors = part.priors.sampled
    axes = [axis for axis, (n, p) in enumerate(priors.items()) if n in cosmological and p.is_flat]

    def expand(points: Columns) -> Columns:
        if columns := part.expand(points):
            x = columns["x"][:, axes]
            columns["log_density"] += (1 - _WEAK_PULL**2) / 2 * np.vecdot(x, x)
            columns["residuals"][:, axes] *= _WEAK_PULL
        return columns

    if not axes:
        return part.peaks[0].x
    starts = [*(peak.x for peak in part.peaks), *map(part.priors.coordinates, rows)]
    return climb(expand, np.array(starts))[0].x


def _chi2(term: Term, point: Params) -> dict[str, float]:
    if isinstance(term, Clustering):
        left = residuals(term.designs(point), term.best_state(point))
        return {n: float(chi2_of_data(term.data[n], left[n], term.data[n].lost_chi2)) for n in left}
    assert isinstance(term, CosmologyTerm)
    (residual,) = term.expand(point)[1]
    return {term.name: float(residual @ residual + term.least_chi2 * bool(term.spare_dof))}
