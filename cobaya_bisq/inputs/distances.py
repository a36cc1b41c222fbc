"""From the options of a DistanceLikelihood, which are those of `bao.generic`, to its data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from cobaya_bisq.basis import Basis
from cobaya_bisq.files import verified
from cobaya_bisq.inference.cosmology import Emulation
from cobaya_bisq.inference.distances import DistanceComparison
from cobaya_bisq.measurement.distances import (
    DistanceRows,
    GaussianDistances,
    GriddedDistances,
    Quantity,
    read_chi2,
    read_grid,
)
from cobaya_bisq.measurement.sources import input_files
from cobaya_bisq.options import Options, Positive, option

DISTANCES = "cobaya_bisq.DistanceLikelihood"
_FILES = ("measurements_file", "cov_file", "invcov_file", "grid_file", "prob_dist")
_Text = Annotated[str, BeforeValidator(str)]


class DistanceOptions(Options):
    measurements_file: _Text | None = option(None, "rows of z, value, perhaps error, and quantity")
    data: list[Any] | None = option(None, "in its place, one such row or a list of them")
    cov_file: _Text | None = option(None, "their covariance")
    invcov_file: _Text | None = option(None, "or its inverse")
    grid_file: _Text | None = option(
        None, "in place of all those, a column for each observable and then the likelihood"
    )
    redshift: Positive | None = option(None, "that of the grid")
    observable_1: str | None = option(None, "the quantity in the grid's first column")
    observable_2: str | None = option(None, "that in its second, if it has three or four")
    observable_3: str | None = option(None, "that in its third, if it has four")
    prob_dist: _Text | None = option(None, "a column of χ², for the one quantity in `data`")
    prob_dist_bounds: tuple[float, float] | None = option(None, "its first and last value")
    path: _Text | None = option(None, "the folder of the files (default: the current one)")
    rs_fid: Positive | None = option(
        None, "a fiducial sound horizon in Mpc, if the data's ruler is the true one over it"
    )
    rs_rescale: Positive | None = option(None, "or any factor on the true sound horizon")
    spectrum: Literal["emulator", "boltzmann"] | None = option(
        None,
        "where the cosmology comes from: the emulator, or Cobaya's boltzmann code "
        "(default: boltzmann if the input has a theory of another code)",
    )
    basis: _Text = option("default", "the basis that holds the emulator")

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


class DistanceSource:
    """Files must have a stored chain's `checksums`."""

    def __init__(self, typed: Mapping[str, Any]) -> None:
        self._options = options = DistanceOptions.pick(typed)
        self.folder = Path(options.path or "").expanduser().absolute()
        self._paths = {
            name: self.folder / Path(own).expanduser()
            for name in _FILES
            if (own := getattr(options, name))
        }
        is_emulated = options.spectrum == "emulator"
        self.files = (
            input_files(*self._paths.values()) + [Basis.locate(options.basis)] * is_emulated
        )
        self.checksums = verified(self.files, typed.get("checksums"))
        self.comparison = DistanceComparison(
            self._read(),
            options.rs_rescale or 1 / (options.rs_fid or 1),
            Emulation(Basis.load(options.basis)) if is_emulated else None,
        )

    def _read(self) -> GaussianDistances | GriddedDistances:
        options, paths = self._options, self._paths
        if options.grid_file and options.redshift:
            names = filter(None, (options.observable_1, options.observable_2, options.observable_3))
            quantities = [Quantity.of(options.redshift, name, "`observable`") for name in names]
            return read_grid(paths["grid_file"], quantities)
        rows = (
            DistanceRows.typed(options.data)
            if options.data
            else DistanceRows.read(paths["measurements_file"])
        )
        if options.prob_dist_bounds:
            return read_chi2(paths["prob_dist"], rows.quantities, options.prob_dist_bounds)
        return rows.gaussian(
            paths.get("cov_file") or paths.get("invcov_file"), "invcov_file" in paths
        )
