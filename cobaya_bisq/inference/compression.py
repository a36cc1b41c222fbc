"""Compressing data onto a reduced basis, and refusing to where that would distort the posterior."""

from dataclasses import replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Columns
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.clustering import Clustering, WhitenedData, count_parameters, residuals
from cobaya_bisq.inference.observation import ReduceOptions, hartlap_factor, percival_factor
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import SamplerOptions, mean_and_std, sample
from cobaya_bisq.reduced_basis import Fidelity, ReducedBasis, orthonormal_transform
from cobaya_bisq.reduced_basis.algebra import Metric

MAX_SHIFT = 0.1  # of a posterior mean, in σ
MAX_WIDTH_CHANGE = 0.05

_DRAWS = 120  # for each tracer, to build the basis and again to judge it
_MEASURED = 0.3  # a mode counts as measured above this signal to noise


def compressed(posterior: Posterior) -> Posterior:
    """With each data set reduced as its options ask, and a sentence on each in its `notes`."""
    reduced, notes = dict[Any, Clustering](), []
    for full in posterior.clustering:
        alone = Posterior((full,), posterior.priors.restricted(full.inputs))
        for name, data in full.data.items():
            if data.observation.reduce is not None:
                reduction = Reduction(alone, name, data.observation.reduce)
                reduced[full] = reduced.get(full, full).with_data(name, reduction.data())
                notes.append(str(reduction))
    if not reduced:
        return posterior
    terms = tuple(reduced.get(term, term) for term in posterior.terms)
    return Posterior(terms, posterior.priors, full=posterior, notes=notes)


class Reduction:
    """The reduced basis of the data set `name`, its `fidelity`, and the `size` that is used."""

    def __init__(self, posterior: Posterior, name: str, options: ReduceOptions) -> None:
        self._posterior, self._name, self._options = posterior, name, options
        (self._term,) = posterior.clustering
        self._full = self._term.data[name]
        self._rng = np.random.default_rng(0)
        count = _DRAWS * len(self._full.observation.prefixes)
        bank = self._predictions(self._draws(count))
        # A draw of huge amplitude must not outvote those that resemble the data.
        lengths = np.linalg.norm(bank, axis=1, keepdims=True)
        bank /= (lengths / np.median(lengths)).clip(1)
        slopes = zip(posterior.priors.sampled, posterior.slopes()[name], strict=True)
        self.scores = {name: row / np.linalg.norm(row) for name, row in slopes if row.any()}
        seeds = self._seeds()
        if options.size is not None and options.size < len(seeds):
            raise BisqError(f"`reduce: {{size: {options.size}}}` cannot hold {len(seeds)} seeds.")
        self.basis = ReducedBasis(np.ones(bank.shape[1]), seeds, bank, select=options.select)
        unseen = self._predictions(self._rng.standard_normal((count, len(posterior.priors))))
        self.fidelity: Fidelity = self.basis.fidelity(unseen, self._full.values, self.scores)
        enough = self.fidelity.smallest_size(options.tolerance)
        wanted = options.size or enough
        # None where no size meets the tolerance, and nothing is compressed.
        self.size = wanted and min(wanted, len(self.basis))
        if self.size is not None and (enough is None or self.size < enough):
            self._require_same_posterior(self.size, enough)

    def __str__(self) -> str:
        if self.size is None:
            return "Not reduced, since no smaller basis meets the tolerance."
        error = self.fidelity.worst_chi2_error[self.size - 1]
        return f"Reduced to {self.size} rows. The χ² error over the prior is at most {error:.2g}."

    def data(self) -> WhitenedData:
        """The compressed data, under the covariance of the compressed mocks if there are any."""
        data = self._full if self.size is None else self._projected(self.size)
        if (mocks := data.observation.compression_mocks) is None:
            return data
        tracers = [self._term.tracers[prefix] for prefix in data.observation.prefixes]
        size, n_params = len(data.values), count_parameters(tracers, self._posterior.priors)
        inflation = percival_factor(len(mocks), size, n_params)
        noise = hartlap_factor(len(mocks), size) * inflation
        white = data.observation.whiten(np.vstack([mocks, data.observation.model_errors]))
        if data.rows is not None:
            white = white @ data.rows.T
        scatter, errors = np.split(white, [len(mocks)])
        metric = Metric(noise * np.atleast_2d(np.cov(scatter.T)) + errors.T @ errors)
        return replace(data.transformed(metric.whiten(np.eye(size)).T), inflation=inflation)

    def distortion(self, size: int) -> tuple[float, float, str]:
        """The worst shift of a mean in σ, the worst change of a width, and whose they are."""
        full = self._posterior
        term = self._term.with_data(self._name, self._projected(size))
        names = [*full.priors.sampled, *(tracer.name("r_lp") for tracer in full.tracers.values())]
        moments = []
        for posterior in (full, replace(full, terms=(term,))):
            samples = sample(posterior, SamplerOptions.parse({"n_effective": 5000}))
            mean, std = mean_and_std([samples.params[name] for name in names], samples.weights)
            moments.append((mean, std.clip(1e-9 * np.abs(mean) + 1e-300)))
        (mean, width), (reduced_mean, reduced_width) = moments
        shift, change = np.abs(reduced_mean - mean) / width, np.abs(reduced_width / width - 1)
        worst = np.maximum(shift / MAX_SHIFT, change / MAX_WIDTH_CHANGE).argmax()
        return float(shift.max()), float(change.max()), names[worst]

    def _require_same_posterior(self, size: int, enough: int | None) -> None:
        shift, change, name = self.distortion(size)
        if shift > MAX_SHIFT or change > MAX_WIDTH_CHANGE:
            raise BisqError(
                f"`reduce: {{size: {size}}}` would distort the posterior, most of all in "
                f"{name}: means move by up to {shift:.2f}σ and widths by {change:.0%}, where "
                f"{MAX_SHIFT}σ and {MAX_WIDTH_CHANGE:.0%} are allowed. Its χ² is wrong by up to "
                f"{self.fidelity.worst_chi2_error[size - 1]:.3g} over the prior. Raise the "
                f"size, or use `reduce: auto`, which takes {enough or len(self._full.values)}."
            )

    def _projected(self, size: int) -> WhitenedData:
        return self._full.projected(self.basis.whitened[:size])

    def _draws(self, count: int) -> Array:
        """A quarter from the prior, and the rest from a widened Gaussian about the peak."""
        peak = self._posterior.peaks[0]
        x = self._rng.standard_normal((count, len(peak.x)))
        x[count // 4 :] = peak.x + 1.5 * x[count // 4 :] @ np.linalg.cholesky(peak.covariance).T
        return x

    def _predictions(self, x: Array) -> Array:
        """Whitened predictions, with the weights that the data allow at each point."""

        def predict(params: Columns, points: Columns) -> Columns:
            designs = self._term.designs(params)
            state = self._term.conditional(designs, params).draw(points["noise"])
            return {"residual": residuals(designs, state)[self._name]}

        noise = self._rng.standard_normal((len(x), self._term.n_modes))
        predicted = self._posterior.map_in_batches(predict, {"x": x, "noise": noise})
        return predicted["residual"] + self._full.values

    def _seeds(self) -> dict[str, Array]:
        wanted = self._options.seeds
        known = {name: self.scores[name] for name in self._term.inputs if name in self.scores}
        known |= self.scores
        if self._options.mocks is None:
            # With the data in the span, the χ² error is of second order in what is left out.
            known["data"] = self._full.values / (np.linalg.norm(self._full.values) or 1)
        if wanted is True:
            # Some scores are degenerate by construction: mode coupling is a dilation.
            rows = np.reshape(list(known.values()), (-1, len(self._full.values)))
            wanted = tuple(list(known)[i] for i in orthonormal_transform(rows, 1e-4)[1])
            wanted = wanted[: self._options.size]
        seeds: dict[str, Array] = {}
        for name in wanted or ():
            if name == "weights":
                response = self._term.designs(self._posterior.best_fit)[self._name][:-1]
                _, strength, modes = np.linalg.svd(response, full_matrices=False)
                seeds |= {f"mode {i}": row for i, row in enumerate(modes[strength > _MEASURED])}
            elif name in known:
                seeds[name] = known[name]
            else:
                raise BisqError(
                    f"`reduce` has the seed {name!r}, which these data do not depend on. "
                    f"Choose from: {', '.join([*known, 'weights'])}."
                )
        return seeds
