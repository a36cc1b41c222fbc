"""The samples of docs/file-formats.md, read from the page, all hold one measurement."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from cobaya_bisq import Measurement
from cobaya_bisq.measurement import ReadOptions
from cobaya_bisq.measurement.names import role_of

pytestmark = pytest.mark.quick

PAGE = (Path(__file__).parents[2] / "docs" / "file-formats.md").read_text(encoding="utf-8")


def samples(kind, folder):
    blocks = re.findall(f"```text {kind}\n(.*?)```", PAGE, re.DOTALL)
    paths = [folder / f"{kind}_{number}.txt" for number in range(len(blocks))]
    for path, block in zip(paths, blocks, strict=True):
        path.write_text(block)
    return paths


def test_every_pair_of_samples(tmp_path):
    monopole, quadrupole, *tables = samples("data", tmp_path)
    covariances = samples("covariance", tmp_path)
    assert (len(tables), len(covariances)) == (4, 3)
    expected = 1e-6 * np.kron(np.diag([1, 4]), [[1, 0.5], [0.5, 1]])
    for data, covariance in itertools.product([[monopole, quadrupole], *tables], covariances):
        read = Measurement.read(data, covariance)
        assert read.ells == (0, 2)
        assert read.edges.tolist() == [[50, 55], [55, 60]]
        assert read.values.tolist() == [0.013, 0.010, -0.020, -0.015]
        np.testing.assert_allclose(read.covariance, expected)


def test_every_option_is_documented():
    table = PAGE.split("## Options")[1].split("##")[0]
    named = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))
    assert sorted(named) == sorted(ReadOptions.model_fields)


def test_every_documented_column_name_is_known():
    table = PAGE.split("| Meaning | Names |")[1].split("\n\n")[0]
    kinds = {"centre", "mean"}, {"low", "high"}, {"value"}, {"value", "ell"}, {"err", "var"}
    for row, expected in zip(table.splitlines()[2:], kinds, strict=True):
        assert {role_of(name).kind for name in re.findall("`(.*?)`", row)} == expected
