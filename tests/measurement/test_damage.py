"""A damaged file gives our own error, with its name and the line, and never a result."""

import re
import zipfile

import h5py
import numpy as np
import pytest
from measurement import writers
from measurement.writers import survey, table

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import sources, text

pytestmark = pytest.mark.quick

TRUTH = survey()
TEXT = [("data", layout) for layout in writers.TEXT_DATA]
TEXT += [("covariance", layout) for layout in writers.TEXT_COVARIANCES]
BINARY = [("data", layout) for layout in writers.BINARY_DATA]
BINARY += [
    ("covariance", layout)
    for layout in writers.COVARIANCES
    if layout not in writers.TEXT_COVARIANCES and layout != "array"
]


class Victim:
    """One written file, among sound companions."""

    def __init__(self, side, layout, folder):
        self.sources = {"data": writers.named(TRUTH), "covariance": TRUTH.covariance}
        source = (writers.DATA if side == "data" else writers.COVARIANCES)[layout](TRUTH, folder)
        self.sources[side] = source
        self.path = source[-1] if isinstance(source, list) else source
        self.content = self.path.read_bytes()
        self.lines = self.content.splitlines(keepends=True)
        self.first = next(
            i
            for i, line in enumerate(self.lines)
            if re.search(rb"\d\.\d", line) and line[:1] != b"#"
        )

    def error(self, content):
        self.path.write_bytes(content)
        with pytest.raises(BisqError) as caught:
            Measurement.read(**self.sources)
        assert self.path.name in str(caught.value)
        return str(caught.value)

    def error_with_line(self, index, *replacement):
        return self.error(b"".join([*self.lines[:index], *replacement, *self.lines[index + 1 :]]))

    def some_rows(self):
        return self.first, (self.first + len(self.lines)) // 2, len(self.lines) - 1


@pytest.mark.parametrize(("side", "layout"), TEXT)
def test_cut_off(side, layout, tmp_path):
    victim = Victim(side, layout, tmp_path)
    size = len(victim.content)
    for length in np.random.default_rng(0).integers(0, size - 30, 8):
        victim.error(victim.content[:length])
    victim.error(b"")
    victim.error(b"".join(victim.lines[: victim.first]))
    victim.error(b"".join(victim.lines[:-1]))
    assert f"line {len(victim.lines)}" in victim.error(victim.content[:-10])


@pytest.mark.parametrize("form", ["%.6e", "%.12g", "%s"])
def test_cut_off_in_the_last_exponent(form, tmp_path):
    """1.4e-07 cut to 1.4 would leave the matrix positive definite."""
    path = table(tmp_path / "cov.txt", TRUTH.covariance, fmt=form)
    content = path.read_text()
    for lost in range(2, 9):
        path.write_text(content[:-lost])
        with pytest.raises(BisqError, match=r"cov\.txt, line 40"):
            Measurement.read(writers.named(TRUTH), path)


@pytest.mark.parametrize(("side", "layout"), TEXT)
def test_ragged_row(side, layout, tmp_path):
    victim = Victim(side, layout, tmp_path)
    for index in victim.some_rows():
        line = victim.lines[index]
        mark = b"," if b"," in line else b" "
        for ragged in (line.rsplit(mark, 1)[0], line.rstrip() + mark + b"0.5"):
            assert f"line {index + 1}:" in victim.error_with_line(index, ragged + b"\n")


@pytest.mark.parametrize(("side", "layout"), TEXT)
def test_repeated_row(side, layout, tmp_path):
    victim = Victim(side, layout, tmp_path)
    for index in victim.some_rows()[layout == "space ell scale" :]:
        message = victim.error_with_line(index, *[victim.lines[index]] * 2)
        assert "repeated" in message
        assert "square" in message or re.search(r"line \d+:", message)


@pytest.mark.parametrize(("side", "layout"), TEXT)
def test_text_in_a_number_column(side, layout, tmp_path):
    victim = Victim(side, layout, tmp_path)
    for index in victim.some_rows():
        line = victim.lines[index].rstrip()
        mark = b"," if b"," in line else b" "
        first = line.split(mark, 1)[1]
        for cell in (b"oops", b"#N/A", b"1.2.3", b"(0.5)"):
            damaged = [line.rsplit(mark, 1)[0] + mark + cell]
            damaged += [cell + mark + first] * (layout != "wide, from pandas")
            for row in damaged:
                message = victim.error_with_line(index, row + b"\n")
                assert f"line {index + 1}: '{cell.decode()}'" in message


@pytest.mark.parametrize("row", [b"0 2 52.5 oops 1e-7\n", b"0 2 52.5 1e-7\n", b"0 2 5 6 7 8\n"])
def test_faults_deep_in_a_long_file_have_their_line(row, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 1500)
    victim = Victim("covariance", "list by coordinates", tmp_path)
    victim.lines[500:500] = [b"\n", b"# a remark\n"]
    assert "line 1201:" in victim.error_with_line(1200, row)


@pytest.mark.parametrize(("side", "layout"), BINARY)
def test_binary_files_cut_off(side, layout, tmp_path):
    source = (writers.DATA if side == "data" else writers.COVARIANCES)[layout](TRUTH, tmp_path)
    given = {"data": writers.named(TRUTH), "covariance": TRUTH.covariance, side: source}
    content = source.read_bytes()
    for length in (3, 6, 40, len(content) // 2, len(content) - 8):
        source.write_bytes(content[:length])
        with pytest.raises(BisqError, match=rf"{source.name}.*cut off"):
            Measurement.read(**given)


@pytest.mark.parametrize("layout", writers.BINARY_DATA)
def test_binary_files_with_a_repeated_bin(layout, tmp_path):
    class Repeated(writers.Truth):
        s = np.r_[TRUTH.s[:5], TRUTH.s[4:-1]]
        pairs = np.vstack([TRUTH.pairs[:5], TRUTH.pairs[4:-1]])

    edges = np.r_[TRUTH.edges[:5], TRUTH.edges[3:-2]] if layout == "npz with ells" else TRUTH.edges
    path = writers.DATA[layout](Repeated(edges, TRUTH.ells, TRUTH.poles, None), tmp_path)
    with pytest.raises(BisqError, match=rf"{path.name}.*repeated"):
        Measurement.read(path, TRUTH.covariance)


def test_a_whole_column_of_misspelt_numbers_is_not_taken_for_notes(tmp_path):
    path = table(tmp_path / "xi.txt", [TRUTH.s, *TRUTH.poles], fmt="%g %g %g+-0.001")
    with pytest.raises(BisqError, match=r"line 1: .* in column 3 is not a number"):
        Measurement.read(path, TRUTH.covariance)


def test_a_flipped_bit_in_an_npz(tmp_path):
    path = writers.COVARIANCES["npz"](TRUTH, tmp_path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(BisqError, match="damaged"):
        Measurement.read(writers.named(TRUTH), path)


@pytest.mark.parametrize("key", ["name", "2", "0/s_edges", "2/value", "labels_values"])
@pytest.mark.parametrize("replacement", [None, "text", np.ones(3)], ids=str)
def test_lsstypes_with_a_part_missing_or_wrong(key, replacement, tmp_path):
    path = writers.lsstypes(tmp_path / "poles.h5", TRUTH)
    with h5py.File(path, "a") as root:
        del root[key]
        if (key, str(replacement)) == ("0/s_edges", "None"):  # edges alone are optional
            del root["0/s"]
        if replacement is not None and (key, str(replacement)) != ("name", "text"):
            root[key] = replacement
    with pytest.raises(BisqError, match=r"poles\.h5"):
        Measurement.read(path, TRUTH.covariance)


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    npy = writers.saved(tmp_path / "allcounts.npy", np.array([Trap()]))
    npz = writers.saved(tmp_path / "xi.npz", s=TRUTH.s, xi=np.array([Trap()]))
    for path in (npy, npz):
        with pytest.raises(BisqError, match="pickled"):
            Measurement.read(path, TRUTH.covariance)
    assert not (tmp_path / "sprung").exists()


def test_files_of_other_kinds(tmp_path):
    path = writers.DATA["wide"](TRUTH, tmp_path)
    path.write_bytes(path.read_text().encode("utf-16"))
    with pytest.raises(BisqError, match="UTF-8"):
        Measurement.read(path, TRUTH.covariance)
    with zipfile.ZipFile(tmp_path / "xi.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    with pytest.raises(BisqError, match="spreadsheet"):
        Measurement.read(tmp_path / "xi.xlsx", TRUTH.covariance)
    with pytest.raises(BisqError, match=r"no such file.*Did you mean xi\.txt"):
        Measurement.read(tmp_path / "xj.txt", TRUTH.covariance)


def test_limits(tmp_path, monkeypatch):
    data = writers.named(TRUTH)
    with (tmp_path / "huge.txt").open("wb") as stream:
        stream.truncate(2**30 + 1)
    with pytest.raises(BisqError, match="over the limit of 1 GiB"):
        Measurement.read(data, tmp_path / "huge.txt")

    s = np.arange(5001) + 0.5
    (tmp_path / "index.txt").write_text("i j cov\n0 0 1e-6\n90000000 90000000 1e-6\n")
    too_long = [
        (table(tmp_path / "long.txt", [s, 1 / s]), TRUTH.covariance),
        ((s[:2000], np.ones((3, 2000))), TRUTH.covariance),
        (data, table(tmp_path / "wide.txt", np.ones((6000, 2)), fmt="%d")),
        (data, tmp_path / "index.txt"),
        (data, table(tmp_path / "s.txt", [s, s, s], "s1 s2 cov")),
    ]
    for given in too_long:
        with pytest.raises(BisqError, match="over the limit of 5,000"):
            Measurement.read(*given)

    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 1000)
    with pytest.raises(BisqError, match="unpacks to"):
        Measurement.read(data, writers.COVARIANCES["npz"](TRUTH, tmp_path))
