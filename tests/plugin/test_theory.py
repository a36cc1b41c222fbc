"""BasisTheory inside Cobaya: its parameters, what it provides, and what it refuses."""

import re

import numpy as np
import pytest
from cobaya import get_model, run
from cobaya.doc import doc_script
from cobaya.log import LoggedError
from runs import (
    LIKELIHOOD,
    POINT,
    REPOSITORY,
    SAMPLER,
    SMOOTH_POINT,
    THEORY,
    make_info,
    make_model,
    shell,
)
from scipy.integrate import simpson

from cobaya_bisq import Basis, BasisTheory, ImportanceSampler, PkLikelihood, XiLikelihood
from cobaya_bisq.measurement import Points
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.bao import derived_parameters
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.spectrum import fiducial_spectrum

pytestmark = pytest.mark.quick

PAPER = {"model": "paper", "basis": "bao9", "reconstruction": None, "smoothing": None}


def derived(model, point=POINT):
    return model.logposterior(point, as_dict=True, cached=False)["derived"]


def weights_in(values):
    return np.array([values[name] for name in values if re.fullmatch(r"w_\d+", name)])


def test_the_parameters_follow_the_options_and_the_basis():
    model = make_model()
    assert set(model.prior.params) == set(POINT)
    assert len(weights_in(derived(model))) == Basis.load("default").size
    paper = make_model(PAPER, {"ells": [0], "s_range": [65, 120]})
    assert paper.prior.params == ["sigma"]
    assert len(weights_in(derived(paper, [8]))) == 9
    assert set(make_model({"weight_prior": "flat"}).prior.params) == set(SMOOTH_POINT) - {
        "r_d",
        "amplitude",
    }
    assert set(make_model({"weights": "sampled", "weight_prior": 0}).prior.params) == set(
        SMOOTH_POINT
    )


def test_scales_are_those_of_the_weights_in_the_datas_coordinates():
    basis, values = Basis.load("default"), derived(make_model())
    scales = np.array(basis.scales(weights_in(values))) * POINT["r_d"] / basis.reference.r_drag
    names = ("r_lp", "r_peak", "r_dip", "r_infl", "r_zc")
    np.testing.assert_allclose([values[name] for name in names], scales)


def test_a_draw_without_a_feature_is_flagged_and_finite():
    wide = {"basis": "lcdm", "weights": "sampled", "weight_prior": 30}
    model = make_model(wide | {"fiducial": "desi", "z_eff": 1})
    points = model.prior.sample(60, random_state=np.random.default_rng(0))
    rows = [derived(model, point) for point in points]
    assert np.isfinite([list(row.values()) for row in rows]).all()
    flags = [bool(row["has_feature"]) for row in rows]
    assert flags == [Basis.load("lcdm").scales(weights_in(row)).has_feature for row in rows]
    assert 0 < sum(flags) < len(flags)


def test_distances_are_the_true_ones_when_the_geometry_is():
    """A universe with other distances, seen through the BOSS fiducial."""
    d_m, d_h, r_drag = 1600.0, 2100.0, 103.0
    q_perp, q_par = d_m / 1559.35, d_h / 2127.96
    point = POINT | {"r_d": r_drag / (q_perp**2 * q_par) ** (1 / 3), "alpha_ap": q_par / q_perp}
    values = derived(make_model({"fiducial": "boss", "z_eff": 0.61}), point)
    d_v = (0.61 * d_m**2 * d_h) ** (1 / 3)
    expected = {
        "DM_over_rd": d_m / r_drag,
        "DH_over_rd": d_h / r_drag,
        "DV_over_rd": d_v / r_drag,
        "DV_over_rlp": d_v / (values["r_lp"] * r_drag / point["r_d"]),
        "alpha_perp": q_perp * 99.899 / r_drag,
        "alpha_par": q_par * 99.899 / r_drag,
        "alpha_iso": 99.899 / point["r_d"],
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=3e-4)


def test_draws_depend_on_the_point_and_the_seed_alone():
    first = derived(make_model())
    assert derived(make_model()) == first
    reordered = {name: dict(make_model().info()["params"][name]) for name in reversed(POINT)}
    assert derived(make_model(params=reordered)) == first
    assert derived(make_model({"seed": 1}))["r_lp"] != first["r_lp"]


def test_the_provider_serves_any_likelihood():
    theory = {"reconstruction": "recsym", "prefix": "a"}
    model = get_model({"theory": {THEORY: theory}, "likelihood": {"one": None}, "debug": 40})
    edges = np.arange(50.0, 151, 10)
    model.add_requirements(
        {"a_xi_lin": None, "a_xi_smeared": None, "a_xi_multipoles": {"ells": [0], "edges": edges}}
    )
    point = dict.fromkeys(model.prior.params, 0.5) | {f"a_{n}": v for n, v in POINT.items()}
    values = {name[2:]: value for name, value in derived(model, point).items()}
    r, s = np.linspace(20, 220, 2001), np.array([70.0, 100, 120])
    xi = model.provider.get_a_xi_lin(r)
    np.testing.assert_allclose(xi, weights_in(values) @ Basis.load("default")(r))
    kernel = np.exp(-0.5 * ((r - s[:, None]) / 8) ** 2) / (np.sqrt(2 * np.pi) * 8 * s[:, None])
    smeared = model.provider.get_a_xi_smeared(s, 8)
    np.testing.assert_allclose(smeared, simpson(r * xi * kernel, x=r), atol=3e-7)
    assert model.provider.get_a_xi_multipoles([0, 2, 4], edges).shape == (3, 10)
    with pytest.raises(LoggedError, match="covers only"):
        model.provider.get_a_xi_multipoles([0], [250, 290])


def test_the_template_is_the_full_spectrums_model():
    basis = Basis.load("default")
    model = make_model({"weights": "sampled", "weight_prior": 0})
    model.add_requirements({"xi_multipoles": None})
    model.logposterior(SMOOTH_POINT)
    edges = np.c_[50:150:5, 55:155:5].astype(float)
    galaxies = Galaxies(2, 0.4, 3, 5, smoothing=15).dilated(basis.reference.r_drag / 97, 1.02)
    exact = OBSERVABLES["xi"].exact(
        fiducial_spectrum(), galaxies, Points.grid("xi", [0, 2, 4], edges)
    )
    error = (model.provider.get_xi_multipoles([0, 2, 4], edges) - exact.reshape(3, -1)) * edges[
        :, 0
    ] ** 2
    assert np.abs(error).max() < 0.002 * np.abs(exact[:20] * edges[:, 0] ** 2).max()


def test_minimize_reports_the_conditional_mean():
    info = make_info(sampler={"minimize": {"seed": 1, "best_of": 1}})
    sampler = run(info, no_mpi=True)[1]
    best, theory = sampler.products()["minimum"], sampler.model.theory[THEORY]
    point = {name: best[name] for name in POINT}
    coefficients = theory.posterior.terms[0](point, noise=0.0).coefficients
    mean = derived_parameters(theory.bao.tracers.values(), point, coefficients)
    assert {name: best[name] for name in mean} == pytest.approx(mean)
    assert derived(sampler.model, point)["r_lp"] != pytest.approx(mean["r_lp"])


def test_the_fast_priors_are_scipys():
    model = make_model(params={"amplitude": {"prior": {"dist": "truncnorm", "a": 1, "b": 3}}})
    for point in model.prior.sample(20, random_state=np.random.default_rng(0)):
        exact = sum(pdf.logpdf(x) for pdf, x in zip(model.prior.pdf, point, strict=True))
        assert model.logprior(point) == pytest.approx(exact)


def test_any_parameter_can_be_overridden():
    params = {
        "r_d": {"prior": [104, 108]},
        "beta": 0.3,
        "sigma_perp": {"prior": [0, 6], "ref": 2.5},
        "sigma_par": "lambda sigma_perp, beta: sigma_perp * (1 + 2 * beta)",
    }
    model = make_model(params=params)
    start = dict(zip(model.prior.params, model.prior.reference(max_tries=100), strict=True))
    assert 104 < start["r_d"] < 108
    assert start["sigma_perp"] == 2.5
    whole = start | {"beta": 0.3, "sigma_par": 4.0}
    assert model.loglike(start)[0] == pytest.approx(make_model().loglike(whole)[0], abs=0.01)


@pytest.mark.parametrize("highest", [12, 200])
def test_chains_start_at_the_feature_wherever_it_lies(highest):
    for q in (0.92, 0.97, 1.02, 1.08):
        mock = make_mock(Survey(q=q, volume=100, s_range=(50, 150), noise=False))
        params = {"amplitude": {"prior": [0, highest]}}
        model = make_model(likelihood={"data": mock.measurement}, params=params)
        start = model.prior.reference(random_state=np.random.default_rng(0))
        assert start[model.prior.params.index("r_d")] == pytest.approx(mock.truth["r_d"], abs=1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"theory": {"reconstruction": None, "smoothing": None}},
            "need the theory's `reconstruction`",
        ),
        ({"theory": {"reconstruction": "iso"}}, "'none', 'recsym' or 'reciso'"),
        ({"theory": {"smoothing": None}}, "needs `smoothing`"),
        ({"theory": {"weights": "marginalized"}}, "'sampled' or 'marginalised'"),
        ({"theory": {"weight_prior": -1}}, "greater than or equal to 0.*'flat'"),
        ({"theory": {"wieght_prior": 1}}, "Did you mean `weight_prior`.*basis"),
        ({"theory": {"basis": "bao7"}}, "bao6, bao9"),
        ({"theory": {"basis": "bao9"}}, r"\[30, 150\] covers only.*Narrow `s_range`"),
        ({"theory": {"fiducial": "boss"}}, "need `z_eff`"),
        ({"theory": {"fiducial": "planck", "z_eff": 1}}, "give boss, desi"),
        (
            {"theory": {"fiducial": {"Omega_m": 0.3, "h": 0.7, "r_drag": 99.9}, "z_eff": 1}},
            "in Mpc, not in Mpc/h",
        ),
        ({"theory": {"model": "isotropic"}}, r"Set `ells: \[0\]`"),
        (
            {
                "likelihood": {"s_range": [30, 150]},
                "theory": {"reconstruction": "none", "smoothing": None},
            },
            "covers only",
        ),
        ({"likelihood": {"s_range": [300, 400]}}, "s_range"),
        ({"likelihood": {"s_range": [90, 100]}}, "leaves nothing to fit"),
        ({"likelihood": {"n_mocks": 42}}, "42 mocks are too few for 40 data points"),
        ({"likelihood": {"dataset": None}}, "either `data`"),
        ({"likelihood": {"srange": [1, 2]}}, "Did you mean `s_range`"),
        ({"params": {"r_d": {"prior": [40, 110]}}}, "covers only"),
        ({"params": {"alpha_ap": {"prior": [-1, 2]}}}, "must be positive"),
        ({"params": {"beta": {"ref": 0.3}}}, "beta without a `prior`"),
        ({"params": {"beta": {"latex": "b"}}}, "beta without a `prior`"),
        ({"params": {"w_0": 1.0}}, "w_0 is derived"),
    ],
)
def test_bad_input_is_named_before_sampling(changes, cause):
    with pytest.raises(LoggedError, match=cause):
        make_model(**changes)


def test_only_our_likelihood_can_use_marginalised_weights():
    with pytest.raises(LoggedError, match="Set `weights: sampled`"):
        make_model().add_requirements({"xi_lin": None})


def test_the_far_tail_of_an_unbounded_prior_has_no_likelihood():
    model = make_model(params={"alpha_ap": {"prior": {"dist": "norm", "loc": 1, "scale": 0.1}}})
    assert np.isfinite(model.logpost(POINT | {"alpha_ap": 1.5}))
    assert model.logpost(POINT | {"alpha_ap": -0.2}) == -np.inf


def test_a_fault_stops_the_run_and_is_not_zero_likelihood():
    model = make_model()
    with pytest.raises(ValueError, match="not finite"):
        model.loglike(POINT | {"amplitude": np.nan})


OF_ANGLES = ("theta_range", "theta_edges", "theta_units", "n_z", "z_bins", "separate_bins")


@pytest.mark.parametrize(
    ("name", "kind", "lacking"),
    [
        (THEORY, BasisTheory, ()),
        (
            LIKELIHOOD,
            XiLikelihood,
            ("observables", "k_range", "k_edges", "covariance_k_range", "shot_noise", *OF_ANGLES),
        ),
        (
            "cobaya_bisq.PkLikelihood",
            PkLikelihood,
            ("observables", "s_range", "s_edges", "covariance_s_range", "dataset", *OF_ANGLES),
        ),
        (SAMPLER, ImportanceSampler, ()),
    ],
)
def test_cobaya_doc(name, kind, lacking, capsys):
    doc_script([name])
    printed = " ".join(capsys.readouterr().out.replace("#", "").split())
    for options in kind._kind.options:
        for option, field in options.model_fields.items():
            assert (f"{field.description} {option}:" in printed) != (option in lacking)


def test_each_citation_is_printed_once(tmp_path):
    printed = shell(f"cobaya-bib {REPOSITORY}/yaml_examples/demo.yaml", tmp_path)
    assert printed.count("10.1088/1475-7516/2025/06/009") == printed.count("1104.2933") == 1
