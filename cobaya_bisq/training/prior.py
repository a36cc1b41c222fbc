"""The weight prior: the scatter in shape of banks, with position and height taken out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis, Reference, WeightMoments

# What a BAO fit sees: these separations, less these powers of r.
_WIGGLE_RANGE = (50.0, 150.0)
_BROADBAND = np.array([0, -1, -2])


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


class PriorBanks(NamedTuple):
    """The prior's mean is that of the `usual` cosmologies, and each other bank gives one block."""

    usual: Sequence[Curve] = ()
    smooth: Sequence[Curve] = ()
    features: Sequence[Curve] = ()


def with_prior(basis: Basis, reference: Curve, banks: PriorBanks, width: float) -> Basis:
    """The basis with its reference cosmology, and both blocks of the prior.

    Each member is rescaled in r to the reference's sound horizon, so that the prior says nothing
    about where the feature lies. Smooth ones are also rescaled to the height of the reference's
    wiggle, so that data measure `amplitude` directly.
    """
    r = basis.r[(basis.r >= _WIGGLE_RANGE[0]) & (basis.r <= _WIGGLE_RANGE[1])]
    r = r if len(r) > len(basis.r) / 10 else basis.r
    # Errors of ξ fall roughly as 1/r, so rξ is what has even noise.
    broadband = np.linalg.qr((r[:, None] / r.mean()) ** (1.0 + _BROADBAND))[0]
    wiggle = r * reference.xi(r) - broadband @ (broadband.T @ (r * reference.xi(r)))
    template = basis.fit_extended(reference.xi)

    def weights(bank: Sequence[Curve], is_normalised: bool = True) -> Array:
        def aligned(r: Array) -> Array:
            return np.array([curve.xi(curve.r_drag / reference.r_drag * r) for curve in bank])

        heights = (r * aligned(r)) @ wiggle / (wiggle @ wiggle) if is_normalised else np.ones(1)
        return basis.fit_extended(aligned) / heights[:, None]

    def moments(departures: Array) -> Array:
        return departures.T @ departures / len(departures)

    # The mean of unusual physics would pull on ordinary data: fluids put r_d a third of a σ high.
    mean = weights(banks.usual).mean(axis=0)
    features = weights(banks.features, is_normalised=False) - template if banks.features else None
    return replace(
        basis,
        prior=WeightMoments(mean, moments(weights(banks.smooth) - mean)),
        features=None if features is None else moments(features),
        prior_width=width,
        template=template,
        reference=Reference(
            dict(reference.parameters), reference.r_drag, template, reference.k, reference.power
        ),
    )
