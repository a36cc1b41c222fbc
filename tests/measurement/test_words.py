"""Free words never change what is read. They can only stop a read that they contradict."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from measurement import writers
from measurement.writers import assert_reads_as, survey, table
from runs import LIKELIHOOD, make_fit

from cobaya_bisq import BisqError, Chain, Measurement
from cobaya_bisq.mocks.survey import Survey, make_mock

pytestmark = pytest.mark.quick

TRUTH = survey()
MONOPOLE = TRUTH.cut([0])
HARMLESS = [
    "AbacusSummit box, L = 2 Gpc/h",
    "L=2 Gpc/h",
    "l = 2 Gpc/h on a side",
    "no quadrupole",
    "monopole only, without the quadrupole",
    "quadrupole not measured",
    "box of 2000 Mpc, smoothing 15 Mpc/h, r_d = 147.1 Mpc",
    "H0 = 67.6 km/s/Mpc",
    "bins have a lower edge of 50 and an upper edge of 150",
    "not wedges",
    "sigma_perp = 3, transverse smoothing",
    "P0 = 10000 in the FKP weights",
    "double precision",
]


@pytest.mark.parametrize("comment", HARMLESS)
@pytest.mark.parametrize("header", ["", "\ns xi"])
def test_a_remark_leaves_a_monopole_a_monopole(comment, header, tmp_path):
    data = table(tmp_path / "xi.txt", [MONOPOLE.s, MONOPOLE.values], comment + header)
    covariance = table(tmp_path / "cov.txt", TRUTH.covariance, comment)
    assert_reads_as(Measurement.read(data, covariance), MONOPOLE)


@pytest.mark.parametrize(
    ("name", "comment"),
    [("xi.txt", "the quadrupole"), ("xi.txt", "ell = 2"), ("xi2.txt", ""), ("a_quad.dat", "")],
)
def test_words_that_name_another_multipole_stop_the_read(name, comment, tmp_path):
    data = table(tmp_path / name, [TRUTH.s, TRUTH.poles[1]], comment)
    with pytest.raises(BisqError, match=r"speak of the multipoles \[2\].*`data_ells`"):
        Measurement.read(data, TRUTH.covariance)
    assert_reads_as(Measurement.read(data, TRUTH.covariance, data_ells=[2]), TRUTH.cut([2]))


@pytest.mark.parametrize("stem", ["corr_{}.dat", "xi{}.txt", "z1_l{}_bin5.txt", "{}.txt"])
def test_files_listed_against_their_numbers(stem, tmp_path):
    files = [
        table(tmp_path / stem.format(ell), [TRUTH.s, pole])
        for ell, pole in zip(TRUTH.ells, TRUTH.poles, strict=True)
    ]
    assert_reads_as(Measurement.read(files, TRUTH.covariance), TRUTH)
    with pytest.raises(BisqError, match="`data_ells`"):
        Measurement.read(files[::-1], TRUTH.covariance)
    assert_reads_as(Measurement.read(files[::-1], TRUTH.covariance, data_ells=[2, 0]), TRUTH)


@pytest.mark.parametrize("name", ["s/Mpc", "r/Mpc", "s / Mpc", "s[Mpc]"])
def test_a_header_in_mpc(name, tmp_path):
    data = table(tmp_path / "xi.txt", [TRUTH.s / 0.7, *TRUTH.poles], f"{name} xi0 xi2")
    with pytest.raises(BisqError, match="`units: Mpc`"):
        Measurement.read(data, TRUTH.covariance)
    assert_reads_as(Measurement.read(data, TRUTH.covariance, units="Mpc", h=0.7), TRUTH)


@pytest.mark.parametrize(
    ("comment", "edges", "name"),
    [
        ("s is the lower edge of each bin", TRUTH.edges[:-1], "s_low"),
        ("column 1: left bin edge", TRUTH.edges[:-1], "s_low"),
        ("upper edges, in Mpc/h", TRUTH.edges[1:], "s_high"),
    ],
)
def test_edges_are_not_read_as_centres(comment, edges, name, tmp_path):
    data = table(tmp_path / "xi.txt", [edges, *TRUTH.poles], f"{comment}\ns xi0 xi2")
    with pytest.raises(BisqError, match=r"lists edges.*`columns`"):
        Measurement.read(data, TRUTH.covariance)
    for remedy in ({"columns": [name, "xi0", "xi2"]}, {"s_edges": TRUTH.edges}):
        assert_reads_as(Measurement.read(data, TRUTH.covariance, **remedy), TRUTH)
    named = table(tmp_path / "xi.txt", [edges, *TRUTH.poles], f"{comment}\n{name} xi0 xi2")
    assert_reads_as(Measurement.read(named, TRUTH.covariance), TRUTH)


@pytest.mark.parametrize(("name", "comment"), [("inv_cov.txt", ""), ("c.txt", "the inverse")])
def test_words_do_not_invert(name, comment, tmp_path):
    path = table(tmp_path / name, np.linalg.inv(TRUTH.covariance), comment)
    with pytest.raises(BisqError, match="`covariance_kind: inverse`"):
        Measurement.read(writers.named(TRUTH), path)
    assert_reads_as(Measurement.read(writers.named(TRUTH), path, covariance_kind="inverse"), TRUTH)


@pytest.mark.parametrize(
    "header",
    [
        "s xi_perp xi_par",
        "s mu xi",
        "s wedge1 wedge2",
        "the two wedges of the sample",
    ],
)
def test_wedges_without_edges_are_refused_without_advice_to_rename_them(header, tmp_path):
    data = table(tmp_path / "xi.txt", [TRUTH.s, *TRUTH.poles], header)
    with pytest.raises(BisqError, match=r"wedges.*mu_edges") as caught:
        Measurement.read(data, TRUTH.covariance)
    assert "`columns`" not in str(caught.value)
    assert "`data_ells`" not in str(caught.value)


def test_a_chain_of_the_first_release_is_read_as_it_was(in_tmp):
    """There, the names of files gave the multipoles and the inverse."""
    mock = make_mock(Survey(s_range=(50, 150))).measurement
    names = ["quadrupole.dat", "monopole.dat"]
    for name, values in zip(names, np.split(mock.values, 2)[::-1], strict=True):
        np.savetxt(name, np.c_[mock.s, values])
    np.savetxt("invcov.dat", np.linalg.inv(mock.covariance))
    stated = {"data_ells": [2, 0], "covariance_kind": "inverse"}
    result = make_fit(likelihood={"data": names, "covariance": "invcov.dat"} | stated)
    result.save("fit")
    settings = yaml.safe_load(Path("fit.updated.yaml").read_text())
    settings["likelihood"][LIKELIHOOD] |= dict.fromkeys(stated)
    Path("fit.updated.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    assert Chain("fit").summaries[""].goodness == pytest.approx(result.summaries[""].goodness)
