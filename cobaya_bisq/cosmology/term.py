"""A term that depends on the cosmology alone, be that the emulator's or a Boltzmann code's."""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.cosmology.emulator import Emulation
from cobaya_bisq.inference.holding import Holding
from cobaya_bisq.inference.term import Evaluation, Term
from cobaya_bisq.model.priors import Params
from cobaya_bisq.options import Options, Text, option
from cobaya_bisq.physics.background import Universe

TERMS: dict[str, type["CosmologyTerm"]] = {}


class Needs(NamedTuple):
    """The redshifts at which a Boltzmann code must give each of these."""

    distances: Collection[float] = ()
    spectra: Collection[float] = ()
    growth: Collection[float] = ()


class CosmologyOptions(Options):
    """`file_options` are those that name a file, to which a chain is then tied."""

    file_options: ClassVar[tuple[str, ...]] = ()

    path: Text | None = option(None, "the folder of the files (default: the current one)")
    spectrum: Literal["emulator", "boltzmann"] | None = option(
        None,
        "where the cosmology comes from: the emulator, or Cobaya's boltzmann code "
        "(default: boltzmann if the input has a theory of another code)",
    )
    basis: Text = option("default", "the basis that holds the emulator")

    @property
    def folder(self) -> Path:
        return Path(self.path or "").expanduser().absolute()

    @property
    def paths(self) -> dict[str, Path]:
        given = {name: getattr(self, name) for name in self.file_options}
        return {name: self.folder / Path(path).expanduser() for name, path in given.items() if path}


class CosmologyTerm(Term):
    """A subclass joins TERMS, and Cobaya finds it as its `likelihood`, of this `type`.

    Without an `emulation`, only Cobaya can evaluate it, in the universe of a Boltzmann code.
    """

    likelihood: ClassVar[str]
    Options: ClassVar[type[CosmologyOptions]]
    type: ClassVar[str | None] = None
    needs = Needs()
    size: int  # how many residuals it has
    least_chi2 = 0.0  # what −2 ln L is where they vanish
    significance = math.inf  # of the acoustic feature, if its data may hold none
    holdings: Sequence[Holding] = ()  # the samples of galaxies behind it
    inputs = Emulation.inputs

    def __init_subclass__(cls) -> None:
        TERMS[cls.likelihood] = cls

    def __init__(self, name: str, options: Any, emulation: Emulation | None) -> None:
        self.name, self.emulation = name, emulation
        self.read(options)

    @abstractmethod
    def read(self, options: Any) -> None:
        """Take its data from its options, and set `needs` and `size`."""

    @abstractmethod
    def residuals(self, universe: Universe) -> Array:
        """Of unit variance, along the last axis. Their squares make up −2 ln L."""

    @property
    def pieces(self) -> dict[str, Array]:
        """Parts to test apart. Each matrix keeps a part's share of a change in the residuals."""
        return {self.name: np.eye(self.size)}

    def margins(self, universe: Universe) -> Sequence[Array]:
        """How far a universe lies inside each bound beyond which there is no likelihood."""
        return []

    def log_likelihood(self, universe: Universe) -> Array:
        residuals = self.residuals(universe)
        return -0.5 * np.vecdot(residuals, residuals)

    def in_universe(self, universe: Universe) -> Array:
        """The log-likelihood, or −∞ for a universe that lacks a quantity, such as a ruler."""
        with np.errstate(all="ignore"):
            log_likelihood = self.log_likelihood(universe)
        return np.where(np.isnan(log_likelihood), -np.inf, log_likelihood)

    @property
    def names(self) -> list[str]:
        return [self.name]

    def __call__(self, params: Params, noise: Array | float | None = None) -> Evaluation:
        assert self.emulation is not None
        return Evaluation({self.name: self.in_universe(self.emulation(params))}, {})

    def expand(self, params: Params) -> tuple[Evaluation, list[Array]]:
        assert self.emulation is not None
        with np.errstate(all="ignore"):
            universe = self.emulation(params)
            residuals = [self.residuals(universe)]
        return Evaluation({self.name: self.in_universe(universe)}, {}), residuals
