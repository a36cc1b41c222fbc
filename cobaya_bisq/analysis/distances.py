"""A fit's distances, compressed for a cosmology: a Gaussian, or a grid for a weak detection."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, sqrtm
from scipy.special import logsumexp

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.detection import sharing_r_d
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.measurement.distances import Quantity
from cobaya_bisq.result.problems import Problem
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.summary import measures_alpha_ap

# ∂ ln(quantity) / ∂ ln(α_iso, α_AP, fσ8)
_POWERS = {"DV": (1, 0, 0), "DM": (1, -1 / 3, 0), "DH": (1, 2 / 3, 0), "f_": (0, 0, 1)}
_GRID_STEP, _GRID_DRAWS = 0.003, 400  # in ln r_d; and draws of the other parameters


class Exported(NamedTuple):
    """One geometry of one result. Its `ruler` is "rd" or "rlp"."""

    result: Result
    tracer: Tracer
    ruler: str = "rd"

    def __str__(self) -> str:
        return str(self.result.prefix) + f" ({self.tracer.prefix})" * bool(self.tracer.prefix)

    @property
    def sharing(self) -> list[Tracer]:
        return [t for t in self.result.configuration.tracers if t.geometry == self.tracer.geometry]

    @property
    def problems(self) -> list[Problem]:
        """Those that bear on its distances."""
        every = [*self.result.general_problems, *self.result.summaries[self.tracer.prefix].problems]
        is_anisotropic = measures_alpha_ap(self.result.configuration, self.tracer)
        needed = {f"DV_over_{self.ruler}", *["alpha_ap"] * is_anisotropic}
        return [each for each in every if needed & set(each.withholds)]

    @property
    def is_weak(self) -> bool:
        """Whether it lacks a detection, and has a likelihood of r_d to give all the same."""
        priors, r_d = self.result.configuration.priors, self.tracer.name("r_d")
        functions = [*priors.tied.values(), *priors.external.values()]
        is_free = r_d in priors.sampled and not any(r_d in own.arguments for own in functions)
        return is_free and any(p.name == "no_detection" and not p.allowed for p in self.problems)

    def quantity(self, kind: str) -> Quantity:
        name = kind if kind == "f_sigma8" else f"{kind}_over_{self.ruler}"
        return Quantity.of(self.tracer.options.z_eff or 0, name, str(self))

    def columns(self) -> list[tuple[Quantity, Array]]:
        """Each quantity at each row of the result. NaN where a row lacks the ruler."""
        rows, tracer = self.result.rows, self.tracer
        d_v = rows[tracer.name(f"DV_over_{self.ruler}")]
        if self.ruler == "rlp":
            d_v = d_v.where(rows[tracer.name("has_feature")] > 0)
        found = [("DV", d_v)]
        if measures_alpha_ap(self.result.configuration, tracer):
            alpha_ap = self.result.configuration.inputs_at(rows)[tracer.name("alpha_ap")]
            found = [
                (kind, d_v * own / self._fiducial[2] * alpha_ap ** _POWERS[kind][1])
                for kind, own in zip(("DM", "DH"), self._fiducial, strict=False)
            ]
        found += [("f_sigma8", rows[t.name("f_sigma8")]) for t in self.sharing if t.has("f_sigma8")]
        return [(self.quantity(kind), values.to_numpy()) for kind, values in found]

    def grid(self, systematic: float = 0.0) -> Array:
        """Rows of D_V over the ruler and its likelihood, with all else marginalised.

        Each posterior draw of the other parameters gives the likelihood over its own integral under
        the prior of r_d, and their mean is the marginal likelihood (Gelfand & Smith 1990).
        """
        tracer, name = self.tracer, self.tracer.name("r_d")
        part = self.result.configuration.posterior.part_of(tracer.prefix)
        low, high = part.priors.limits[name]
        r_d = np.geomspace(high, low, 2 + int(np.log(high / low) / _GRID_STEP))
        params, rows = self.result.draws(_GRID_DRAWS)
        inputs = part.priors.sampled_behind(n for each in part.likelihoods for n in each.inputs)
        found = part.log_likelihood(**{n: params[n][:, None] for n in inputs} | {name: r_d})
        log_prior = part.priors.sampled[name].log_density(r_d) + np.log(r_d)
        likelihood = np.exp(found - logsumexp(found + log_prior, axis=1, keepdims=True)).mean(
            axis=0
        )
        ruler = r_d
        if self.ruler == "rlp":
            ruler = r_d * np.median(rows[tracer.name("r_lp")] / params[name])
        if systematic:
            kernel = np.exp(-0.5 * (np.log(r_d / r_d[:, None]) / systematic) ** 2)
            likelihood = kernel @ likelihood / kernel.sum(axis=1)
        return np.c_[self._fiducial[2] / ruler, likelihood / likelihood.max()]

    @property
    def _fiducial(self) -> Sequence[float]:
        fiducial, z_eff = self.tracer.options.fiducial, self.tracer.options.z_eff
        assert fiducial is not None
        assert z_eff is not None
        return [float(own) for own in fiducial.distances(z_eff)]


class Moments(NamedTuple):
    """The mean and covariance of `quantities`, and the geometry that each belongs to."""

    owners: list[Exported]
    quantities: list[Quantity]
    means: Array
    covariance: Array

    @classmethod
    def of(cls, chosen: Sequence[Exported]) -> "Moments":
        """Separate results are independent."""
        results = dict.fromkeys(each.result for each in chosen)
        parts = [_of_one([each for each in chosen if each.result is own]) for own in results]
        return cls(
            [each for part in parts for each in part.owners],
            [each for part in parts for each in part.quantities],
            np.concatenate([part.means for part in parts]),
            block_diag(*(part.covariance for part in parts)),
        )

    def with_systematic(self, errors: Sequence[float], is_common: bool) -> "Moments":
        """With these relative errors of α_iso and α_AP, in each sample apart or in all alike."""
        shifts = self._slopes()[:, : len(errors)] * errors
        is_linked = np.array([[is_common or a == b for a in self.owners] for b in self.owners])
        return self._replace(covariance=self.covariance + is_linked * (shifts @ shifts.T))

    def with_correlations(self, pairs: Mapping[frozenset[Exported], float]) -> "Moments":
        """With each pair's α_iso so correlated, and likewise their α_AP and their fσ8."""
        covariance = self.covariance.copy()
        for (first, second), correlation in pairs.items():
            (rows, left), (columns, right) = self._factor(first), self._factor(second)
            covariance[np.ix_(rows, columns)] = correlation * left @ right.T
            covariance[np.ix_(columns, rows)] = correlation * right @ left.T
        errors = np.sqrt(covariance.diagonal())
        if pairs and np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] < 1e-6:
            raise BisqError("No covariance has all these correlations at once. Lower them.")
        return self._replace(covariance=covariance)

    def _slopes(self) -> Array:
        return self.means[:, None] * [_POWERS[name[:2]] for _, name in self.quantities]

    def _factor(self, owner: Exported) -> tuple[list[int], Array]:
        """Its rows, and their errors from three unit normals, one nearest to each of _POWERS."""
        rows = [row for row, each in enumerate(self.owners) if each == owner]
        slopes = self._slopes()[rows]
        back = np.linalg.pinv(slopes)
        covariance = back @ self.covariance[np.ix_(rows, rows)] @ back.T
        errors = np.sqrt(covariance.diagonal().clip(1e-30))
        correlation = covariance / np.outer(errors, errors)
        np.fill_diagonal(correlation, 1)
        return rows, slopes * errors @ sqrtm(correlation).real


def _of_one(chosen: list[Exported]) -> Moments:
    """Of one result. Tracers that are tied count once."""
    result, owners, quantities, columns = chosen[0].result, [], list[Quantity](), list[Array]()
    for each in chosen:
        for quantity, values in each.columns():
            if not any(
                quantity == known and np.allclose(values, own, 1e-6, equal_nan=True)
                for known, own in zip(quantities, columns, strict=True)
            ):
                owners.append(each)
                quantities.append(quantity)
                columns.append(values)
    is_whole = np.isfinite(columns).all(axis=0)
    draws, weights = np.array(columns)[:, is_whole], result.rows["weight"].to_numpy()[is_whole]
    logarithms = np.atleast_2d(np.cov(np.log(draws.clip(1e-3)), aweights=weights))
    errors = np.sqrt(logarithms.diagonal())
    if errors.min() < 1e-7:
        raise BisqError(
            f"{result.prefix}: a distance has no error, since r_d is fixed. Give it a prior."
        )
    if np.linalg.eigvalsh(logarithms / np.outer(errors, errors))[0] < 1e-3:
        posterior = result.configuration.posterior
        tied = [e.tracer.prefix for e in chosen if len(sharing_r_d(posterior, e.tracer.prefix)) > 1]
        raise BisqError(
            f"{result.prefix}: some distances are tied to each other, so their covariance is "
            "singular. "
            + (
                f"Give {', '.join(tied)} one `z_eff`, or choose one with --samples."
                if tied
                else "Untie r_d and alpha_ap."
            )
        )
    means = np.average(draws, axis=1, weights=weights)
    return Moments(owners, quantities, means, np.atleast_2d(np.cov(draws, aweights=weights)))
