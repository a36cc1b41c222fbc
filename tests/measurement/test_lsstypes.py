"""All that lsstypes, jax-power and pypower write, and bins finer than a covariance's."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, lsstypes, spectrum, survey, table

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import input_files, read_mocks

pytestmark = pytest.mark.quick

XI, POWER = survey(), spectrum()
THEORY = spectrum((0, 2, 4), edges=np.linspace(0, 0.4, 41))
LEAF = "mesh2_spectrum_pole"


def as_folder(path):
    """The text form of an HDF5 file, under the name that its writer was given."""

    def write(name, item):
        if isinstance(item, h5py.Dataset):
            array = np.asarray(item.asstr()[()] if item.dtype == object else item[()])
            array = array.astype(str) if array.dtype == object else array
            (file := path.with_suffix("") / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(
                file, array.ravel(), "%s", header=f"dtype = {array.dtype}\nshape = {array.shape}"
            )

    with h5py.File(path) as root:
        root.visititems(write)
    return path.with_suffix(".txt")


FORMS = pytest.mark.parametrize("form", [lambda path: path, as_folder], ids=["hdf5", "text"])


def write_dictionary(group, truth):
    group["name"] = "dict"
    writers.write_poles(group.create_group("xi"), truth)
    writers.write_matrix(group.create_group("errors"), truth, truth.covariance)


@FORMS
def test_a_dictionary_under_any_keys(form, tmp_path):
    with h5py.File(path := tmp_path / "all.h5", "w") as root:
        write_dictionary(root, XI)
        writers.write_matrix(root.create_group("wmatrix"), XI, 2 * np.eye(40), XI)
    assert_reads_as(read := Measurement.read(form(path)), XI)
    np.testing.assert_array_equal(read.windows["", "xi"].matrix, 2 * np.eye(40))


@FORMS
def test_a_dictionary_of_tracers(form, tmp_path):
    truths = {"BGS_BRIGHT-21.5": XI, "LRG+ELG_LOPnotqso": survey(seed=5)}
    with h5py.File(path := tmp_path / "all.h5", "w") as root:
        root["name"] = "dict"
        for name, truth in truths.items():
            write_dictionary(root.create_group(name), truth)
    with pytest.raises(BisqError, match=r"more than one observable: BGS.*LRG.*`data_key`"):
        Measurement.read(form(path))
    for name, truth in truths.items():
        assert_reads_as(Measurement.read(form(path), data_key=name), truth)


def test_a_label_with_the_name_of_a_desi_tracer(tmp_path):
    tree = {"correlation-BGS_BRIGHT-21.35": survey(seed=5), "correlation-BGS_BRIGHT-21.5": XI}
    path = lsstypes(tmp_path / "xi.h5", tree)
    assert_reads_as(Measurement.read(path, XI.covariance, data_key="BGS_BRIGHT-21.5"), XI)


def test_folders_by_their_names_with_txt(tmp_path):
    mocks = XI.mocks(45)
    for index, values in enumerate(mocks):
        name = as_folder(lsstypes(tmp_path / f"mock{index}.h5", XI.with_values(values)))
    read = Measurement.read(name, tmp_path / "mock*.txt")
    np.testing.assert_array_equal(read.values, mocks[-1])
    np.testing.assert_array_equal(read.mocks, mocks)
    assert input_files(name) == input_files(name.with_suffix(""))


@FORMS
@pytest.mark.parametrize("leaf", [LEAF, "leaf_base"])
def test_a_window_as_jax_power_labels_it(leaf, form, tmp_path):
    """The block of a wide-angle term must not be added to the quadrupole's."""
    matrix, labels = np.random.default_rng(0).uniform(size=(60, 160)), ["2-0", "0-0", "2-2", "4-0"]
    with h5py.File(path := tmp_path / "window.h5", "w") as root:
        writers.write_matrix(root, {"spectrum": POWER}, matrix, THEORY)
        del root["theory"]
        tree = {"name": "tree_base", "labels_names": "ells-wa_orders", "labels_values": labels}
        pole = {"name": leaf, "coords_names": ["k"], "k": THEORY.s, "value": 0 * THEORY.s}
        tree |= {f"{label}/{key}": value for label in labels for key, value in pole.items()}
        for key, value in tree.items():
            root[f"theory/{key}"] = value
    data = POWER.s, *POWER.poles
    (window,) = Measurement.read(data, POWER.covariance, window=form(path)).windows.values()
    np.testing.assert_array_equal(window.matrix, matrix[:, np.r_[0:80, 120:160]])
    np.testing.assert_array_equal(window.ell, np.repeat([2, 0, 4], 40))
    np.testing.assert_array_equal(window.edges[:, 0], np.tile(THEORY.s, 3))


def test_multipoles_without_edges(tmp_path):
    path = writers.lsstypes_likelihood(tmp_path / "xi.h5", XI, np.eye(40), XI)
    with h5py.File(path, "a") as root:
        for group in ("observable", "covariance/observable", "window/observable", "window/theory"):
            for ell in XI.ells:
                del root[f"{group}/{ell}/s_edges"]
    read = Measurement.read(path)
    np.testing.assert_allclose(read.edges, XI.pairs, rtol=1e-6)
    np.testing.assert_array_equal(read.values, XI.values)
    np.testing.assert_array_equal(read.covariance, XI.covariance)
    np.testing.assert_array_equal(read.windows["", "xi"].edges[:20, 0], XI.weighted_s)


@FORMS
def test_only_a_damaged_file_is_called_so(form, tmp_path):
    with h5py.File(path := tmp_path / "new.h5", "w") as root:
        root["name"], root["numbers"] = "a_kind_from_next_year", np.ones(3)
    with pytest.raises(BisqError, match="not laid out like any observable") as caught:
        Measurement.read(form(path), XI.covariance)
    assert "damaged" not in str(caught.value).replace(str(tmp_path), "")
    path = form(lsstypes(tmp_path / "xi.h5", XI))
    victim = path if path.exists() else path.with_suffix("") / "2" / "value.txt"
    victim.write_bytes(victim.read_bytes()[: victim.stat().st_size // 2])
    with pytest.raises(BisqError, match="is cut off or damaged"):
        Measurement.read(path, XI.covariance)


def test_complex_numbers_as_numpy_prints_them(tmp_path):
    values = np.r_[1, XI.values[1:].round(6)]
    rows = zip(XI.s, *values.reshape(2, -1), strict=True)
    lines = [f"100 {s} {s} " + " ".join(np.array2string(x + 0j) for x in xi) for s, *xi in rows]
    (path := tmp_path / "xi.txt").write_text(
        "\n".join(["# nmodes smid savg xi0(s) xi2(s)", *lines, ""])
    )
    assert "1.+0.j" in path.read_text()
    assert_reads_as(Measurement.read(path, XI.covariance), XI.with_values(values))


# Five of these bins make one of POWER's, counted from the fourth. The first four hold no mode.
FINE = spectrum(edges=np.arange(2, 161) * 0.002)
MODES = np.r_[0, 0, 0, 0, np.random.default_rng(0).integers(1, 50, 154)]
INSIDE = (FINE.s > POWER.edges[:-1, None]) & (FINE.s < POWER.edges[1:, None])


def averages(weights):
    """The matrix that takes FINE's values to POWER's bins."""
    return np.kron(np.eye(2), INSIDE * weights / (INSIDE @ weights)[:, None])


def fine_file(folder, modes=MODES, form="lsstypes"):
    poles = np.where(modes > 0, FINE.poles, np.nan)
    if form == "table":
        return table(folder / "fine.txt", [modes, FINE.s, *poles], "nmodes kmid P0 P2")
    with h5py.File(folder / "fine.h5", "w") as root:
        writers.write_poles(root, replace(FINE, poles=poles), LEAF)
        root["0/nmodes"] = root["2/nmodes"] = modes
    return folder / "fine.h5"


COARSE = {
    "lsstypes": lambda d: {
        "covariance": lsstypes(d / "c.h5", {"spectrum": POWER}, POWER.covariance)
    },
    "list by mean k": lambda d: {
        "covariance": writers.long_list(
            d / "c.txt", POWER.covariance, [POWER.flat_ell, np.tile(POWER.weighted_s, 2)]
        )
    },
    "plain": lambda d: {
        "covariance": POWER.covariance,
        "covariance_k_range": [0.01, 0.31],
        "covariance_ells": [0, 2],
    },
}


@pytest.mark.parametrize("form", ["lsstypes", "table"])
@pytest.mark.parametrize("layout", COARSE)
@pytest.mark.parametrize("k_range", [None, [0.023, 0.197]])
def test_data_are_merged_by_their_modes_to_the_covariances_bins(form, layout, k_range, tmp_path):
    data, covariance = fine_file(tmp_path, form=form), COARSE[layout](tmp_path)
    truth = POWER.with_values(averages(MODES) @ FINE.values).cut(s_range=k_range or (0, 1))
    assert_reads_as(Measurement.read(data, **covariance, rebin=5, k_range=k_range), truth)


def test_twice_the_covariances_bins_with_mocks_and_a_window_in_either(tmp_path):
    data, mocks = fine_file(tmp_path), POWER.mocks(80)
    once, counts = averages(MODES), INSIDE @ MODES
    again = np.kron(np.eye(30), [1, 1]) * np.tile(counts, 2)
    again /= again.sum(axis=1, keepdims=True)
    matrix = np.random.default_rng(1).uniform(size=(FINE.poles.size, 120))
    placed = {"covariance_k_range": [0.01, 0.31], "covariance_ells": [0, 2]}
    for truth, rows in ((FINE, matrix), (POWER, once @ matrix)):
        window = lsstypes(tmp_path / "w.h5", {"spectrum": truth}, rows, {"spectrum": THEORY})
        read = Measurement.read(data, mocks, window=window, rebin=10, **placed)
        np.testing.assert_allclose(read.values, again @ once @ FINE.values)
        np.testing.assert_allclose(read.covariance, np.cov(again @ mocks.T))
        np.testing.assert_allclose(read.windows["", "pk"].matrix, again @ once @ matrix)
    stack = {"k": POWER.s, "ells": [0, 2], "P": mocks.reshape(-1, 2, 30)}
    np.testing.assert_allclose(read_mocks(stack, read), mocks @ again.T)
    Measurement.read(data, mocks, rebin=5, **placed).save(tmp_path / "m.npz")
    np.testing.assert_allclose(
        Measurement.load(tmp_path / "m.npz").cut(rebin=2).values, read.values
    )


@pytest.mark.parametrize("rebin", [None, 2, 7])
def test_no_bin_of_the_covariance_is_split(rebin, tmp_path):
    with pytest.raises(BisqError, match=r"one bin for 5 of .*`rebin: 5`"):
        Measurement.read(fine_file(tmp_path), **COARSE["lsstypes"](tmp_path), rebin=rebin)


def test_a_size_alone_does_not_say_that_a_covariance_was_merged():
    with pytest.raises(BisqError, match="wrong size"):
        Measurement.read(writers.named(XI), XI.cut(s_range=[50, 100]).covariance, rebin=2)


@pytest.mark.parametrize(
    ("modes", "option", "weights"),
    [
        (MODES + 2, None, MODES + 2),
        (MODES + 2, "volume", np.diff(FINE.edges**3)),
        (MODES * 0 + 1, None, np.diff(FINE.edges**3)),  # what lsstypes writes for no counts
    ],
)
def test_the_weights_under_a_covariance_of_the_same_bins(modes, option, weights, tmp_path):
    options = {"rebin": 5, "rebin_weights": option, "k_range": [0.01, 0.31]}
    read = Measurement.read(fine_file(tmp_path, modes), FINE.covariance, **options)
    mean = averages(weights)
    truth = replace(
        POWER.with_values(mean @ FINE.values), covariance=mean @ FINE.covariance @ mean.T
    )
    assert_reads_as(read, truth)


class TestFilesOfTheWriters:
    @pytest.fixture
    def folder(self, shared):
        return shared / "data" / "more_formats"

    @staticmethod
    def stored(path, pattern, keys=("",)):
        with h5py.File(path) as root:
            return np.concatenate([root[pattern.format(key)][()] for key in keys])

    def test_a_dictionary_and_a_spectrum_without_edges(self, folder):
        whole = folder / "dictionary.h5"
        for data, group in ((whole, "observable"), (folder / "no_edges.h5", "")):
            read = Measurement.read(data, None if group else whole)
            np.testing.assert_array_equal(read.values, self.stored(data, group + "/{}/value", "02"))
            np.testing.assert_array_equal(read.covariance, self.stored(whole, "covariance/value"))
            np.testing.assert_allclose(read.edges, self.stored(whole, "observable/0/k_edges"))

    def test_the_window_of_jax_power(self, folder):
        files = [folder / f"jaxpower_{name}.h5" for name in ("spectrum", "window")]
        (window,) = Measurement.read(files, folder / "dictionary.h5").windows.values()
        k, ell = self.stored(files[1], "theory/{}-0/k", "024"), np.repeat([0, 2, 4], 350)
        np.testing.assert_allclose(
            window.matrix @ np.cos(50 * window.edges[:, 0] + window.ell),
            self.stored(files[1], "value") @ np.cos(50 * k + ell),
        )

    def test_a_fine_spectrum(self, folder):
        """The covariance's file holds the spectrum too, as lsstypes has merged it."""
        coarse = folder / "coarse_covariance.h5"
        read = Measurement.read(folder / "fine_spectrum.h5", coarse, rebin=5)
        np.testing.assert_allclose(read.values, self.stored(coarse, "observable/{}/value", "024"))
        np.testing.assert_allclose(read.covariance, self.stored(coarse, "value"))

    def test_the_correlation_function_of_pypower(self, folder):
        path, covariance = folder / "pypower_correlation.txt", np.diag(np.repeat([1, 5, 9], 50))
        read, columns = Measurement.read(path, 1e-6 * covariance), np.loadtxt(path, complex).real.T
        np.testing.assert_array_equal(read.values, columns[3:].ravel())
        np.testing.assert_allclose(read.edges[:, 0], np.arange(0, 200, 4))
