"""The peaks of a posterior and their curvature, in coordinates in which the prior is normal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Columns, Flags, Indices, batches, rows_of
from cobaya_bisq.errors import BisqError

# Takes "x", and gives the "log_density" and "residuals" of the points that the priors allow.
Expansion = Callable[[Columns], Columns]

_SCANS = (2**8, 2**11, 2**14, 2**17)  # draws from the prior, until the ties allow enough of them
_STRETCHES = 8  # each is far narrower than the acoustic peak
_STEP = 1e-3
_STEP_LENGTHS = np.array([1.0, 0.4, 0.1, 0.01])
_LONGEST_STEP = 1.5
_GAIN = 0.005  # in the log of the density, for ten parameters; a climb that gains less has arrived
_MOST_STEPS = 60
FAINT = 12.0  # in the logarithm; a peak that lies so far below the best one holds no draws


class LaplaceApproximation(NamedTuple):
    """A peak at `x`, and the Gaussian that has its curvature."""

    x: Array
    covariance: Array
    log_density: float

    @property
    def log_evidence(self) -> float:
        return self.log_density + 0.5 * np.linalg.slogdet(2 * np.pi * self.covariance)[1]


def scan(expand: Expansion, dilation: Callable[[Array], Array], dimension: int) -> Array:
    """The best draw from the prior in each stretch of the `dilation`, along which peaks repeat."""
    rng = np.random.default_rng(0)
    for count in _SCANS:
        allowed = expand({"x": rng.standard_normal((count if dimension else 1, dimension))})
        if len(allowed.get("x", ())) >= _STRETCHES or not dimension:
            break
    if not allowed:
        raise BisqError(
            f"The external priors and ties allow none of {count:,} draws from the parameters' own "
            "priors. Narrow those to the region that you mean."
        )
    order = np.argsort(dilation(allowed["x"]), kind="stable")
    stretches = np.array_split(order, min(_STRETCHES, len(order)))
    return allowed["x"][[rows[allowed["log_density"][rows].argmax()] for rows in stretches]]


def climb(expand: Expansion, starts: Array) -> list[LaplaceApproximation]:
    """Gauss-Newton steps from all starts at once. It gives the distinct peaks, highest first."""
    x, arrived = starts[np.isfinite(_expanded(expand, starts)[0])], []
    for remaining in reversed(range(_MOST_STEPS)):
        here, curvature, x, heights = _step(expand, x)
        climbs = _gains(here, heights) & (remaining > 0)
        arrived += [here[row] for row in np.flatnonzero(~climbs)]
        order = np.argsort(-heights)
        order = order[climbs[order]]
        x = x[order][_distinct(x[order], curvature[order])]
        if not len(x):
            break
    arrived.sort(key=lambda peak: -peak.log_density)
    curvatures = np.linalg.inv([peak.covariance for peak in arrived])
    return [arrived[row] for row in _distinct(np.array([p.x for p in arrived]), curvatures)]


def climb_each(expand: Expansion, starts: Array, columns: Columns) -> list[LaplaceApproximation]:
    """The peak above each start, whose own row of `columns` goes with every point on its way."""
    peaks, x, rows = dict[int, LaplaceApproximation](), starts, np.arange(len(starts))

    def expand_own(points: Columns) -> Columns:
        return expand(points | rows_of(columns, rows.repeat(len(points["x"]) // len(rows))))

    for _ in range(_MOST_STEPS):
        here, _, x, heights = _step(expand_own, x)
        peaks.update(zip(rows.tolist(), here, strict=True))
        if not (climbs := _gains(here, heights)).any():
            break
        x, rows = x[climbs], rows[climbs]
    return [*peaks.values()]


def _step(expand: Expansion, x: Array) -> tuple[list[LaplaceApproximation], Array, Array, Array]:
    """The Gaussian at each point, its curvature, the best point a step away, and its height."""
    height, gradient, curvature = _derivatives(expand, x)
    covariance = np.linalg.inv(curvature)
    step = (covariance @ gradient[..., None])[..., 0]
    step /= (np.abs(step).max(axis=1, keepdims=True, initial=0) / _LONGEST_STEP).clip(1)
    trials = x[:, None] + _STEP_LENGTHS[:, None] * step[:, None]
    heights = _expanded(expand, trials)[0]
    here = [*map(LaplaceApproximation, x, covariance, height.tolist())]
    return here, curvature, trials[np.arange(len(x)), heights.argmax(axis=1)], heights.max(axis=1)


def _gains(here: list[LaplaceApproximation], heights: Array) -> Flags:
    gain = _GAIN * max(len(here[0].x) / 10, 1)
    return heights > gain + np.array([point.log_density for point in here])


def ridge_points(expand: Expansion, x: Array, axes: Indices) -> tuple[Array, Array]:
    """Each point moved uphill with one of `axes` held, and the covariance there."""
    # A few points at a time, since each takes the residuals at two more for every parameter.
    pieces = [_derivatives(expand, x[rows]) for rows in batches(np.arange(len(x)), 18)]
    _, gradient, curvature = map(np.concatenate, zip(*pieces, strict=True))
    covariance, rows = np.linalg.inv(curvature), np.arange(len(x))
    step, along = (covariance @ gradient[..., None])[..., 0], covariance[rows, axes]
    step -= along * (step[rows, axes] / along[rows, axes])[:, None]
    trials = x[:, None] + _STEP_LENGTHS[:, None] * step[:, None]
    return trials[rows, _expanded(expand, trials)[0].argmax(axis=1)], covariance


def _distinct(x: Array, curvatures: Array) -> list[int]:
    """The points that lie more than 1σ from each one before them."""
    kept: list[int] = []
    for row, point in enumerate(x):
        if all((point - x[i]) @ curvatures[i] @ (point - x[i]) > 1 for i in kept):
            kept.append(row)
    return kept


def _derivatives(expand: Expansion, x: Array) -> tuple[Array, Array, Array]:
    """The log of the density, its gradient, and a curvature that is at least the prior's."""
    dimension = x.shape[1]
    steps = _STEP * np.vstack([np.zeros(dimension), np.eye(dimension), -np.eye(dimension)])
    heights, residuals = _expanded(expand, x[:, None] + steps)
    # A step across the edge of an external prior counts as no step.
    allowed = np.isfinite(heights)
    heights = np.where(allowed, heights, heights[:, :1])
    residuals = np.where(allowed[..., None], residuals, residuals[:, :1])
    up, down = slice(1, 1 + dimension), slice(1 + dimension, None)
    both = allowed[:, up] & allowed[:, down]
    span = _STEP * (1 + both)
    slopes = (residuals[:, up] - residuals[:, down]) / span[..., None]
    # What is not a sum of squares, such as an external prior, adds its curvature along each axis.
    rest = heights + 0.5 * np.vecdot(residuals, residuals)
    bend = (both * (2 * rest[:, :1] - rest[:, up] - rest[:, down]) / _STEP**2).clip(0)
    bend += ~(allowed[:, up] | allowed[:, down]) / _STEP**2
    curvature = slopes @ slopes.mT + bend[:, None] * np.eye(dimension)
    return heights[:, 0], (heights[:, up] - heights[:, down]) / span, curvature


def _expanded(expand: Expansion, x: Array) -> tuple[Array, Array]:
    """The log of the density and the residuals at points (..., dimension). −∞ where forbidden."""
    batch, count = x.shape[:-1], int(np.prod(x.shape[:-1]))
    allowed = expand({"x": x.reshape(count, x.shape[-1]), "row": np.arange(count)})
    size = allowed["residuals"].shape[1] if allowed else 0
    heights, residuals = np.full(count, -np.inf), np.zeros((count, size))
    if allowed:
        rows = allowed["row"]
        heights[rows], residuals[rows] = allowed["log_density"], allowed["residuals"]
    return heights.reshape(batch), residuals.reshape(*batch, size)
