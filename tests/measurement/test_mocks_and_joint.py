import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, random_truth, saved, survey, table

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import absolute, input_files, read_mocks

pytestmark = pytest.mark.quick

TRUTH = survey().cut(s_range=[50, 110])
MOCKS = TRUTH.mocks(40)
POLES = MOCKS.reshape(40, 2, -1)
DATA = writers.named(TRUTH)


def covariance_of(mocks):
    centred = mocks - mocks.mean(axis=0)
    return centred.T @ centred / (len(mocks) - 1)


def one_file_each(folder):
    (folder / "mocks").mkdir()
    for number, poles in enumerate(POLES):
        table(folder / "mocks" / f"xi{number}.txt", [TRUTH.s, *poles], "s xi0 xi2" * (number % 2))
    return folder / "mocks"


def one_file_for_each_multipole(folder, named=True):
    for number, poles in enumerate(POLES):
        for ell, pole in zip(TRUTH.ells, poles, strict=True):
            table(folder / f"z3_mock{number}_xi{ell}.dat", [TRUTH.s, pole], f"s xi{ell}" * named)
    return str(folder / "*.dat")


SETS = {
    "folder": one_file_each,
    "pattern": lambda d: str(one_file_each(d) / "xi*.txt"),
    "list": lambda d: [d / "mocks" / f"xi{n}.txt" for n in range(40) if n or one_file_each(d)],
    "file for each multipole": one_file_for_each_multipole,
    "lsstypes": lambda d: [
        writers.lsstypes(d / f"{n}.h5", TRUTH.with_values(mock)) for n, mock in enumerate(MOCKS)
    ],
    "text": lambda d: table(d / "mocks.txt", MOCKS.T),
    "array": lambda d: MOCKS,
    "npy": lambda d: saved(d / "mocks.npy", MOCKS),
    "npy by multipole": lambda d: saved(d / "mocks.npy", POLES),
    "npy of tables": lambda d: saved(d / "m.npy", [np.column_stack([TRUTH.s, *p]) for p in POLES]),
    "npz": lambda d: saved(d / "mocks.npz", s=TRUTH.s, xi=POLES),
    "npz flat": lambda d: saved(d / "mocks.npz", s=TRUTH.s, mocks=MOCKS),
    "npz by multipole": lambda d: saved(d / "m.npz", s=TRUTH.s, xi2=POLES[:, 1], xi0=POLES[:, 0]),
}


@pytest.mark.parametrize("layout", SETS)
def test_a_set_of_mocks_as_the_covariance(layout, tmp_path):
    source = SETS[layout](tmp_path)
    read = Measurement.read(DATA, source, s_range=[60, 110], covariance_scale=0.5)
    kept = MOCKS[:, TRUTH.flat_s > 60]
    assert read.n_mocks == 40
    np.testing.assert_array_equal(read.mocks, kept)
    np.testing.assert_allclose(read.covariance, 0.5 * covariance_of(kept))
    np.testing.assert_array_equal(read_mocks(source, read, covariance_s_range=[50, 110]), kept)


@pytest.mark.parametrize("layout", ["folder", "file for each multipole", "npz", "npy of tables"])
def test_one_mock_under_the_covariance_of_its_set(layout, tmp_path):
    read = Measurement.read(SETS[layout](tmp_path), data_row=11)
    np.testing.assert_array_equal(read.values, MOCKS[11])
    np.testing.assert_allclose(read.covariance, covariance_of(MOCKS))


def test_a_key_chooses_among_sets(tmp_path):
    sets = {f"xi{ell}_pre": 2 * POLES[:, ell // 2] for ell in (0, 2)}
    sets |= {f"xi{ell}_post": POLES[:, ell // 2] for ell in (0, 2)}
    path = saved(tmp_path / "mocks.npz", s=TRUTH.s, **sets)
    with pytest.raises(BisqError, match=r"xi0_pre, xi2_pre.*`covariance_key`"):
        Measurement.read(DATA, path)
    with pytest.raises(BisqError, match="`data_row`, from 0 to 39"):
        Measurement.read(path, data_key="post", data_row=40)
    read = Measurement.read(path, path, data_key="post", data_row=3)
    np.testing.assert_array_equal(read.values, MOCKS[3])
    np.testing.assert_array_equal(read.mocks, MOCKS)
    np.testing.assert_array_equal(read_mocks(path, read, key="pre"), 2 * MOCKS)
    monopole = Measurement.read(DATA, path, covariance_key="xi0_post")
    np.testing.assert_array_equal(monopole.mocks, POLES[:, 0])


def test_too_few_mocks_are_counted_after_the_cuts(tmp_path):
    path = saved(tmp_path / "mocks.npz", s=TRUTH.s, xi=POLES[:20])
    with pytest.raises(BisqError, match="20 mocks are too few for 24 values"):
        Measurement.read(DATA, path)
    assert Measurement.read(DATA, path, ells=[0]).n_mocks == 20


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines, twin: lines[:-2], r"xi7\.txt holds .* 10 bins"),
        (
            lambda lines, twin: [*lines[:-1], "107.5 nan 0.1\n"],
            r"xi7\.txt: ξ0 at s = 107\.5 is nan",
        ),
        (lambda lines, twin: [*lines, lines[-1]], r"xi7\.txt, line 14.*repeated"),
        (lambda lines, twin: twin, r"xi7\.txt repeats .*xi3\.txt"),
    ],
)
def test_a_bad_mock_is_named(damage, message, tmp_path):
    folder = one_file_each(tmp_path)
    lines, twin = ((folder / f"xi{n}.txt").read_text().splitlines(True) for n in (7, 3))
    (folder / "xi7.txt").write_text("".join(damage(lines, twin)))
    with pytest.raises(BisqError, match=message):
        Measurement.read(DATA, folder)


def test_a_row_of_separations_is_not_a_mock(tmp_path):
    path = table(tmp_path / "mocks.txt", np.vstack([TRUTH.flat_s, MOCKS]).T)
    with pytest.raises(BisqError, match=r"line 1: .*row of separations"):
        Measurement.read(DATA, path)


def test_multipoles_of_different_mocks_are_not_paired(tmp_path):
    pattern = one_file_for_each_multipole(tmp_path)
    (tmp_path / "z3_mock5_xi0.dat").unlink()
    (tmp_path / "z3_mock9_xi2.dat").unlink()
    with pytest.raises(BisqError, match="do not pair up"):
        Measurement.read(DATA, pattern)


def test_unnamed_files_of_mocks_need_a_pattern_for_each_multipole(tmp_path):
    pattern = one_file_for_each_multipole(tmp_path, named=False)
    with pytest.raises(BisqError, match=r"speak of the multipoles \[2\].*`covariance_ells`"):
        Measurement.read(DATA, pattern)
    with pytest.raises(BisqError, match="a pattern for each multipole"):
        Measurement.read(DATA, pattern, covariance_ells=[0, 2])
    patterns = [tmp_path / "*_xi2.dat", tmp_path / "*_xi0.dat"]
    read = Measurement.read(DATA, patterns, covariance_ells=[2, 0])
    np.testing.assert_array_equal(read.mocks, MOCKS)


class TestJoint:
    north, south = survey(seed=2), random_truth(3, (0, 2), np.arange(40, 141, 10))
    mocks = np.hstack([north.mocks(200), south.mocks(200)])
    mocks[:, 40:] += 0.3 * (mocks[:, :20] - north.values[:20])
    whole = covariance_of(mocks)
    s = np.r_[north.flat_s, south.flat_s]
    kept = (s > 70) & (s < 120)
    data = (("north", writers.named(north)), ("south", writers.named(south)))

    def sources(self, folder):
        observables = {"south": self.south, "north": self.north}
        stacks = {"north": self.mocks[:, :40], "south": self.mocks[:, 40:]}
        return {
            "square": table(folder / "joint.txt", self.whole),
            "inverse": saved(folder / "inverse.npz", precision=np.linalg.inv(self.whole)),
            "list": writers.long_list(folder / "list.txt", self.whole, [np.arange(60), self.s]),
            "mocks": self.mocks,
            "paired mocks": stacks,
            "lsstypes": writers.lsstypes(
                folder / "joint.h5", observables, np.roll(self.whole, 20, axis=(0, 1))
            ),
        }

    def test_every_layout(self, tmp_path):
        expected = 2 * self.whole[self.kept][:, self.kept]
        for layout, source in self.sources(tmp_path).items():
            options = {"s_range": [70, 120], "covariance_scale": 2}
            both = Measurement.read(dict(self.data), source, **options)
            samples = {name: both.only([name]) for name in both.samples}
            np.testing.assert_allclose(both.covariance, expected, rtol=1e-8)
            np.testing.assert_allclose(samples["north"].covariance, expected[:20, :20], rtol=1e-8)
            np.testing.assert_allclose(samples["south"].covariance, expected[20:, 20:], rtol=1e-8)
            assert samples["south"].s.tolist() == [75, 85, 95, 105, 115]
            assert samples["south"].n_mocks == (200 if "mocks" in layout else None)

    def test_the_covariance_of_one_sample_is_refused(self, tmp_path):
        twins = {"a": writers.named(self.north), "b": writers.named(self.north)}
        for layout in ("square", "list by coordinates", "lsstypes"):
            with pytest.raises(BisqError, match=r"cov\."):
                Measurement.read(twins, writers.COVARIANCES[layout](self.north, tmp_path))

    def test_the_whole_must_be_positive_definite(self):
        twins = {"a": writers.named(self.north), "b": writers.named(self.north)}
        with pytest.raises(BisqError, match="not positive definite"):
            Measurement.read(twins, np.kron([[1, 1.1], [1.1, 1]], self.north.covariance))


def test_input_files_and_absolute_paths(tmp_path, monkeypatch):
    home = tmp_path / "run [1]"
    home.mkdir()
    monkeypatch.chdir(home)
    one_file_each(home)
    writers.DATA["wide"](TRUTH, home)
    data, covariance = absolute({"lrg": ["xi.txt"]}), absolute("mocks/xi*.txt")
    assert data == {"lrg": [str(home / "xi.txt")]}
    assert absolute(covariance) == covariance
    assert absolute(MOCKS) is MOCKS

    monkeypatch.chdir(tmp_path)
    mocks = [home / "mocks" / f"xi{number}.txt" for number in range(40)]
    assert input_files(data, covariance) == [home / "xi.txt", *mocks]
    assert input_files(DATA, MOCKS) == []
    with pytest.raises(BisqError, match="no such file"):
        input_files(data, "mocks/*.txt")
    assert_reads_as(Measurement.read(data["lrg"], TRUTH.covariance), TRUTH)
