"""The BAO scales of a correlation function: dip, peak, linear point, inflection, zero crossing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array

# The steepest rise is sought here, in Mpc/h: wide enough for any sound horizon that data allow.
BAO_RANGE = (65.0, 135.0)
_SEARCH_RANGE = (45.0, 200.0)
_STEP = 0.25


class Scales(NamedTuple):
    """Separations in Mpc/h, for one function or a batch. One that a function lacks is NaN."""

    linear_point: Any
    peak: Any
    dip: Any
    inflection: Any
    zero_crossing: Any

    @property
    def has_feature(self) -> Any:
        return self.linear_point > 0


class ScaleFinder:
    """Finds the scales of any combination of tabulated functions."""

    def __init__(self, r: Array, functions: Array) -> None:
        self._start = float(max(r[0], _SEARCH_RANGE[0]))
        grid = np.arange(self._start, min(r[-1], _SEARCH_RANGE[1]) + _STEP / 2, _STEP)
        spline = CubicSpline(r, functions, axis=1)
        self._size = size = len(grid)
        self._slopes_then_values = np.hstack([spline(grid, 1), spline(grid)])
        self._first = max(int(np.searchsorted(grid, BAO_RANGE[0])), 1)
        self._last = min(int(np.searchsorted(grid, BAO_RANGE[1])), size - 1)
        self._beyond = np.arange(size) > np.arange(size)[:, None]
        self._before = self._beyond.T.copy()

    def __call__(self, weights: Array) -> Scales:
        """The scales of Σ w_i f_i, for `weights` of shape (..., n_functions)."""
        size, batch = self._size, weights.shape[:-1]
        if self._first >= self._last:
            return Scales(*np.full((len(Scales._fields), *batch), np.nan))
        curves = weights.reshape(-1, weights.shape[-1]) @ self._slopes_then_values
        not_positive = curves <= 0
        falls, is_negative = not_positive[:, :size], not_positive[:, size:]

        # Grid points: the steepest rise, and the one to the left of each change of sign.
        steepest = self._first + curves[:, self._first : self._last].argmax(axis=1)
        dip = size - 1 - (falls & self._before[steepest])[:, ::-1].argmax(axis=1)
        peak = (falls & self._beyond[steepest]).argmax(axis=1) - 1
        zero = (is_negative & self._beyond[peak]).argmax(axis=1) - 1
        points = np.array([peak, dip, size + zero, steepest - 1, steepest])
        flat = points + 2 * size * np.arange(len(curves))
        left, right = curves.take(flat, mode="clip"), curves.take(flat + 1, mode="clip")

        before, top, after = left[3], left[4], right[4]
        has_feature = (dip < steepest) & (steepest <= peak) & (top > 0) & (before < top)
        has_feature &= top >= after
        has_zero = has_feature & (zero >= peak) & (left[2] > 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            at_peak, at_dip, at_zero = points[:3] + left[:3] / (left[:3] - right[:3])
            at_inflection = steepest + 0.5 * (before - after) / (before - 2 * top + after)
            steps = [0.5 * (at_dip + at_peak), at_peak, at_dip, at_inflection, at_zero - size]
        found = np.where([*[has_feature] * 4, has_zero], steps, np.nan)
        return Scales(*(self._start + _STEP * found).reshape(-1, *batch))


def find_scales(r: ArrayLike, xi: ArrayLike) -> Scales:
    """The scales of one tabulated ξ(r)."""
    return ScaleFinder(np.asarray(r, float), np.atleast_2d(np.asarray(xi, float)))(np.ones(1))
