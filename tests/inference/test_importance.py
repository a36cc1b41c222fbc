"""The importance sampler, on densities with known answers and on real posteriors by quadrature."""

from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from runs import POINT, make_fit, make_model, percentiles, posterior_of
from scipy import stats
from scipy.special import logsumexp, ndtri

from cobaya_bisq.inference.convergence import pareto_shape
from cobaya_bisq.inference.importance import ImportanceSampling
from cobaya_bisq.inference.laplace import climb, scan
from cobaya_bisq.inference.mixture import DEGREES, EXTRA_UNIFORMS, Mixture, quasi_random
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.priors import Distribution


class Toy:
    """A unit normal prior times exp(−|residuals(x)|² / 2 + rest(x)), with a Posterior's methods."""

    tracers, n_modes = {}, 0

    def __init__(self, dimension, residuals, rest=lambda x: 0):
        self.priors, self._residuals, self._rest = range(dimension), residuals, rest

    def expand(self, points):
        x = points["x"]
        residuals = np.c_[x, self._residuals(x)]
        normal = np.sum(residuals**2, axis=1) + x.shape[1] * np.log(2 * np.pi)
        return points | {"residuals": residuals, "log_density": self._rest(x) - normal / 2}

    evaluate = expand

    @cached_property
    def peaks(self):
        return climb(self.expand, scan(self.expand, lambda x: x[:, 0], len(self.priors)))

    def draws(self, seed):
        draws = ImportanceSampling(self, np.random.default_rng(seed)).run(3000, 200_000)
        assert draws.passes(3000)
        return draws

    def on_a_grid(self, first, second):
        """The evidence, and the first axis's mean and variance, if only two axes matter."""
        x = np.zeros((len(first) * len(second), len(self.priors)))
        x[:, :2] = np.reshape(np.meshgrid(first, second), (2, -1)).T
        log_density = (
            self.expand({"x": x})["log_density"] + (x.shape[1] - 2) * np.log(2 * np.pi) / 2
        )
        cell = np.log((first[1] - first[0]) * (second[1] - second[0]))
        return logsumexp(log_density) + cell, *mean_and_std(x[:, 0], np.exp(log_density))


def mean_and_std(values, weights):
    mean = np.average(values, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weights))


def bumps(centres, heights, width):
    def residuals(x):
        nearest = np.abs(x[:, :1] - centres).argmin(axis=1)
        return np.c_[(x[:, 0] - np.take(centres, nearest)) / width, x[:, 1] / 0.2]

    return residuals, lambda x: np.log(heights)[np.abs(x[:, :1] - centres).argmin(axis=1)]


TOYS = {
    "three peaks": Toy(6, *bumps([-1.0, 0.2, 1.1], [1, 0.3, 2], 0.02)),
    "a far tail that doubles the variance": Toy(6, *bumps([0.0, -1.6], [1, 0.003], 0.04)),
    "a bent ridge": Toy(8, lambda x: (x[:, 1] - 0.5 * x[:, 0] ** 2 + 1) / 0.08),
    "a funnel": Toy(5, lambda x: x[:, 1] * np.exp(-0.7 * x[:, 0]) / 0.3),
    "data far out in the prior": Toy(3, lambda x: (x[:, :2] - [7, 0]) / 0.05),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TOYS)
def test_hard_shapes_against_a_grid(name, seed):
    toy = TOYS[name]
    log_evidence, mean, std = toy.on_a_grid(np.arange(-6, 8, 0.01), np.arange(-5, 6, 0.02))
    draws = toy.draws(seed)
    found = mean_and_std(draws.columns["x"][:, 0], draws.weights)
    assert draws.log_evidence == pytest.approx(log_evidence, abs=0.05)
    assert found[0] == pytest.approx(mean, abs=0.05 * std)
    assert found[1] == pytest.approx(std, rel=0.05)


def test_a_mixture_is_student_t_and_draws_what_its_density_says():
    rng = np.random.default_rng(0)
    scales = stats.wishart.rvs(6, np.eye(3) / 6, 2, rng)
    mixture = Mixture(np.array([0.3, 0.7]), rng.standard_normal((2, 3)), scales)
    parts = [
        stats.multivariate_t(c, s, DEGREES) for c, s in zip(mixture.centres, scales, strict=True)
    ]
    x = mixture.draw(rng.random((50_000, 3 + EXTRA_UNIFORMS)))
    density = 0.3 * parts[0].pdf(x) + 0.7 * parts[1].pdf(x)
    np.testing.assert_allclose(mixture.log_density(x), np.log(density))
    assert np.mean(parts[0].pdf(x) / density) == pytest.approx(1, abs=0.02)


def test_quasi_random_points_are_as_even_as_scipys_sobol_points():
    def errors(uniforms):
        """Of the normals' correlations, and of the mean of an exponential of the first twelve."""
        normals = ndtri(uniforms)
        correlations = np.corrcoef(normals.T)[np.triu_indices(50, 1)]
        return correlations.std(), np.exp(0.2 * normals[:, :12].sum(axis=1)).mean() - np.exp(0.24)

    ours = [errors(quasi_random(50, seed, 0, 4096)) for seed in range(30)]
    sobol = [errors(stats.qmc.Sobol(50, seed=seed).random(4096) + 2.0**-31) for seed in range(30)]
    assert np.all(np.linalg.norm(ours, axis=0) < 1.5 * np.linalg.norm(sobol, axis=0))


def test_a_quasi_random_sequence_goes_on_where_it_stopped():
    pieces = [quasi_random(9, 3, start, stop) for start, stop in [(0, 100), (100, 256), (256, 257)]]
    np.testing.assert_array_equal(np.vstack(pieces), quasi_random(9, 3, 0, 1000)[:257])


def test_every_draw_is_reported():
    sampling, sizes = ImportanceSampling(TOYS["a funnel"], np.random.default_rng(0)), []
    draws = sampling.run(1000, 200_000, sizes.append)
    assert len(sizes) > 2
    assert sum(sizes) == sampling.count > draws.n_drawn


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_the_pareto_shape_of_pareto_weights(shape):
    weights = stats.genpareto.rvs(shape, size=400_000, random_state=0)
    assert pareto_shape(weights) == pytest.approx(shape, abs=0.1)


@pytest.mark.parametrize(
    "frozen",
    [
        stats.uniform(loc=3, scale=2),
        stats.norm(loc=1, scale=2),
        stats.truncnorm(a=-1.5, b=np.inf, loc=3, scale=2),
        stats.truncnorm(a=9, b=11, loc=0, scale=1),
        stats.loguniform(a=0.1, b=5),
    ],
)
def test_a_prior_in_normal_coordinates_is_scipys(frozen):
    x, prior = np.linspace(-5, 5, 21), Distribution(frozen.dist.name, **frozen.kwds)
    np.testing.assert_allclose(prior.quantile(x), frozen.ppf(stats.norm.cdf(x)), rtol=1e-7)
    values = prior.quantile(x)
    np.testing.assert_allclose(prior.log_density(values), frozen.logpdf(values))


@pytest.mark.parametrize(("volume", "wiggles"), [(0.3, True), (2.5, False), (50, True)])
def test_the_evidence_and_the_width_of_a_real_posterior_by_quadrature(volume, wiggles):
    """Cobaya's own likelihood and prior on a grid in r_d, the amplitude and the smearing."""
    survey = Survey(volume=volume, wiggles=wiggles, ells=0, s_range=(50, 150), seed=3)
    options = {"model": "isotropic", "features": False}, {"data": make_mock(survey).measurement}
    params = {"amplitude": {"prior": [0, 12]}}
    model, result = make_model(*options, params=params), make_fit(*options, params=params)
    axes = [
        low + (high - low) * (np.arange(n) + 0.5) / n
        for low, high, n in [(84.1, 113.8, 150), (0, 12, 100), (0, 11, 16)]
    ]
    grid = dict(zip(("r_d", "amplitude", "sigma"), np.meshgrid(*axes), strict=True))
    log_density = posterior_of(model).log_likelihood(**grid)
    log_density += sum(
        pdf.logpdf(grid[n]) for n, pdf in zip(model.prior.params, model.prior.pdf, strict=True)
    )
    point = {name: values[50, 70, 8] for name, values in grid.items()}
    assert log_density[50, 70, 8] == pytest.approx(model.logpost(point))
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    assert result.log_evidence == pytest.approx(logsumexp(log_density) + np.log(cell), abs=0.03)
    mean, std = mean_and_std(grid["r_d"], np.exp(log_density - log_density.max()))
    found = mean_and_std(result.rows["r_d"], result.rows["weight"])
    assert found[0] == pytest.approx(mean, abs=0.04 * std)
    assert found[1] == pytest.approx(std, rel=0.04)


def test_it_agrees_with_cobayas_own_posterior_under_ties_and_external_priors():
    """That is integrated by plain importance sampling, from one wide Student-t density."""
    params = {"beta": 0.4, "sigma_par": "lambda sigma_perp: max(2, 1.7 * sigma_perp)"}
    prior = {"cut": "lambda r_d, alpha_ap: 0 if r_d < 97.3 * alpha_ap**0.1 else -np.inf"}
    rows = make_fit({"basis": "lcdm"}, params=params, prior=prior, n_effective=20_000).rows
    model = make_model({"basis": "lcdm"}, params=params, prior=prior)
    names = model.prior.params
    centre = np.average(rows[names], axis=0, weights=rows["weight"])
    wide = stats.multivariate_t(centre, 1.3 * np.cov(rows[names].T, aweights=rows["weight"]), df=4)
    exact = []
    for point in wide.rvs(20_000, random_state=0):
        if np.isfinite((value := model.logposterior(point, as_dict=True))["logpost"]):
            totals = {
                "chi2": -2 * sum(value["loglikes"].values()),
                "minuslogpost": -value["logpost"],
            }
            exact.append(dict(zip(names, point, strict=True)) | value["derived"] | totals)
    chain = pd.DataFrame(exact)
    chain["weight"] = np.exp(-chain["minuslogpost"] - wide.logpdf(chain[names]))
    assert chain["weight"].sum() ** 2 / (chain["weight"] ** 2).sum() > 5000
    for name in (
        "r_d",
        "alpha_ap",
        "amplitude",
        "sigma_par",
        "r_lp",
        "w_2",
        "chi2",
        "minuslogpost",
    ):
        (median, width), (exact_median, exact_width) = (
            percentiles(rows, name),
            percentiles(chain, name),
        )
        assert median == pytest.approx(exact_median, abs=0.08 * exact_width), name
        assert width == pytest.approx(exact_width, rel=0.08), name


def test_the_monte_carlo_errors_cover_the_scatter_between_seeds():
    results = [make_fit(n_effective=500, seed=seed) for seed in range(12)]
    evidences, errors = zip(*((r.log_evidence, r.log_evidence_error) for r in results), strict=True)
    assert 0.2 < np.std(evidences) / np.mean(errors) < 1.3
    points = [result.summaries[""].constraints["r_lp"] for result in results]
    assert 0.2 < np.std([p.mean for p in points]) / np.mean([p.mc_error for p in points]) < 1.3


def test_a_run_that_is_cut_short_is_not_called_converged():
    result = make_fit(max_draws=1500)
    assert result.n_effective < 3000
    assert "NOT CONVERGED: there are too few effective samples" in result.problems[0]
    assert "max_draws" in result.problems[0]


def test_with_every_parameter_fixed_only_the_weights_are_drawn():
    result = make_fit(params=POINT)
    assert result.convergence.converged
    assert result.log_evidence == pytest.approx(make_model(params=POINT).loglike({})[0])
    assert result.rows["r_lp"].std() > 0.1
