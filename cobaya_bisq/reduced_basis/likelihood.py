"""The Gaussian likelihood of any model, on a reduced basis that meets a tolerance in χ²."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.reduced_basis.algebra import Metric, as_real, orthonormal_transform
from cobaya_bisq.reduced_basis.basis import ReducedBasis

_FOLDS = 5
_MARGIN = 30.0  # on the tolerance, since a bank's worst member is not the model's worst
_STEP = 1e-6  # relative
Point = Mapping[str, float]


class ReducedLikelihood:
    """The likelihood of `data` under `model(**params)`, with χ² right to within `tolerance`.

    `bank` covers the region of interest: it holds predictions, one a row; or points, as a list or
    as an array for each parameter. The basis starts with the data and the scores at `point`, and
    its size is judged on members that did not build it. If no size is good enough, `basis` is
    None and nothing is compressed. `covariance` and `mask` are as in `Metric`.
    """

    def __init__(
        self,
        model: Callable[..., ArrayLike],
        point: Point,
        bank: ArrayLike | Sequence[Point] | Mapping[str, ArrayLike],
        data: ArrayLike,
        covariance: ArrayLike,
        *,
        tolerance: float = 0.05,
        mask: ArrayLike | None = None,
    ) -> None:
        if not tolerance > 0:
            raise BisqError(f"tolerance must be positive, not {tolerance}.")
        self.model, self.point, self.data = model, dict(point), as_real(data, "data")
        self._metric = metric = Metric(covariance, mask)
        if self.data.shape != (metric.size,):
            raise BisqError(f"data has shape {self.data.shape}, for a covariance of {metric.size}.")
        white, unit = metric.whiten(self._predictions(bank)), np.ones(metric.size)
        if white.ndim != 2 or len(white) < 2 * _FOLDS:
            raise BisqError(
                f"The bank needs {2 * _FOLDS} members or more, and should have a hundred."
            )

        # With the data in the span, the error of χ² is of second order in what is left out.
        rows = {"the data": metric.whiten(self.data), **dict(self._scores())}
        rows = {name: row / np.linalg.norm(row) for name, row in rows.items() if row.any()}
        kept = orthonormal_transform(np.reshape([*rows.values()], (-1, metric.size)), 1e-4)[1]
        seeds = {name: row for index, (name, row) in enumerate(rows.items()) if index in kept}
        folds = np.arange(len(white)) % _FOLDS
        sizes = [
            ReducedBasis(unit, seeds, white[folds != fold])
            .fidelity(white[folds == fold], metric.whiten(self.data))
            .smallest_size(tolerance / _MARGIN)
            for fold in range(_FOLDS)
        ]
        size = max(len(seeds), *filter(None, sizes)) if all(sizes) else None
        self.basis = None if size is None else ReducedBasis(unit, seeds, white, size=size)
        self._compression = None if self.basis is None else metric.weigh(self.basis.whitened)

    @property
    def size(self) -> int:
        """How many numbers stand for the data."""
        return self._metric.size if self.basis is None else len(self.basis)

    def chi2(self, **params: float) -> float:
        """A parameter that is left out takes its value in `point`."""
        residual = self._predict(params) - self.data
        if self._compression is None:
            return float(np.sum(self._metric.whiten(residual) ** 2))
        return float(np.sum((self._compression @ residual[self._metric.used]) ** 2))

    def __call__(self, **params: float) -> float:
        """The log-likelihood, −χ²/2."""
        return -0.5 * self.chi2(**params)

    def _predict(self, params: Point) -> Array:
        prediction = as_real(self.model(**{**self.point, **params}), "The model")
        if prediction.shape != self.data.shape:
            raise BisqError(
                f"The model gives shape {prediction.shape}, and data {self.data.shape}."
            )
        return prediction

    def _predictions(self, bank: ArrayLike | Sequence[Point] | Mapping[str, ArrayLike]) -> Array:
        if isinstance(bank, Mapping):
            rows = np.transpose(np.broadcast_arrays(*bank.values())).reshape(-1, len(bank))
            bank = [dict(zip(bank, row, strict=True)) for row in rows.tolist()]
        if isinstance(bank, Sequence) and all(isinstance(member, Mapping) for member in bank):
            return np.reshape([self._predict(member) for member in bank], (-1, len(self.data)))  # type: ignore[arg-type]
        return as_real(bank, "bank")  # type: ignore[arg-type]

    def _scores(self) -> Iterator[tuple[str, Array]]:
        """Whitened, and of any length. Each is one-sided, since `point` may lie on a bound."""
        for name, value in self.point.items():
            moved = self._predict({name: value + _STEP * (abs(value) or 1)})
            yield name, self._metric.whiten(moved - self._predict({}))
