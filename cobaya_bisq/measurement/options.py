"""Every option of a read. The likelihoods and `bisq inspect` take them under the same names."""

from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    create_model,
    model_validator,
)

from cobaya_bisq.measurement.points import ANGULAR, SCALE
from cobaya_bisq.options import Keyed, OneOrMore, Options, Positive, option


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("list each multipole once, or each observable")
    return values


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) < 2 or not all(0 <= low < high for low, high in pairwise(values)):
        raise ValueError("the range is empty; give numbers of 0 or more in rising order")
    return values


_Ells = Annotated[tuple[NonNegativeInt, ...], OneOrMore, AfterValidator(_distinct)]
_Observables = Annotated[tuple[Literal["xi", "pk", "w"], ...], OneOrMore, AfterValidator(_distinct)]
_Range = Annotated[tuple[float, float], AfterValidator(_rising)]
Cosines = Annotated[tuple[Annotated[float, Field(le=1)], ...], AfterValidator(_rising)]
_Edges = Annotated[tuple[float, ...], AfterValidator(_rising)]


CUTS = ("ells", "rebin", "z_bins", "mu_range")
OF_MULTIPOLES = ("window", "units", "data_ells", "mu_edges", "covariance_ells", "covariance_order")


class VectorOptions(NamedTuple):
    """The options that apply to a file of values, be it the data or a mock."""

    option: str
    columns_option: str
    columns: tuple[str, ...] | None
    ells: Any
    key: str | None
    read: "ReadOptions"


class ReadOptions(Options):
    """How to read a measurement. An option left at None is taken from the files."""

    observables: Annotated[_Observables | Literal["all"] | None, Keyed] = option(
        None, "what to keep of the data: xi, pk, both in a list, all that they hold, or w"
    )
    ells: Annotated[_Ells | None, Keyed] = option(
        None, "multipoles to keep (default: the even ones that both files hold)"
    )
    s_range: Annotated[_Range | None, Keyed] = option(
        None,
        "bin centres of ξ to keep, in Mpc/h, ends included; or {multipole: range} "
        "(default: all that both files hold)",
    )
    k_range: Annotated[_Range | None, Keyed] = option(
        None,
        "bin centres of P(k) to keep, in h/Mpc, ends included; or {multipole: range} "
        "(default: all that both files hold)",
    )
    theta_range: Annotated[_Range | None, Keyed] = option(
        None, "bin centres of w(θ) to keep, in degrees; or {bin of redshift: range}"
    )
    z_bins: Annotated[_Ells | None, Keyed] = option(
        None, "the bins of redshift of w(θ) to keep, counted from 1"
    )
    mu_range: Annotated[_Range | None, Keyed] = option(None, "the middles in μ of wedges to keep")
    rebin: Annotated[PositiveInt | None, Keyed] = option(
        None, "how many neighbouring bins to merge into one, after the cuts"
    )
    rebin_weights: Literal["modes", "volume"] | None = option(
        None, "what weighs the bins that are merged (default: modes, where the files count them)"
    )
    window: Any = option(
        None,
        "the window: a table of s and Q_0, Q_2, ..., a matrix, an lsstypes file, or box for P(k) "
        "of a periodic box, which has none",
    )
    window_bins: Any = option(None, "the centres or edges of the columns of a plain window matrix")
    window_ells: _Ells | None = option(
        None, "multipoles of the window's columns, where nothing names them (default: 0, 2, ...)"
    )
    shot_noise: Annotated[float | None, Keyed] = option(
        None, "a constant to subtract from P_0, in the files' unit, if they still hold it"
    )
    units: Literal["Mpc/h", "Mpc"] | None = option(
        None, "unit of length in the files (default: Mpc/h)"
    )
    h: Annotated[float, Field(gt=0.3, le=1)] | None = option(
        None, "the fiducial h, which converts Mpc to Mpc/h"
    )
    s_edges: _Edges | None = option(
        None, "edges of all the data's bins in s, in the files' unit, where centres do not fix them"
    )
    k_edges: _Edges | None = option(None, "edges of all the data's bins in k, in the files' unit")
    theta_edges: _Edges | None = option(None, "edges of all the data's bins in θ, in degrees")
    theta_units: Literal["deg", "rad", "arcmin"] | None = option(
        None, "unit of θ in the files, where no column's name gives it"
    )
    separate_bins: bool | None = option(None, "whether each bin of w(θ) is a sample of its own")
    n_z: Any = option(None, "for w(θ): a table of z and of n(z) in each bin, or a table for each")
    mu_edges: Cosines | tuple[Annotated[Cosines, Field(max_length=2)], ...] | None = option(
        None, "the edges of wedges, such as [0, 0.5, 1]; or a pair for each, in the file's order"
    )
    columns: tuple[str, ...] | None = option(
        None, "names of the data's columns, such as [s, xi0, err0, skip], in place of its header"
    )
    data_ells: Annotated[_Ells | None, Keyed] = option(
        None, "multipoles of the data's files, blocks or columns, in order, where none is named"
    )
    data_key: str | None = option(None, "the array or label to take from a file of several")
    data_row: NonNegativeInt | None = option(
        None, "the mock to fit, counted from 0, where the data are a set of mocks"
    )
    check_errors: bool = option(
        True, "refuse error columns that contradict the covariance's diagonal"
    )
    covariance_scale: Positive = option(1.0, "factor by which to multiply the covariance")
    covariance_kind: Literal["covariance", "inverse", "mocks"] | None = option(
        None, "what `covariance` holds, where no column or array name says"
    )
    covariance_key: str | None = option(
        None, "the array or label to take from a file of several covariances or sets of mocks"
    )
    covariance_columns: tuple[str, ...] | None = option(
        None, "names of the columns of a long list, such as [i, j, cov], or of each mock's table"
    )
    covariance_ells: Annotated[_Ells | None, Keyed] = option(
        None, "multipoles of a covariance without coordinates, in its order"
    )
    covariance_s_range: _Range | None = option(
        None, "range in s of a covariance without coordinates, in the files' unit"
    )
    covariance_k_range: _Range | None = option(
        None, "range in k of a covariance without coordinates, in the files' unit"
    )
    covariance_order: Literal["by_ell", "by_s", "as_data"] | None = option(
        None, "its rows: multipole after multipole, bin after bin (by_s), or as the data's"
    )

    @model_validator(mode="after")
    def _options_go_together(self) -> Self:
        if (self.units == "Mpc") != (self.h is not None):
            raise ValueError("`units: Mpc` and `h` go together: give both, or neither for Mpc/h")
        for name in OF_MULTIPOLES if self.is_angular else ():
            if getattr(self, name) is not None:
                raise ValueError(f"`{name}` has no effect on w(θ). Leave it out")
        is_absent = self.window is None or (isinstance(self.window, str) and self.window == "box")
        if is_absent and (self.window_bins is not None or self.window_ells):
            raise ValueError("`window_bins` and `window_ells` have no effect without `window`")
        return self

    @property
    def trusts_words(self) -> bool:
        return False

    @property
    def is_angular(self) -> bool:
        is_implied = self.n_z is not None or bool(self.theta_units or self.separate_bins)
        return is_implied if self.observables in (None, "all") else self.observables == (ANGULAR,)

    @property
    def conventions(self) -> dict[str, Any]:
        """The options that hold for the data's mocks too."""
        shared = self.typed(include={"units", "h", "shot_noise", "mu_edges", "theta_units"})
        return shared | ({"observables": ANGULAR} if self.is_angular else {})

    def scale_of(self, observable: str) -> float:
        """What turns the files' s or k into Mpc/h or h/Mpc."""
        return (self.h or 1.0) ** (1 if observable == "xi" else -1)

    def with_data_names_for_covariance(self) -> Self:
        """The covariance takes the key, columns and multipoles of the data, unless it has any."""
        names = {"key": self.data_key, "columns": self.columns, "ells": self.data_ells}
        shared = {f"covariance_{name}": value for name, value in names.items()}
        return self.model_copy(update=shared | self.typed(include={*shared}, exclude_none=True))

    def data_side(self) -> VectorOptions:
        return VectorOptions("data", "columns", self.columns, self.data_ells, self.data_key, self)

    def covariance_side(self) -> VectorOptions:
        chosen = self.covariance_columns, self.covariance_ells, self.covariance_key
        return VectorOptions("covariance", "covariance_columns", *chosen, self)


class StoredReadOptions(ReadOptions):
    """Those of a stored chain. In 0.1.0, comments and names of files could give multipoles, or
    say that a matrix is an inverse, and a chain of that release must be read as it was. Up to
    0.2.0, bins were merged by their volumes; later chains say how."""

    rebin_weights: Literal["modes", "volume"] | None = "volume"

    @property
    def trusts_words(self) -> bool:
        return True


def parse_cuts(given: dict[str, Any]) -> Any:
    """The CUTS and the range of each observable, even of one that no file here can hold."""
    known = ReadOptions.model_fields
    fields: Any = {name: (known[name].annotation, known[name]) for name in CUTS}
    limits = Annotated[_Range | None, Keyed], option(None, "bin centres to keep, ends included")
    fields |= {f"{scale}_range": limits for scale in SCALE.values()}
    return create_model("Cuts", __base__=Options, **fields).parse(given)
