"""Precise data, on which what the model lacks would show."""

import numpy as np
import pytest

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.observables import USUAL
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.spec import resolve

ABACUS = {"r_lp": 93.0, "r_d": 99.09, "alpha_ap": 1, "f_sigma8": 0.452}
ABACUS |= {"Omega_m": 0.3152, "h": 0.6736, "n_s": 0.9649}


@pytest.mark.parametrize("spectrum", ["free", "emulator"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("xi_before", {"reconstruction": "none", "s_range": [50, 150]}),
        ("xi_before", {"reconstruction": "none", "s_range": [50, 150], "growth": True}),
        ("xi_recsym", {"reconstruction": "recsym", "s_range": [50, 150]}),
        ("pk_recsym", {"reconstruction": "recsym", "k_range": [0.02, 0.3], "window": "box"}),
    ],
    ids=str,
)
def test_the_means_of_abacus(name, options, spectrum, shared):
    stem = f"{shared}/data/abacus/{name}"
    files = {
        "data": f"{stem}_mean.txt",
        "covariance": f"{stem}_cov.txt",
        "covariance_scale": 1 / 25,
    }
    result = fit(
        **files, **options, spectrum=spectrum, fiducial="desi", z_eff=0.8, n_effective=1000
    )
    assert result.problems == []
    found = result.summaries[""].constraints | getattr(result.cosmology, "constraints", {})
    assert len(found.keys() & ABACUS) == 3 + ("growth" in options) + 3 * (spectrum != "free")
    for parameter in found.keys() & ABACUS:
        value = found[parameter]
        assert value.median == pytest.approx(ABACUS[parameter], abs=2 * value.width), parameter


@pytest.mark.parametrize(
    ("name", "cuts"),
    [("xi", {"s_range": [50, 150]}), ("pk", {"k_range": [0.02, 0.3], "window": "box"})],
)
def test_a_cosmology_may_set_the_wiggles_of_abacus(name, cuts, shared):
    options = cuts | {"reconstruction": "recsym", "full_shape": True}
    test_the_means_of_abacus(f"{name}_recsym", options, "emulator", shared)


@pytest.mark.parametrize("spectrum", ["free", "emulator"])
@pytest.mark.parametrize("z_eff", [0.38, 0.61])
def test_the_errors_of_boss_hardly_grow(z_eff, spectrum, shared):
    stem = f"{shared}/data/boss_dr12_prerecon/*0{round(100 * z_eff)}*"
    options = {
        "data": f"{stem}.xis",
        "covariance": f"{stem}cov",
        "s_range": [50, 150],
        "ells": [0, 2],
    }
    options |= {"reconstruction": "none", "growth": True, "fiducial": "boss", "z_eff": z_eff}
    without, usual = (fit(**options, spectrum=spectrum, smooth_error=e) for e in (False, None))
    for name in ["r_lp", "r_d", "alpha_ap", "f_sigma8", *["Omega_m", "h"] * (spectrum != "free")]:
        assert usual.constraint(name).width < 1.1 * without.constraint(name).width


@pytest.mark.quick
def test_its_size_is_that_of_the_smearing_of_the_smooth_part():
    """Against the mocks' own calculation, at the centres of the priors."""
    made = make_mock(Survey(reconstruction="none", s_range=(50, 150), noise=False, bias=2.1))
    data, smooth = made.measurement, without_wiggles(fiducial_spectrum())
    posterior = resolve(None, {"data": data, "reconstruction": "none", "growth": True}).posterior
    centre = posterior.priors.centre
    sharp = Galaxies(posterior.best_fit["amplitude"], centre["beta"], 1e-3, 1e-3)
    smeared = sharp._replace(sigma_perp=centre["sigma_perp"], sigma_par=centre["sigma_par"])
    change = USUAL.exact(smooth, sharp, data.points) - USUAL.exact(smooth, smeared, data.points)
    errors = posterior.observation_of("").model_errors
    np.testing.assert_allclose(np.linalg.norm(errors, axis=0), np.abs(change) / 3**0.5, rtol=0.2)


@pytest.mark.quick
def test_errors_of_the_model_are_integrated_out():
    data = make_mock(Survey(s_range=(50, 150))).measurement
    errors = np.random.default_rng(0).normal(size=(3, 40)) * data.errors
    plain = Observation(data, broadband=(0,))
    white, rows = plain.whiten(data.values), plain.whiten(errors)
    least = np.linalg.lstsq(np.vstack([rows.T, np.eye(3)]), np.r_[white, np.zeros(3)])[1]
    assert np.sum(plain.with_errors(errors).whiten(data.values) ** 2) == pytest.approx(least[0])


def test_a_chain_that_was_run_without_it_is_refitted_without_it(tmp_path):
    data = make_mock(Survey(reconstruction="none", s_range=(50, 150))).measurement
    options = {"reconstruction": "none", "growth": True, "n_effective": 200}
    fit(data=data, **options, smooth_error=False).save(tmp_path / "old")
    stored = tmp_path / "old.updated.yaml"  # 0.2.0 did not know the option
    stored.write_text(stored.read_text().replace("    smooth_error: false\n", ""))
    assert "smooth_error" not in stored.read_text()
    refit = Chain(tmp_path / "old").configuration.replace(s_range=[60, 150])
    assert not len(refit.posterior.observation_of("").model_errors)


def test_a_broadband_needs_none_and_reconstruction_takes_none():
    options = {"data": make_mock(Survey(s_range=(50, 150))).measurement, "reconstruction": "none"}
    assert not len(resolve(None, options).posterior.observation_of("").model_errors)
    with pytest.raises(BisqError, match="`smooth_error` has no effect"):
        fit(**options | {"reconstruction": "recsym"}, smooth_error=True)
