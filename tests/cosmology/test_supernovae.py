"""SupernovaLikelihood against Cobaya's own classes, and those classes on our cosmology."""

import numpy as np
import pytest
import universes
from cobaya import get_model
from runs import THEORY, sample
from universes import CMB, DISTANCES, KNOWN, SUPERNOVAE, TRUTH, with_code

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.cosmology.supernovae import HubbleDiagram, SupernovaOptions

COUNT = 150
POINTS = [{"Omega_m": 0.28, "h": 0.72}, {"Omega_m": 0.4, "h": 0.6}]


@pytest.fixture(scope="module")
def diagram():
    """z, heliocentric z, magnitudes, their errors, and a systematic covariance."""
    rng = np.random.default_rng(0)
    z = np.geomspace(0.004, 2, COUNT).round(5)
    z_hel, errors = (z + rng.uniform(-1e-3, 1e-3, COUNT)).round(5), rng.uniform(0.1, 0.2, COUNT)
    d_a = universes.solved(**TRUTH).angular_diameter_distance(z)
    systematic = 1e-3 * np.exp(-(np.subtract.outer(z, z) ** 2) / 0.1)
    noise = rng.multivariate_normal(0 * z, systematic + np.diag(errors**2))
    return z, z_hel, 5 * np.log10((1 + z) * (1 + z_hel) * d_a) + 5.7 + noise, errors, systematic


def write(kind, diagram, folder):
    """In the layout of Cobaya's likelihood of this name. It gives our options."""
    z, z_hel, m, errors, systematic = diagram
    total, names = systematic + np.diag(errors**2), [f"sn{n}a" for n in range(COUNT)]
    header, columns, separator = {
        "union3": ("#name zcmb zhel dz mb dmb x1 biascor",
                   [names, z, z, 0 * z, m, 0 * z, 0 * z], " "),
        "pantheonplus": ("CID zHD zCMB zHEL m_b_corr MU_SH0ES x1 mB",
                         [names, z, z + 1e-3, z_hel, m, 2 * m, z, 3 * m], " "),
        "desy5": ("CID,zCMB,zHD,zHEL,MU,MUERR_FINAL", [names, z + 1e-3, z, z_hel, m, errors], ","),
        "desdovekie": (
            "Index,IDSURVEY,zHD,zHEL,MU,MUERR,MUERR_VPEC,MUERR_SYS,PROBIA_BEAMS",
            [range(COUNT), [10] * COUNT, z + 0.02, z_hel + 0.02, m, errors, errors, errors, z**0],
            ",",
        ),
    }[kind]  # fmt: skip
    rows = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
    (folder / "data.txt").write_text("\n".join([header, *rows, ""]))
    covariance = "cov.npz" if kind == "desdovekie" else "cov.txt"
    if kind == "desdovekie":
        np.savez(folder / covariance, nsn=[COUNT], cov=np.linalg.inv(total)[np.triu_indices(COUNT)])
    else:
        matrix = systematic if kind == "desy5" else total
        np.savetxt(folder / covariance, matrix.ravel(), header=str(COUNT), comments="")
    (folder / "sn.dataset").write_text(f"data_file = data.txt\nmag_covmat_file = {covariance}\n")
    return {"path": str(folder), "data": "data.txt", "covariance": covariance}


def cobayas(kind, folder):
    """It asks that its data be installed, even where it reads none of them."""
    (folder / "data" / "sn_data").mkdir(parents=True)
    (folder / "data" / "sn_data" / "version.dat").write_text("v99")
    return {f"sn.{kind}": {"path": str(folder), "dataset_file": "sn.dataset"}}


def chi2(whole, **more):
    model = get_model(whole | {"debug": 40})
    return -2 * np.array([model.loglikes(p | more, return_derived=False) for p in POINTS]).T


@pytest.mark.parametrize("kind", ["union3", "pantheonplus", "desy5", "desdovekie"])
def test_the_chi2_is_cobayas(kind, diagram, tmp_path):
    both = {"likelihood": {SUPERNOVAE: write(kind, diagram, tmp_path)} | cobayas(kind, tmp_path)}
    both["packages_path"] = str(tmp_path)
    under_camb = chi2(with_code("camb", both))
    emulated = chi2(both | {"params": KNOWN})
    assert under_camb[0] == pytest.approx(under_camb[1], abs=1e-3)
    assert emulated[0] == pytest.approx(emulated[1], abs=1e-4)
    assert emulated[0] == pytest.approx(under_camb[1], abs=0.01)


def test_cobayas_likelihoods_run_on_the_emulator_alone(diagram, in_tmp, with_bao_generic):
    ours = write("union3", diagram, in_tmp)
    rows = [(z, universes.distances(z, **TRUTH) / universes.r_drag(**TRUTH)) for z in (0.5, 1.5)]
    lines = [
        f"{z} {d[i]} {d[i] / 100} {n}_over_rs\n"
        for z, d in rows
        for i, n in enumerate(["DM", "DH"])
    ]
    (in_tmp / "bao.txt").write_text("".join(lines))
    bao = {"measurements_file": str(in_tmp / "bao.txt")}
    generic = {"bao.generic": bao | {"cov_file": None, "invcov_file": None}}
    h0 = {"H0.riess2020": {"H0_mean": 72, "H0_std": 1}}
    others = {"likelihood": cobayas("union3", in_tmp) | generic | h0, "params": dict(KNOWN)}
    others |= {"theory": {THEORY: {"spectrum": "emulator"}}, "debug": 40}
    others["packages_path"] = with_bao_generic(in_tmp)
    prior = {"names": "H0", "mean": 72, "covariance": 1}
    own = {"likelihood": {SUPERNOVAE: ours, DISTANCES: bao, CMB: prior}, "params": KNOWN}
    assert chi2(others) == pytest.approx(chi2(own), abs=1e-4)

    sample(others, output="others", Rminus1_stop=0.03)
    chain, drawn = Chain("others"), fit(own)
    found, expected = (result.cosmology.constraints["Omega_m"] for result in (chain, drawn))
    assert found.mean == pytest.approx(expected.mean, abs=0.25 * expected.std)
    assert sum(chain.best_chi2.values()) == pytest.approx(sum(drawn.best_chi2.values()), abs=0.1)


def test_a_plain_table_measures_matter_and_not_h(diagram, in_tmp):
    z, _, m, errors, _ = diagram
    np.savetxt(
        "named.csv", np.c_[errors, m + 19, z], delimiter=",", header="error,mu,z", comments=""
    )
    np.savetxt("bare.txt", np.c_[z, m])
    np.save("cov.npy", np.diag(errors**2))
    named = fit({"likelihood": {SUPERNOVAE: {"data": "named.csv"}}})
    bare = fit({"likelihood": {SUPERNOVAE: {"data": "bare.txt", "covariance": "cov.npy"}}})
    assert named.best_chi2 == pytest.approx(bare.best_chi2, abs=1e-6)
    found = named.cosmology.constraints
    assert found["Omega_m"].mean == pytest.approx(0.28, abs=3 * found["Omega_m"].std)
    assert not {"h", "h_rdrag"} & found.keys()
    assert "do not measure h" in str(named)


def test_a_wrong_covariance_is_a_bad_fit(diagram, in_tmp):
    z, _, m, errors, _ = diagram
    np.savetxt("sn.txt", np.c_[z, m, errors / 1.5], header="z mu error")
    result = fit({"likelihood": {SUPERNOVAE: {"data": "sn.txt"}}})
    assert "BAD FIT" in result.problems[0]
    assert not result.cosmology.constraints


def test_two_compilations_overlap(diagram, in_tmp):
    z, _, m, errors, _ = diagram
    for start in (0, 1):
        np.savetxt(f"{start}.txt", np.c_[z, m, errors][start::2], header="z mu error")

    def problems(**word):
        blocks = {name: {"class": SUPERNOVAE, "data": f"{name}.txt"} | word for name in "01"}
        return fit({"likelihood": blocks}, n_effective=300).problems

    assert "compilations of supernovae" in problems()[0]
    assert problems(independent=True) == []


@pytest.mark.parametrize(
    ("table", "matrix", "message"),
    [
        ("0.1 38 0.1\n0.2 40 0.1\n", None, "names its columns"),
        ("z mu\n0.1 38\n0.2 40\n", None, "Give the supernovae's `covariance`"),
        ("z mu error\n0.1 38 0.1\n-0.2 40 0.1\n", None, "line 3: each number"),
        ("z mu\n0.1 38\n0.2 40\n", "1 0 0\n0 1 0\n0 0 1\n", "3 × 3, for 2 values"),
        ("z mu\n0.1 38\n0.2 40\n", "100 0\n0 100\n", "not its inverse"),
        ("zHD MU MUERR_FINAL\n0.1 38 0.1\n0.2 40 0.1\n", "0.012 0\n0 0.011\n", "count twice"),
        ("zcmb mb x1\n0.1 19 0.3\n0.2 21 -1\n", "0.01 0\n0 0.01\n", "stretch and colour"),
    ],
)
def test_bad_input(in_tmp, table, matrix, message):
    (in_tmp / "sn.txt").write_text(table)
    (in_tmp / "cov.txt").write_text(matrix or "")
    with pytest.raises(BisqError, match=message):
        fit({"likelihood": {SUPERNOVAE: {"data": "sn.txt", "covariance": matrix and "cov.txt"}}})


def test_a_range_keeps_its_ends_and_a_heliocentric_redshift_is_checked(in_tmp):
    table = "z zhel mu err\n0.05 0.05 36.7 0.1\n0.2 {} 39.9 0.1\n0.5 0.5 42.3 0.1\n"
    (in_tmp / "sn.txt").write_text(table.format(0.2))
    assert len(HubbleDiagram.read(SupernovaOptions(data="sn.txt", z_range=(0.05, 0.5))).z) == 3
    (in_tmp / "sn.txt").write_text(table.format(-9))
    with pytest.raises(BisqError, match="line 3: its two redshifts differ"):
        HubbleDiagram.read(SupernovaOptions(data="sn.txt"))
