"""Compressing a fit's data onto a reduced basis, and refusing to where that would distort it."""

import numpy as np
from scipy.special import softmax

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.fit import Block, Fit
from cobaya_bisq.model.observation import hartlap_factor, percival_factor
from cobaya_bisq.model.options import ReduceOptions
from cobaya_bisq.model.peak import Peak
from cobaya_bisq.model.wander import wander
from cobaya_bisq.reduced_basis import Fidelity, ReducedBasis, orthonormal_transform
from cobaya_bisq.reduced_basis.metric import Metric

MAX_SHIFT = 0.1  # of a posterior mean, in σ
MAX_WIDTH_CHANGE = 0.05

_DRAWS = 120  # for each sample, to build the basis and again to judge it
_STEPS = 1200
_MEASURED = 0.3  # a mode counts as measured above this signal to noise


class Reduction:
    """The reduced basis of one block of a fit, its `fidelity`, and the `size` that is used."""

    def __init__(self, peak: Peak, index: int, options: ReduceOptions) -> None:
        self._peak, self._index, self._options = peak, index, options
        self._block = peak.fit.blocks[index]
        self._rng = np.random.default_rng(0)
        count = _DRAWS * len(self._block.terms)
        bank = self._predictions(self._draws(count))
        # A draw of huge amplitude must not outvote those that resemble the data.
        lengths = np.linalg.norm(bank, axis=1, keepdims=True)
        bank /= (lengths / np.median(lengths)).clip(1)
        self.scores = self._scores()
        seeds = self._seeds()
        if options.size is not None and options.size < len(seeds):
            raise BisqError(f"`reduce: {{size: {options.size}}}` cannot hold {len(seeds)} seeds.")
        self.basis = ReducedBasis(np.ones(bank.shape[1]), seeds, bank, select=options.select)
        unseen = self._predictions(self._rng.standard_normal((count, len(peak.space))))
        self.fidelity: Fidelity = self.basis.fidelity(unseen, self._block.data, self.scores)
        enough = self.fidelity.smallest_size(options.tolerance)
        self.size = min(options.size or enough or len(self.basis), len(self.basis))
        self._is_exact = options.size is None and enough is None
        if options.size is not None and (enough is None or self.size < enough):
            self._require_same_posterior(enough)

    def __str__(self) -> str:
        if self._is_exact:
            return "Not reduced, since no smaller basis meets the tolerance."
        error = self.fidelity.worst_chi2_error[self.size - 1]
        return f"Reduced to {self.size} rows. The χ² error over the prior is at most {error:.2g}."

    def block(self, n_params: int) -> Block:
        """The compressed block. Where no size meets the tolerance, nothing is compressed."""
        block = self._block if self._is_exact else self._projected(self.size)
        if (mocks := block.observation.compression_mocks) is None:
            return block
        size = len(block.data)
        noise = hartlap_factor(len(mocks), size) * percival_factor(len(mocks), size, n_params)
        compressed = block.observation.whiten(mocks.T)
        if block.rows is not None:
            compressed = block.rows @ compressed
        metric = Metric(noise * np.atleast_2d(np.cov(compressed)))
        return block.transformed(metric.whiten(np.eye(size)).T)

    def distortion(self, size: int) -> tuple[float, float, str]:
        """The worst shift of a mean in σ, the worst change of a width, and whose they are."""
        peak = self._peak
        blocks = [*peak.fit.blocks]
        blocks[self._index] = self._projected(size)
        fits = (peak.fit, Fit(peak.fit.model, blocks))
        scales = [sample.name("r_lp") for sample in peak.fit.model.samples.values()]
        levels = [sum(fit.marginalised(peak.params)[0]) for fit in fits]

        # One walk over the sum of both posteriors serves each, so that its noise cancels.
        def log_likelihoods(x: Array) -> Array:
            params = peak.space.params(x)
            return np.subtract([sum(fit.marginalised(params)[0]) for fit in fits], levels)

        def cost(x: Array) -> float:
            return 0.5 * x.dot(x) - np.logaddexp(*log_likelihoods(x))

        points = wander(cost, peak, _STEPS, self._rng)[::3]
        shares = softmax([log_likelihoods(x) for x in points], axis=1)
        moments = []
        for fit, weights in zip(fits, shares.T + np.finfo(float).tiny, strict=True):
            values = []
            for row, x in enumerate(points):
                derived = fit.draw(peak.space.params(x), row)
                values.append([*peak.space.values(x), *(derived[name] for name in scales)])
            mean = np.average(values, axis=0, weights=weights)
            variance = np.average((values - mean) ** 2, axis=0, weights=weights)
            moments.append((mean, np.sqrt(variance).clip(np.finfo(float).tiny)))
        (mean, width), (reduced_mean, reduced_width) = moments
        shift, change = np.abs(reduced_mean - mean) / width, np.abs(reduced_width / width - 1)
        worst = np.maximum(shift / MAX_SHIFT, change / MAX_WIDTH_CHANGE).argmax()
        return float(shift.max()), float(change.max()), [*self._peak.space.names, *scales][worst]

    def _require_same_posterior(self, enough: int | None) -> None:
        shift, change, name = self.distortion(self.size)
        if shift > MAX_SHIFT or change > MAX_WIDTH_CHANGE:
            raise BisqError(
                f"`reduce: {{size: {self.size}}}` would distort the posterior, most of all in "
                f"{name}: means move by up to {shift:.2f}σ and widths by {change:.0%}, where "
                f"{MAX_SHIFT}σ and {MAX_WIDTH_CHANGE:.0%} are allowed. Its χ² is wrong by up to "
                f"{self.fidelity.worst_chi2_error[self.size - 1]:.3g} over the prior. Raise the "
                f"size, or use `reduce: auto`, which takes {enough or len(self._block.data)}."
            )

    def _projected(self, size: int) -> Block:
        return self._block.projected(self.basis.whitened[:size])

    def _draws(self, count: int) -> Array:
        """A quarter from the prior, and the rest from a widened Gaussian about the peak."""
        points = self._rng.standard_normal((count, len(self._peak.space)))
        factor = 1.5 * np.linalg.cholesky(self._peak.covariance)
        points[count // 4 :] = self._peak.x + points[count // 4 :] @ factor.T
        return points

    def _predictions(self, points: Array) -> Array:
        """Whitened predictions, with the weights that the data allow at each point."""
        rows = []
        for x in points:
            params = self._peak.space.params(x)
            state = self._peak.fit.marginalised(params)[1].draw((self._rng.random(),))
            rows.append(self._block.design(params, len(state)) @ state)
        return rows + self._block.data

    def _scores(self) -> dict[str, Array]:
        slopes = self._peak.slopes(self._block).T
        return {
            name: slope / np.linalg.norm(slope)
            for name, slope in zip(self._peak.space.names, slopes, strict=True)
            if slope.any()
        }

    def _seeds(self) -> dict[str, Array]:
        wanted = self._options.seeds
        known = dict(self.scores)
        if self._options.mocks is None:
            # With the data in the span, the χ² error is of second order in what is left out.
            known["data"] = self._block.data / (np.linalg.norm(self._block.data) or 1)
        if wanted is True:
            # Some scores are degenerate by construction: mode coupling is a dilation.
            rows = np.reshape(list(known.values()), (-1, len(self._block.data)))
            wanted = tuple(list(known)[i] for i in orthonormal_transform(rows, 1e-4)[1])
            wanted = wanted[: self._options.size]
        seeds: dict[str, Array] = {}
        for name in wanted or ():
            if name == "weights":
                response = self._block.design(self._peak.params, self._peak.fit.model.n_modes + 1)
                modes, strength, _ = np.linalg.svd(response[:, :-1], full_matrices=False)
                seeds |= {f"mode {i}": row for i, row in enumerate(modes.T[strength > _MEASURED])}
            elif name in known:
                seeds[name] = known[name]
            else:
                raise BisqError(
                    f"`reduce` has the seed {name!r}, which these data do not depend on. "
                    f"Choose from: {', '.join([*known, 'weights'])}."
                )
        return seeds
