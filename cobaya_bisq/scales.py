"""The BAO scales of a correlation function: dip, peak, linear point, inflection, zero crossing."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array

# The steepest rise is sought here, in Mpc/h: wide enough for any sound horizon that data allow.
BAO_RANGE = (65.0, 135.0)
_SEARCH_RANGE = (45.0, 200.0)
_STEP = 0.25


class Scales(NamedTuple):
    """Separations in Mpc/h. One that the function does not have is NaN."""

    linear_point: float
    peak: float
    dip: float
    inflection: float
    zero_crossing: float

    @property
    def has_feature(self) -> bool:
        return not math.isnan(self.linear_point)


_NO_FEATURE = Scales(math.nan, math.nan, math.nan, math.nan, math.nan)


class ScaleFinder:
    """Finds the scales of any combination of tabulated functions, in a few microseconds."""

    def __init__(self, r: Array, functions: Array) -> None:
        self._start = float(max(r[0], _SEARCH_RANGE[0]))
        grid = np.arange(self._start, min(r[-1], _SEARCH_RANGE[1]) + _STEP / 2, _STEP)
        spline = CubicSpline(r, functions, axis=1)
        self._size = len(grid)
        self._slopes_then_values = np.hstack([spline(grid, 1), spline(grid)])
        self._first = max(int(np.searchsorted(grid, BAO_RANGE[0])), 1)
        self._last = min(int(np.searchsorted(grid, BAO_RANGE[1])), self._size - 1)

    def __call__(self, weights: Array) -> Scales:
        if self._first >= self._last:
            return _NO_FEATURE
        curve = weights.dot(self._slopes_then_values)
        steepest = self._first + int(curve[self._first : self._last].argmax())
        # Searching bytes is several times faster than searching a NumPy array of this size.
        positive = (curve > 0).tobytes()
        dip = positive.rfind(0, 0, steepest)
        peak = positive.find(0, steepest, self._size) - 1
        before, top, after = curve[steepest - 1 : steepest + 2].tolist()
        if top <= 0 or dip < 0 or peak < 0 or not before < top >= after:
            return _NO_FEATURE

        value = curve.item

        def root(index: int, offset: int = 0) -> float:
            left = value(index)
            return self._start + _STEP * (index - offset + left / (left - value(index + 1)))

        r_dip, r_peak = root(dip), root(peak)
        vertex = 0.5 * (before - after) / (before - 2 * top + after)
        above = self._size + peak
        crossing = positive.find(0, above) - 1
        return Scales(
            0.5 * (r_dip + r_peak),
            r_peak,
            r_dip,
            self._start + _STEP * (steepest + vertex),
            root(crossing, self._size) if crossing >= above else math.nan,
        )


def find_scales(r: ArrayLike, xi: ArrayLike) -> Scales:
    """The scales of one tabulated ξ(r)."""
    return ScaleFinder(np.asarray(r, float), np.atleast_2d(np.asarray(xi, float)))(np.ones(1))
