import numpy as np
import pytest
import yaml
from measurement import writers

from cobaya_bisq.cli import main

TRUTH = writers.random_truth(1, (0, 2), np.arange(0, 201, 5))


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Relative paths that YAML would misread if they were pasted into it."""
    folder = tmp_path / "é: #1 [x], 'y'"
    folder.mkdir()
    monkeypatch.chdir(folder)
    writers.DATA["pycorr"](TRUTH, folder)
    writers.COVARIANCES["rascalc npz"](TRUTH.cut(s_range=[20, 200]), folder)
    return ["xipoles.txt", "-c", "results.npz", "-o", "covariance_s_range=[20, 200]"]


def test_summary(files, capsys):
    assert main(["inspect", *files, "--ells", "0", "--s-range", "60", "140"]) == 0
    shown = {line[:18].strip(): line[19:] for line in capsys.readouterr().out.splitlines()}
    assert shown["data layout"].startswith("pycorr table with columns smid, savg, corr0(s)")
    assert shown["data cover"] == "ξ0, ξ2 in 40 bins centred on 2.5 to 197.5 Mpc/h"
    assert shown["covariance layout"] == "RascalC results"
    assert shown["covariance covers"] == "ξ0, ξ2 in 36 bins centred on 22.5 to 197.5 Mpc/h"
    assert shown["multipoles kept"] == "0"
    assert shown["bins kept"] == "16, 5 Mpc/h wide, centred on 62.5 to 137.5 Mpc/h"
    expected = np.linalg.cond(TRUTH.cut([0], [60, 140]).covariance)
    assert float(shown["condition number"].split()[0]) == pytest.approx(expected, rel=0.01)


def test_summary_of_a_window(tmp_path, capsys):
    path = writers.lsstypes_likelihood(tmp_path / "like.h5", TRUTH, np.eye(80), TRUTH)
    assert main(["inspect", str(path), "--s-range", "50", "150"]) == 0
    assert "from multipoles 0, 2 in 20 bins between 50 and 150" in capsys.readouterr().out


def test_plot(files, tmp_path):
    assert main(["inspect", *files, "--plot", str(tmp_path / "xi.png")]) == 0
    assert (tmp_path / "xi.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "theory", "ells"),
    [
        ("--reconstruction reciso --smoothing 10", {"smoothing": 10}, [0, 2]),
        ("--reconstruction none --n-mocks 1000", {"reconstruction": "none"}, [0, 2]),
        ("--ells 0 --reconstruction reciso", {"model": "isotropic"}, [0]),
    ],
)
def test_the_starter_runs_from_another_folder(flags, theory, ells, files, tmp_path, monkeypatch):
    from cobaya import run
    from cobaya.yaml import yaml_load_file

    starter = tmp_path / "fit.yaml"
    assert main(["inspect", *files, "--yaml", str(starter), *flags.split()]) == 0
    written = yaml.safe_load(starter.read_text(encoding="utf-8"))
    assert theory.items() <= written["theory"]["cobaya_bisq.BasisTheory"].items()
    likelihood = written["likelihood"]["cobaya_bisq.XiLikelihood"]
    assert (likelihood["ells"], likelihood["s_range"]) == (ells, [50, 150])

    monkeypatch.chdir(tmp_path)
    info = yaml_load_file(str(starter))
    _, sampler = run(info)
    assert sampler.converged
    assert np.isfinite(sampler.samples()["r_lp"]).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--yaml fit.yaml", "--reconstruction none, recsym or reciso"),
        ("--yaml fit.yaml --reconstruction reciso", "--smoothing 15"),
        ("--yaml fit.txt --reconstruction none", "ends in .yaml"),
        ("--yaml xipoles.txt --ells 0", "exists"),
        ("--plot xi.doc", "png"),
        ("-o covariance_oder=by_s", "Did you mean `covariance_order`"),
        ("-o by_s", "NAME=VALUE"),
        ("--s-range 0 150", "does not cover ξ0 at s = 2.5"),
    ],
)
def test_mistakes_end_in_a_message_and_write_nothing(flags, message, files, tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
    assert main(["inspect", *files, *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")} == before
