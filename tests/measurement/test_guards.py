"""Rarer layouts, and rarer mistakes, each with the message that names it."""

from pathlib import Path

import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, lsstypes, saved, spectrum, survey, table

from cobaya_bisq import BisqError, Measurement

pytestmark = pytest.mark.quick

TRUTH, POWER = survey(), spectrum()
DATA, COVARIANCE = writers.named(TRUTH), TRUTH.covariance
INDEX, WINDOW = np.arange(40), np.eye(40)
ROW, COLUMN = np.divmod(np.arange(1600), 40)
LIST = {"i": ROW, "j": COLUMN, "cov": COVARIANCE.ravel()}
SPECTRUM = {"data": (POWER.s, *POWER.poles), "covariance": POWER.covariance}
S = np.arange(1.0, 1000, 3)


def read(**given):
    return Measurement.read(**{"data": DATA, "covariance": COVARIANCE} | given)


LAYOUTS = {
    "a column that counts the rows": lambda d: {
        "data": table(d / "xi.txt", [INDEX[:20], TRUTH.s, *TRUTH.poles])
    },
    "multipoles as columns": lambda d: {"data": {"s": TRUTH.s, "xi": TRUTH.poles.T}},
    "errors of another multipole": lambda d: {"data": DATA | {"err4": np.ones(20)}},
    "variances": lambda d: {"data": DATA | {"var2": TRUTH.errors[1] ** 2}},
    "a long list of arrays": lambda d: {"covariance": saved(d / "c.npz", **LIST)},
    "multipoles in a RascalC name": lambda d: {
        "covariance": saved(
            d / "Rescaled_Covariance_Matrices_Legendre_n20_l4.npz",
            full_theory_covariance=writers.by_separation(WITH_XI4),
        ),
        "data": writers.named(WITH_XI4.cut([0, 2])),
    },
}
WITH_XI4 = writers.Truth(
    TRUTH.edges,
    (0, 2, 4),
    TRUTH.poles[[0, 1, 1]],
    np.block([[COVARIANCE, np.zeros((40, 20))], [np.zeros((20, 40)), 9 * COVARIANCE[:20, :20]]]),
)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, tmp_path):
    assert_reads_as(read(**LAYOUTS[layout](tmp_path)), TRUTH)


def test_a_window_of_lsstypes_as_an_option(tmp_path):
    path = lsstypes(tmp_path / "w.h5", TRUTH, WINDOW[::-1], TRUTH)
    np.testing.assert_array_equal(read(window=path).windows["", "xi"].matrix, WINDOW[::-1])


MISTAKES = {
    "`data` is missing": lambda d: {"data": None},
    "is empty": lambda d: {"data": []},
    "holds no files": lambda d: {"data": d},
    "one bin has no width": lambda d: {"data": {"s": [50], "xi0": [0.01]}},
    "do not settle it": lambda d: {"data": (TRUTH.s, *TRUTH.poles, *TRUTH.poles, TRUTH.poles[1])},
    "one of them twice": lambda d: {
        "data": [table(d / name, DATA.values(), "s xi0 xi2") for name in "ab"]
    },
    "more than one could be the centre": lambda d: {"data": DATA | {"r": TRUTH.s}},
    "differ in shape": lambda d: {"data": DATA | {"xi2": TRUTH.poles}},
    "hold 2 multipoles, and not": lambda d: {
        "data": {"s": TRUTH.s, "ells": [0, 2, 4], "xi": TRUTH.poles}
    },
    "not those of 20 bins": lambda d: {"data": DATA | {"edges": TRUTH.edges[1:]}},
    "does not fit 20 bins": lambda d: {"data": DATA | {"xi2": np.ones(19)}},
    "line 4: its bin is empty": lambda d: {
        "data": table(
            d / "x", [np.where(INDEX[:20] == 2, np.nan, TRUTH.s), *TRUTH.poles], "s xi0 xi2"
        )
    },
    "a window, and no multipoles": lambda d: {"data": lsstypes(d / "w.h5", TRUTH, WINDOW, TRUTH)},
    "covers 39 values": lambda d: {"covariance": COVARIANCE[1:, 1:], "covariance_order": "as_data"},
    "holds no bin centre": lambda d: {"covariance_s_range": [53, 54]},
    "`covariance_kind: mocks` does not fit": lambda d: {
        "covariance": lsstypes(d / "c.h5", TRUTH, COVARIANCE),
        "covariance_kind": "mocks",
    },
    "holds a, b. Choose with": lambda d: {"covariance": {"a": COVARIANCE, "b": COVARIANCE}},
    "indices start at 5": lambda d: {"covariance": LIST | {"i": ROW + 5, "j": COLUMN + 5}},
    "row 1: 0.5 is no index": lambda d: {"covariance": LIST | {"j": COLUMN + 0.5}},
    "put this index in another bin": lambda d: {
        "covariance": LIST | {"s_i": TRUTH.flat_s[ROW], "s_j": TRUTH.flat_s[COLUMN] + 1}
    },
    "numbers of mocks differ": lambda d: {
        "data": {"a": DATA, "b": DATA},
        "covariance": {"a": TRUTH.mocks(90), "b": TRUTH.mocks(91)},
    },
    "same bins and multipoles": lambda d: {
        "covariance": [
            table(d / "a", DATA.values(), "s xi0 xi2"),
            table(d / "b", [TRUTH.s, TRUTH.poles[0]], "s xi0"),
        ]
    },
    "each hold a window": lambda d: {
        "data": writers.lsstypes_likelihood(d / "like.h5", TRUTH, WINDOW, TRUTH),
        "window": lsstypes(d / "w.h5", TRUTH, WINDOW, TRUTH),
    },
    "`window` has no effect": lambda d: {"window": {"xi": None, "pk": np.c_[S, S]}},
    "holds no window": lambda d: {"window": lsstypes(d / "d.h5", TRUTH)},
    "`window` names 2 files": lambda d: {"window": [table(d / name, [S, S]) for name in "ab"]},
    "must be a list of numbers": lambda d: {
        "window": WINDOW,
        "window_bins": saved(d / "s.npz", s=TRUTH.s),
    },
    "is known as s": lambda d: SPECTRUM | {"window": saved(d / "w.npz", x=S, Q0=S)},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message, tmp_path):
    with pytest.raises(BisqError) as caught:
        read(**MISTAKES[message](tmp_path))
    assert message in str(caught.value)


def test_each_file_is_opened_once(tmp_path, monkeypatch):
    paths = [
        *writers.DATA["file per multipole"](TRUTH, tmp_path),
        table(tmp_path / "c", COVARIANCE),
    ]
    mocks = saved(tmp_path / "mocks.npz", s=TRUTH.s, mocks=TRUTH.mocks(50))
    opened, original = [], Path.open
    monkeypatch.setattr(Path, "open", lambda *a, **k: opened.append(a[0]) or original(*a, **k))
    Measurement.read(paths[:2], paths[2])
    Measurement.read(mocks, data_row=0)
    assert opened == [*paths, mocks]
