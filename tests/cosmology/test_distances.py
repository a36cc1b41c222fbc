"""DistanceLikelihood, against `bao.generic`, DESI's own results and mocks."""

from functools import partial

import numpy as np
import pytest
import universes
import yaml
from cobaya import get_model, run
from runs import SAMPLER, bisq
from scipy.integrate import cumulative_trapezoid
from universes import DISTANCES, KNOWN, TRUTH, with_code

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.cosmology.distances import DistanceRows
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.report import write_report

POINTS = [[0.28, 0.72], [0.31, 0.69]]
DESI = {
    "measurements_file": "desi_gaussian_bao_ALL_GCcomb_mean.txt",
    "cov_file": "desi_gaussian_bao_ALL_GCcomb_cov.txt",
}
ROWS = """\
0.2 5.6 0.2 DV_over_rs
0.3 0.122 0.003 rs_over_DV
0.4 10.5 0.2 bao_DM_over_rs
0.5 8.7 0.1 DA_over_rs
0.6 21.0 0.5 DH_over_rs
0.7 14800 300 Hz_rs
0.8 1.0 0.04 F_AP
0.9 0.44 0.03 f_sigma8
"""


def both_chi2(options, packages):
    """Ours and Cobaya's, at POINTS."""
    generic = dict.fromkeys(["measurements_file", "cov_file", "invcov_file"]) | options
    name = "bao.generic"
    if "data" in options:  # only Cobaya's own data sets take it
        name, generic = "bao.sixdf_2011_bao", {"rs_rescale": None} | options
    whole = {"likelihood": {DISTANCES: options, name: generic}, "packages_path": packages}
    model = get_model(with_code("camb", whole | {"debug": 40}))
    return -2 * np.array([model.loglikes(point, return_derived=False) for point in POINTS]).T


@pytest.fixture
def files(tmp_path):
    (tmp_path / "rows.txt").write_text(ROWS)
    errors = np.loadtxt(tmp_path / "rows.txt", usecols=2)
    covariance = np.outer(errors, errors) * (0.3 + 0.7 * np.eye(8))
    np.savetxt(tmp_path / "cov.txt", covariance)
    np.savetxt(tmp_path / "inverse.txt", np.linalg.inv(covariance))
    axes = np.linspace(14, 21, 30), np.linspace(16, 23, 25), np.linspace(0.2, 0.7, 12)
    for count in (1, 2, 3):
        nodes = np.stack(np.meshgrid(*axes[:count], indexing="ij"), -1).reshape(-1, count)
        likelihood = 1 / (1 + np.sum((nodes / [17, 20, 0.45][:count] - 1) ** 2, axis=1) / 0.01) ** 3
        np.savetxt(tmp_path / f"grid{count}.txt", np.c_[nodes, likelihood])
    np.savetxt(tmp_path / "swapped.txt", np.c_[np.geomspace(0.01, 1, 30), axes[0]])
    np.savetxt(tmp_path / "chi2.txt", np.linspace(-4, 3, 50) ** 2)
    return tmp_path


GRID = {"redshift": 0.7, "observable_1": "DM_over_rs"}


@pytest.mark.parametrize(
    "options",
    [
        {"measurements_file": "rows.txt"},
        {"measurements_file": "rows.txt", "cov_file": "cov.txt", "rs_fid": 1.02},
        {"measurements_file": "rows.txt", "invcov_file": "inverse.txt"},
        {"data": [0.106, 0.336, 0.015, "rs_over_DV"], "rs_rescale": 1.027},
        {
            "data": [0.15, 4.4, 0.2, "DV_over_rs"],
            "prob_dist": "chi2.txt",
            "prob_dist_bounds": [3.5, 5],
        },
        GRID | {"grid_file": "grid1.txt"},
        GRID | {"grid_file": "grid2.txt", "observable_2": "DH_over_rs"},
        GRID | {"grid_file": "grid3.txt", "observable_2": "DH_over_rs", "observable_3": "f_sigma8"},
    ],
)
def test_every_kind_of_file_gives_cobayas_chi2(options, files, with_bao_generic):
    ours, theirs = both_chi2(options | {"path": str(files)}, with_bao_generic(files))
    assert np.isfinite(ours).all()
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        DESI,
        {
            "grid_file": "sdss_DR16_ELG_BAO_DVtable.txt",
            "redshift": 0.845,
            "observable_1": "DV_over_rs",
        },
    ],
)
def test_published_files_give_cobayas_chi2(options, shared, tmp_path, with_bao_generic):
    folder = {"path": str(shared / "data" / "distances")}
    np.testing.assert_allclose(*both_chi2(options | folder, with_bao_generic(tmp_path)), rtol=1e-7)


@pytest.mark.quick
def test_desi_dr2(shared, in_tmp):
    """DESI 2025 (arXiv:2503.14738), through Cobaya, a stored chain and its report."""
    likelihood = {DISTANCES: DESI | {"path": str(shared / "data" / "distances")}}
    run({"likelihood": likelihood, "sampler": {SAMPLER: None}, "output": "desi"}, no_mpi=True)
    chain = Chain("desi")
    assert chain.problems == []
    for name, value, error in (("Omega_m", 0.2975, 0.0086), ("h_rdrag", 101.54, 0.73)):
        found = chain.cosmology.constraints[name]
        assert found.mean == pytest.approx(value, abs=0.1 * error)
        assert found.std == pytest.approx(error, rel=0.05)
    assert "h_rdrag" in write_report(chain)
    assert (in_tmp / "desi.report.distances.pdf").is_file()
    model, row = get_model({"likelihood": likelihood}), chain.rows.iloc[3]
    assert model.logpost(dict(row[model.prior.params])) == pytest.approx(
        -row["minuslogpost"], abs=1e-4
    )


@pytest.fixture(scope="module")
def fits():
    return [
        fit(
            data=universes.mock("recsym", z).measurement,
            reconstruction="recsym",
            fiducial="boss",
            z_eff=z,
            name=name,
        )
        for name, z in (("near", 0.6), ("far", 1.2))
    ]


@pytest.mark.parametrize("ruler", ["sound_horizon", "linear_point"])
def test_both_rulers_return_the_true_cosmology(ruler, fits, tmp_path):
    exported = export(fits, tmp_path / "out", ruler=ruler)
    assert ("DM_over_rlp" in exported.paths[0].read_text()) == (ruler == "linear_point")
    whole = {"likelihood": exported.likelihood, "debug": 40}
    result = fit(whole, params=KNOWN)
    for name in ("Omega_m", "h"):
        found = result.cosmology.constraints[name]
        assert found.median == pytest.approx(TRUTH[name], abs=0.4 * found.width)
    for code in ("camb", "classy"):
        model = get_model(with_code(code, whole))
        assert -2 * model.loglike([TRUTH["Omega_m"], TRUTH["h"]], return_derived=False) < 0.5
        assert -2 * model.loglike([TRUTH["Omega_m"], 1.03 * TRUTH["h"]], return_derived=False) > 9


def in_alphas(exported):
    """The covariance of ln α_iso and ln α_AP of each sample in turn."""
    means, covariance = np.loadtxt(exported.paths[0], usecols=1), np.loadtxt(exported.paths[1])
    transform = np.kron(np.eye(2), [[2 / 3, 1 / 3], [-1, 1]]) / means
    return transform @ covariance @ transform.T


def test_systematic_errors_and_correlations(fits, tmp_path):
    apart = partial(export, fits, tmp_path / "out", shared_shape=False)
    plain = in_alphas(apart())
    extra = np.diag([0.003**2, 0.002**2])
    for option, links in (("systematic", np.eye(2)), ("common_systematic", np.ones((2, 2)))):
        found = in_alphas(apart(**{option: [0.003, 0.002]}))
        np.testing.assert_allclose(found - plain, np.kron(links, extra), atol=1e-10)
    for given in (0.4, {("far", "near"): 0.4}):
        found = in_alphas(apart(correlation=given))
        correlation = found / np.sqrt(np.outer(found.diagonal(), found.diagonal()))
        np.testing.assert_allclose(correlation[:2, 2:].diagonal(), 0.4, atol=0.005)
        np.testing.assert_allclose(found[:2, :2], plain[:2, :2], rtol=1e-6)
    for options, message in (
        ({"systematic": [0.25]}, "give 0.0025"),
        ({"correlation": 1.0}, "between −1 and 1"),
        ({"correlation": {("near", "nowhere"): 0.1}}, "names nowhere"),
    ):
        with pytest.raises(BisqError, match=message):
            export(fits, tmp_path / "out", **options)


def test_a_weak_detection_exports_as_a_grid_beside_the_others(fits, in_tmp):
    data = make_mock(Survey(volume=0.25, ells=[0], seed=3, reconstruction="recsym")).measurement
    settings = {"reconstruction": "recsym", "fiducial": "boss", "z_eff": 0.85}
    weak = fit(data=data, **settings, n_effective=30_000)
    assert not weak.summaries[""].detected
    weak.save("weak")
    fits[0].save("near")
    pasted = yaml.safe_load(bisq("export near weak"))

    # Under a flat prior of r_d, the posterior of 1 / (D_V / r_d) is the likelihood.
    ratio, likelihood = np.loadtxt("near+weak.bao.grid1.txt")[::-1].T
    shares = cumulative_trapezoid(likelihood, 1 / ratio, initial=0)
    rows = weak.rows
    expected = [np.average(rows["DV_over_rd"] > own, weights=rows["weight"]) for own in ratio]
    np.testing.assert_allclose(shares / shares[-1], expected, atol=0.015)

    model = get_model(pasted | {"params": KNOWN})
    found = model.loglikes({"Omega_m": TRUTH["Omega_m"], "h": TRUTH["h"]}, return_derived=False)
    true_ratio = universes.distances(0.85, **TRUTH)[2] / universes.r_drag(**TRUTH)
    assert found[1] == pytest.approx(np.log(np.interp(-true_ratio, -ratio, likelihood)), abs=0.02)
    assert fit(pasted, params=KNOWN).convergence.converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give one of"),
        ({"data": [0.5, 13.0, "DM_over_rs"]}, "have no errors"),
        ({"data": [0.5, 13.0, 0.1, "DX_over_rs"]}, "is none of"),
        ({"data": [13.0, 0.5, 0.1, "DM_over_rs"]}, "the redshift is 13"),
        ({"data": ["DM_over_rs"]}, "must be \\[z, value"),
        ({"data": [0.5, 13.0, "DM_over_rs"], "cov_file": "cov.txt"}, "is 8 × 8, for 1 values"),
        ({"measurements_file": "rows.txt", "cov_file": "inverse.txt"}, "errors of over 100%"),
        ({"measurements_file": "cov.txt"}, "must have the columns"),
        ({"measurements_file": "absent.txt"}, "no such file"),
        ({"measurement_file": "rows.txt"}, "give one of|Did you mean"),
        ({"grid_file": "grid1.txt"}, "go together"),
        (GRID | {"grid_file": "grid2.txt"}, "has 3 columns"),
        (GRID | {"grid_file": "swapped.txt"}, "and the likelihood last"),
    ],
)
def test_bad_input(options, message, files):
    with pytest.raises(BisqError, match=message):
        fit({"likelihood": {DISTANCES: options | {"path": files}}})


def test_a_spreadsheets_columns_go_by_their_names(tmp_path):
    text = "My survey\r\nquantity;error;value;z;note\r\n"
    text += "DM_over_rd;0,2;13,5;0,51;LRG\r\nDH_over_rd;0,4;21,9;0,51;LRG\r\n"
    (tmp_path / "rows.csv").write_text(text, encoding="utf-8-sig", newline="")
    rows = DistanceRows.read(tmp_path / "rows.csv")
    assert rows.quantities == [(0.51, "DM_over_rs"), (0.51, "DH_over_rs")]
    assert [rows.values.tolist(), rows.errors.tolist()] == [[13.5, 21.9], [0.2, 0.4]]


def test_distances_that_no_cosmology_fits_are_a_problem():
    rows = [[0.5, 13.0, 0.05, "DM_over_rs"], [0.55, 16.0, 0.05, "DM_over_rs"]]
    result = fit({"likelihood": {DISTANCES: {"data": rows}}})
    assert any("BAD FIT" in problem for problem in result.problems)
    assert not result.cosmology.constraints
