"""How well a basis stands in for a bank: the paper's σ, the worst error and the BAO scales."""

from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.scales import ScaleFinder
from cobaya_bisq.training.bank import Bank

TEST_POINTS = 60
SCALES = ("dip", "peak", "linear_point", "zero_crossing")


def width(residuals: Array) -> float:
    """The paper's σ: half the distance between the 16th and 84th percentiles."""
    low, high = np.percentile(residuals, [16, 84])
    return float(high - low) / 2


class Accuracy(NamedTuple):
    """Errors as fractions. `residuals` is ξ̂/ξ − 1, pooled over r and θ."""

    residuals: Array
    worst: Array  # for each cosmology, max |r²(ξ̂ − ξ)| / max |r²ξ|
    scales: dict[str, Array]  # for each cosmology that has the scale; infinite if the fit lacks it

    @property
    def sigma(self) -> float:
        return width(self.residuals)

    def figures(self) -> dict[str, float]:
        """The size of the sample, σ, the worst error, and each scale's error at 68%."""
        figures = {"count": len(self.worst), "sigma": self.sigma, "worst": float(self.worst.max())}
        return figures | {
            name: float(np.percentile(np.abs(errors), 68, method="higher"))
            for name, errors in self.scales.items()
            if len(errors)
        }


def on_test_points(bank: Bank, size: int) -> Bank:
    """The paper's 60 separations; more only for a basis so large that 60 would flatter it."""
    return bank.on((bank.r[0], bank.r[-1]), max(TEST_POINTS, 3 * size))


def fit_accuracy(basis: Basis, bank: Bank, weighted: bool = False) -> Accuracy:
    """The basic and stringent tests: least squares at 60 separations, unweighted by default."""
    coarse = on_test_points(bank, basis.size)
    return _compare(basis, basis.fit(coarse.r, coarse.values, weighted=weighted), bank, coarse)


def fit_sigma(basis: Basis, bank: Bank) -> float:
    """σ of `fit_accuracy` alone."""
    coarse = on_test_points(bank, basis.size)
    return width(_residuals(basis, basis.fit(coarse.r, coarse.values, weighted=False), coarse))


def network_accuracy(basis: Basis, bank: Bank) -> Accuracy:
    """The elementary test: the network's own prediction b(r) · w(θ), with nothing fitted."""
    assert basis.nnw is not None
    return _compare(basis, basis.nnw(**bank.parameters), bank, bank)


def _residuals(basis: Basis, weights: Array, bank: Bank) -> Array:
    defined = bank.values != 0
    return (weights @ basis(bank.r))[defined] / bank.values[defined] - 1


def _compare(basis: Basis, weights: Array, bank: Bank, tested: Bank) -> Accuracy:
    fitted = weights @ basis(bank.r)
    worst = (np.abs(fitted - bank.values) * bank.r**2 / bank.heights).max(axis=1)
    found, true = _scales(bank.r, fitted), _scales(bank.r, bank.values)
    errors = np.nan_to_num(found / true - 1, nan=np.inf)
    scales = {name: errors[i, ~np.isnan(true[i])] for i, name in enumerate(SCALES)}
    return Accuracy(_residuals(basis, weights, tested), worst, scales)


def _scales(r: Array, curves: Array) -> Array:
    found = ScaleFinder(r, curves)(np.eye(len(curves)))
    return np.array([getattr(found, name) for name in SCALES])
