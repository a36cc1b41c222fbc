"""`forecast`, against a Fisher matrix of the wiggles that shares no code with the fit."""

import numpy as np
import pytest
from runs import bisq

from cobaya_bisq import BisqError, forecast
from cobaya_bisq.physics.background import growth
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles

pytestmark = pytest.mark.quick


def fisher(volume, density, bias, z, sigma_perp, sigma_par):
    """The relative errors of D_M and D_H, and their correlation."""
    k, mu = np.arange(0.0205, 0.3, 0.001)[:, None], np.arange(0.01, 1, 0.02)
    whole, smooth = fiducial_spectrum(), without_wiggles(fiducial_spectrum())
    factor, f = growth(0.3153, z)
    kaiser = (factor * (bias + f * mu**2)) ** 2
    up, down = (whole.power_at(k * q) - smooth.power_at(k * q) for q in (1.001, 0.999))
    damping = np.exp(-(k**2) * (sigma_perp**2 * (1 - mu**2) + sigma_par**2 * mu**2) / 2)
    slope = kaiser * damping * (up - down) / 0.002 / (kaiser * whole.power_at(k) + 1 / density)
    slopes = np.array([slope * (1 - mu**2), slope * mu**2]) * k
    matrix = np.einsum("ikm,jkm->ij", slopes, slopes) * volume * 1e9 * 0.001 * 0.02 / (4 * np.pi**2)
    covariance = np.linalg.inv(matrix)
    errors = np.sqrt(covariance.diagonal())
    return *errors, covariance[0, 1] / errors.prod()


@pytest.mark.parametrize("observable", ["xi", "pk"])
@pytest.mark.parametrize(
    "survey",
    [
        {"volume": 20, "density": 5e-4, "bias": 2.0, "z": 0.7, "sigma_perp": 3, "sigma_par": 6},
        {"volume": 100, "density": 5e-5, "bias": 2.5, "z": 1.6, "sigma_perp": 3.5, "sigma_par": 7},
    ],
)
def test_a_template_has_the_errors_of_a_fisher_matrix(survey, observable):
    found, (across, along, correlation) = (
        forecast(**survey, observable=observable, weight_prior=0),
        fisher(**survey),
    )
    assert found.errors["DM_over_rd"] == pytest.approx(across, rel=0.12)
    assert found.errors["DH_over_rd"] == pytest.approx(along, rel=0.12)
    assert found.correlation == pytest.approx(correlation, abs=0.1)


def test_the_default_smearing_is_what_desi_finds_for_its_red_galaxies():
    """DESI 2024 III (arXiv:2404.03000), within the widths of its priors."""
    survey = {"volume": 5, "density": 4e-4, "bias": 2.0, "z": 0.7, "n_effective": 100}
    for reconstruction, centres in (("none", (4.5, 9)), ("recsym", (3, 6))):
        priors = forecast(**survey, reconstruction=reconstruction).result.configuration.priors
        for name, centre, width in zip(("sigma_perp", "sigma_par"), centres, (1.5, 2), strict=True):
            assert priors.centre[name] == pytest.approx(centre, abs=width)


def test_a_survey_too_small_for_a_detection_gets_no_errors():
    found = forecast(volume=0.1, density=1e-4, bias=1.2, z=0.3, n_effective=300)
    assert found.errors == {}
    assert "NO DETECTION" in str(found)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"volume": 5e9}, r"in \(Gpc/h\)³"), ({"density": -1}, "`density: -1` is not valid")],
)
def test_bad_input(change, message):
    with pytest.raises(BisqError, match=message):
        forecast(**{"volume": 5, "density": 4e-4, "bias": 2, "z": 0.7} | change)


def test_a_surveys_errors_are_those_of_a_cosmology_fitted_to_its_mocks():
    bins = [{"z": z, "volume": 40 * z} for z in (0.4, 0.9, 1.5, 2.3)]
    survey = {"density": 5e-4, "bias": 2.5, "n_effective": 1500}
    found = forecast(bins, **survey)
    assert found.covariance.shape == (8, 8)
    assert found.covariance.loc[(0.9, "DM_over_rd"), (1.5, "DM_over_rd")] > 0
    assert 0.002 < found.common_error["r_d"] < found.bins["bin2"].errors["DV_over_rd"]
    free = {"w0": {"prior": {"min": -2, "max": 0}}, "wa": {"prior": {"min": -3, "max": 2}}}
    for model, params in {"lcdm": {}, "w0wa": free}.items():
        direct = forecast(bins, **survey, spectrum="emulator", params=params).cosmology["fit"]
        for name, error in found.cosmology[model].items():
            assert error == pytest.approx(direct[name], rel=0.15), name
    assert "σ(wa)" in repr(found)


def test_two_halves_of_the_sky_have_the_errors_of_the_whole():
    survey = {"z": 0.9, "density": 4e-4, "bias": 2, "weight_prior": 0}
    halves = forecast([{"volume": 6}, {"volume": 14}], **survey, shared_geometry=True)
    whole = forecast(volume=20, **survey).errors["DV_over_rd"]
    assert halves.bins["bin1"].errors["DV_over_rd"] == pytest.approx(whole, rel=0.06)


def test_the_command_takes_a_value_for_each_bin():
    command = "forecast --density 4e-4 --bias 2 -o n_effective=300 --z 0.5 1 1.5 --volume 5 8"
    assert "--volume has 2, --z has 3" in bisq(command, succeeds=False)
    printed = bisq(f"{command} 0.02 -o ells=0")  # which leaves two distances
    assert "NO DETECTION" in printed
    assert "lcdm" in printed
    assert "w0wa" not in printed
    with pytest.raises(BisqError, match=r"bin2: .*`bias` is missing"):
        forecast([{"z": 0.5, "bias": 2}, {"z": 1}], volume=5, density=4e-4)
