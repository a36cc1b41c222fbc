"""The term of a Gaussian prior on cosmological parameters, by default that of the CMB."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.cosmology.term import CosmologyOptions, CosmologyTerm, Needs, read_covariance
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.holding import Holding, marks_of
from cobaya_bisq.model.parameters import STANDARD
from cobaya_bisq.model.priors import Function
from cobaya_bisq.options import OneOrMore, option
from cobaya_bisq.physics.background import Universe
from cobaya_bisq.reduced_basis.algebra import Metric

# DESI's compression of Planck, which is free of the late universe (arXiv:2503.14738, appendix A).
_NAMES = ("theta_star", "omega_b", "omega_bc")
_MEAN = (0.01041027, 0.02223208, 0.14207901)
_COVARIANCE = (
    (6.6209942e-12, 1.24442058e-10, -1.19287532e-09),
    (1.24442058e-10, 2.13441666e-08, -9.40008323e-08),
    (-1.19287532e-09, -9.40008323e-08, 1.48841714e-06),
)
_LARGEST_ANGLE = 0.1  # in radians, of the sound horizon
_Numbers = Annotated[tuple[FiniteFloat, ...], OneOrMore]


class CmbOptions(CosmologyOptions):
    file_options = ("covariance",)

    names: Annotated[tuple[str, ...], OneOrMore] | None = option(
        None,
        "any cosmological parameters, derived ones too (default: theta_star, omega_b, omega_bc)",
    )
    mean: _Numbers | None = option(None, "their mean (default: DESI's, from Planck)")
    covariance: tuple[_Numbers, ...] | FiniteFloat | Path | None = option(
        None, "their covariance, as a list of rows or a file"
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len({given is None for given in (self.names, self.mean, self.covariance)}) > 1:
            raise ValueError("give all of `names`, `mean` and `covariance`, or none")
        if self.names is not None and not 0 < len({*self.names}) == len(self.names) == len(
            self.mean or ()
        ):
            raise ValueError("`names` must list each parameter once, and `mean` a value for each")
        return self


class CmbGaussian(CosmologyTerm):
    """A Gaussian on cosmological parameters: by default DESI's of the CMB, on θ*, ω_b and ω_bc.

    It replaces the default Gaussian prior of any parameter that it names.
    """

    likelihood, Options, type = "CmbPrior", CmbOptions, "CMB"

    def read(self, options: CmbOptions) -> None:
        self.measured, self._mean = options.names or _NAMES, np.array(options.mean or _MEAN)
        self.size, self._formulae = len(self._mean), dict[str, Function]()
        self.assumes = {} if options.names else {"N_eff": STANDARD["N_eff"]}
        given = options.paths.get("covariance") or options.covariance
        covariance = read_covariance(
            _COVARIANCE if given is None else given, self.size, "covariance"
        )
        if dict(zip(self.measured, self._mean, strict=True)).get("theta_star", 0) > _LARGEST_ANGLE:
            raise BisqError(
                f"{self.name}: theta_star is the angle itself, about 0.0104, and not 100 times it. "
                "Divide its mean, and its row and column of the covariance, by 100."
            )
        self._whitening = Metric(covariance).whiten(np.eye(self.size))
        self.needs = Needs(parameters=self.measured)
        self.holdings = [Holding(self.name, None, marks_of(self._mean))]

    def use_formulae(self, formulae: Mapping[str, Function]) -> None:
        self._formulae = dict(formulae)
        behind = (formulae[n].arguments if n in formulae else {n} for n in self.measured)
        self.needs = Needs(parameters=sorted(set().union(*behind)))

    def residuals(self, universe: Universe) -> Array:
        values = np.broadcast_arrays(*(self._value(name, universe) for name in self.measured))
        return (np.stack(values, axis=-1) - self._mean) @ self._whitening

    def _value(self, name: str, universe: Universe) -> Batched:
        if (formula := self._formulae.get(name)) is None:
            return universe.parameter(name)
        columns = np.broadcast_arrays(*map(universe.parameter, formula.arguments))
        flat = dict(zip(formula.arguments, map(np.ravel, columns), strict=True))
        return formula(flat, columns[0].size).reshape(columns[0].shape)
