"""Files as people save them give the clean file's result."""

import re

import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, survey, table

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import text

pytestmark = pytest.mark.quick


def separated(mark):
    return lambda content: content.replace("# ", "").replace(" ", mark)


def each_row(change):
    return lambda content: "".join(
        f"{line if line.startswith('#') else change(line)}\n" for line in content.splitlines()
    )


STYLES = {
    "commas": separated(","),
    "commas and spaces": separated(", "),
    "tabs": separated("\t"),
    "aligned with tabs": separated("\t\t"),
    "semicolons": separated(";"),
    "decimal commas": lambda content: separated(";")(content).replace(".", ","),
    "quoted": lambda content: re.sub(r"[^,\n]+", r'"\g<0>"', separated(",")(content)),
    "trailing separator": lambda content: separated(",")(content).replace("\n", ",\n"),
    "rows of separators": lambda content: separated(",")(content) + ",,\n,,\n",
    "title": lambda content: "LRG sample 2, z = 0.7\n\n" + separated(",")(content),
    "export details": lambda content: "Exported;2024-01-02\nRedshift;0.7\n" + content,
    "upper case": str.upper,
    "byte-order mark": lambda content: "\ufeff" + content,
    "crlf": lambda content: content.replace("\n", "\r\n"),
    "cr": lambda content: content.replace("\n", "\r"),
    "empty rows": lambda content: content.replace("\n", "\n \n"),
    "no final line break": str.rstrip,
    "fortran": each_row(lambda line: "  " + line.replace("e", "D")),
    "typographic minus": each_row(lambda line: line.replace("-", "−")),
    "remarks": each_row(lambda line: line + "  # checked 2 times"),
    "labels": lambda content: each_row("post-recon {}".format)(content).replace("# ", "# sample "),
}


def restyle(path, style):
    path.write_bytes(STYLES[style](path.read_text()).encode())
    return path


@pytest.mark.parametrize("style", STYLES)
def test_data(style, tmp_path):
    truth = survey()
    for layout in (
        "wide, errors between",
        "wide, no header",
        "stacked with ell",
        "space ell scale",
    ):
        path = restyle(writers.DATA[layout](truth, tmp_path), style)
        assert_reads_as(Measurement.read(path, truth.covariance), truth)


@pytest.mark.parametrize("style", STYLES)
def test_covariance(style, tmp_path):
    truth = survey().cut(s_range=[50, 100])
    for layout in ("square", "upper list", "list by coordinates"):
        path = restyle(writers.COVARIANCES[layout](truth, tmp_path), style)
        assert_reads_as(Measurement.read(writers.named(truth), path), truth)


@pytest.mark.parametrize("style", STYLES)
def test_long_files_of_which_only_the_head_is_studied(style, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 1500)
    truth = survey().cut(s_range=[50, 100])
    path = restyle(writers.COVARIANCES["list by coordinates"](truth, tmp_path), style)
    assert_reads_as(Measurement.read(writers.named(truth), path), truth)


@pytest.mark.parametrize(
    "header",
    [
        "xi2 s xi0 note",
        "Quadrupole, Separation [Mpc/h], Monopole, chi",
        r"$\xi_2$ $s$ $\xi_0$ N",
        "ξ₂(s) s ξ₀(s) pairs",
        "columns: xi(2) r xi(0) xi0_model",
        "1:xi2 2:r 3:xi0 4:RR",
        '"xi 2" "bin centre" "xi 0" "s2 xi0"',
        "corr2(s) smid corr0(s) s2xi0",
    ],
)
def test_header_names_decide_what_a_column_is(header, tmp_path):
    truth = survey()
    columns = [truth.poles[1], truth.s, truth.poles[0], truth.s**2]
    path = table(tmp_path / "xi.txt", columns, f"A title\n{header}\nwritten by hand")
    assert_reads_as(Measurement.read(path, truth.covariance), truth)


def test_columns_replace_the_header(tmp_path):
    truth = survey()
    path = table(tmp_path / "xi.txt", [truth.s, truth.s, *truth.poles[::-1]], "s a b c")
    with pytest.raises(BisqError, match=r"none is known as ξ.*`columns`"):
        Measurement.read(path, truth.covariance)
    read = Measurement.read(path, truth.covariance, columns=["s", "skip", "xi2", "xi0"])
    assert_reads_as(read, truth)


@pytest.mark.parametrize("folder", ["données de l'été (copie 2)", "run[1] *", "測定"])
def test_paths(folder, tmp_path, monkeypatch):
    truth = survey()
    (tmp_path / folder).mkdir()
    writers.DATA["file per multipole"](truth, tmp_path / folder)
    covariance = table(tmp_path / folder / "COV é.TXT", truth.covariance)
    monkeypatch.chdir(tmp_path / folder)
    assert_reads_as(Measurement.read("*.dat", str(covariance)), truth)


@pytest.mark.parametrize("layout", writers.TEXT_DATA | writers.BINARY_DATA)
def test_nan_matters_only_inside_the_fit_range(layout, tmp_path):
    truth = survey()
    poles = truth.poles.copy()
    poles[:, 0] = np.nan
    data = writers.DATA[layout](truth.with_values(poles), tmp_path)
    read = Measurement.read(data, truth.covariance, s_range=[55, 150])
    assert_reads_as(read, truth.cut(s_range=[55, 150]))
    where = r", line \d+" if layout in writers.TEXT_DATA else ""
    with pytest.raises(BisqError, match=rf"{where}: ξ0 at s = 52\.5 is nan"):
        Measurement.read(data, truth.covariance)


@pytest.mark.parametrize("layout", ["square", "list from 0", "list by coordinates", "lsstypes"])
def test_nan_in_the_covariance_matters_only_inside_the_fit_range(layout, tmp_path):
    truth = survey()
    truth.covariance[0] = truth.covariance[:, 0] = np.nan
    covariance = writers.COVARIANCES[layout](truth, tmp_path)
    read = Measurement.read(writers.named(truth), covariance, s_range=[55, 150])
    assert_reads_as(read, truth.cut(s_range=[55, 150]))
    with pytest.raises(BisqError, match=r"ξ0 at s = 52\.5 is nan"):
        Measurement.read(writers.named(truth), covariance)


def test_whole_files_without_a_final_line_break_are_not_taken_for_cut_off(tmp_path):
    for seed in range(20):
        truth = survey(seed=seed)
        for form in ("%.18e", "%.6e", "%.10f", "%.8g", "%s"):
            path = table(tmp_path / "xi.txt", [truth.s, *truth.poles], "s xi0 xi2", fmt=form)
            restyle(path, "no final line break")
            assert_reads_as(Measurement.read(path, truth.covariance), truth, rtol=1e-4)
