"""Data sets that are drawn in turn, against one proposal for all their parameters."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from cobaya_bisq import Chain, fit
from cobaya_bisq.inference import importance
from cobaya_bisq.inference.blocks import blocks_of
from cobaya_bisq.inference.marginal import Conditional
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.spec import resolve

USUAL = {"reconstruction": "recsym", "fiducial": "desi"}


def samples(count, spectrum=None, **survey):
    survey = {"reconstruction": "recsym", "volume": 6, "s_range": (50, 150)} | survey
    return {
        f"z{n}": {
            "data": make_mock(Survey(z=z, seed=n, **survey), spectrum).measurement,
            "z_eff": z,
        }
        for n, z in enumerate(np.linspace(0.4, 1.3, count).round(3).tolist())
    }


@pytest.mark.parametrize(
    "options",
    [
        {"shared_shape": True},
        {"shared_shape": True, "features": False, "weights": "sampled"},
        {"shared_shape": True, "spectrum": "emulator"},
        {"spectrum": "emulator", "features": False},
        {"spectrum": "emulator", "reconstruction": "none", "params": {"n_s": 0.9649}},
        {
            "shared_shape": True,
            "features": False,
            "params": {"z1_beta": "lambda z0_beta: z0_beta"},
            "prior": {
                "smearing": "lambda z1_sigma_par: -0.5 * (z1_sigma_par - 4) ** 2",
                "cut": "lambda z2_beta: 0 if z2_beta < 0.45 else -np.inf",
            },
        },
    ],
    ids=["shape", "nothing in common", "cosmology", "own shapes", "full shape", "ties and priors"],
)
def test_it_agrees_with_one_proposal(options, monkeypatch):
    data = samples(2 + ("prior" in options), reconstruction=options.get("reconstruction", "recsym"))
    together = fit(samples=data, **USUAL | options, n_effective=2000)
    monkeypatch.setattr(importance, "_MOST_TOGETHER", 0)
    in_turn = fit(samples=data, **USUAL | options, n_effective=2000)
    assert len(blocks_of(in_turn.configuration.posterior)) == 2
    assert in_turn.convergence.converged
    assert [*in_turn.columns] == [*together.columns]
    error = np.hypot(together.log_evidence_error, in_turn.log_evidence_error)
    assert in_turn.log_evidence == pytest.approx(together.log_evidence, abs=3.5 * error)
    for name in [*together.configuration.priors.sampled, "z0_r_lp", "z1_DM_over_rd", "chi2"]:
        expected, found = together.constraint(name), in_turn.constraint(name)
        assert found.median == pytest.approx(expected.median, abs=0.15 * expected.width), name
        assert found.width == pytest.approx(expected.width, rel=0.15), name


@pytest.mark.parametrize("spectrum", ["free", "emulator"])
def test_a_feature_near_the_baos_frequency_costs_few_more_draws(spectrum, monkeypatch):
    """It lets all distances move by per cents together, and all amplitudes by a fifth."""
    plain, k = fiducial_spectrum(), np.geomspace(1e-4, 10, 6000)
    power = plain.power_at(k) * (1 + 0.02 * np.sin(75 * k + 4) * np.exp(-(k**2)))
    featured = replace(plain, computed_k=k, computed_power=power)
    options = USUAL | {"spectrum": spectrum, "n_effective": 1000}
    survey = fit(samples=samples(6, featured), **options, max_draws=9000)
    assert survey.convergence.converged
    together = fit(samples=samples(2, featured, volume=18), **options)
    monkeypatch.setattr(importance, "_MOST_TOGETHER", 0)
    in_turn = fit(samples=samples(2, featured, volume=18), **options)
    for name in ("z0_r_d", "z1_amplitude", "feature_amplitude"):
        expected, found = together.constraint(name), in_turn.constraint(name)
        assert found.median == pytest.approx(expected.median, abs=0.2 * expected.width), name
        assert found.width == pytest.approx(expected.width, rel=0.15), name


@pytest.mark.quick
def test_a_survey_beyond_one_proposal(tmp_path):
    result = fit(samples=samples(10), shared_shape=True, **USUAL, n_effective=200)
    assert len(result.configuration.priors) > importance.MOST_PARAMETERS
    assert result.convergence.converged
    # Opening a chain computes the χ² and the prior of its rows again.
    result.save(tmp_path / "fit")
    assert Chain(tmp_path / "fit").convergence.converged
    assert pickle.loads(pickle.dumps(result)).log_evidence == result.log_evidence


def test_a_weak_distance_that_two_data_sets_share_keeps_its_tails(monkeypatch):
    data = samples(3)
    for name, sample in samples(2, volume=0.15).items():
        data[f"half_{name}"] = sample | {"z_eff": 2}
    options = {"samples": data, "shared_geometry": {"weak": ["half_z0", "half_z1"]}}
    options |= USUAL | {"shared_shape": True, "features": False, "n_effective": 1000}
    in_turn = fit(**options)
    monkeypatch.setattr(importance, "_MOST_TOGETHER", 99)
    together = fit(**options)
    for name in ("weak_r_d", "weak_alpha_ap"):
        assert in_turn.constraint(name).std == pytest.approx(
            together.constraint(name).std, rel=0.12
        )


def test_a_seed_decides_the_draws():
    first, second, other = (
        fit(samples=samples(5), shared_shape=True, **USUAL, n_effective=100, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.rows.equals(second.rows)
    assert first.log_evidence != other.log_evidence


@pytest.mark.quick
def test_data_sets_with_more_than_a_shape_in_common_are_one_block():
    data = {name: sample["data"] for name, sample in samples(3).items()}
    pair = {
        "data": {name: (data[name].s, data[name].values) for name in ("z0", "z1")},
        "covariance": block_diag(data["z0"].covariance, data["z1"].covariance),
    }
    theory = {"samples": dict.fromkeys(data), "shared_geometry": {"all": ["z1", "z2"]}}
    info = {
        "theory": {"cobaya_bisq.BasisTheory": theory | {"reconstruction": "recsym"}},
        "likelihood": {
            "pair": {"class": "cobaya_bisq.XiLikelihood"} | pair,
            "one": {"class": "cobaya_bisq.XiLikelihood", "prefix": "z2", "data": data["z2"]},
        },
        "prior": {"low": "lambda z2_beta: -z2_beta"},
    }
    info["theory"]["cobaya_bisq.BasisTheory"]["shared_shape"] = True
    assert len(blocks_of(resolve(info).posterior)) == 1
    del info["theory"]["cobaya_bisq.BasisTheory"]["shared_geometry"]
    first, second = blocks_of(resolve(info).posterior)
    assert (len(first.priors), len(second.priors), [*second.priors.external]) == (12, 6, ["low"])
    assert blocks_of(resolve(info | {"prior": {"late": "lambda z2_r_lp: 0"}}).posterior) == []


@pytest.mark.quick
def test_the_moments_of_a_conditional():
    rng = np.random.default_rng(0)
    designs, response = rng.normal(size=(3, 5, 9)), rng.normal(size=(3, 5, 2))
    conditional = Conditional.of_normal(designs @ designs.mT).take(np.array([2, 0]))
    mean, covariance = conditional.moments(response[[2, 0]])
    modes, data = designs[2, :-1], -designs[2, -1]
    of_modes = np.linalg.inv(np.eye(4) + modes @ modes.T)
    np.testing.assert_allclose(mean[0], np.append(of_modes @ modes @ data, 1) @ response[2])
    np.testing.assert_allclose(covariance[0], response[2, :-1].T @ of_modes @ response[2, :-1])
    evidence = multivariate_normal.logpdf(data, cov=np.eye(9) + modes.T @ modes)
    assert conditional.log_evidence[0] == pytest.approx(evidence + 4.5 * np.log(2 * np.pi))


@pytest.mark.quick
@pytest.mark.parametrize("r_d", [[84.1, 113.8], [60, 105], [95, 150]])
def test_every_dilation_in_reach_is_tabulated(r_d):
    options = {
        "data": samples(1, s_range=(60, 120))["z0"]["data"],
        "params": {"r_d": {"prior": r_d}},
    }
    posterior = resolve(None, options | {"reconstruction": "recsym"}).posterior
    (term,) = posterior.terms
    ends = posterior.tracers[""].r_drag / np.array(term.reach[""]) * [0.9999, 1.0001]
    point = posterior.priors.centre | {"r_d": ends}
    assert not term.is_out_of_reach(point).any()
    assert np.isfinite([*term(point).log_likelihoods.values()]).all()
