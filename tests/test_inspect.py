import numpy as np
import pytest
import yaml
from measurement import writers
from scipy.linalg import block_diag

from cobaya_bisq import fit
from cobaya_bisq.cli import main
from cobaya_bisq.mocks.survey import Survey, make_mock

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
    assert shown["data cover"] == "ξ0, ξ2 in 40 bins centred on 2.5 to 197.5"
    assert shown["covariance layout"] == "RascalC results"
    assert shown["covariance covers"] == "ξ0, ξ2 in 36 bins centred on 22.5 to 197.5"
    assert shown["kept"] == "ξ0 in 16 bins centred on 62.5 to 137.5, 5 Mpc/h wide"
    expected = np.linalg.cond(TRUTH.cut([0], [60, 140]).covariance)
    assert float(shown["condition number"].split()[0]) == pytest.approx(expected, rel=0.01)


def test_summary_of_a_window(tmp_path, capsys):
    path = writers.lsstypes_likelihood(tmp_path / "like.h5", TRUTH, np.eye(80), TRUTH)
    assert main(["inspect", str(path), "--s-range", "50", "150"]) == 0
    assert "from multipoles 0, 2 in 20 bins between 50 and 150" in capsys.readouterr().out


@pytest.mark.quick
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
    _, sampler = run(
        info, override={"sampler": {"cobaya_bisq.ImportanceSampler": {"n_effective": 500}}}
    )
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


EBOSS = "eboss_dr16_lrg_pk/*postrecon* -c eboss_dr16_lrg_pk/ez* -w eboss_dr16_lrg_pk/Win*"
RECISO = "--reconstruction reciso --smoothing 15"


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (f"{EBOSS} --observables pk {RECISO}", "Pk"),
        (f"{EBOSS} --observables xi pk {RECISO} --n-mocks 1000", "Joint"),
        (f"formats/lsstypes_spectrum* {RECISO}", "Pk"),
        ("formats/lsstypes_monopole* --reconstruction recsym", "Xi"),
        ("formats/*866018a.h5 --reconstruction recsym --desi-tracer LRG", "Xi"),
        ("formats/lsstypes_text_poles -c formats/*_now.h5 --reconstruction recsym", "Xi"),
        ("formats/*nan_first* -c formats/rascalc_xi* --reconstruction none", "Xi"),
        ("desi_dr1_lrg1/*xi0.txt -c desi_dr1_lrg1/*cov.txt --reconstruction recsym", "Xi"),
    ],
)
def test_starters_for_public_files(arguments, kind, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(shared / "data")
    outputs = ["--yaml", str(tmp_path / "fit.yaml"), "--plot", str(tmp_path / "data.png")]
    distances = ["--fiducial", "{Omega_m: 0.31, h: 0.676, r_drag: 147.78}", "--redshift", "0.7"]
    assert main(["inspect", *arguments.split(), *outputs, *distances]) == 0
    monkeypatch.chdir(tmp_path)
    result = fit("fit.yaml", n_effective=500)
    assert list(result.configuration.sources) == [f"cobaya_bisq.{kind}Likelihood"]
    assert 15 < result.summaries[""].constraints["DV_over_rd"].median < 17.5


def test_a_starter_for_two_samples_whose_padding_lies_outside_its_cuts(in_tmp):
    mocks = [
        make_mock(Survey(reconstruction=kind, volume=10)).measurement for kind in ("none", "recsym")
    ]
    for name, m in zip(("pre", "post"), mocks, strict=True):
        np.savetxt(f"{name}.txt", np.c_[m.s, (m.values.reshape(2, -1) * (m.s < 160)).T])
    np.savetxt("cov.txt", block_diag(*(m.covariance for m in mocks)))
    arguments = "pre=pre.txt post=post.txt -c cov.txt --yaml fit.yaml --shared-geometry"
    arguments += " --reconstruction none --reconstruction recsym --fiducial boss --z-eff 0.6"
    assert main(["inspect", *arguments.split()]) == 0
    rows = fit("fit.yaml", n_effective=300).rows
    assert {"DM_over_rd", "pre_mode_coupling", "post_sigma_par"} <= set(rows)
