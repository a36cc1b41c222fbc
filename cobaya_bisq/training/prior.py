"""The weight prior: the scatter in shape of a bank, with position and height taken out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis, Reference, WeightMoments

_HEIGHT_RANGE = (30.0, 150.0)


class Curve(Protocol):
    """A cosmology's ξ_lin, from CLASS or from a row of the user's table."""

    @property
    def parameters(self) -> Mapping[str, float]: ...
    @property
    def r_drag(self) -> float: ...
    @property
    def k(self) -> Array | None: ...
    @property
    def power(self) -> Array | None: ...
    def xi(self, r: ArrayLike) -> Array: ...


def with_prior(basis: Basis, reference: Curve, bank: Sequence[Curve]) -> Basis:
    """The basis with its reference cosmology, and the prior that `bank` gives.

    Each member is rescaled in r to the reference's sound horizon, so that the prior says nothing
    about where the feature lies, and in height to the reference's rms r²ξ.
    """
    r = basis.r[(basis.r >= _HEIGHT_RANGE[0]) & (basis.r <= _HEIGHT_RANGE[1])]
    r = r if len(r) else basis.r

    def rescaled_weights(curve: Curve) -> Array:
        stretch = curve.r_drag / reference.r_drag
        height = np.linalg.norm(r**2 * reference.xi(r)) / np.linalg.norm(
            r**2 * curve.xi(stretch * r)
        )
        return height * basis.fit_extended(lambda r: curve.xi(stretch * r))

    weights = np.array([rescaled_weights(curve) for curve in bank])
    return replace(
        basis,
        prior=WeightMoments(weights.mean(axis=0), np.cov(weights, rowvar=False)),
        reference=Reference(
            dict(reference.parameters),
            reference.r_drag,
            basis.fit_extended(reference.xi),
            reference.k,
            reference.power,
        ),
    )
