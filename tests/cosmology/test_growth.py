"""`growth: true`, against CAMB's σ(R), mocks and public data."""

import numpy as np
import pytest
import universes
from cobaya import get_model
from cobaya.log import LoggedError
from universes import DISTANCES, TRUTH, info, with_code

from cobaya_bisq import BisqError, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.cosmology.distances import DistanceRows
from cobaya_bisq.physics.growth import quoted_sigma8
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.plugin.boltzmann import BoltzmannUniverse

CUTS = {"ells": [0, 2], "s_range": [50, 150], "reconstruction": "none", "growth": True}
REFERENCE = {"Omega_m": 0.3153, "h": 0.6737, "omega_b": 0.02237, "n_s": 0.9649}


def sigma(radius, **cosmology):
    """In Mpc."""
    return universes.solved(**cosmology).get_sigmaR(radius, hubble_units=False).item()


def test_the_convention_against_camb():
    eight, forty = (sigma(radius / 0.6737, **REFERENCE) for radius in (8, 40))
    assert quoted_sigma8(fiducial_spectrum()) == pytest.approx(eight, rel=2e-3)
    radius = 40 / 0.6737 * universes.r_drag(**TRUTH) / universes.r_drag(**REFERENCE)
    expected = sigma(radius, **TRUTH) * eight / forty
    assert quoted_sigma8(universes.spectrum(**TRUTH)) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("source", ["free", "emulator"])
def test_a_mock_returns_its_growth(source):
    found = fit(info("none", source, growth=True)).summaries[""].constraints["f_sigma8"]
    truth = universes.mock("none").truth["f_sigma8"]
    assert found.median == pytest.approx(truth, abs=0.4 * found.width)
    assert found.width < 0.08 * truth


@pytest.mark.parametrize("code", ["camb", "classy"])
def test_it_exports_and_meets_a_boltzmann_code_in_its_own_convention(code, tmp_path):
    result = fit(info("none", "free", growth=True))
    assert "f_sigma8 [from σ(40)]" in result.table().index
    exported = export([result], tmp_path / "out")
    assert exported.paths[0].read_text().splitlines()[-1].endswith(" f_sigma8_r40")
    columns = result.rows[["DM_over_rd", "DH_over_rd", "f_sigma8"]].T
    expected = np.cov(columns, aweights=result.rows["weight"])
    np.testing.assert_allclose(np.loadtxt(exported.paths[1]), expected, rtol=1e-6)

    model = get_model(with_code(code, {"likelihood": exported.likelihood, "debug": 40}))
    assert -2 * model.loglike([TRUTH["Omega_m"], TRUTH["h"]], return_derived=False) < 0.3
    ours = BoltzmannUniverse(model.provider).f_sigma8_r40(0.6)
    assert ours == pytest.approx(universes.mock("none").truth["f_sigma8"], rel=5e-3)
    with pytest.raises(BisqError, match="which the emulator lacks"):
        fit({"likelihood": exported.likelihood})


def test_class_is_read_between_its_redshifts():
    rows, found = [[z, 0.45, 0.01, "f_sigma8_r40"] for z in (0.1, 0.23, 0.51, 0.8, 1.4)], []
    for code in ("camb", "classy"):
        model = get_model(with_code(code, {"likelihood": {DISTANCES: {"data": rows}}, "debug": 40}))
        model.loglike([TRUTH["Omega_m"], TRUTH["h"]])
        found.append(
            model.likelihood[DISTANCES].term.predictions(BoltzmannUniverse(model.provider))
        )
    np.testing.assert_allclose(*found, rtol=3e-3)


def test_bao_generic_cannot_take_ours_for_the_usual_one(with_bao_generic, tmp_path):
    block = export([fit(info("none", "free", growth=True))], tmp_path / "out").likelihood[DISTANCES]
    whole = {"likelihood": {"bao.generic": block}, "packages_path": with_bao_generic(tmp_path)}
    with pytest.raises(LoggedError, match="f_sigma8_r40"):
        get_model(with_code("camb", whole | {"debug": 50}))


@pytest.mark.parametrize(
    ("header", "name"), [("cobaya_bisq export 0123", "f_sigma8_r40"), ("BOSS", "f_sigma8")]
)
def test_an_export_of_the_last_release_still_has_our_convention(header, name, tmp_path):
    (tmp_path / "mean.txt").write_text(f"# {header}\n0.6 15.1 DM_over_rs\n0.6 0.45 f_sigma8\n")
    assert DistanceRows.read(tmp_path / "mean.txt").quantities[1].name == name


def test_it_needs_data_before_reconstruction():
    with pytest.raises(BisqError, match="`growth` has no effect"):
        fit(info("recsym", "free", growth=True))


def test_nseries(shared):
    folder = shared / "data" / "nseries"
    files = {"data": f"{folder}/*.mul", "covariance": f"{folder}/*.cov", "covariance_scale": 0.013}
    found = fit(**files, **CUTS, z_eff=0.56).summaries[""].constraints["f_sigma8"]
    assert found.median == pytest.approx(0.470, rel=0.04)


@pytest.mark.parametrize(
    ("data", "covariance", "z_eff", "value", "error"),
    [
        ("boss_dr12_prerecon/*038*.xis", "boss_dr12_prerecon/*038*cov", 0.38, 0.45, 0.07),
        ("boss_dr12_prerecon/*051*.xis", "boss_dr12_prerecon/*051*cov", 0.51, 0.51, 0.07),
        ("boss_dr12_prerecon/*061*.xis", "boss_dr12_prerecon/*061*cov", 0.61, 0.51, 0.07),
        ("eboss_dr16_lrg/Corr*", "eboss_dr16_lrg/ez*", 0.698, 0.495, 0.062),
    ],
)
def test_public_data_against_an_independent_calculation(
    data, covariance, z_eff, value, error, shared
):
    files = {"data": f"{shared}/data/{data}", "covariance": f"{shared}/data/{covariance}"}
    found = fit(**files, **CUTS, z_eff=z_eff).summaries[""].constraints["f_sigma8"]
    assert found.median == pytest.approx(value, abs=0.5 * error)
    assert found.width == pytest.approx(error, rel=0.15)
