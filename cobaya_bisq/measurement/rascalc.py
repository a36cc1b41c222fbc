"""The covariances of RascalC (github.com/oliverphilcox/RascalC), whose bins only names record."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.bins import pairs
from cobaya_bisq.measurement.checks import MAX_POINTS
from cobaya_bisq.measurement.parts import Matrix, usual_ells

COVARIANCE_KEY = "full_theory_covariance"

_NUMBER = r"(\d+(?:\.\d+)?)"
_BINS = re.compile(f"(?<![a-z])lin{_NUMBER}_s{_NUMBER}-{_NUMBER}", re.I)
_ELLS = re.compile(r"(?<![a-z])xi(0|02|024|0246)_", re.I)


def as_results(matrix: Matrix) -> Matrix:
    """An array of a results .npz. Unlike the exported text, it is ordered by separation."""
    name = Path(matrix.name).name
    if name.startswith("Rescaled_") and ("Legendre" not in name or "Multi_Field" in name):
        raise BisqError(
            f"{matrix.name}: by its name, RascalC wrote it for bins in μ or for two tracers. Give "
            "the Legendre covariance of one correlation function."
        )
    highest = re.search(r"Legendre.*_n\d+_l(\d)(?!\d)", name)
    ells = usual_ells(int(highest[1]) // 2 + 1) if highest else None
    return replace(matrix, layout="RascalC results", order="by_s", ells=ells)


def with_bins_from_name(matrix: Matrix) -> Matrix:
    """Take up a name such as xi024_LRG_lin4_s20-200_cov.txt."""
    name = Path(matrix.name).name
    if matrix.points is not None or not (bins := _BINS.search(name)):
        return matrix
    width, low, high = map(float, bins.groups())
    count = round((high - low) / width) if width else 0
    if not 0 < count <= MAX_POINTS:
        return matrix
    ells = _ELLS.search(name)
    return replace(
        matrix,
        layout=f"{matrix.layout}, binned as its RascalC name says",
        edges=pairs(low + width * np.arange(count + 1)),
        ells=tuple(map(int, ells[1])) if ells else matrix.ells,
    )
