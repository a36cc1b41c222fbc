"""A likelihood that asks BasisTheory for multipoles through Cobaya's provider."""

import numpy as np
from cobaya.likelihood import Likelihood

from cobaya_bisq import Measurement
from cobaya_bisq.basis import SHIPPED


class Wedges(Likelihood):
    """The demo mock as two wedges, |μ| below and above a half, with no broadband."""

    def initialize(self) -> None:
        folder = SHIPPED / "demo"
        mock = Measurement.read(folder / "xi.txt", folder / "covariance.txt", s_range=[50, 150])
        self.bins = {"ells": [0, 2], "edges": mock.edges}
        self.to_wedges = np.kron([[1, -3 / 8], [1, 3 / 8]], np.eye(len(mock.s)))
        self.wedges = self.to_wedges @ mock.values
        self.precision = np.linalg.inv(self.to_wedges @ mock.covariance @ self.to_wedges.T)

    def get_requirements(self) -> dict[str, object]:
        return {"xi_multipoles": self.bins}

    def logp(self, **_: float) -> float:
        multipoles = self.provider.get_xi_multipoles(**self.bins)
        residual = self.to_wedges @ multipoles.ravel() - self.wedges
        return -0.5 * residual @ self.precision @ residual
