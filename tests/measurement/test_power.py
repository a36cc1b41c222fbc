"""P(k): its layouts, units and windows, alone and beside ξ."""

import numpy as np
import pytest
from measurement import writers
from measurement.test_as_saved import STYLES, restyle
from measurement.writers import assert_reads_as, saved, spectrum, survey, table
from scipy.linalg import block_diag

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import read_mocks

pytestmark = pytest.mark.quick

POWER, XI = spectrum((0, 2, 4)), survey()
DATA = {"k": POWER.s, "P0": POWER.poles[0], "P2": POWER.poles[1], "P4": POWER.poles[2]}
S = np.arange(1.0, 1000, 3)
Q = np.array([0.9 * np.exp(-S / 400), -S / 900 * np.exp(-S / 400), S / 3000 * np.exp(-S / 400)])


def pypower(t, folder):
    """As its `save_txt` writes: complex numbers, from which shot noise is already subtracted."""
    rows = zip(t.s, t.weighted_s, *t.poles, strict=True)
    lines = [
        f"100 {k} {mean} " + " ".join(f"{p:.12e}+0.0e+00j" for p in ps) for k, mean, *ps in rows
    ]
    header = f"# shotnoise = 3000.0\n# nmodes kmid kavg {writers.names('PL(k)', t)}\n"
    (folder / "pk.txt").write_text(header + "\n".join(lines) + "\n")
    return folder / "pk.txt"


LAYOUTS = {
    "wide": lambda t, d: table(d / "pk.txt", [t.s, *t.poles], "k " + writers.names("PL", t)),
    "with units": lambda t, d: table(
        d / "pk.txt", [t.s, *t.poles], "k[h/Mpc] " + writers.names("P_L[(Mpc/h)^3]", t)
    ),
    "no header": lambda t, d: table(d / "pk.txt", [t.s, *t.poles]),
    "errors, no header": lambda t, d: table(d / "pk.txt", [t.s, *writers.interleaved(t)]),
    "errors and shot noise": lambda t, d: table(
        d / "pk.txt",
        [t.s, t.weighted_s, *writers.interleaved(t), 0 * t.s + 3e3],
        f"kcentre keff {writers.names('pkL sigma_pkL', t)} Pshotnoise",
    ),
    "edges": lambda t, d: table(
        d / "pk.txt", [*t.pairs.T, *t.poles], "k_min k_max " + writers.names("powerL", t)
    ),
    "stacked": lambda t, d: table(d / "pk.txt", [t.flat_ell, t.flat_s, t.values], "ell k P"),
    "ecsv": lambda t, d: writers.ecsv(
        d / "pk.ecsv", space=0, ell=t.flat_ell, scale=t.flat_s, correlation=t.values
    ),
    "space, no header": lambda t, d: table(
        d / "pk.txt", [0 * t.flat_s, t.flat_ell, t.flat_s, t.values]
    ),
    "pypower": pypower,
    "files": lambda t, d: [
        table(d / f"P{ell}.txt", [t.s, pole]) for ell, pole in zip(t.ells, t.poles, strict=True)
    ],
    "lsstypes": lambda t, d: writers.lsstypes(d / "pk.h5", {"spectrum": t}),
    "npz": lambda t, d: saved(d / "pk.npz", k=t.s, ells=t.ells, pk=t.poles),
    "tuple": lambda t, d: (t.s, *t.poles),
    "k and poles": lambda t, d: (t.s, t.poles),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("ells", [(0,), (0, 2), (0, 2, 4)])
def test_layouts(layout, ells, tmp_path):
    truth = spectrum(ells)
    data = LAYOUTS[layout](truth, tmp_path)
    read = Measurement.read(data, truth.covariance, k_range=[0.02, 0.3])
    assert read.observables == ["pk"]
    assert_reads_as(read, truth.cut(s_range=[0.02, 0.3]), rtol=1e-11)


@pytest.mark.parametrize("style", STYLES)
def test_as_saved(style, tmp_path):
    data = restyle(LAYOUTS["wide"](POWER, tmp_path), style)
    window = restyle(table(tmp_path / "w.txt", [S, *Q], "s Q0 Q2 Q4"), style)
    read = Measurement.read(data, POWER.covariance, window=window)
    assert_reads_as(read, POWER)
    np.testing.assert_allclose(read.windows["", "pk"].values, Q)


@pytest.mark.parametrize("header", ["ell_i ell_j k_i k_j cov", ""])
def test_a_long_list_by_wavenumber(header, tmp_path):
    coordinates = [POWER.flat_ell, np.tile(POWER.weighted_s, 3)]
    path = writers.long_list(tmp_path / "c.txt", POWER.covariance, coordinates, header)
    assert_reads_as(Measurement.read(DATA, path, ells=[0, 2]), POWER.cut([0, 2]))


def test_the_mean_k_of_a_box_gives_its_bins():
    modes = 2 * np.pi / 1000 * np.linalg.norm(np.mgrid[-50:51, -50:51, -50:51], axis=0).ravel()
    means = np.histogram(modes, POWER.edges, weights=modes)[0] / np.histogram(modes, POWER.edges)[0]
    read = Measurement.read(DATA | {"k": means}, POWER.covariance)
    np.testing.assert_allclose(read.edges, POWER.pairs, atol=2e-4)


def test_errors_are_not_taken_for_a_quadrupole():
    two = spectrum()
    covariance = 100 * two.covariance
    with pytest.raises(BisqError, match="`columns`"):
        Measurement.read((two.s, two.poles[0], 10 * two.errors[0]), covariance)


def test_units_and_shot_noise(tmp_path):
    h, noise = 0.7, 4000.0 * (POWER.flat_ell == 0)
    poles = (POWER.values / h**3 + noise).reshape(3, -1)
    data = table(tmp_path / "pk.txt", [POWER.s * h, *poles], "k[1/Mpc] P0 P2 P4")
    window = table(tmp_path / "w.txt", [S / h, *Q])
    with pytest.raises(BisqError, match="`units: Mpc`"):
        Measurement.read(data, POWER.covariance)
    options = {"units": "Mpc", "h": h, "shot_noise": 4000, "k_range": [0.05, 0.2]}
    read = Measurement.read(data, POWER.covariance / h**6, window=window, **options)
    assert_reads_as(read, POWER.cut(s_range=[0.05, 0.2]))
    np.testing.assert_allclose(read.windows["", "pk"].s, S)


def test_an_undeclared_inverse():
    with pytest.raises(BisqError, match="`covariance_kind: inverse`"):
        Measurement.read(DATA, np.linalg.inv(POWER.covariance), covariance_ells=[0, 2, 4])


THEORY = np.linspace(0, 0.5, 51)
CENTRES = (THEORY[1:] + THEORY[:-1]) / 2
MATRIX = np.random.default_rng(0).uniform(0.01, 0.1, (90, 150))


@pytest.mark.parametrize(
    ("window", "has_edges"),
    [
        (lambda d: {"window": MATRIX, "window_bins": CENTRES}, False),
        (lambda d: {"window": MATRIX.T, "window_bins": THEORY.tolist()}, True),
        (lambda d: {"window": MATRIX, "window_bins": np.tile(CENTRES, 3)}, False),
        (lambda d: {"window": saved(d / "w.npz", window=MATRIX, k=CENTRES, ells=[0, 2, 4])}, False),
        (lambda d: {"window": {"matrix": MATRIX, "k_edges": THEORY}}, True),
        (
            lambda d: {
                "window": table(d / "w.txt", MATRIX.T),
                "window_bins": table(d / "k.txt", [THEORY[:-1], THEORY[1:]]),
            },
            True,
        ),
    ],
)
def test_a_plain_window_matrix(window, has_edges, tmp_path):
    cuts = {"ells": [0, 2], "k_range": [0.05, 0.2]}
    (read,) = Measurement.read(DATA, POWER.covariance, **cuts, **window(tmp_path)).windows.values()
    kept = (POWER.flat_ell < 4) & (POWER.flat_s > 0.05) & (POWER.flat_s < 0.2)
    np.testing.assert_allclose(read.matrix, MATRIX[kept])
    np.testing.assert_array_equal(read.ell, np.repeat([0, 2, 4], 50))
    bins = np.c_[THEORY[:-1], THEORY[1:]] if has_edges else np.c_[CENTRES, CENTRES]
    np.testing.assert_allclose(read.edges, np.tile(bins, (3, 1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": MATRIX}, "`window_bins`"),
        ({"window": MATRIX[:-1], "window_bins": CENTRES}, "a row for each of the 90"),
        ({"window": MATRIX, "window_bins": CENTRES[:-5]}, "wrong size"),
        ({"window": MATRIX, "window_bins": CENTRES, "window_ells": [0, 2]}, "wrong size"),
        ({"window": MATRIX, "window_bins": CENTRES[::-1]}, "must rise"),
        ({"window": MATRIX, "window_bins": 400 * CENTRES}, "not in k"),
        ({"window_bins": CENTRES}, "no effect without `window`"),
        ({"window": np.c_[S, Q.T][:40]}, "cut off"),
        ({"window": np.c_[S, (Q * S**2).T]}, "each shell's volume"),
        ({"window": np.c_[S, 1e-4 * Q.T]}, "the norm of P"),
        ({"window": np.c_[S, Q.T][::-1]}, "must rise"),
        ({"window": np.c_[S, Q.T], "window_ells": [0, 2]}, "`window_ells`"),
    ],
)
def test_windows_that_cannot_be_used(options, message):
    with pytest.raises(BisqError, match=message):
        Measurement.read(DATA, POWER.covariance, **options)


def test_a_header_names_a_windows_multipoles(tmp_path):
    path = table(tmp_path / "w.txt", [Q[1], Q[0], S, 0 * S, S], "W_2 W_0 s W_1 pairs")
    for window in (path, {"s": S, "Q0": Q[0], "Q1": 0 * S, "Q2": Q[1]}):
        (read,) = Measurement.read(DATA, POWER.covariance, window=window).windows.values()
        assert read.ells.tolist() == [0, 1, 2]
        np.testing.assert_allclose(read.values[::2], Q[:2])


def test_options_without_their_observable():
    for options in ({"k_range": [0.1, 0.2]}, {"shot_noise": 3e3}, {"window": np.c_[S, Q.T]}):
        with pytest.raises(BisqError, match=r"no effect|P\(k\) alone"):
            Measurement.read(writers.named(XI), XI.covariance, **options)


class TestBoth:
    mocks = np.hstack([XI.mocks(300), POWER.mocks(300, seed=1)])
    mocks[:, 40:80] += 1e4 * (mocks[:, :40] - XI.values)
    whole, values = np.cov(mocks.T), np.r_[XI.values, POWER.values]
    space = np.repeat([1, 0], [40, 90])
    ell, scale = np.r_[XI.flat_ell, POWER.flat_ell], np.r_[XI.flat_s, POWER.flat_s]
    power_first = np.r_[40:130, 0:40]

    @pytest.fixture(scope="class")
    @classmethod
    def sources(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("both")
        columns = [cls.space, cls.ell, cls.scale]
        swapped = cls.whole[cls.power_first][:, cls.power_first]
        one_file = table(folder / "both.txt", [c[cls.power_first] for c in (*columns, cls.values)])
        files = [writers.DATA["wide"](XI, folder), LAYOUTS["no header"](POWER, folder)]
        tree = {"spectrum": POWER, "correlation": XI}
        by_observable = {"xi": writers.named(XI), "pk": DATA}
        return [
            (one_file, writers.long_list(folder / "list.txt", cls.whole, columns, by_side=True)),
            (one_file, swapped),
            (files, cls.whole),
            (files, swapped),
            (files, cls.mocks),
            (by_observable, {"xi": cls.mocks[:, :40], "pk": cls.mocks[:, 40:]}),
            (writers.named(XI) | DATA | {"cov": cls.whole}, None),
            (
                writers.lsstypes(folder / "d.h5", tree),
                writers.lsstypes(folder / "c.h5", tree, swapped),
            ),
        ]

    def test_every_layout_with_cuts_for_each_multipole(self, sources):
        cuts = {"s_range": {0: [60, 150], 2: [80, 120]}, "k_range": [0.02, 0.2]}
        cuts |= {"ells": {"xi": None, "pk": [0, 4]}, "observables": ["pk", "xi"]}
        low = np.select([self.space == 0, self.ell == 0], [0.02, 60], 80)
        high = np.select([self.space == 0, self.ell == 0], [0.2, 150], 120)
        kept = (self.scale > low) & (self.scale < high) & ((self.space == 1) | (self.ell != 2))
        errors = np.sqrt(self.whole.diagonal()[kept])
        for data, covariance in sources:
            read = Measurement.read(data, covariance, window=np.c_[S, Q.T], **cuts)
            np.testing.assert_allclose(read.points.centre, self.scale[kept])
            np.testing.assert_allclose(read.values, self.values[kept])
            difference = read.covariance - self.whole[kept][:, kept]
            assert np.abs(difference / np.outer(errors, errors)).max() < 1e-9
            assert list(read.windows) == [("", "pk")]

    def test_each_alone(self, sources):
        for data, covariance in sources:
            np.testing.assert_allclose(
                Measurement.read(data, covariance).covariance, self.whole[:40, :40]
            )
            power = Measurement.read(data, covariance, observables="pk")
            np.testing.assert_allclose(power.covariance, self.whole[40:, 40:])

    def test_saved_and_loaded_whole(self, tmp_path):
        data = {"north": writers.named(XI) | DATA, "south": DATA}
        windows = {"north": np.c_[S, Q.T], "south": {"matrix": MATRIX, "k": CENTRES}}
        covariance = block_diag(self.whole, POWER.covariance)
        read = Measurement.read(data, covariance, observables="all", window=windows)
        read.save(tmp_path / "a.measurement.npz")
        loaded = Measurement.load(tmp_path / "a.measurement.npz")
        for ours, theirs in zip(read.points.columns, loaded.points.columns, strict=True):
            np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(loaded.covariance, covariance)
        np.testing.assert_array_equal(loaded.windows["north", "pk"].values, Q)
        np.testing.assert_array_equal(loaded.windows["south", "pk"].matrix, MATRIX)
        with pytest.raises(BisqError, match="`window` has no entry for south"):
            Measurement.read(data, covariance, observables="all", window={"north": np.c_[S, Q.T]})


@pytest.mark.parametrize("factor", [2, 3, 7])
def test_merged_bins_are_volume_averages(factor):
    mocks, cuts = POWER.mocks(200), {"ells": [0, 2], "k_range": [0.02, 0.3]}
    window = {"window": MATRIX, "window_bins": CENTRES}
    fine = Measurement.read(DATA, mocks, **cuts, **window)
    read = Measurement.read(DATA, mocks, rebin=factor, **cuts, **window)
    edges = np.unique(np.r_[fine.edges[::factor, 0], 0.3].round(9))
    np.testing.assert_allclose(read.edges, np.c_[edges[:-1], edges[1:]])
    inside = (fine.k > edges[:-1, None]) & (fine.k < edges[1:, None])
    mean = np.kron(np.eye(2), inside * np.diff(fine.edges**3).T / np.diff(edges**3)[:, None])
    np.testing.assert_allclose(read.values, mean @ fine.values)
    np.testing.assert_allclose(read.covariance, mean @ fine.covariance @ mean.T)
    np.testing.assert_allclose(read.windows["", "pk"].matrix, mean @ fine.windows["", "pk"].matrix)
    placed = {"covariance_k_range": [0.01, 0.31], "covariance_ells": [0, 2, 4]}
    np.testing.assert_allclose(read_mocks(mocks, read, **placed), fine.mocks @ mean.T)
    matrix = Measurement.read(DATA, np.cov(mocks.T), rebin={0: factor, 2: factor}, **cuts)
    np.testing.assert_allclose(matrix.covariance, read.covariance)


def test_samples_by_a_column_of_labels(tmp_path):
    north, south = survey(seed=2), survey(seed=3)
    rows = [
        f"{name},{ell},{s},{value!r}"
        for name, truth in (("NGC", north), ("SGC", south))
        for ell, s, value in zip(truth.flat_ell, truth.flat_s, truth.values.tolist(), strict=True)
    ]
    data, covariance = tmp_path / "xi.csv", tmp_path / "cov.csv"
    data.write_text("sample,ell,s,xi\n" + "\n".join(rows) + "\n")
    whole, labels = (
        block_diag(north.covariance, south.covariance),
        [r.rsplit(",", 1)[0] for r in rows],
    )
    entries = (
        f"{a},{b},{whole[i, j]}\n" for i, a in enumerate(labels) for j, b in enumerate(labels)
    )
    covariance.write_text("sample_i,ell_i,s_i,sample_j,ell_j,s_j,cov\n" + "".join(entries))
    with pytest.raises(BisqError, match=r"NGC, SGC\. Choose one with `data_key`"):
        Measurement.read(data, covariance)
    read = Measurement.read(
        {"SGC": data, "NGC": data}, covariance, s_range={"SGC": None, "NGC": [60, 100]}
    )
    assert read.samples == ["SGC", "NGC"]
    assert_reads_as(read.only(["SGC"]), south)
    assert_reads_as(read.only(["NGC"]), north.cut(s_range=[60, 100]))
