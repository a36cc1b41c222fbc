"""Random measurements, written in every layout, read back equal."""

import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, random_truth, survey, table

from cobaya_bisq import BisqError, Measurement

pytestmark = pytest.mark.quick

SEEDS = range(6)


def random_cuts(truth, seed):
    rng = np.random.default_rng(seed)
    low, high = np.sort(rng.choice(truth.s, 2, replace=False))
    ells = sorted(rng.choice(truth.ells, rng.integers(len(truth.ells)) + 1, replace=False))
    return {"ells": ells, "s_range": [low, high]}


@pytest.mark.parametrize("layout", writers.DATA)
def test_every_layout_of_data(layout, tmp_path):
    for seed in SEEDS:
        truth = random_truth(seed)
        data = writers.DATA[layout](truth, tmp_path)
        assert_reads_as(Measurement.read(data, truth.covariance), truth)
        cuts = random_cuts(truth, seed)
        assert_reads_as(Measurement.read(data, truth.covariance, **cuts), truth.cut(**cuts))


@pytest.mark.parametrize("layout", writers.COVARIANCES)
def test_every_layout_of_covariance(layout, tmp_path):
    for seed in SEEDS:
        truth = random_truth(seed)
        covariance = writers.COVARIANCES[layout](truth, tmp_path)
        cuts = random_cuts(truth, seed) if seed > 2 else {}
        read = Measurement.read(writers.named(truth), covariance, **cuts)
        assert_reads_as(read, truth.cut(**cuts))
        assert read.n_mocks is None


@pytest.mark.parametrize("layout", writers.WITH_COORDINATES)
def test_files_that_cover_different_bins_and_multipoles(layout, tmp_path):
    truth = survey((0, 2, 4))
    write = writers.WITH_COORDINATES[layout]
    data = writers.named(truth.cut([0, 2], [50, 120]))
    covariance = write(truth.cut(s_range=[70, 150]), tmp_path)
    assert_reads_as(Measurement.read(data, covariance), truth.cut([0, 2], [70, 120]))
    with pytest.raises(BisqError, match=r"does not cover ξ0 at s = 62\.5"):
        Measurement.read(data, covariance, s_range=[60, 110])
    with pytest.raises(BisqError, match=r"ends at s = 120.*cut off"):
        Measurement.read(data, covariance, s_range=[70, 150])
    covariance = write(truth.cut([0, 2]), tmp_path)
    assert_reads_as(Measurement.read(writers.named(truth), covariance), truth.cut([0, 2]))
    with pytest.raises(BisqError, match="does not cover ξ4"):
        Measurement.read(writers.named(truth), covariance, ells=[0, 4])


@pytest.mark.parametrize("layout", writers.WITH_COORDINATES)
@pytest.mark.parametrize(
    "edges", [np.arange(51, 152, 5), np.arange(45, 166, 15), np.arange(50, 76, 1.0)], ids=str
)
def test_a_covariance_of_other_bins_is_refused(layout, edges, tmp_path):
    """Shifted bins, and wider or narrower ones whose centres fall on the data's."""
    covariance = writers.WITH_COORDINATES[layout](random_truth(0, (0,), edges), tmp_path)
    with pytest.raises(BisqError, match=r"other bins|does not cover"):
        Measurement.read(writers.named(survey((0,))), covariance)


@pytest.mark.parametrize("layout", writers.WITHOUT_COORDINATES)
def test_options_place_a_covariance_without_coordinates(layout, tmp_path):
    truth = survey((0, 2, 4))
    data = writers.named(truth.cut([0, 2], [50, 120]))
    covariance = writers.WITHOUT_COORDINATES[layout](truth.cut(s_range=[70, 150]), tmp_path)
    with pytest.raises(BisqError, match=r"wrong size.*`covariance_s_range`.*`covariance_ells`"):
        Measurement.read(data, covariance)
    read = Measurement.read(data, covariance, covariance_s_range=[70, 150])
    assert_reads_as(read, truth.cut([0, 2], [70, 120]))


def test_shuffled_rows_are_matched_by_coordinates(tmp_path):
    truth, rng = survey((0, 2, 4)), np.random.default_rng(0)
    paths = [writers.DATA["stacked with ell"], writers.COVARIANCES["list by coordinates"]]
    paths = [write(truth, tmp_path) for write in paths]
    for path in paths:
        header, *rows = path.read_text().splitlines(keepends=True)
        path.write_text("".join([header, *rng.permutation(rows)]))
    assert_reads_as(Measurement.read(*paths), truth)


@pytest.mark.parametrize(
    "edges",
    [
        np.r_[np.arange(20, 60, 10), np.arange(60, 120, 4), np.arange(120, 181, 20)],
        np.r_[np.arange(30, 120, 5), np.arange(120, 166, 15)],
    ],
)
def test_centres_fix_bins_whose_width_changes(edges):
    truth = random_truth(0, (0, 2), edges)
    assert_reads_as(Measurement.read(writers.named(truth), truth.covariance), truth)


def test_irregular_bins(tmp_path):
    for seed in SEEDS:
        truth = random_truth(
            seed, edges=30 + np.random.default_rng(seed).uniform(2, 9, 20).cumsum()
        )
        covariance = writers.COVARIANCES["list by coordinates"](truth, tmp_path)
        for layout in ("wide, with edges", "wide, with edges, no header", "lsstypes"):
            assert_reads_as(
                Measurement.read(writers.DATA[layout](truth, tmp_path), covariance), truth
            )
        centres = writers.named(truth)
        assert_reads_as(Measurement.read(centres, covariance, s_edges=truth.edges), truth)
        rough = Measurement.read(centres, covariance)
        np.testing.assert_allclose(rough.edges.mean(axis=1), truth.s)
        np.testing.assert_allclose(rough.covariance, truth.covariance)
        assert "s_edges" in rough.provenance["bin widths"]


def test_logarithmic_bins():
    truth = random_truth(0, (0, 2), np.geomspace(20, 200, 41))
    read = Measurement.read(writers.named(truth), truth.covariance)
    np.testing.assert_allclose(read.edges, truth.pairs, rtol=1e-3)


@pytest.mark.parametrize("first", [0, 20, 52])
def test_pair_weighted_separations_give_the_true_edges(first):
    truth = random_truth(0, (0,), np.arange(first, 200, 4))
    read = Measurement.read((truth.weighted_s, truth.values), truth.covariance)
    np.testing.assert_allclose(read.edges, truth.pairs, atol=1e-4)


def test_a_bin_left_out_does_not_widen_its_neighbours(tmp_path):
    truth = survey((0,))
    covariance = writers.COVARIANCES["list by coordinates"](truth, tmp_path)
    read = Measurement.read((np.delete(truth.s, 7), np.delete(truth.values, 7)), covariance)
    np.testing.assert_allclose(read.edges, np.delete(truth.pairs, 7, axis=0))


def test_lower_edges_are_not_taken_for_centres():
    truth = random_truth(0, (0,), np.arange(0, 100, 5))
    data = (truth.edges[:-1], truth.values)
    with pytest.raises(BisqError, match="give `s_edges`"):
        Measurement.read(data, truth.covariance)
    assert_reads_as(Measurement.read(data, truth.covariance, s_edges=truth.edges), truth)


def test_values_alone_with_edges(tmp_path):
    truth = survey()
    for data in (truth.values, truth.poles, table(tmp_path / "xi.txt", [truth.values])):
        assert_reads_as(Measurement.read(data, truth.covariance, s_edges=truth.edges), truth)
    with pytest.raises(BisqError, match="`s_edges`"):
        Measurement.read(truth.values, truth.covariance)


@pytest.mark.parametrize("unit", ["s[Mpc]", "s (Mpc)", "s_Mpc", "in Mpc\ns"])
def test_separations_in_mpc(unit, tmp_path):
    truth, h = survey(), 0.676
    data = table(tmp_path / "xi.txt", [truth.s / h, *truth.poles], f"{unit} xi0 xi2")
    covariance = writers.long_list(
        tmp_path / "cov.txt", truth.covariance, [truth.flat_ell, truth.flat_s / h]
    )
    read = Measurement.read(data, covariance, s_range=[62.5, 122.5], units="Mpc", h=h)
    assert_reads_as(read, truth.cut(s_range=[62.5, 122.5]))
    with pytest.raises(BisqError, match=r"says that it is in Mpc\. Give `units: Mpc`"):
        Measurement.read(data, covariance)


@pytest.mark.parametrize(
    "name", ["s [Mpc/h]", "s(Mpc / h)", "r [h^-1 Mpc]", "s_Mpc_h", "s [h⁻¹Mpc]", "r_d = 147 Mpc\ns"]
)
def test_separations_in_mpc_over_h(name, tmp_path):
    truth = survey()
    data = table(tmp_path / "xi.txt", [*truth.poles[::-1], truth.s], "")
    *title, name = name.split("\n")
    data.write_text("\n".join([*title, f"xi2 xi0 {name}", data.read_text()]), encoding="utf-8")
    assert_reads_as(Measurement.read(data, truth.covariance), truth)
    if not title:
        with pytest.raises(BisqError, match="says that it is in Mpc/h"):
            Measurement.read(data, truth.covariance, units="Mpc", h=0.7)


def test_one_npz_holds_data_and_covariance(tmp_path):
    truth = survey()
    content = writers.named(truth) | {"cov": truth.covariance}
    assert_reads_as(Measurement.read(writers.saved(tmp_path / "all.npz", **content)), truth)
    assert_reads_as(Measurement.read(content), truth)


def test_covariance_scale():
    truth = survey()
    read = Measurement.read(writers.named(truth), truth.covariance, covariance_scale="1.3e-2")
    np.testing.assert_allclose(read.covariance, 0.013 * truth.covariance)
