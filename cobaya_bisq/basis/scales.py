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
_ONE_OR_NAN = np.array([np.nan, 1.0])  # by whether a scale exists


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

    @property
    def neighbourhood(self) -> tuple[float, float]:
        """Where to seek a like feature if an oscillation may rise more steeply elsewhere."""
        if not self.has_feature:
            return BAO_RANGE
        return 2 * self.dip - self.linear_point, 2 * self.peak - self.linear_point


class ScaleFinder:
    """Finds the scales of any combination of tabulated functions, about its steepest `rise`."""

    def __init__(
        self, r: Array, functions: Array, rise: tuple[float, float] = BAO_RANGE, step: float = _STEP
    ) -> None:
        self._start, self._step = float(max(r[0], _SEARCH_RANGE[0])), step
        grid = np.arange(self._start, min(r[-1], _SEARCH_RANGE[1]) + step / 2, step)
        spline = CubicSpline(r, functions, axis=1)
        self._size = size = len(grid)
        self._slopes_then_values = np.hstack([spline(grid, 1), spline(grid)])
        self._first = max(int(np.searchsorted(grid, rise[0])), 1)
        self._last = min(int(np.searchsorted(grid, rise[1])), size - 1)
        self._beyond = np.arange(size) > np.arange(size)[:, None]

    def __call__(self, weights: Array) -> Scales:
        """The scales of Σ w_i f_i, for `weights` of shape (..., n_functions)."""
        size, batch = self._size, weights.shape[:-1]
        if self._first >= self._last:
            return Scales(*np.full((len(Scales._fields), *batch), np.nan))
        curves = weights.dot(self._slopes_then_values)
        not_positive = curves <= 0
        falls, is_negative = not_positive[..., :size], not_positive[..., size:]

        # Grid points: the steepest rise, and the one to the left of each change of sign.
        steepest = self._first + curves[..., self._first : self._last].argmax(-1)
        dip = size - 1 - (falls & ~self._beyond[steepest])[..., ::-1].argmax(-1)
        peak = (falls & self._beyond[steepest]).argmax(-1) - 1
        zero = (is_negative & self._beyond[peak]).argmax(-1) - 1
        flat = curves.ravel()
        slope = np.arange(0, flat.size, 2 * size).reshape(batch)[()]  # where each curve starts
        value = slope + size

        def root(start: Any, left: Any) -> Any:
            here, drop = flat[start + left], flat[start + left] - flat[start + left + 1]
            return self._start + self._step * (left + here / (drop + (drop == 0)))

        before, top, after = (flat[slope + steepest + step] for step in (-1, 0, 1))
        bend = before - 2 * top + after
        inflection = self._start + self._step * (
            steepest + (before - after) / (2 * bend + (bend == 0))
        )
        has_feature = (dip < steepest) & (steepest <= peak) & (top > 0)
        has_feature &= (before < top) & (top >= after)
        has_zero = (zero >= peak) & (flat[value + zero] > 0)
        exists = _ONE_OR_NAN[1 * has_feature]
        r_dip, r_peak = exists * root(slope, dip), exists * root(slope, peak)
        r_zero = _ONE_OR_NAN[1 * (has_feature & has_zero)] * root(value, zero)
        return Scales((r_dip + r_peak) / 2, r_peak, r_dip, exists * inflection, r_zero)


def find_scales(r: ArrayLike, xi: ArrayLike) -> Scales:
    """The scales of one tabulated ξ(r)."""
    return ScaleFinder(np.asarray(r, float), np.atleast_2d(np.asarray(xi, float)))(np.ones(1))
