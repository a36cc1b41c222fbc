"""A term that depends on the cosmology alone, be that the emulator's or a Boltzmann code's."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.cosmology.emulator import Emulation
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import sha256
from cobaya_bisq.inference.holding import Holding
from cobaya_bisq.inference.term import Evaluation, Term
from cobaya_bisq.measurement.points import MAX_POINTS
from cobaya_bisq.measurement.sources import files_of, input_files, opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.model.priors import Function, Params
from cobaya_bisq.options import Options, Text, option
from cobaya_bisq.physics.background import Universe
from cobaya_bisq.reduced_basis.algebra import Metric

TERMS: dict[str, type["CosmologyTerm"]] = {}


class Needs(NamedTuple):
    """The redshifts at which a Boltzmann code must give each of these, and `parameters` by name."""

    distances: Collection[float] = ()
    spectra: Collection[float] = ()
    growth: Collection[float] = ()
    parameters: Collection[str] = ()


class CosmologyOptions(Options):
    """`file_options` are those that name a file, to which a chain is then tied."""

    file_options: ClassVar[tuple[str, ...]] = ()

    path: Text | None = option(None, "the folder of the files (default: the current one)")
    spectrum: Literal["emulator", "boltzmann"] | None = option(
        None,
        "where the cosmology comes from: the emulator, or Cobaya's boltzmann code "
        "(default: boltzmann if the input has a theory of another code)",
    )
    basis: Text = option(
        "default", "the basis that holds the emulator; your own model's is that of the theory"
    )

    @property
    def folder(self) -> Path:
        return Path(self.path or "").expanduser().absolute()

    @property
    def paths(self) -> dict[str, Path]:
        given = {name: getattr(self, name) for name in self.file_options}
        named = {
            name: path for name, path in given.items() if path and isinstance(path, str | Path)
        }
        return {name: self.folder / Path(path).expanduser() for name, path in named.items()}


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
    spare_dof = 0  # the degrees of freedom of that, if it is the scatter of further data
    measured: Collection[str] = ()  # the parameters of which it is a prior
    assumes: Mapping[str, float] = {}  # the values for which its data were compressed
    significance = math.inf  # of the acoustic feature, if its data may hold none
    holdings: Sequence[Holding] = ()  # the samples of galaxies behind it

    def __init_subclass__(cls) -> None:
        TERMS[cls.likelihood] = cls

    def __init__(self, name: str, options: Any, emulation: Emulation | None) -> None:
        self.name, self.emulation = name, emulation
        self.read(options)
        places = {"path", "spectrum", "basis", "independent", *options.paths}
        files = [sha256(path) for path in input_files(*options.paths.values())]
        # Equal for terms with the same data, wherever their files lie.
        self.fingerprint = repr([self.likelihood, options.typed(exclude=places), files])

    @abstractmethod
    def read(self, options: Any) -> None:
        """Take its data from its options, and set `needs` and `size`."""

    @abstractmethod
    def residuals(self, universe: Universe) -> Array:
        """Of unit variance, along the last axis. Their squares make up −2 ln L."""

    def use_formulae(self, formulae: Mapping[str, Function]) -> None:
        """Take the user's own definitions of those that it has `measured`."""

    @property
    def inputs(self) -> list[str]:
        return [*(self.emulation.inputs if self.emulation else ()), *self.needs.parameters]

    @property
    def pieces(self) -> dict[str, Array]:
        """Parts to test apart. Each matrix keeps a part's share of a change in the residuals."""
        return {self.name: np.eye(self.size)}

    def margins(self, universe: Universe) -> Sequence[Array]:
        """How far a universe lies inside each bound beyond which there is no likelihood."""
        return []

    def log_likelihood(self, universe: Universe) -> Array:
        residuals = self.residuals(universe)
        return -0.5 * (np.vecdot(residuals, residuals) + self.least_chi2)

    def in_universe(self, universe: Universe) -> Array:
        """The log-likelihood, or −∞ for a universe that lacks a quantity or a sound horizon."""
        with np.errstate(all="ignore"):
            log_likelihood = self.log_likelihood(universe) + 0 * universe.r_drag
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


def read_covariance(
    source: Any, size: int, option: str, is_inverse: bool = False, added: Array | float = 0.0
) -> Array:
    """From a Path or from rows, with these variances `added`. A file may be one long column."""
    name = str(source) if isinstance(source, Path) else f"`{option}`"
    files = files_of(source) if isinstance(source, Path) else [source]
    most_rows = max(size**2 + 1, MAX_POINTS)
    if len(files) != 1 or not isinstance(table := opened(files[0], option, most_rows), Table):
        raise BisqError(f"`{option}` must be one table, and {name} is not.")
    matrix: Array
    if [*table.names] == ["nsn", "cov"]:  # DES's upper triangle of the inverse
        matrix, is_inverse, upper = np.zeros((size, size)), True, np.triu_indices(size)
        if (entries := table.column(1)).shape != upper[0].shape:
            raise BisqError(f"{name} has {table.column(0).flat[0]:g} rows, for {size} values.")
        matrix[upper] = matrix.T[upper] = entries
    elif len(table.names) > 1:
        raise BisqError(f"{name} holds several arrays. Save the covariance alone.")
    elif table.lines is None:
        matrix = np.atleast_2d(table.column(0) if table.names else table.numbers)
    else:
        matrix = table.columns(table.body)
    if matrix.shape not in ((size, size), (size**2, 1), (1, size**2)):
        count = (
            f"is {len(matrix)} × {matrix.shape[1]}"
            if len(matrix) <= most_rows
            else "has too many rows"
        )
        raise BisqError(f"{name} {count}, for {size} values.")
    if not np.isfinite(matrix := matrix.reshape(size, size)).all():
        raise BisqError(f"{name} has an entry that is empty or not finite. Give every one.")
    # Published matrices are rounded, and some unevenly.
    scales = np.sqrt(np.abs(matrix.diagonal() + added))
    if np.allclose(matrix, matrix.T, rtol=1e-3, atol=1e-4 * np.outer(scales, scales)):
        matrix = (matrix + matrix.T) / 2
    try:
        metric = Metric(matrix := matrix + added * np.eye(size))
    except BisqError as error:
        raise BisqError(f"{name}: the {error}") from None
    if is_inverse:
        whitening = metric.whiten(np.eye(size))
        return whitening @ whitening.T
    return matrix
