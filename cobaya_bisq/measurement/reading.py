"""From files to a Measurement: read, match, cut, check."""

from typing import Any

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.model import Measurement
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.sources import files_of


def read(data: Any, covariance: Any = None, **given: Any) -> Measurement:
    options = ReadOptions.parse(given)
    tables = [np.loadtxt(path) for path in files_of(data)]
    s = tables[0][:, 0]
    poles = np.array([t[:, 1] for t in tables]) if len(tables) > 1 else tables[0][:, 1:].T
    matrix = np.loadtxt(files_of(covariance)[0])
    if matrix.shape != (poles.size, poles.size):
        raise BisqError(f"{covariance}: shape {matrix.shape} for {poles.size} values.")
    ells = sorted(options.ells or range(0, 2 * len(poles), 2))
    low, high = options.s_range or (0, np.inf)
    kept = np.flatnonzero((s >= low) & (s <= high))
    rows = np.concatenate([ell // 2 * len(s) + kept for ell in ells])
    edges = s[kept, None] + (s[1] - s[0]) * np.array([-0.5, 0.5])
    cut = options.covariance_scale * matrix[np.ix_(rows, rows)]
    return Measurement(s[kept], edges, tuple(ells), poles.ravel()[rows], cut)
