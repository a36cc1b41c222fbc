"""The fiducial cosmology of a survey, which turns apparent scales into distances."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import hyp2f1

from cobaya_bisq.options import Options, option
from cobaya_bisq.physics.quadrature import gauss_panels

_HUBBLE_LENGTH = 2997.92458  # c / (100 km/s/Mpc), in Mpc/h

FIDUCIALS = {
    "boss": {"Omega_m": 0.31, "h": 0.676, "r_drag": 147.78},
    "desi": {"Omega_m": 0.315192, "h": 0.6736, "r_drag": 147.09},
}


class Fiducial(Options):
    """Flat ΛCDM."""

    Omega_m: Annotated[float, Field(gt=0, le=1)] = option(..., "the matter density")
    h: Annotated[float, Field(gt=0.2, le=1.5)] = option(..., "H0 / (100 km/s/Mpc)")
    # The lower bound catches a value in Mpc/h, which would put every α off by a third.
    r_drag: Annotated[float, Field(gt=115, lt=250)] = option(
        ..., "the sound horizon in Mpc, not in Mpc/h"
    )

    def distances(self, z: float) -> tuple[float, float, float]:
        """D_M, D_H and D_V, in Mpc/h."""
        nodes, weights = gauss_panels([[0, z]], 32)
        hubble = _HUBBLE_LENGTH / np.sqrt(self.Omega_m * ((1 + np.append(nodes, z)) ** 3 - 1) + 1)
        d_m, d_h = float(weights[0] @ hubble[:-1]), float(hubble[-1])
        return d_m, d_h, (z * d_m**2 * d_h) ** (1 / 3)


def growth(omega_m: float, z: float) -> tuple[float, float]:
    """The linear growth factor, 1 today, and its rate f, in flat ΛCDM."""
    vacuum = (1 / omega_m - 1) / np.array([1, (1 + z) ** 3])
    today, then = hyp2f1(1 / 3, 1, 11 / 6, -vacuum)
    return float(then / today / (1 + z)), float((1 + vacuum[1]) ** -0.55)
