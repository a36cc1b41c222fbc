"""From a recipe or a table to a posterior of its own parameters."""

import numpy as np
import pytest
from cobaya import get_model
from runs import LIKELIHOOD, THEORY, bisq
from scipy.integrate import cumulative_trapezoid

from cobaya_bisq import Basis, BisqError, Chain, compare, fit, robustness
from cobaya_bisq.cosmology.emulator import emulation_of
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum
from cobaya_bisq.training import ground_truth, train, validate
from cobaya_bisq.training.cosmology import complete, plain_names

FUNCTIONS = {"r_range": [10, 300], "r_power": 1.5, "nnb": {"width": 200, "steps": 30}}
SCALAR_FIELD = {"scf_parameters": "10, 0, 0, 0"}


def ringing(strength, phase):
    usual, k = fiducial_spectrum(), np.geomspace(1e-4, 20, 6000)
    factor = 1 + strength * np.sin(135 * k + phase) * np.exp(-((2.5 * k) ** 2) / 2)
    return Spectrum(usual.parameters, usual.r_drag, k, usual.power_at(k) * factor)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    theta = np.random.default_rng(0).uniform([0, 0], [0.08, 2 * np.pi], (150, 2))
    theta[0, 0], spectra = 0, [ringing(*row) for row in theta * (np.arange(150) > 0)[:, None]]
    r, path = np.geomspace(1, 320, 2500), tmp_path_factory.mktemp("own") / "bank.npz"
    theta[0, 1] = 0
    arrays = {"xi": [s.xi(r) for s in spectra], "power": [s.power for s in spectra]}
    arrays |= {"r": r, "k": spectra[0].k, "r_drag": [s.r_drag for s in spectra]}
    np.savez(path, theta=theta, names=["strength", "the phase"], **arrays)
    return path


@pytest.fixture(scope="module")
def basis(table):
    train(
        FUNCTIONS | {"size": 4, "nnw": {"steps": 200}, "table": {"path": table}},
        table.with_name("own.npz"),
    )
    return str(table.with_name("own.npz"))


def fitted(basis, strength=0.03, reconstruction="recsym", observable="xi", volume=10, **options):
    survey = Survey(
        volume=volume, noise=False, reconstruction=reconstruction, observable=observable
    )
    cuts = {"s_range": [50, 180]} if observable == "xi" else {"k_range": [0.02, 0.3]}
    data = make_mock(survey, ringing(strength, 2.0)).measurement
    settings = {"spectrum": "emulator", "basis": basis, "reconstruction": reconstruction}
    return fit(data=data, **settings | cuts | options)


@pytest.mark.parametrize("reconstruction", ["none", "recsym"])
@pytest.mark.parametrize("observable", ["xi", "pk"])
def test_an_injected_oscillation_is_recovered(basis, reconstruction, observable):
    result = fitted(basis, 0.03, reconstruction, observable)
    found = result.cosmology.constraints | result.summaries[""].constraints
    for name, truth in {
        "strength": 0.03,
        "the_phase": 2.0,
        "r_d": fiducial_spectrum().r_drag,
    }.items():
        assert found[name].median == pytest.approx(truth, abs=0.3 * found[name].width)
    assert found["strength"].median > 3 * found["strength"].width


def test_no_oscillation_gives_a_limit_that_a_report_and_a_chain_keep(basis, in_tmp):
    result = fitted(basis, 0.0, fiducial="desi", z_eff=0.6)
    assert result.problems == []
    assert 0 < result.cosmology.limits["strength"].at_95 < 0.01
    assert "the_phase" in result.cosmology.mostly_prior
    result.save("own")
    assert "(95%)" in bisq("report own")
    assert "given strength > 0" in (in_tmp / "own.report.tex").read_text().replace(
        r"\textgreater{}", ">"
    )
    assert Chain("own").cosmology.limits["strength"].at_95 == pytest.approx(
        result.cosmology.limits["strength"].at_95
    )
    assert "strength" in str(robustness("own.updated.yaml", n_effective=200))


def test_cobaya_gives_the_same_likelihood(basis):
    result = fitted(basis, n_effective=100)
    theory = {"spectrum": "emulator", "basis": basis, "reconstruction": "recsym"}
    (source,) = result.configuration.sources.values()
    model = get_model(
        {"theory": {THEORY: theory}, "likelihood": {LIKELIHOOD: {"data": source.measurement}}}
    )
    row = result.rows.iloc[0]
    assert -2 * model.loglike(dict(row[model.prior.params]), return_derived=False) == pytest.approx(
        row["chi2"]
    )


def test_a_coarse_network_is_a_problem(table, in_tmp):
    train(
        FUNCTIONS | {"size": 4, "nnw": {"steps": 0, "width": 4}, "table": {"path": table}},
        "coarse.npz",
    )
    result = fitted("coarse.npz", n_effective=100)
    assert any("Its network is at fault" in problem for problem in result.problems)
    assert not result.cosmology.constraints
    assert (
        fitted(
            "coarse.npz", 0.0, volume=0.02, n_effective=100, threshold=-1, allow="prior_edge"
        ).cosmology.problems
        == []
    )


@pytest.mark.parametrize("options", [{"broadband": "desi"}, {"observable": "pk"}])
def test_a_table_needs_no_usual_parameter(basis, options):
    found = (
        fitted(basis, 0.0, spectrum="free", n_effective=300, **options)
        .summaries[""]
        .constraints["r_d"]
    )
    assert found.median == pytest.approx(fiducial_spectrum().r_drag, abs=found.width)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"strength": {"prior": [0, 0.2]}}}, "give strength values from"),
        ({"params": {"Omega_m": 0.3}}, "neither uses nor gives"),
        ({"full_shape": False}, "gives no distances"),
    ],
)
def test_what_the_model_lacks_is_refused(basis, options, message):
    with pytest.raises(BisqError, match=message):
        fitted(basis, **options)


def test_early_dark_energy_has_the_distances_of_class(rough, in_tmp):
    vary = {"Omega_m": [0.29, 0.33], "h": [0.66, 0.7], "class.Omega_scf": [1e-5, 0.03]}
    sizes = {"training": 14, "validation": 2, "basic": 0, "stringent": 0, "prior": "training"}
    plan = {"vary": vary, "settings": SCALAR_FIELD, "precision": rough} | sizes
    train(FUNCTIONS | {"size": 6, "nnw": {"steps": 100}, "cosmologies": plan}, "ede.npz", workers=1)
    point = {"Omega_m": 0.3, "h": 0.69, "Omega_scf": 0.02}
    (true,) = ground_truth.compute_spectra(
        [
            {
                "Omega_m": 0.3,
                "h": 0.69,
                "class.Omega_scf": 0.02,
                "class.scf_parameters": "10, 0, 0, 0",
            }
        ],
        precision=rough,
    )
    universe, (a, d_h) = emulation_of(Basis.load("ede.npz"))(point), true.hubble
    assert universe.r_drag == pytest.approx(true.r_drag / 0.6737, rel=3e-4)
    assert pytest.approx(d_h[13], rel=3e-4) == universe.distances(1 / a[13] - 1).D_H
    d_m = -cumulative_trapezoid((d_h / a**2)[::-1], a[::-1])[-14]
    assert pytest.approx(d_m, rel=1e-3) == universe.distances(1 / a[13] - 1).D_M

    blocks = {"cobaya_bisq.DistanceLikelihood": {"data": [0.5, 12.6, 0.1, "DV_over_rs"]}}
    whole = {"theory": {THEORY: {"spectrum": "emulator", "basis": "ede.npz"}}, "likelihood": blocks}
    result = fit(whole, n_effective=200)
    assert "Omega_scf" in result.cosmology.constraints
    with pytest.raises(BisqError, match="cannot give its theta_star"):
        fit(whole | {"likelihood": blocks | {"cobaya_bisq.CmbPrior": None}})


def test_the_early_fluid_of_class_gets_no_wa():
    fluid = complete({"w0": -0.9, "class.fluid_equation_of_state": "EDE", "class.Omega_EDE": 0.02})
    settings = ground_truth._class_settings(fluid, {})
    assert (settings["w0_fld"], settings["Omega_Lambda"], "wa_fld" in settings) == (-0.9, 0, False)


def test_a_bank_is_judged_as_a_user_would_fit_it(table):
    default, bank = Basis.load("default"), np.load(table)
    truth = np.array([np.interp(default.r, bank["r"], xi) for xi in bank["xi"][:5]]) * default.r**2
    errors = default.fit(default.r, truth / default.r**2) @ default.functions * default.r**2 - truth
    worst = (np.abs(errors).max(axis=1) / np.abs(truth).max(axis=1)).max()
    found = validate(default, bank=table, limit=5).tests["bank"].figures()["worst"]
    assert found == pytest.approx(worst, rel=0.05)


def test_a_usual_parameter_of_a_recipe_is_free_and_judged_as_usual(rough, in_tmp):
    vary = {"Omega_m": [0.26, 0.38], "h": [0.62, 0.74], "Omega_b": [0.042, 0.056]}
    vary |= {"w0": [-1.3, -0.7], "factor.a": [0, 0.05]}
    sizes = {"training": 12, "validation": 2, "basic": 0, "stringent": 0, "prior": "training"}
    plan = {"vary": vary, "factor": "1 + a * sin(135 * k)", "precision": rough} | sizes
    train(FUNCTIONS | {"size": 6, "nnw": {"steps": 50}, "cosmologies": plan}, "w.npz", workers=1)
    emulation = emulation_of(Basis.load("w.npz"))
    assert emulation.params["w0"]["prior"] == {"min": -1.3, "max": -0.7}
    assert emulation.own == ("a",)


def test_a_search_over_the_phase_has_no_significance(basis):
    free, none = fitted(basis, 0.0), fitted(basis, 0.0, params={"strength": 0})
    comparison = compare(free, none)
    assert comparison.delta_chi2 <= 0
    assert (comparison.extra, comparison.significance) == (("strength",), None)


def test_names_that_a_chain_cannot_hold_go_by_their_place():
    names = ["weight", "factor.a", "α", "b-", "b+"]
    assert [*plain_names(names).values()] == ["theta_0", "a", "theta_2", "theta_3", "theta_4"]
