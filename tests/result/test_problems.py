"""No wrong number leaves the product: each kind of problem, and what it withholds."""

import json
import re

import numpy as np
import pytest
from cobaya import get_model, run
from cobaya.log import LoggedError
from runs import LIKELIHOOD, RECISO, SAMPLER, THEORY, make_fit, make_info, percentiles

from cobaya_bisq import BisqError, Chain, Measurement, Result, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.cli import main
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.report import correlation_figure, triangle_figure, write_report
from cobaya_bisq.spec import resolve

DISTANCES = {"fiducial": "boss", "z_eff": 0.6}
NORMAL = {"dist": "norm"}
pytestmark = pytest.mark.usefixtures("unrendered")


def mock(**survey):
    return make_mock(Survey(**{"s_range": (50, 150), "volume": 5} | survey))


def fit_of(data, **options):
    return fit(data=data, **RECISO | DISTANCES | options)


def names_in(result):
    return [re.search(r"\[(\w+)\]$", sentence)[1] for sentence in result.problems]


def assert_withheld(result, name, folder, also=("r_lp", "r_d", "DM_over_rd")):
    """From the table, the JSON, the LaTeX, the page, the figures and the export."""
    assert names_in(result) == [name]
    printed = write_report(result, folder / "out")
    record = json.loads((folder / "out.json").read_text())
    (sample,) = record["samples"].values()
    page = (folder / "out.html").read_text()
    assert record["problems"] == result.problems
    assert f"[{name}]" in printed
    assert f"[{name}]" in page
    assert r"\multicolumn" in (folder / "out.tex").read_text()
    for base in also:
        assert base not in sample["constraints"]
        assert not re.search(rf"^{base} ", printed, re.M)
        assert f"<th>{base}" not in page
    assert not (folder / "out.correlation.pdf").exists()
    with pytest.raises(BisqError, match=re.escape(f"[{name}]")):
        export([result], folder / "out")
    assert not (folder / "out.mean.txt").exists()


@pytest.mark.parametrize("beyond", [{"q": 0.85}, {"alpha_ap": 1.4}])
def test_a_posterior_piled_on_a_priors_edge(beyond, tmp_path):
    result = fit_of(mock(volume=10, noise=False, **beyond).measurement)
    assert_withheld(result, "prior_edge", tmp_path)
    assert not any("r_" in axes.get_xlabel() for axes in triangle_figure(result).axes)
    with pytest.raises(BisqError, match="no curve to draw"):
        correlation_figure(result)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": {"cut": "lambda r_d: 0 if r_d > 97.2 else -np.inf"}},
        {"params": {"q": {"prior": [0.9, 1.02], "drop": True}, "r_d": "lambda q: 99 / q"}},
        {"params": {"amplitude": {"prior": [0, 1]}}},
    ],
)
def test_any_hard_limit_is_an_edge(options):
    assert names_in(make_fit(**options)) == ["prior_edge"]


@pytest.mark.parametrize("bias", [0.3, 8, 12])
def test_the_default_prior_serves_any_tracer(bias):
    made = mock(bias=bias, density=1e-3 / bias**2, volume=10, noise=False, z=0.3)
    result = fit_of(made.measurement, params={"beta": made.truth["beta"]})
    assert result.problems == []
    found = result.summaries[""].constraints["r_lp"]
    assert found.median == pytest.approx(made.truth["r_lp"], abs=0.5 * found.width)


@pytest.mark.parametrize("scale", [0.25, 0.01])
def test_a_bad_fit_is_blamed_and_not_called_a_missing_feature(scale, tmp_path):
    result = fit_of(mock().measurement, covariance_scale=scale)
    assert_withheld(result, "bad_fit", tmp_path, ("r_lp", "beta"))
    assert "DETECTION" not in repr(result)


def test_separations_in_mpc_are_blamed_on_their_unit(tmp_path):
    m = mock(s_range=(30, 130)).measurement
    in_mpc = Measurement.read((m.s / 0.676, m.values), m.covariance, s_range=[50, 160])
    result = fit_of(in_mpc)
    assert "`units: Mpc`" in result.problems[0]
    assert not result.summaries[""].constraints


@pytest.mark.parametrize(
    "options",
    [
        {"params": {"r_d": {"prior": [96.8, 97.2]}}},
        {"params": {"r_d": {"prior": NORMAL | {"loc": 97, "scale": 0.8}}}},
        {"prior": {"cmb": "lambda r_d: -0.5 * ((r_d - 97) / 0.3) ** 2"}},
        {"params": {"r_d": 97}},
    ],
)
def test_a_narrow_prior_on_r_d(options, tmp_path):
    assert_withheld(make_fit(DISTANCES, **options), "narrow_prior", tmp_path)


def test_a_narrow_prior_on_alpha_ap_leaves_the_isotropic_rulers(tmp_path):
    result = make_fit(DISTANCES, params={"alpha_ap": {"prior": NORMAL | {"loc": 1, "scale": 0.01}}})
    assert_withheld(result, "narrow_prior", tmp_path, ("alpha_ap", "DM_over_rd", "alpha_par"))
    assert "DV_over_rd" in result.summaries[""].constraints
    held = make_fit(DISTANCES, params={"alpha_ap": 1})
    assert held.problems == []
    assert "DM_over_rd" not in held.summaries[""].constraints
    assert "DV_over_rs" in export([held], tmp_path / "held").paths[0].read_text()


def test_wide_priors_and_cuts_on_a_nuisance_are_no_problem():
    params = {
        "r_d": {"prior": NORMAL | {"loc": 99, "scale": 6}},
        "alpha_ap": {"prior": [0.9, 1.15]},
    }
    assert (
        make_fit(params=params, prior={"b": "lambda beta: 0 if beta < 0.5 else -np.inf"}).problems
        == []
    )


def test_one_named_problem_can_be_allowed_and_the_files_say_so(in_tmp, capsys):
    make_fit(DISTANCES, params={"r_d": {"prior": [97.2, 110]}}).save("fit")
    assert main(["export", "fit", "--allow", "bad_fit"]) == 1
    assert "[prior_edge]" in capsys.readouterr().err
    assert main(["export", "fit", "--allow", "prior_edge"]) == 0
    assert main(["report", "fit", "--allow", "prior_edge"]) == 0
    assert "r_lp [Mpc/h]" in capsys.readouterr().out
    for suffix in ("bao.mean.txt", "bao.cov.txt", "report.html", "report.json", "report.tex"):
        assert "by request" in (in_tmp / f"fit.{suffix}").read_text()
    assert main(["report", "fit"]) == 0
    assert not (in_tmp / "fit.report.correlation.pdf").exists()
    with pytest.raises(BisqError, match="no problem `all`"):
        Chain("fit", allow=["all"])


def test_the_samplers_log_obeys_the_problems(caplog):
    info = make_info(params={"r_d": {"prior": [97.2, 110]}}, sampler={SAMPLER: None}, debug=20)
    run(info)
    assert "[prior_edge]" in caplog.text
    assert "r_lp [" not in caplog.text


@pytest.mark.parametrize("through", ["fit", "cobaya"])
def test_a_monopole_alone_gives_the_isotropic_result(through):
    info = make_info(DISTANCES, {"ells": [0]}, sampler={SAMPLER: None})
    result = fit(info) if through == "fit" else run(info)[1].result
    assert result.rows.equals(fit(info, model="isotropic").rows)
    assert "DM_over_rd" not in result.rows
    asked = fit(info, model="anisotropic").summaries[""].constraints
    assert {"r_lp", "DV_over_rd"} <= asked.keys()
    assert not {"alpha_ap", "DM_over_rd", "DH_over_rd"} & asked.keys()


def test_draws_without_a_feature_count_for_r_d_and_not_for_the_linear_point(tmp_path):
    result = fit_of(mock(volume=1.5, noise=False).measurement, weight_prior=10)
    rows, summary = result.rows, result.summaries[""]
    assert summary.without_feature > 0.1
    found = summary.constraints
    assert (found["r_d"].median, found["r_d"].width) == pytest.approx(percentiles(rows, "r_d"))
    assert found["r_lp"].median == percentiles(rows[rows["has_feature"] > 0], "r_lp")[0]
    exported = np.loadtxt(export([result], tmp_path / "out").paths[0], usecols=1)
    assert exported[0] == pytest.approx(np.average(rows["DM_over_rd"], weights=rows["weight"]))


def test_a_value_that_is_mostly_its_prior_is_marked():
    free, without = (make_fit(broadband=terms) for terms in ([0, -1, -2], []))
    assert {"r_zc", "sigma_perp"} <= free.summaries[""].mostly_prior
    assert not {"r_lp", "r_d", "alpha_ap"} & free.summaries[""].mostly_prior
    assert "r_zc" not in without.summaries[""].mostly_prior
    assert re.search(r"^r_zc .*\*", repr(free), re.M)


def test_a_data_set_fills_in_what_it_knows(packages):
    info = {
        "theory": {THEORY: None},
        "likelihood": {LIKELIHOOD: {"dataset": "boss_dr12_z038", "s_range": [50, 150]}},
        "packages_path": packages,
    }
    known = RECISO | {"weights": "sampled", "fiducial": "boss", "z_eff": 0.38, "n_mocks": 1000}
    assert fit(info).rows.equals(fit(info, **known).rows)
    stored = get_model(info).info()
    assert stored["theory"][THEORY]["z_eff"] == 0.38
    assert stored["likelihood"][LIKELIHOOD]["n_mocks"] == 1000
    for wrong in [
        {"z_eff": 0.61},
        {"fiducial": "desi"},
        {"reconstruction": "recsym"},
        {"smoothing": 10},
        {"n_mocks": 500},
    ]:
        with pytest.raises(BisqError, match=f"z038` has `{next(iter(wrong))}"):
            fit(info, **wrong)
    stored["theory"][THEORY]["z_eff"] = 0.61  # as a stored chain may have it
    assert names_in(Result.draw(resolve(stored))) == ["wrong_settings"]


@pytest.mark.parametrize(
    ("theory", "name"),
    [
        ({"reconstruction": "recsym"}, "smoothing"),
        ({"bias": 2, "z_eff": 0.5}, "bias"),
        ({"weights": "sampled", "seed": 3}, "seed"),
        ({"prefix": "x", "samples": {"a": None}}, "prefix"),
        ({"samples": {"a": None, "b": {"reconstruction": "none", "smoothing": 10}}}, "smoothing"),
    ],
)
def test_an_option_without_effect_is_refused(theory, name):
    with pytest.raises(LoggedError, match=f"`{name}` has no effect"):
        get_model(make_info(theory))


def two_samples(**theory):
    mocks = {
        p: mock(volume=0.7, noise=False, bias=b).measurement for p, b in [("a", 2), ("b", 2.1)]
    }
    return {
        "theory": {THEORY: RECISO | DISTANCES | {"samples": {"a": None, "b": None}} | theory},
        "likelihood": {p: {"class": LIKELIHOOD, "prefix": p, "data": m} for p, m in mocks.items()},
    }


def test_tied_samples_have_one_detection_and_one_set_of_distances(tmp_path):
    ties = {"b_r_d": "lambda a_r_d: a_r_d", "b_alpha_ap": "lambda a_alpha_ap: a_alpha_ap"}
    apart, tied = fit(two_samples()), fit(two_samples(), params=ties)
    gains = [summary.detection.delta_chi2 for summary in apart.summaries.values()]
    assert tied.summaries["a"].detection == tied.summaries["b"].detection
    assert tied.summaries["a"].detection.delta_chi2 == pytest.approx(sum(gains), rel=0.01)
    assert np.loadtxt(export([tied], tmp_path / "one").paths[1]).shape == (2, 2)
    two_redshifts = fit(two_samples(samples={"a": None, "b": {"z_eff": 0.8}}), params=ties)
    with pytest.raises(BisqError, match=r"singular\. Give a, b one `z_eff`"):
        export([two_redshifts], tmp_path / "two")
    assert "0.8 " in export([two_redshifts], tmp_path / "two", samples=["b"]).paths[0].read_text()


def test_the_same_data_twice_are_not_exported_as_independent(tmp_path):
    results = [make_fit(DISTANCES), make_fit(DISTANCES, {"s_range": [60, 140], "ells": [0]})]
    with pytest.raises(BisqError, match="the same data"):
        export(results, tmp_path / "out")


def test_overlapping_bins_are_not_exported_as_independent(shared, packages, tmp_path):
    low, high = (
        fit(dataset=f"boss_dr12_z0{z}", s_range=[50, 150], packages_path=packages) for z in (38, 61)
    )
    stem = shared / "data" / "boss_dr12" / "*zbin2"
    middle = fit_of(f"{stem}*function*", covariance=f"{stem}*covariance*", s_range=[50, 150])
    assert len(np.loadtxt(export([low, high], tmp_path / "out").paths[1])) == 4
    with pytest.raises(BisqError, match="share galaxies"):
        export([low, middle], tmp_path / "other")


def test_the_detection_does_not_depend_on_the_range_of_r_d():
    ranges = [[84.1, 113.8], [90, 101], [93.3, 118]]
    found = [make_fit(params={"r_d": {"prior": own}}, n_effective=100) for own in ranges]
    gains = [result.summaries[""].detection.delta_chi2 for result in found]
    assert np.ptp(gains) < 0.02


def test_the_dashed_curve_has_the_users_fiducial_sound_horizon():
    peaks = []
    for r_drag in (140, 155):
        figure = correlation_figure(
            make_fit({"fiducial": {"Omega_m": 0.3, "h": 0.7, "r_drag": r_drag}, "z_eff": 1})
        )
        (line,) = (line for line in figure.axes[0].lines if line.get_linestyle() == "--")
        s, curve = line.get_data()
        peaks.append(s[np.argmax(curve * (s > 90))])
    assert peaks[1] / peaks[0] == pytest.approx(155 / 140, rel=0.01)


def test_a_post_chain_of_a_data_set_exports(packages, in_tmp):
    fit(dataset="boss_dr12_z061", s_range=[50, 150], packages_path=packages).save("fit")
    run({"output": "fit", "post": {"suffix": "p", "add": {"prior": {"b": "lambda beta: -beta"}}}})
    assert main(["export", "fit.post.p"]) == 0
