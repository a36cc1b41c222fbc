"""`spectrum: emulator`, against CAMB and against mocks of a known cosmology."""

import pickle

import numpy as np
import pytest
import universes
from cobaya import get_model, run
from cobaya.log import LoggedError
from runs import LIKELIHOOD, SAMPLER, THEORY, sample
from universes import KNOWN, TRUTH, info

from cobaya_bisq import Basis, BisqError, Chain, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.cosmology.emulator import Emulation
from cobaya_bisq.physics.spectrum import true_scales
from cobaya_bisq.report import write_report

PLAIN = {"w0": -1.0, "wa": 0.0, "Omega_k": 0.0, "m_nu": 0.0, "N_eff": 3.044}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"Omega_m": 0.42, "h": 0.6, "Omega_k": -0.1, "N_eff": 3.7},
        {"Omega_k": 0.1, "m_nu": 0.3, "n_s": 0.88, "w0": -0.7, "wa": -0.8},
        {"w0": -0.8, "wa": 0.4},  # dark energy has a share at the drag epoch
    ],
)
def test_a_universe_against_camb(change):
    cosmology, basis = TRUTH | change, Basis.load("default")
    universe, exact = Emulation(basis)(PLAIN | cosmology), universes.spectrum(**cosmology)
    assert universe.r_drag == pytest.approx(universes.r_drag(**cosmology), rel=3e-4)
    for z in (0.1, 2.4):
        assert universe.distances(z) == pytest.approx(universes.distances(z, **cosmology), rel=1e-4)
    linear_point = true_scales(exact).linear_point / universes.UNIT
    assert universe.linear_point(0) == pytest.approx(linear_point, rel=1e-3)
    r = np.linspace(40, 160, 61)
    truth = r**2 * exact.xi(r * exact.r_drag / basis.reference.r_drag)
    emulated = r**2 * (universe.weights(0, basis)[: basis.size] @ basis(r))
    error = emulated * (truth @ emulated) / (emulated @ emulated) - truth
    assert np.abs(error).max() < 0.01 * truth.max()


def test_the_neutrinos_have_their_usual_mass():
    known = {name: KNOWN[name] for name in ("omega_b", "n_s")}
    row = fit(info("recsym"), params=known, n_effective=100).rows.iloc[0]
    expected = universes.r_drag(**known, Omega_m=row["Omega_m"], h=row["h"], m_nu=0.06)
    assert row["rdrag"] == pytest.approx(expected, rel=3e-4)


@pytest.mark.parametrize(("reconstruction", "is_set"), [("none", True), ("recsym", False)])
def test_a_mock_returns_its_cosmology(reconstruction, is_set):
    result = fit(info(reconstruction), params=KNOWN)
    assert result.problems == []
    for name in ("Omega_m", "h"):
        found = result.cosmology.constraints[name]
        assert found.median == pytest.approx(TRUTH[name], abs=0.3 * found.width)
    assert ("and the shape." in str(result)) == is_set
    assert ("feature_amplitude" in result.rows) != is_set
    row = result.rows.iloc[0]
    cosmology = KNOWN | {"Omega_m": row["Omega_m"], "h": row["h"]}
    ratio = universes.distances(0.6, **cosmology)[0] / universes.r_drag(**cosmology)
    assert row["DM_over_rd"] == pytest.approx(ratio, rel=3e-4)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_nseries(shared):
    folder = shared / "data" / "nseries"
    files = {"data": f"{folder}/*.mul", "covariance": f"{folder}/*.cov", "covariance_scale": 0.013}
    settings = {"ells": [0, 2], "s_range": [50, 150], "reconstruction": "none", "z_eff": 0.56}
    settings["fiducial"] = {"Omega_m": 0.286, "h": 0.7, "r_drag": 147.15}
    known = {"omega_b": 0.02303, "n_s": 0.96, "m_nu": 0}
    found = fit(**files, **settings, spectrum="emulator", params=known).cosmology.constraints
    assert found["Omega_m"].median == pytest.approx(0.286, abs=0.006)
    assert found["h"].median == pytest.approx(0.7, abs=0.006)


@pytest.mark.parametrize(
    ("theory", "likelihood", "cause"),
    [
        ({"reconstruction": "recsym"}, {}, "reconstruction changes"),
        ({}, {"broadband": [0, -1, -2]}, "`broadband` is none of"),
        ({}, {"s_range": [40, 150]}, "starts below 50"),
        ({"fingers_of_god": True}, {}, "DESI's model"),
    ],
)
def test_the_shape_is_used_only_where_it_is_unbiased(theory, likelihood, cause):
    whole = info("none")
    whole["theory"][THEORY] |= theory
    whole["likelihood"][LIKELIHOOD] = {"dataset": "demo", "s_range": [50, 150]} | likelihood
    assert "feature_amplitude" in get_model(whole).prior.params
    assert "the wiggles, but not the broadband" in str(fit(whole, full_shape=True, n_effective=100))
    if "broadband" not in likelihood:
        with pytest.raises(BisqError, match=cause):
            fit(whole, full_shape=True, broadband=[0])
    if not theory:
        with pytest.raises(BisqError, match=cause):
            fit(whole, spectrum="free", growth=True)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"Omega_m": {"prior": [0.01, 0.99]}}, "Omega_m h² values from"),
        ({"h": {"prior": [0.6, 1.2]}}, "trained on 0.0375 to 0.486"),
        ({"n_s": {"prior": {"dist": "norm", "loc": 1, "scale": 0.1}}}, "give n_s"),
        ({"N_eff": 6}, "give N_eff"),
        ({"m_nu": {"prior": [0, 1]}}, "give m_nu"),
        ({"r_d": 100}, "follows from the cosmology"),
        ({"rdrag": 147}, "rdrag is derived"),
        ({"h": {"latex": "h"}}, "without a `prior`"),
        ({"H0": {"prior": [60, 80]}}, "neither uses nor gives"),
    ],
)
def test_priors_that_it_cannot_serve_are_refused(params, message):
    with pytest.raises(BisqError, match=message):
        fit(info("recsym"), params=params)
    with pytest.raises(LoggedError):
        get_model(info("recsym") | {"params": params})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fiducial": None}, "needs each sample's"),
        ({"basis": "lcdm"}, "holds an emulator"),
        ({"spectrum": "emulater"}, "is not a file"),
        ({"spectrum": "boltzmann"}, "Run this input with Cobaya"),
        ({"spectrum": "free", "full_shape": True}, "has no effect"),
        ({"weight_prior": "flat"}, "flat weights go with neither"),
    ],
)
def test_options_that_it_cannot_serve_are_refused(change, message):
    with pytest.raises(BisqError, match=message):
        fit(info("recsym"), **change)


def test_a_boltzmann_code_beside_it_is_refused():
    whole = universes.with_code("camb", info("recsym")) | {"params": {"H0": 70, "omch2": 0.12}}
    whole["likelihood"]["other"] = {
        "external": lambda _self: 0.0,
        "requires": {"Hubble": {"z": [0.5]}},
    }
    with pytest.raises(LoggedError, match="a cosmology of their own"):
        get_model(whole)


def test_users_may_sample_other_parameters():
    params = KNOWN | {"Omega_m": "lambda omega_m, h: omega_m / h**2"}
    params["omega_m"] = {"prior": [0.1, 0.2]}
    found = fit(info("none"), params=params).cosmology.constraints
    assert found["omega_m"].median == pytest.approx(0.28 * 0.72**2, abs=found["omega_m"].width)


def test_a_prior_that_sets_the_error_withholds_the_cosmology():
    result = fit(info("none"), params=KNOWN | {"h": {"prior": [0.718, 0.722]}})
    (problem,) = result.problems
    assert "cut off at both ends, by the priors of h" in problem
    assert not result.cosmology.constraints
    assert "Omega_m" not in str(result)


def test_a_prior_that_cuts_one_side_gives_a_limit():
    """The cut lies at the peak, so the limits are those of half a Gaussian."""
    whole = fit(info("none"), params=KNOWN).cosmology.constraints["h"]
    result = fit(info("none"), params=KNOWN | {"h": {"prior": [whole.median, 0.8]}})
    limit = result.cosmology.limits["h"]
    assert (result.problems, [*result.cosmology.limits], limit.is_upper) == ([], ["h"], True)
    assert (limit.at_68 - whole.median) / whole.width == pytest.approx(0.99, abs=0.1)
    assert (limit.at_95 - whole.median) / whole.width == pytest.approx(1.96, abs=0.2)
    assert f"given h > {whole.median:g}" in str(result)
    assert f"< {limit.at_95:.4f} (95%)" in str(result)


@pytest.fixture(scope="module")
def two_theories(tmp_path_factory):
    """A bin before reconstruction and one after it, each with a theory of its own."""
    folder = tmp_path_factory.mktemp("two")
    whole = {"theory": {}, "likelihood": {}, "params": dict(KNOWN), "debug": 40}
    for prefix, reconstruction, z in (("a", "none", 0.6), ("b", "recsym", 1.2)):
        data, covariance = universes.mock(reconstruction, z).save(folder / prefix)
        own = {"class": THEORY, "prefix": prefix, "z_eff": z}
        whole["theory"][prefix] = info(reconstruction)["theory"][THEORY] | own
        files = {"data": str(data), "covariance": str(covariance)}
        whole["likelihood"][f"{prefix}_xi"] = {"class": LIKELIHOOD, "prefix": prefix} | files
    return whole


@pytest.fixture(scope="module")
def direct(two_theories):
    return fit(two_theories)


def test_every_interface_gives_one_cosmology(two_theories, direct, in_tmp):
    direct.save("saved")
    run(two_theories | {"sampler": {SAMPLER: None}, "output": "cobaya"}, no_mpi=True)
    expected = direct.cosmology.constraints
    for name in ("Omega_m", "h"):
        assert expected[name].median == pytest.approx(TRUTH[name], abs=0.3 * expected[name].width)
    for chain in map(Chain, ("saved", "cobaya")):
        for name, own in expected.items():
            assert chain.cosmology.constraints[name].mean == pytest.approx(own.mean, rel=1e-6)

    model, row = get_model(two_theories), direct.rows.iloc[7]
    found = model.logposterior({name: row[name] for name in model.prior.params}, as_dict=True)
    assert found["logpost"] == pytest.approx(-row["minuslogpost"], abs=1e-6)
    for name in ("a_r_d", "b_alpha_ap", "a_w_3", "a_r_lp", "rdrag", "h_rdrag"):
        assert found["derived"][name] == pytest.approx(row[name], rel=1e-8)

    assert "h_rdrag" in write_report(Chain("saved"))
    assert all((in_tmp / f"saved.report.{n}.pdf").is_file() for n in ("cosmology", "distances"))
    assert r"\Omega_\mathrm{m}" in (in_tmp / "saved.report.tex").read_text()
    with pytest.raises(BisqError, match="are no measurement"):
        export([direct], in_tmp / "out")


def test_a_markov_chain_runs_resumes_and_opens(two_theories, in_tmp):
    sample(two_theories, output="chain", max_samples=150)
    sample(two_theories | {"resume": True}, output="chain", max_samples=300)
    found = Chain("chain", allow=["unconverged"]).cosmology.constraints["h"]
    assert found.mean == pytest.approx(TRUTH["h"], abs=0.015)


def test_post_adds_distances_as_a_joint_fit_would(two_theories, direct, in_tmp):
    truth = universes.distances(2.0, **TRUTH)[2] / universes.r_drag(**TRUTH)
    block = {"spectrum": "emulator", "data": [2.0, 1.004 * float(truth), 0.1, "DV_over_rs"]}
    added = {"likelihood": {universes.DISTANCES: block}}
    direct.save("chain")
    run({"output": "chain", "post": {"suffix": "more", "add": added}, "debug": 40}, no_mpi=True)
    joint = fit(two_theories | {"likelihood": two_theories["likelihood"] | added["likelihood"]})
    posted = Chain("chain.post.more", allow=["unconverged"]).cosmology.constraints
    for name, own in joint.cosmology.constraints.items():
        assert posted[name].mean == pytest.approx(own.mean, abs=0.1 * own.std)
