"""The weight prior: the scatter in shape of banks, with position and height taken out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis, Reference, WeightMoments
from cobaya_bisq.physics.alignment import Alignment, Curve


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
    weights, template = Alignment(basis, reference).weights, basis.fit_extended(reference.xi)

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
