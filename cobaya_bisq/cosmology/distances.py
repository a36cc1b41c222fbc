"""The term of measured distances and growth rates, with the options of `bao.generic`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.cosmology import distance_files as files
from cobaya_bisq.cosmology.distance_files import GaussianDistances, GriddedDistances, Quantity
from cobaya_bisq.cosmology.term import CosmologyOptions, CosmologyTerm, Needs
from cobaya_bisq.options import Positive, Text, option
from cobaya_bisq.physics.background import HUBBLE_LENGTH, Universe


class DistanceOptions(CosmologyOptions):
    file_options = ("measurements_file", "cov_file", "invcov_file", "grid_file", "prob_dist")

    measurements_file: Text | None = option(None, "rows of z, value, perhaps error, and quantity")
    data: list[Any] | None = option(None, "in its place, one such row or a list of them")
    cov_file: Text | None = option(None, "their covariance")
    invcov_file: Text | None = option(None, "or its inverse")
    grid_file: Text | None = option(
        None, "in place of all those, a column for each observable and then the likelihood"
    )
    redshift: Positive | None = option(None, "that of the grid")
    observable_1: str | None = option(None, "the quantity in the grid's first column")
    observable_2: str | None = option(None, "that in its second, if it has three or four")
    observable_3: str | None = option(None, "that in its third, if it has four")
    prob_dist: Text | None = option(None, "a column of χ², for the one quantity in `data`")
    prob_dist_bounds: tuple[float, float] | None = option(None, "its first and last value")
    rs_fid: Positive | None = option(
        None, "a fiducial sound horizon in Mpc, if the data's ruler is the true one over it"
    )
    rs_rescale: Positive | None = option(None, "or any factor on the true sound horizon")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if sum(map(bool, [self.measurements_file, self.data, self.grid_file])) != 1:
            raise ValueError("give one of `measurements_file`, `data` and `grid_file`")
        if sum(map(bool, [self.cov_file, self.invcov_file, self.grid_file, self.prob_dist])) > 1:
            raise ValueError("give only one of `cov_file`, `invcov_file`, `grid_file`, `prob_dist`")
        if self.grid_file and not (self.redshift and self.observable_1):
            raise ValueError("`grid_file`, `redshift` and `observable_1` go together")
        if bool(self.prob_dist) != bool(self.prob_dist_bounds):
            raise ValueError("`prob_dist` and `prob_dist_bounds` go together")
        if self.rs_fid and self.rs_rescale:
            raise ValueError("give `rs_fid` or `rs_rescale`, not both")
        return self


class MeasuredDistances(CosmologyTerm):
    """Distances over the sound horizon or the linear point, and growth rates, in any cosmology.

    It reads the files of `bisq export`, and those that surveys publish for `bao.generic`.
    """

    likelihood, Options, type = "DistanceLikelihood", DistanceOptions, "BAO"

    def read(self, options: DistanceOptions) -> None:
        self.data = _read(options)
        # The data's sound horizon is the universe's times this.
        self.rescaling = options.rs_rescale or 1 / (options.rs_fid or 1)
        self.needs = needs_of(self.data.quantities, self.data.is_ours)
        self.size = len(self.data.values) if isinstance(self.data, GaussianDistances) else 0

    def predictions(self, universe: Universe) -> Array:
        return predicted(self.data.quantities, universe, self.rescaling, self.data.is_ours)

    def residuals(self, universe: Universe) -> Array:
        assert isinstance(self.data, GaussianDistances)
        return self.data.residuals(self.predictions(universe))

    def log_likelihood(self, universe: Universe) -> Array:
        if isinstance(self.data, GriddedDistances):
            return self.data.log_likelihood(self.predictions(universe))
        return super().log_likelihood(universe)


def _read(options: DistanceOptions) -> GaussianDistances | GriddedDistances:
    paths = options.paths
    if options.grid_file and options.redshift:
        names = filter(None, (options.observable_1, options.observable_2, options.observable_3))
        quantities = [Quantity.of(options.redshift, name, "`observable`") for name in names]
        return files.read_grid(paths["grid_file"], quantities)
    if options.data:
        rows = files.DistanceRows.typed(options.data)
    else:
        rows = files.DistanceRows.read(paths["measurements_file"])
    if options.prob_dist_bounds:
        return files.read_chi2(paths["prob_dist"], rows.quantities, options.prob_dist_bounds)
    return rows.gaussian(paths.get("cov_file") or paths.get("invcov_file"), "invcov_file" in paths)


def needs_of(quantities: Sequence[Quantity], is_ours: bool = False) -> Needs:
    growth = {z for z, name in quantities if name == "f_sigma8"}
    spectra = {z for z, name in quantities if name.endswith("rlp")} | (growth if is_ours else set())
    return Needs({z for z, _ in quantities}, spectra, growth)


def predicted(
    quantities: Sequence[Quantity],
    universe: Universe,
    rescaling: float = 1.0,
    is_ours: bool = False,
) -> Array:
    """Along the last axis. `rescaling` multiplies the sound horizon."""
    distances = {z: universe.distances(z) for z in {z for z, _ in quantities}}

    def value(z: float, name: str) -> Batched:
        d_m, d_h, d_v = distances[z]
        if name == "f_sigma8":
            return universe.growth(z, is_ours)
        if name == "F_AP":
            return d_m / d_h
        ruler = universe.linear_point(z) if name.endswith("rlp") else universe.r_drag * rescaling
        if name == "Hz_rs":
            return 100 * HUBBLE_LENGTH / d_h * ruler
        if name == "rs_over_DV":
            return ruler / d_v
        return {"DM": d_m, "DH": d_h, "DV": d_v, "DA": d_m / (1 + z)}[name[:2]] / ruler

    return np.stack(np.broadcast_arrays(*(value(*quantity) for quantity in quantities)), axis=-1)
