"""Public measurements, against published values and an independent calculation of this model."""

import pytest
from other_observables import boss_wedges, des_y6, ezmock, four_surveys
from runs import make_fit, make_model, moments, posterior_of

from cobaya_bisq import fit
from cobaya_bisq.checks.detection import Detector

CUTS = {"ells": [0, 2], "s_range": [50, 150]}

# The linear point of the independent calculation; α_iso, α∥ and α⊥ of BAOfit (Ross et al. 2017).
BOSS = {
    "z038": (0.38, (93.9, 1.0), (0.999, 0.010), (1.026, 0.026), (0.986, 0.013)),
    "z051": (0.51, (94.5, 0.83), (0.992, 0.009), (0.987, 0.021), (0.994, 0.012)),
    "z061": (0.61, (95.5, 0.87), (0.981, 0.009), (0.962, 0.021), (0.990, 0.014)),
}


@pytest.mark.parametrize("name", BOSS)
def test_boss(packages, name):
    z_eff, linear_point, *alphas = BOSS[name]
    theory = {"fiducial": "boss", "z_eff": z_eff}
    full, reduced = (
        make_fit(theory, {"dataset": f"boss_dr12_{name}"} | own, packages_path=packages).rows
        for own in ({}, {"reduce": "auto"})
    )
    mean, width = moments(full, "r_lp")
    assert mean == pytest.approx(linear_point[0], abs=0.3)
    assert width == pytest.approx(linear_point[1], rel=0.12)
    for alpha, (value, error) in zip(("alpha_iso", "alpha_par", "alpha_perp"), alphas, strict=True):
        assert moments(full, alpha)[0] == pytest.approx(value, abs=0.3 * error)
    for quantity in ("r_lp", "r_d", "alpha_ap"):
        (mean, width), (other_mean, other_width) = (moments(r, quantity) for r in (full, reduced))
        assert other_mean == pytest.approx(mean, abs=0.1 * width)
        assert other_width == pytest.approx(width, rel=0.05)


def test_eboss_lrg(shared):
    """Bautista et al. 2021 (arXiv:2007.08993)."""
    folder = shared / "data" / "eboss_dr16_lrg"
    files = {"data": f"{folder}/Data*", "covariance": f"{folder}/Covariance*", "n_mocks": 1000}
    rows = make_fit({"fiducial": "boss", "z_eff": 0.698}, files | CUTS).rows
    assert moments(rows, "DM_over_rd")[0] == pytest.approx(17.86, abs=0.5 * 0.33)
    assert moments(rows, "DH_over_rd")[0] == pytest.approx(19.33, abs=0.5 * 0.53)


def test_eboss_elg_is_no_detection(shared):
    folder = shared / "data" / "eboss_dr16_elg"
    files = {"data": f"{folder}/Data*", "covariance": f"{folder}/inv*"}
    model = make_model({"model": "isotropic"}, files)
    assert Detector(posterior_of(model), "")().significance < 2


def test_nseries_before_reconstruction(shared):
    folder = shared / "data" / "nseries"
    files = {"data": f"{folder}/*.mul", "covariance": f"{folder}/*.cov", "covariance_scale": 0.013}
    theory = {"reconstruction": "none", "smoothing": None, "z_eff": 0.56}
    mean, width = moments(make_fit(theory, files | CUTS).rows, "r_lp")
    assert mean == pytest.approx(96.65, rel=0.003)
    assert width < 0.006 * 96.65


POWER = {"ells": [0, 2], "k_range": [0.02, 0.3], "n_mocks": 1000}
EBOSS = {"reconstruction": "reciso", "smoothing": 15, "fiducial": "boss", "z_eff": 0.698}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("published", [(17.80, 0.34), (19.18, 0.39), (94.2, 1.1)]),
        ("lsstypes", [(17.80, 0.34), (19.18, 0.39), (94.2, 1.1)]),
        ("with xi", [(17.79, 0.34), (19.22, 0.38), (94.3, 1.1)]),
    ],
)
def test_eboss_lrg_power(source, expected, shared):
    """Against an independent calculation of this model."""
    folder = shared / "data" / "eboss_dr16_lrg_pk"
    files = {"data": f"{folder}/*postrecon*", "covariance": f"{folder}/ez*"}
    files |= {"window": f"{folder}/Window*", "observables": ["pk"]}
    if source == "lsstypes":
        files = {"data": shared / "data" / "formats" / "lsstypes_spectrum_likelihood.h5"}
    if source == "with xi":
        files |= {"observables": ["xi", "pk"], "s_range": [50, 150]}
    result = fit(**files, **POWER, **EBOSS)
    assert result.problems == []
    for name, (value, error) in zip(("DM_over_rd", "DH_over_rd", "r_lp"), expected, strict=True):
        found = result.summaries[""].constraints[name]
        assert found.median == pytest.approx(value, abs=0.3 * error)
        assert found.width == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize(
    "options", [{}, {"desi_tracer": "LRG1", "broadband": "desi", "weight_prior": 0}]
)
def test_desi_lrg1(options, shared):
    """DESI 2024 III (arXiv:2404.03000)."""
    folder = shared / "data" / "desi_dr1_lrg1"
    files = {"data": f"{folder}/*xi0.txt", "covariance": f"{folder}/*cov.txt", "s_range": [50, 150]}
    result = fit(**files, reconstruction="recsym", fiducial="desi", z_eff=0.51, **options)
    assert result.problems == []
    found = result.summaries[""].constraints["DV_over_rd"]
    print(f"D_V/r_d = {found.median:.3f} ± {found.width:.3f}")
    assert found.median == pytest.approx(12.57, abs=0.5 * found.width)


@pytest.mark.parametrize(
    ("files", "desilike"),
    [
        (
            {"data": "eboss_dr16_lrg/Data*", "covariance": "eboss_dr16_lrg/Cov*"},
            [(0.9910, 0.0103), (0.9273, 0.0301)],
        ),
        ({"data": "formats/lsstypes_spectrum*"}, [(0.9872, 0.0105), (0.9342, 0.0297)]),
    ],
)
def test_desis_baseline_against_desilike(files, desilike, shared):
    """Its values are those that benchmarks/against_desilike.py prints."""
    files = {name: f"{shared}/data/{pattern}" for name, pattern in files.items()}
    cuts = CUTS if "covariance" in files else {"k_range": [0.02, 0.3]}
    baseline = {"desi_tracer": "LRG", "broadband": "desi", "weight_prior": 0, "fiducial": "desi"}
    found = fit(**files, **cuts, **EBOSS | baseline, n_effective=10_000).summaries[""].constraints
    for name, (value, error) in zip(("alpha_iso", "alpha_ap"), desilike, strict=True):
        assert found[name].median == pytest.approx(value, abs=0.15 * error)
        assert found[name].width == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize("name", ["spelling_866018a", "spelling_bc6a607", "monopole_likelihood"])
def test_the_layouts_of_desis_release(name, shared):
    """They hold a model without noise."""
    result = fit(data=shared / "data" / "formats" / f"lsstypes_{name}.h5", reconstruction="recsym")
    found = result.summaries[""].constraints["r_d"]
    assert found.median == pytest.approx(99.0, abs=0.2 * found.width)


def test_des_y6(shared):
    """The authors' template code gives 0.953 ± 0.022, and a χ² of about 84."""
    result = fit(**des_y6(shared), weight_prior=0, threshold=1)
    found = result.summaries[""].constraints
    assert found["alpha_perp"].median == pytest.approx(0.953, abs=0.3 * 0.022)
    assert found["alpha_perp"].width == pytest.approx(0.022, rel=0.2)
    assert found["DM_over_rd"].median / found["alpha_perp"].median == pytest.approx(20.39, abs=0.01)
    assert result.summaries[""].goodness.chi2 == pytest.approx(84, abs=2)


@pytest.mark.parametrize(
    ("name", "d_m", "d_h"),
    [("lowz", (10.14, 0.23), (25.4, 1.2)), ("highz", (15.60, 0.44), (20.23, 0.86))],
)
def test_boss_wedges(shared, name, d_m, d_h):
    """Against a fit of the same wedges, turned into multipoles."""
    found = fit(**boss_wedges(shared, name)).summaries[""].constraints
    for quantity, (value, error) in (("DM_over_rd", d_m), ("DH_over_rd", d_h)):
        assert found[quantity].median == pytest.approx(value, abs=0.2 * error)


def test_ezmock_lrg_elg_and_their_cross(shared):
    crossed, apart = (fit(**each).summaries["lrg"].constraints["r_d"] for each in ezmock(shared))
    assert crossed.median == pytest.approx(100.07, abs=0.5 * crossed.width)
    assert crossed.width <= apart.width


def test_four_surveys_with_one_shape_give_a_cosmology(shared):
    result = fit(**four_surveys(shared), spectrum="emulator", n_effective=500)
    assert [problem for problem in result.problems if "no_detection" not in problem] == []
    assert len(result.shapes) == 1
    found = result.cosmology.constraints["Omega_m"]
    assert found.median == pytest.approx(0.3, abs=2.5 * found.width)
