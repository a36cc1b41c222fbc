"""`bisq report` and `bisq export`."""

import json
import re
import shutil

import numpy as np
import pytest
import yaml
from cobaya import get_model
from cobaya.theory import Theory
from runs import make_info, moments, sample, shell

from cobaya_bisq import BisqError
from cobaya_bisq.analysis.curves import View, fitted_data, linear_correlation
from cobaya_bisq.analysis.export import export
from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.cli import main
from cobaya_bisq.files import sha256
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.report import Chain, summarise, triangle_figure, write_report

FIGURES = (
    "triangle",
    "fit",
    "correlation",
    "departure",
    "modes",
    "dilations",
    "feature",
    "profile",
)


def copy_chain(prefix, to):
    to.parent.mkdir(exist_ok=True)
    for suffix in ("1.txt", "updated.yaml", "checkpoint"):
        shutil.copy(f"{prefix}.{suffix}", f"{to}.{suffix}")
    return to


def test_the_report_of_the_demo(demo_chain, tmp_path):
    printed = shell(f"bisq report {demo_chain}.1.txt --output out", tmp_path)
    assert printed.startswith(f"{demo_chain}: Converged")
    assert re.search(
        r"r_lp \[Mpc/h\] +9[01]\.\d\d (±|\+0\.\d\d) .?0\.\d\d \(truth 91\.06\)", printed
    )
    found = json.loads((tmp_path / "out.json").read_text())["samples"]["demo"]
    mean, width = moments(Chain(demo_chain).rows, "r_lp")
    assert found["constraints"]["r_lp"]["mean"] == pytest.approx(mean)
    assert found["constraints"]["r_lp"]["std"] == pytest.approx(width)
    assert list(found["r_lp_by_weight_prior"]) == ["0", "1", "3", "10"]
    page = (tmp_path / "out.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("data:image/png") == len(FIGURES)
    assert page.index("Converged") < page.index("Constraints") < page.index("2410.21374")
    assert sha256(SHIPPED / "demo" / "xi.txt") in page
    assert all((tmp_path / f"out.{name}.pdf").read_bytes().startswith(b"%PDF") for name in FIGURES)
    assert r"$r_\mathrm{LP}$" in (tmp_path / "out.tex").read_text()


def test_names_stay_text_and_a_running_chain_is_called_unconverged(demo_chain, tmp_path):
    name = r"_a<b>&$\x_1$%"
    running = copy_chain(demo_chain, tmp_path / name)
    with open(f"{running}.1.txt", "a") as stream:  # noqa: PTH123
        stream.write("  1  12.5  97.")
    checkpoint = tmp_path / f"{name}.checkpoint"
    checkpoint.write_text(checkpoint.read_text().replace("converged: true", "converged: false"))
    chains = [Chain(running), Chain(demo_chain)]
    assert len(chains[0].rows) == len(chains[1].rows)
    assert "NOT CONVERGED" in write_report(chains).splitlines()[0]
    page = (tmp_path / f"{name}.comparison.html").read_text()
    assert "<b>" not in page
    assert r"_a&lt;b&gt;&amp;$\x_1$%" in page
    latex = (tmp_path / f"{name}.comparison.tex").read_text()
    assert r"\_a\textless{}b\textgreater{}\&\$\textbackslash{}x\_1\$\%" in latex
    assert "Not converged" in latex
    with pytest.raises(BisqError, match="NOT CONVERGED"):
        export(chains[:1], tmp_path / "out")


@pytest.mark.usefixtures("unrendered")
@pytest.mark.usefixtures("unrendered")
def test_data_without_a_feature_give_no_ruler(tmp_path):
    data, covariance = make_mock(Survey(wiggles=False, seed=4)).save(tmp_path)
    files = {"data": str(data), "covariance": str(covariance), "s_range": [50, 150]}
    info = make_info({"fiducial": "boss", "z_eff": 0.6}, files)
    rows = sample(info, tmp_path / "none", Rminus1_stop=0.1)
    assert moments(rows, "r_d")[1] > 4
    chain = Chain(tmp_path / "none")
    printed = write_report(chain)
    assert "NO DETECTION" in printed
    assert not re.search("r_lp|r_d|alpha|DM_over", printed)
    assert not any("LP" in axes.get_xlabel() for axes in triangle_figure(chain).axes)
    found = json.loads((tmp_path / "none.report.json").read_text())["samples"]["none"]
    assert not found["detected"]
    assert not found["r_lp_by_weight_prior"]
    assert export([chain], tmp_path / "out").paths == [tmp_path / "out.grid1.txt"]


def test_the_curves_hold_the_truth(demo_chain):
    chain = Chain(demo_chain)
    (own,) = chain.configuration.tracers
    s = np.arange(55.0, 146, 5)
    curves = linear_correlation(chain, View(own), s)
    assert np.all(np.abs(curves.mean(0) - fiducial_spectrum().xi(1.02 * s)) < 2.5 * curves.std(0))
    measurement, best, draws = fitted_data(chain, own)
    residual = measurement.values - best
    chi2 = residual @ np.linalg.solve(measurement.covariance, residual)
    assert chi2 == pytest.approx(summarise(chain)[0].goodness.chi2)
    assert np.all(draws.std(axis=0) < 1.15 * measurement.errors)


def test_bao_generic_reads_what_export_writes(demo_chain, tmp_path, capsys, with_bao_generic):
    rows = Chain(demo_chain).rows
    (d_m, error_m), (d_h, _) = (moments(rows, name) for name in ("DM_over_rd", "DH_over_rd"))

    class Distances(Theory):
        params = {"offset": None, "rdrag": {"derived": True}}  # noqa: RUF012

        def calculate(self, state, want_derived=True, **params):
            state["derived"] = {"rdrag": 100.0}

        def get_angular_diameter_distance(self, z):
            return np.array([100 * (d_m + self.current_state["params"]["offset"]) / (1 + z)])

        def get_Hubble(self, z, units):
            return np.array([1 / (100 * d_h)])

    assert main(["export", str(demo_chain), "--output", str(tmp_path / "out")]) == 0
    (files,) = yaml.safe_load(capsys.readouterr().out)["likelihood"].values()
    block = {"likelihood": {"bao.generic": files}, "packages_path": with_bao_generic(tmp_path)}
    model = get_model(block | {"theory": {"d": Distances}, "params": {"offset": {"prior": [0, 1]}}})
    covariance = np.cov(rows["DM_over_rd"], rows["DH_over_rd"], aweights=rows["weight"])
    correlation_squared = covariance[0, 1] ** 2 / np.prod(covariance.diagonal())
    assert model.loglike([0])[0] == pytest.approx(0, abs=1e-8)
    assert -2 * model.loglike([error_m])[0] == pytest.approx(1 / (1 - correlation_squared), 1e-3)


def test_what_is_no_chain_is_named(demo_chain, tmp_path, capsys):
    assert main(["report", str(tmp_path / "nothing")]) == 1
    assert "nothing.updated.yaml does not exist" in capsys.readouterr().err
    with pytest.raises(BisqError, match="twice"):
        export([Chain(demo_chain)] * 2, tmp_path / "out")
    path = tmp_path / "cut.1.txt"
    copy_chain(demo_chain, tmp_path / "cut")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:5], "1 2\n", *lines[5:]]))
    with pytest.raises(BisqError, match="line 6 lacks a number"):
        Chain(tmp_path / "cut")
    path.write_text("".join(lines[:20]))
    with pytest.raises(BisqError, match="fewer than 100 rows"):
        Chain(tmp_path / "cut")
