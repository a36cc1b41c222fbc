"""P(k), joint fits, shared geometry and DESI's baseline, through Cobaya."""

import re
from dataclasses import replace

import numpy as np
import pytest
from cobaya import get_model, run
from cobaya.log import LoggedError
from runs import LIKELIHOOD, POINT, RECISO, SAMPLER, THEORY, log_like, make_model, percentiles
from scipy.linalg import block_diag

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.measurement import Points
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.report import write_report

PK, JOINT = "cobaya_bisq.PkLikelihood", "cobaya_bisq.JointLikelihood"
DISTANCES = {"fiducial": "boss", "z_eff": 0.6}


def measured(**settings):
    return make_mock(Survey(s_range=(50, 150), k_range=(0.02, 0.3), **settings)).measurement


def arrays(m):
    return m.s, *np.split(m.values, len(m.ells))


def build(theory, likelihood, **blocks):
    return get_model({"theory": {THEORY: theory}, "likelihood": likelihood, "debug": 40, **blocks})


def test_xi_with_power_against_dense_algebra():
    """The provider's multipoles for each mode, with weights and broadband integrated out."""
    xi, pk = measured(), measured(observable="pk", seed=1)
    first, second = (np.linalg.cholesky(m.covariance) for m in (xi, pk))
    covariance = block_diag(xi.covariance, pk.covariance)
    covariance[:40, 40:] = 0.5 * first @ np.eye(40, 56) @ second.T
    covariance[40:, :40] = covariance[:40, 40:].T
    data = {"data": {"xi": arrays(xi), "pk": arrays(pk)}, "covariance": covariance, "window": "box"}
    theory, broadband = RECISO | {"features": False}, {"xi": [0, -2], "pk": [0, 1, 2]}
    joint = build(theory, {JOINT: data | {"broadband": broadband}})

    own = build(theory | {"weights": "sampled"}, {"one": None})
    own.add_requirements({"xi_multipoles": None, "pk_multipoles": None})
    modes = [name for name in own.prior.params if re.fullmatch(r"mode_\d+", name)]
    terms = block_diag(*[xi.s ** np.c_[[0, -2.0]]] * 2, *[pk.k ** np.c_[0:3]] * 2)
    inverse = np.linalg.inv(covariance)

    def expected(point):
        rows = []
        for state in np.r_[np.zeros((1, len(modes))), np.eye(len(modes))]:
            own.logposterior(point | dict(zip(modes, state, strict=True)))
            both = (
                own.provider.get_xi_multipoles([0, 2], xi.edges),
                own.provider.get_pk_multipoles([0, 2], pk.edges),
            )
            rows.append(np.concatenate(both, axis=None))
        linear, residual = np.r_[rows[1:] - rows[0], terms], np.r_[xi.values, pk.values] - rows[0]
        normal = linear @ inverse @ linear.T + np.diag(np.arange(len(linear)) < len(modes))
        pull = linear @ inverse @ residual
        chi2 = residual @ inverse @ residual - pull @ np.linalg.solve(normal, pull)
        return -0.5 * (chi2 + np.linalg.slogdet(normal)[1])

    one = {name: value for name, value in POINT.items() if "feature" not in name}
    other = one | {"r_d": 100.0, "beta": 0.3, "amplitude": 2.4}
    difference = log_like(joint, one) - log_like(joint, other)
    assert abs(difference) > 1
    assert difference == pytest.approx(expected(one) - expected(other), abs=1e-4)


def test_the_provider_gives_power_to_any_likelihood():
    theory = RECISO | {"weights": "sampled", "weight_prior": 0, "prefix": "a"}
    model, edges = build(theory, {"one": None}), np.linspace(0.01, 0.4, 40)
    model.add_requirements({"a_pk_lin": None, "a_pk_multipoles": {"ells": [0, 4], "edges": edges}})
    spectrum, point = fiducial_spectrum(), {n: v for n, v in POINT.items() if "feature" not in n}
    model.logposterior({f"a_{name}": value for name, value in point.items()})
    np.testing.assert_allclose(model.provider.get_a_pk_lin(edges), spectrum.power_at(edges), 1e-5)
    galaxies = Galaxies(2, 0.4, 3, 5, smoothing=15).dilated(spectrum.r_drag / 97, 1.02)
    bins = np.tile(np.c_[edges[:-1], edges[1:]], (2, 1))
    exact = (
        OBSERVABLES["pk"]
        .exact(spectrum, galaxies, Points.grid("pk", [0, 4], bins[:39]))
        .reshape(2, -1)
    )
    found = model.provider.get_a_pk_multipoles([0, 4], edges)
    assert np.abs((found - exact) / exact[0]).max() < 3e-4


def test_power_runs_and_resumes_under_both_samplers(in_tmp):
    files = make_mock(Survey(observable="pk", volume=10)).save(in_tmp)
    block = {
        "data": str(files[0]),
        "covariance": str(files[1]),
        "k_range": {0: [0.02, 0.3], 2: [0.03, 0.2]},
    }
    info = {"theory": {THEORY: RECISO}, "likelihood": {PK: block}, "debug": 40}
    drawn = run(info | {"sampler": {SAMPLER: None}, "output": "a"}, no_mpi=True)[1].result
    assert len(drawn.configuration.posterior.observations[PK].values) == 28 + 17
    for count, resume in ((300, False), (900, True)):
        sampler = {"mcmc": {"max_samples": count, "seed": 1}}
        run(info | {"sampler": sampler, "output": "b", "resume": resume}, no_mpi=True)
    (median, width), (other, _) = (percentiles(Chain(name).rows, "r_d") for name in "ab")
    assert other == pytest.approx(median, abs=0.5 * width)


@pytest.mark.parametrize(
    ("kind", "option"), [(LIKELIHOOD, "k_range"), (PK, "s_range"), (PK, "dataset")]
)
def test_each_likelihood_has_its_own_options(kind, option):
    with pytest.raises(LoggedError, match=f"`{option}` is not an option"):
        build(RECISO, {kind: {"data": measured(), option: [0.1, 0.2]}})


def test_xi_and_power_of_one_sample_are_not_independent():
    likelihoods = {LIKELIHOOD: {"data": measured()}, PK: {"data": measured(observable="pk")}}
    with pytest.raises(LoggedError, match="JointLikelihood"):
        build(RECISO, likelihoods)


def test_shared_geometry_is_a_shared_shape_with_tied_distances():
    likelihoods = {
        "n": {"class": LIKELIHOOD, "prefix": "north", "data": measured()},
        "s": {"class": PK, "prefix": "south", "data": measured(observable="pk", seed=1)},
    }
    theory = RECISO | {"samples": {"north": None, "south": None}}
    shared = build(theory | {"shared_geometry": True}, likelihoods)
    tied = build(theory | {"shared_shape": True}, likelihoods)
    own = {f"{p}_{name}": value for p in ("north", "south") for name, value in POINT.items()}
    own |= {"south_amplitude": 1.7, "south_sigma_par": 6.0}
    common = ("r_d", "alpha_ap", "feature_amplitude")
    assert {name for name in shared.prior.params if name in POINT} == set(common)
    points = [
        {name: (own | POINT)[name] for name in model.prior.params} for model in (shared, tied)
    ]
    assert log_like(shared, points[0]) == pytest.approx(log_like(tied, points[1]))


@pytest.mark.usefixtures("unrendered")
def test_two_halves_of_the_sky_give_one_detection_and_one_set_of_distances(tmp_path):
    whole, half = measured(noise=False, volume=2), measured(noise=False, volume=1)
    template = RECISO | DISTANCES | {"weight_prior": 0, "params": {}}
    one = fit(data=whole, **template)
    other = replace(half, values=1.0001 * half.values)
    likelihoods = {
        n: {"class": LIKELIHOOD, "prefix": n, "data": m} for n, m in (("N", half), ("S", other))
    }
    theory = (
        RECISO
        | DISTANCES
        | {"weight_prior": 0, "samples": {"N": None, "S": None}, "shared_geometry": True}
    )
    both = fit({"theory": {THEORY: theory}, "likelihood": likelihoods})
    assert both.problems == []
    alone, north = one.summaries[""], both.summaries["N"]
    assert north.detection.significance == pytest.approx(alone.detection.significance, rel=0.02)
    assert north.constraints["DV_over_rd"].width == pytest.approx(
        alone.constraints["DV_over_rd"].width, rel=0.1
    )
    assert str(both).count("BAO detected") == 1
    mean, covariance = export([both], tmp_path / "both").paths
    assert np.loadtxt(mean, usecols=0).tolist() == [0.6, 0.6]
    assert np.loadtxt(covariance).shape == (2, 2)
    both.save(tmp_path / "fit")
    assert "shared" in write_report(Chain(tmp_path / "fit"))


def test_before_and_after_reconstruction_under_one_covariance():
    settings = {"noise": False, "volume": 25, "q": 0.97, "alpha_ap": 1.03}
    pre, post = measured(reconstruction="none", **settings), measured(observable="pk", **settings)
    samples = {
        "pre": {"reconstruction": "none"},
        "post": {"reconstruction": "reciso", "smoothing": 15},
    }
    result = fit(
        data={"pre": arrays(pre), "post": arrays(post)},
        covariance=block_diag(pre.covariance, post.covariance),
        observables="all",
        window="box",
        samples=samples,
        shared_geometry=True,
        n_effective=500,
        **DISTANCES,
    )
    assert result.problems == []
    truth = {"r_d": fiducial_spectrum().r_drag / 0.97, "alpha_ap": 1.03}
    for name, value in (truth | {"pre_sigma_par": 10, "post_sigma_par": 5}).items():
        median, width = percentiles(result.rows, name)
        assert median == pytest.approx(value, abs=0.6 * width), name


def test_groups_of_samples_and_a_monopole_among_them():
    kinds = {"a": {"ells": (0,)}, "b": {"seed": 1}, "c": {"seed": 2}}
    likelihoods = {
        n: {"class": LIKELIHOOD, "prefix": n, "data": measured(**own)} for n, own in kinds.items()
    }
    theory = (
        RECISO
        | DISTANCES
        | {"samples": dict.fromkeys(kinds), "shared_geometry": {"low": ["a", "b"]}}
    )
    model = build(theory, likelihoods)
    geometries = {f"{p}_{name}" for p in (*kinds, "low") for name in ("r_d", "alpha_ap")}
    assert geometries & {*model.prior.params} == {"low_r_d", "low_alpha_ap", "c_r_d", "c_alpha_ap"}
    assert {"low_DM_over_rd", "w_0"} <= set(model.parameterization.derived_params())
    model = build(theory | {"shared_shape": False}, likelihoods)
    assert {"low_w_0", "c_w_0"} <= set(model.parameterization.derived_params())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared_geometry": True}, "needs `samples`"),
        ({"shared_geometry": {"g": ["x"]}, "samples": {"a": None}}, "may list each of a"),
        (
            {"shared_geometry": True, "samples": {"a": {"z_eff": 0.5}, "b": {"z_eff": 1}}},
            "one `z_eff`",
        ),
        ({"desi_tracer": "LYA"}, "'BGS', 'LRG'"),
        ({"desi_tracer": "ELG_LOPnotqso_x_QSO"}, "'BGS', 'LRG'"),
        ({"desi_tracer": "LRG", "weight_prior": "flat"}, "need a weight prior"),
        ({"broadband": "cubic"}, "'spline' or 'desi'"),
        ({"broadband": {"pk": "desi"}}, "no entry for xi"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(BisqError, match=message):
        fit(data=measured(), **RECISO | options)


@pytest.mark.parametrize(
    ("tracer", "reconstruction", "across", "along"),
    [
        ("BGS", "none", 6.5, 10),
        ("BGS", "recsym", 3, 8),
        ("LRG2", "none", 4.5, 9),
        ("LRG3+ELG1", "recsym", 3, 6),
        ("elg", "none", 4.5, 8.5),
        ("BGS_BRIGHT-21.5", "none", 6.5, 10),
        ("BGS_BRIGHT-21.35_GCcomb", "recsym", 3, 8),
        ("ELG_LOPnotqso", "none", 4.5, 8.5),
        ("ELGnotqso", "none", 4.5, 8.5),
        ("LRG+ELG_LOPnotqso_GCcomb_z0.8-1.1", "none", 4.5, 9),
        ("LRGplusELG", "none", 4.5, 9),
        ("QSO", "none", 3.5, 9),
        ("QSO", "recsym", 3, 6),
    ],
)
def test_the_priors_of_desi(tracer, reconstruction, across, along):
    """Those of the collaboration's own pipeline for arXiv:2404.03000."""
    theory = {"desi_tracer": tracer, "reconstruction": reconstruction, "smoothing": None}
    params = make_model(theory | {"weight_prior": 0}).parameterization.sampled_params_info()
    found = {
        n: (own["prior"]["loc"], own["prior"]["scale"]) for n, own in params.items() if "sigma" in n
    }
    assert found == {"sigma_perp": (across, 1), "sigma_par": (along, 2), "sigma_s": (2, 2)}
    assert params.keys() - found.keys() == {"r_d", "alpha_ap", "amplitude", "beta"}


def test_the_desi_broadband_brings_fingers_of_god():
    assert "sigma_s" in make_model(likelihood={"broadband": "desi"}).prior.params
    assert "sigma_s" not in make_model(likelihood={"broadband": "spline"}).prior.params
    assert (
        "sigma_s" not in make_model({"fingers_of_god": False}, {"broadband": "desi"}).prior.params
    )
