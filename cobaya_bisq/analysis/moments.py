"""A fit's distances, compressed for a cosmology: a Gaussian, or a grid for a weak detection."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, sqrtm
from scipy.special import logsumexp

from cobaya_bisq.arrays import Array, Columns
from cobaya_bisq.checks.detection import sharing_r_d
from cobaya_bisq.checks.policy import Problem
from cobaya_bisq.cosmology.distances import OUR_GROWTH, Quantity
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.blocks import blocks_of
from cobaya_bisq.model.parameters import COMMON, OWN
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.result.result import Result

# ∂ ln(quantity) / ∂ ln(α_iso, α_AP, fσ8)
_POWERS = {"DV": (1, 0, 0), "DM": (1, -1 / 3, 0), "DH": (1, 2 / 3, 0), "f_": (0, 0, 1)}
_GRID_STEP, _GRID_DRAWS = 0.003, 400  # in ln r_d; and draws of the other parameters
_DRAWS = 10_000  # of equal weight, for a regression


class Exported(NamedTuple):
    """One geometry of one result. Its `ruler` is "rd" or "rlp"."""

    result: Result
    tracer: Tracer
    ruler: str = "rd"

    def __str__(self) -> str:
        return str(self.result.prefix) + f" ({self.tracer.prefix})" * bool(self.tracer.prefix)

    @property
    def scale(self) -> str:
        """The distance over the ruler that r_d sets."""
        return f"{self.tracer.distance}_over_{self.ruler}"

    @property
    def sharing(self) -> list[Tracer]:
        return [t for t in self.result.configuration.tracers if t.geometry == self.tracer.geometry]

    @property
    def is_anisotropic(self) -> bool:
        return self.result.configuration.posterior.measures_alpha_ap(self.tracer)

    @property
    def problems(self) -> list[Problem]:
        """Those that bear on its distances or its growth."""
        summaries, distances = self.result.summaries, [self.scale]
        distances += ["alpha_ap"] if self.is_anisotropic else []
        problems = summaries[self.tracer.prefix].policy.bearing_on(*distances)
        for tracer in [tracer for tracer in self.sharing if tracer.has("f_sigma8")]:
            problems += summaries[tracer.prefix].policy.bearing_on("f_sigma8")
        return [*dict.fromkeys(problems)]

    @property
    def is_weak(self) -> bool:
        """Whether it lacks a detection, and has a likelihood of r_d to give all the same."""
        spec, r_d = self.result.configuration, self.tracer.name("r_d")
        return (
            any(p.name == "no_detection" and not p.allowed for p in self.problems)
            and r_d in spec.priors.sampled.keys() - spec.priors.used
            and not spec.posterior.part_of(self.tracer.prefix).priors.late
        )

    @property
    def part(self) -> Hashable:
        """Equal for geometries of one result that are not independent."""
        spec, prefix = self.result.configuration, self.tracer.prefix
        return self.result, None if spec.unbatched else spec.posterior.part_of(prefix)

    @property
    def block(self) -> Hashable:
        """Equal for those that would not be independent even if their shape were known."""
        spec, prefix = self.result.configuration, self.tracer.prefix
        blocks = [] if spec.unbatched else blocks_of(spec.posterior.part_of(prefix))
        return self.part, next((n for n, b in enumerate(blocks) if prefix in b.data.tracers), None)

    def quantity(self, kind: str) -> Quantity:
        name = OUR_GROWTH if kind == "f_sigma8" else f"{kind}_over_{self.ruler}"
        return Quantity.of(self.tracer.z, name, str(self))

    def columns(self, rows: Columns) -> list[tuple[Quantity, Array]]:
        """Each quantity at each row. NaN where a row lacks the ruler."""
        tracer = self.tracer
        d_v = rows[tracer.name(self.scale)]
        if self.ruler == "rlp":
            d_v = np.where(rows[tracer.name("has_feature")] > 0, d_v, np.nan)
        values = [(tracer.distance, d_v)]
        if self.is_anisotropic and (fiducial := tracer.fiducial):
            alpha_ap = rows[tracer.name("alpha_ap")]
            values = [
                (kind, d_v * distance / fiducial.D_V * alpha_ap ** _POWERS[kind][1])
                for kind, distance in (("DM", fiducial.D_M), ("DH", fiducial.D_H))
            ]
        values += [
            ("f_sigma8", rows[t.name("f_sigma8")]) for t in self.sharing if t.has("f_sigma8")
        ]
        return [(self.quantity(kind), column) for kind, column in values]

    def grid(self, systematic: float = 0.0) -> Array:
        """Rows of its `scale` and its likelihood, with all else marginalised.

        Each posterior draw of the other parameters gives the likelihood over its own integral under
        the prior of r_d, and their mean is the marginal likelihood (Gelfand & Smith 1990).
        """
        tracer, name = self.tracer, self.tracer.name("r_d")
        part = self.result.configuration.posterior.part_of(tracer.prefix)
        low, high = part.priors.limits[name]
        r_d = np.geomspace(high, low, 2 + int(np.log(high / low) / _GRID_STEP))
        draws, inputs = self.result.draws(_GRID_DRAWS), part.of_terms(part.terms).priors.sampled
        logarithms = part.log_likelihood(**{n: draws[n][:, None] for n in inputs} | {name: r_d})
        log_prior = part.priors.sampled[name].log_density(r_d) + np.log(r_d)
        logarithms -= logsumexp(logarithms + log_prior, axis=1, keepdims=True)
        likelihood = np.exp(logarithms).mean(axis=0)
        ruler = r_d
        if self.ruler == "rlp":
            ruler = r_d * np.median(draws[tracer.name("r_lp")] / draws[name])
        if systematic:
            kernel = np.exp(-0.5 * (np.log(r_d / r_d[:, None]) / systematic) ** 2)
            likelihood = kernel @ likelihood / kernel.sum(axis=1)
        return np.c_[tracer.fiducial_distance / ruler, likelihood / likelihood.max()]


# The correlations of the first's α_iso, α_AP and fσ8 with the second's, each made independent.
Pairs = Mapping[tuple[Exported, Exported], Array]
JointRows = Mapping[tuple[Result, str], Columns]  # by each sample's result and prefix


class Moments(NamedTuple):
    """The mean and covariance of `quantities`, and the geometry that each belongs to."""

    owners: list[Exported]
    quantities: list[Quantity]
    means: Array
    covariance: Array

    @classmethod
    def of(cls, chosen: Sequence[Exported], joint: JointRows | None = None) -> "Moments":
        """From the `joint` draws of those that are in them. Other parts are independent."""
        groups: dict[Hashable, dict[Exported, Columns]] = {}
        apart = {result: _rows_of(result) for result in {geometry.result for geometry in chosen}}
        for geometry in chosen:
            rows = (joint or {}).get((geometry.result, geometry.tracer.prefix))
            group = groups.setdefault(None if rows else geometry.part, {})
            group[geometry] = rows or apart[geometry.result]
        parts = [
            _of_draws(group, part is None or len({g.tracer.shape for g in group}) == 1)
            for part, group in groups.items()
        ]
        moments = cls(
            [owner for part in parts for owner in part.owners],
            [quantity for part in parts for quantity in part.quantities],
            np.concatenate([part.means for part in parts]),
            block_diag(*(part.covariance for part in parts)),
        )
        # Each part holds its common systematic errors, but not that they are the others' too.
        shifts = moments._shifts(COMMON)
        are_apart = 1 - block_diag(*(np.ones_like(part.covariance) for part in parts))
        return moments._replace(covariance=moments.covariance + are_apart * (shifts @ shifts.T))

    def with_one_shape(self, pairs: Pairs) -> "Moments":
        """With each result's own means and errors, as if one true shape were behind them all.

        An estimate's error is noise, plus B u for true modes u of unit variance. `pairs` are
        correlations of the noise.
        """
        responses: dict[tuple[Result, Shape], Array] = {}
        for owner in [owner for owner in dict.fromkeys(self.owners) if owner.tracer.shape.is_free]:
            draws, shape, rows = (
                owner.result.draws(_DRAWS),
                owner.tracer.shape,
                self._rows_of(owner),
            )
            columns, modes = dict(owner.columns(draws)), shape.modes_in(draws)
            values = np.array([columns[self.quantities[row]] for row in rows])
            is_whole = np.isfinite(values).all(axis=0)
            slopes, spread = _on_modes(
                values[:, is_whole], (modes / shape.typical_widths(draws))[is_whole]
            )
            # B is the slopes times the share of each mode that the data leave to its prior.
            shares, axes = np.linalg.eigh(spread)
            zeros = np.zeros((len(self.means), len(spread)))
            response = responses.setdefault((owner.result, shape), zeros)
            response[rows] = slopes @ (axes * shares.clip(max=1)) @ axes.T
        apart, common = sum(b @ b.T for b in responses.values()), np.sum([*responses.values()], 0)
        joint = self._replace(covariance=self.covariance + common @ common.T - apart)
        return joint.with_correlations(pairs, noise=self.covariance - apart)

    def with_systematic(self, errors: Sequence[float], is_common: bool) -> "Moments":
        """With these relative errors of α_iso and α_AP, in each sample apart or in all alike."""
        shifts = self._slopes()[:, : len(errors)] * errors
        is_linked = np.array([[is_common or a == b for a in self.owners] for b in self.owners])
        return self._replace(covariance=self.covariance + is_linked * (shifts @ shifts.T))

    def with_correlations(self, pairs: Pairs, noise: Array | None = None) -> "Moments":
        """With the `noise` in each pair so correlated. Systematic errors are no part of it."""
        covariance, noise = self.covariance.copy(), self.covariance if noise is None else noise
        noise = noise - sum(shifts @ shifts.T for shifts in map(self._shifts, (OWN, COMMON)))
        for pair, correlation in pairs.items():
            (rows, left), (columns, right) = (self._factor(owner, noise) for owner in pair)
            covariance[np.ix_(rows, columns)] += left @ correlation @ right.T
            covariance[np.ix_(columns, rows)] += right @ correlation.T @ left.T
        errors = np.sqrt(covariance.diagonal())
        if np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] < 1e-6:
            raise BisqError("No covariance has all these correlations at once. Lower them.")
        return self._replace(covariance=covariance)

    def _rows_of(self, owner: Exported) -> list[int]:
        return [row for row, other in enumerate(self.owners) if other == owner]

    def _shifts(self, bases: Sequence[str]) -> Array:
        """What these systematic errors of α_iso and α_AP in the input do to each quantity."""
        sizes = [[owner.tracer.systematic.get(base, 0) for base in bases] for owner in self.owners]
        return self._slopes()[:, :2] * sizes

    def _slopes(self) -> Array:
        """The D_M of w(θ) is that sample's one scale, as D_V is a monopole's."""
        pairs = zip(self.owners, self.quantities, strict=True)
        kinds = ["DV" if name[:2] == o.tracer.distance else name[:2] for o, (_, name) in pairs]
        return self.means[:, None] * [_POWERS[kind] for kind in kinds]

    def _factor(self, owner: Exported, noise: Array) -> tuple[list[int], Array]:
        """Its rows, and their errors from three unit normals, one nearest to each of _POWERS."""
        rows = self._rows_of(owner)
        slopes = self._slopes()[rows]
        back = np.linalg.pinv(slopes)
        covariance = back @ noise[np.ix_(rows, rows)] @ back.T
        errors = np.sqrt(covariance.diagonal().clip(1e-30))
        correlation = (covariance / np.outer(errors, errors)).clip(-1, 1)
        np.fill_diagonal(correlation, 1)
        return rows, slopes * errors @ sqrtm(correlation).real


def _rows_of(result: Result) -> Columns:
    return result.columns | result.configuration.inputs_at(result.columns)


def _of_draws(chosen: Mapping[Exported, Columns], has_one_shape: bool) -> Moments:
    """Of geometries whose rows are the same draws. Tracers that are tied count once."""
    owners, quantities, columns = [], list[Quantity](), list[Array]()
    for geometry, rows in chosen.items():
        for quantity, values in geometry.columns(rows):
            if not any(
                quantity == known and np.allclose(values, column, 1e-6, equal_nan=True)
                for known, column in zip(quantities, columns, strict=True)
            ):
                owners.append(geometry)
                quantities.append(quantity)
                columns.append(values)
    is_whole, first = np.isfinite(columns).all(axis=0), owners[0]
    draws, weights = np.array(columns)[:, is_whole], chosen[first]["weight"][is_whole]
    _require_errors([*chosen], owners, np.cov(np.log(draws.clip(1e-3)), aweights=weights))
    is_survey = has_one_shape and first.tracer.shape.is_free and len({*owners}) > 1
    # Priors that are flat in each r_d, and not in its logarithm, add up to a pull on their scale.
    for owner in dict.fromkeys(owners) if is_survey else ():
        for base in ["r_d", "alpha_ap"][: 1 + owner.is_anisotropic]:
            weights = weights / chosen[owner][owner.tracer.name(base)][is_whole]
    means = np.average(draws, axis=1, weights=weights)
    covariance = np.atleast_2d(np.cov(draws, aweights=weights))
    if is_survey:
        rows = chosen[first]
        common = [rows[name] for name in COMMON if name in rows]
        modes = np.column_stack([first.tracer.shape.modes_in(rows), *common])[is_whole]
        slopes, spread = _on_modes(draws, modes, weights)
        scale = means * [name.startswith("D") for _, name in quantities]
        blocks = [owner.block for owner in owners]
        covariance -= _chance_part(covariance - slopes @ spread @ slopes.T, blocks, scale)
    return Moments(owners, quantities, means, covariance)


def _on_modes(draws: Array, modes: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The slopes of a regression of each row of `draws` on the modes, and their own covariance."""
    joint, size = np.cov(draws, modes.T, aweights=weights), len(draws)
    return np.linalg.lstsq(joint[size:, size:], joint[size:, :size])[0].T, joint[size:, size:]


def _chance_part(covariance: Array, blocks: list[Hashable], scale: Array) -> Array:
    """The Monte Carlo noise in a covariance at a known shape, which would move a cosmology.

    That is all between blocks, but for what a linear regression misses of their common `scale`.
    """
    are_apart = np.array([[first != second for first in blocks] for second in blocks])
    between, common = are_apart * covariance, are_apart * np.outer(scale, scale)
    weights = np.linalg.solve(covariance - between, scale)
    share = weights @ between @ weights / (weights @ common @ weights) if are_apart.any() else 0
    return between - share * common


def _require_errors(chosen: list[Exported], owners: list[Exported], logarithms: Array) -> None:
    """Refuse a singular covariance of the `logarithms`."""
    logarithms = np.atleast_2d(logarithms)
    errors = np.sqrt(logarithms.diagonal())
    if errors.min() < 1e-7:
        prefix = owners[errors.argmin()].result.prefix
        raise BisqError(f"{prefix}: a distance has no error, since r_d is fixed. Give it a prior.")
    variances, axes = np.linalg.eigh(logarithms / np.outer(errors, errors))
    if variances[0] < 1e-3:
        result = owners[np.abs(axes[:, 0]).argmax()].result
        posterior = result.configuration.posterior
        prefixes = [geometry.tracer.prefix for geometry in chosen if geometry.result is result]
        tied = [prefix for prefix in prefixes if len(sharing_r_d(posterior, prefix)) > 1]
        raise BisqError(
            f"{result.prefix}: some distances are tied to each other, so their covariance is "
            "singular. "
            + (
                f"Give {', '.join(tied)} one `z_eff`, or choose one with --samples."
                if tied
                else "Untie r_d and alpha_ap."
            )
        )
