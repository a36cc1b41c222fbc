"""Every option of a read. XiLikelihood and `bisq inspect` take them under the same names."""

from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from cobaya_bisq.options import OneOrMore, Options, Positive, option


def _distinct(values: tuple[int, ...]) -> tuple[int, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("list each multipole once, such as [0, 2]")
    return values


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) < 2 or not all(0 <= low < high for low, high in pairwise(values)):
        raise ValueError("the range is empty; give separations of 0 or more in rising order")
    return values


_Ells = Annotated[tuple[NonNegativeInt, ...], OneOrMore, AfterValidator(_distinct)]
_Range = Annotated[tuple[float, float], AfterValidator(_rising)]
_Edges = Annotated[tuple[float, ...], AfterValidator(_rising)]


class Side(NamedTuple):
    """The options that apply to a file of values, be it the data or a mock, and their names."""

    option: str
    columns_option: str
    columns: tuple[str, ...] | None
    ells: tuple[int, ...] | None
    key: str | None
    units: str | None


class ReadOptions(Options):
    """How to read a measurement. An option left at None is taken from the files."""

    ells: _Ells | None = option(None, "multipoles to keep (default: all that both files hold)")
    s_range: _Range | None = option(
        None, "bin centres to keep, in Mpc/h, ends included (default: all that both files hold)"
    )
    units: Literal["Mpc/h", "Mpc"] | None = option(
        None, "unit of the separations in the files (default: Mpc/h)"
    )
    h: Annotated[float, Field(gt=0.3, le=1)] | None = option(
        None, "the fiducial h, which converts Mpc to Mpc/h"
    )
    s_edges: _Edges | None = option(
        None, "edges of all the data's bins, in the files' unit, where centres do not fix them"
    )
    columns: tuple[str, ...] | None = option(
        None, "names of the data's columns, such as [s, xi0, err0, skip], in place of its header"
    )
    data_ells: _Ells | None = option(
        None,
        "multipoles of the data's files, blocks or columns, in order, where nothing names them",
    )
    data_key: str | None = option(None, "the array to take from a .npz or HDF5 file of data")
    data_row: NonNegativeInt | None = option(
        None, "the mock to fit, counted from 0, where the data are a set of mocks"
    )
    check_errors: bool = option(
        True, "refuse error columns that contradict the covariance's diagonal"
    )
    covariance_scale: Positive = option(1.0, "factor by which to multiply the covariance")
    covariance_kind: Literal["covariance", "inverse", "mocks"] | None = option(
        None, "what `covariance` holds, where the file does not say"
    )
    covariance_key: str | None = option(
        None, "the array to take from a .npz or HDF5 file of covariance or mocks"
    )
    covariance_columns: tuple[str, ...] | None = option(
        None, "names of the columns of a long list, such as [i, j, cov], or of each mock's table"
    )
    covariance_ells: _Ells | None = option(
        None, "multipoles of a covariance without coordinates, in its order"
    )
    covariance_s_range: _Range | None = option(
        None, "range of the bins of a covariance without coordinates, in the files' unit"
    )
    covariance_order: Literal["by_ell", "by_s", "as_data"] | None = option(
        None, "its rows: multipole after multipole, separation after separation, or as the data's"
    )

    @model_validator(mode="after")
    def _h_goes_with_mpc(self) -> Self:
        if (self.units == "Mpc") != (self.h is not None):
            raise ValueError("`units: Mpc` and `h` go together: give both, or neither for Mpc/h")
        return self

    @property
    def data_side(self) -> Side:
        return Side("data", "columns", self.columns, self.data_ells, self.data_key, self.units)

    @property
    def covariance_side(self) -> Side:
        chosen = self.covariance_columns, self.covariance_ells, self.covariance_key
        return Side("covariance", "covariance_columns", *chosen, self.units)
