"""`robustness`, against the same fits made one by one."""

import json

import pytest
import yaml
from runs import LIKELIHOOD, make_info

from cobaya_bisq import BisqError, fit, robustness
from cobaya_bisq.analysis.variations import usual_variations
from cobaya_bisq.cli import main
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.spec import resolve

QUICK = {"n_effective": 200}


def by_name(spec):
    return {
        name: v for of_choice in usual_variations(spec).values() for name, v in of_choice.items()
    }


@pytest.fixture(scope="module")
def usual():
    return robustness(make_info(params={"beta": 0.4}), **QUICK)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("baseline", {}),
        ("s_min + 10", {"s_range": [60, 150]}),
        ("s_max + 20", {"s_range": [50, 170]}),
        ("bins twice as wide", {"rebin": 2}),
        ("monopole alone", {"ells": [0], "params": {}}),
        ("constant broadband", {"broadband": [0]}),
        ("smearing fixed", {"params": {"beta": 0.4, "sigma_perp": 3, "sigma_par": 5}}),
        ("weights' prior three times as wide", {"weight_prior": 3}),
        ("template", {"weight_prior": 0}),
    ],
)
def test_each_variation_is_the_fit_that_it_names(usual, name, options):
    alone = fit(make_info(), **{"params": {"beta": 0.4}} | options, **QUICK)
    expected = alone.summaries[""].constraints["r_lp"]
    assert usual.refits[name].constraints["r_lp"] == pytest.approx(expected)
    base = usual.refits["baseline"].constraints["r_lp"]
    assert usual.table.loc[name, ("r_lp", "shift")] == pytest.approx(
        (expected.median - base.median) / base.width
    )


@pytest.mark.quick
def test_a_measurement_is_cut_and_rebinned_like_its_files(tmp_path):
    mock = make_mock(Survey(s_range=(50, 150), volume=5))
    files = dict(zip(("data", "covariance"), mock.save(tmp_path), strict=True))
    specs = [resolve(make_info(likelihood=own)) for own in ({"data": mock.measurement}, files)]
    for name, size in [("s_min + 10", 36), ("s_max − 20", 32), ("bins twice as wide", 20)]:
        cut, read = (s.replace(**by_name(s)[name]).source_of[""].measurement for s in specs)
        assert len(cut.values) == size
        assert cut.values == pytest.approx(read.values)
        assert cut.covariance == pytest.approx(read.covariance)


def test_what_the_files_cannot_serve_is_listed(usual):
    assert len(usual.refits) > 15
    assert "asks for ξ4" in usual.skipped["ℓ = 0, 2, 4"]
    assert "Skipped ℓ = 0, 2, 4" in str(usual)
    assert usual.shift("monopole alone", "alpha_ap") is None


def test_each_observable_of_a_joint_fit_is_varied_apart(tmp_path):
    likelihoods = {}
    for prefix, observable, cuts in (
        ("a", "xi", {"s_range": {0: [50, 150], 2: [60, 140]}}),
        ("b", "pk", {}),
    ):
        data, covariance = make_mock(Survey(observable=observable, volume=8)).save(
            tmp_path / prefix
        )
        kind = f"cobaya_bisq.{observable.capitalize()}Likelihood"
        likelihoods[prefix] = {
            "class": kind,
            "prefix": prefix,
            "data": data,
            "covariance": covariance,
        } | cuts
    info = make_info({"samples": {"a": None, "b": None}}) | {"likelihood": likelihoods}
    baseline = resolve(info)
    variations = by_name(baseline)

    def sizes(name):
        observations = baseline.replace(**variations[name]).posterior.observations.values()
        return [(len(each.values), each.n_broadband) for each in observations]

    (xi, xi_terms), (pk, pk_terms) = sizes("template")
    assert sizes("s_min + 10") == [(xi - 4, xi_terms), (pk, pk_terms)]
    assert sizes("k_max − 0.05")[0] == (xi, xi_terms)
    assert sizes("k_max − 0.05")[1][0] == pk - 10
    assert sizes("five-term broadband in pk") == [(xi, xi_terms), (pk, 10)]


@pytest.mark.quick
def test_the_command_writes_own_variations_and_keeps_their_names_as_text(in_tmp, capsys):
    name = "50% off_$x$ & <b>"
    (in_tmp / "fit.yaml").write_text(yaml.safe_dump(make_info()))
    own = {
        name: {"likelihood": {LIKELIHOOD: {"covariance_scale": 0.05}}},
        "wide": {"s_range": [40, 160]},
    }
    (in_tmp / "mine.yaml").write_text(yaml.safe_dump(own))
    command = ["robustness", "fit.yaml", "--variations", "mine.yaml", "--only-own"]
    assert main(command) == 0
    assert f"{name}: BAD FIT" in capsys.readouterr().out
    assert r"50\% off\_\$x\$ \&" in (in_tmp / "fit.robustness.tex").read_text()
    record = json.loads((in_tmp / "fit.robustness.json").read_text())["variations"]
    assert record[name]["shifts"]["r_lp"] is None
    assert abs(record["wide"]["shifts"]["r_lp"]) < 0.5
    assert (in_tmp / "fit.robustness.pdf").read_bytes().startswith(b"%PDF")

    (in_tmp / "fit.robustness.tex").write_text("my paper")
    assert main(command) == 1
    assert (in_tmp / "fit.robustness.tex").read_text() == "my paper"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variations": {"typo": {"s_rang": [50, 140]}}}, "'typo'.*Did you mean `s_range`"),
        ({"variations": {"typo": {"params": {"bta": 0.4}}}}, "'typo'.*Did you mean beta"),
        ({"variations": {"bare": [50, 140]}}, "its options"),
        ({"quantities": ["r_drag"]}, "quotes no r_drag"),
        ({"covariance_scale": 0.05}, "baseline may not be quoted"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(BisqError, match=message):
        robustness(make_info(), **arguments, **QUICK)
