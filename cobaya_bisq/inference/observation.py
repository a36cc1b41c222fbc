"""A measurement in the likelihood's metric: whitened, with the broadband taken out."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, PositiveInt, model_validator

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.holding import INDEPENDENT
from cobaya_bisq.measurement import Measurement, Points, Statistic, Window
from cobaya_bisq.model.options import Identifier, TracerOptions
from cobaya_bisq.observables import OBSERVABLES, Broadband, Observable, observable_of
from cobaya_bisq.options import Keyed, OneOrMore, Options, Positive, entry, option
from cobaya_bisq.reduced_basis import orthonormal_transform
from cobaya_bisq.reduced_basis.algebra import Metric


class ReduceOptions(Options):
    size: PositiveInt | None = option(
        None, "the number of rows (default: the fewest that meet `tolerance`)"
    )
    seeds: Annotated[tuple[str, ...], OneOrMore] | bool = option(
        True,
        "the parameters whose scores come first; `weights` stands for the measured modes and "
        "`data` for the data vector (default: every sampled parameter, and data; none: [])",
    )
    select: Literal["svd", "greedy"] = option("svd", "how the other rows are picked")
    tolerance: Positive = option(0.05, "the largest error in χ² over the prior")
    mocks: Any = option(None, "mock measurements from which to take the compressed covariance")
    mocks_options: dict[str, Any] = option({}, "reading options for them, such as covariance_key")

    @model_validator(mode="after")
    def _options_need_mocks(self) -> Self:
        if self.mocks_options and self.mocks is None:
            raise ValueError("`mocks_options` has no effect without `mocks`")
        return self


def _reduction(value: Any) -> ReduceOptions | None:
    if value is False:
        return None
    if value == "auto" or value is True:
        return ReduceOptions()
    if isinstance(value, dict):
        return ReduceOptions.parse(value)
    raise ValueError(f"give auto or {{{', '.join(ReduceOptions.model_fields)}}}")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


class ComparisonOptions(Options):
    prefix: Identifier | None = option(
        None,
        "the theory's prefix for this sample; for a joint covariance, leave it out and give "
        "`data` as {prefix: files}",
    )
    broadband: Annotated[Broadband | None, BeforeValidator(_listed), Keyed] = option(
        None,
        "the terms that are marginalised in each multipole: a list of powers of s, k or θ, [] for "
        "none, offset for a constant in the monopole, spline, or desi, which is spline with "
        "DESI's Fingers of God (default: [0, -1, -2] for ξ and w, and spline for P(k))",
    )
    n_mocks: PositiveInt | None = option(
        None, "the number of mocks behind the covariance, for the Hartlap and Percival corrections"
    )
    independent: Annotated[bool | None, Keyed] = option(None, INDEPENDENT)
    reduce: Annotated[ReduceOptions | None, BeforeValidator(_reduction)] = option(
        None, "compress the data: auto, or {size, seeds, select, tolerance, mocks, mocks_options}"
    )


def hartlap_factor(n_mocks: int, n_data: int) -> float:
    """The bias of an inverse sample covariance (Hartlap, Simon & Schneider 2007)."""
    if n_mocks <= n_data + 4:
        raise BisqError(
            f"{n_mocks} mocks are too few for {n_data} data points: `n_mocks` must exceed "
            f"{n_data + 4}. Use more mocks, or fewer bins or multipoles."
        )
    return (n_mocks - 1) / (n_mocks - n_data - 2)


def percival_factor(n_mocks: int, n_data: int, n_params: int) -> float:
    """m1 of Percival et al. 2014: what the covariance's noise adds to parameter variances."""
    spare, n_params = n_mocks - n_data, min(n_params, n_data)
    a, b = np.array([2, spare - 2]) / ((spare - 1) * (spare - 4))
    return float((1 + b * (n_data - n_params)) / (1 + a + b * (n_params + 1)))


class Binning(NamedTuple):
    """How one observable of one sample was measured."""

    observable: Observable
    points: Points
    window: Window | None


def binnings(measurement: Measurement, prefix: str | None = None) -> dict[Statistic, Binning]:
    """Those of one sample, or of all."""
    points, windows = measurement.points, measurement.windows
    return {
        key: Binning(observable_of(points[rows]), points[rows], windows.get(key))
        for key, rows in points.statistics.items()
        if prefix in (None, key.sample)
    }


def distances_in(measurement: Measurement, prefix: str) -> set[str]:
    """Those that a sample's data measure."""
    seen = binnings(measurement, prefix).values()
    return {distance for observable, points, _ in seen for distance in observable.distances(points)}


def broadband_of(option: Any, key: Statistic) -> Any:
    kind = entry(option, "broadband", *key)
    return OBSERVABLES[key.observable].usual_broadband if kind is None else kind


def against_smooth_shape(
    options: TracerOptions, measurement: Measurement, prefix: str, broadband: Any
) -> str | None:
    """What would bias a fit that uses the smooth shape of a sample's ξ_lin, if anything would."""
    if options.reconstruction != "none":
        return "reconstruction changes the smooth shape"
    if options.has_fingers or options.desi_tracer:
        return "DESI's model does not dilate the smooth shape"
    for observable, points, _ in binnings(measurement, prefix).values():
        if cause := observable.against_smooth_shape(points):
            return cause
    if not leaves_smooth_shape(measurement, prefix, broadband):
        return "`broadband` is none of [], offset and [0]"
    return None


def leaves_smooth_shape(measurement: Measurement, prefix: str, broadband: Any) -> bool:
    """Whether a sample's broadband is at most a constant."""
    kinds = [broadband_of(broadband, key) for key in binnings(measurement, prefix)]
    return all(kind in ((), (0,), "offset") for kind in kinds)


class Observation:
    """A measurement whose samples are named by their prefixes.

    Broadband terms have flat priors, so marginalising them is a projection. `model_errors` are
    rows whose factors have unit normal priors, so marginalising them adds to the covariance.
    """

    def __init__(
        self,
        measurement: Measurement,
        broadband: Any = None,
        n_mocks: int | None = None,
        reduce: ReduceOptions | None = None,
        compression_mocks: Array | None = None,
        model_errors: Array | None = None,
    ) -> None:
        self.measurement, self.prefixes = measurement, measurement.samples
        self.values, self.covariance = measurement.values, measurement.covariance
        self.statistics = measurement.points.statistics
        self.broadband, self.reduce, self.compression_mocks = broadband, reduce, compression_mocks
        self.n_mocks = self._count_mocks(n_mocks)
        self.hartlap = hartlap_factor(self.n_mocks, len(self.values)) if self.n_mocks else 1.0
        self.model_errors = errors = (
            np.zeros((0, len(self.values))) if model_errors is None else model_errors
        )
        self.metric = Metric(self.covariance * self.hartlap + errors.T @ errors)

        rows = [
            self.placed({key: observable.broadband(broadband_of(broadband, key), points, window)})
            for key, (observable, points, window) in binnings(measurement).items()
        ]
        terms = np.vstack(rows)
        white = self.metric.whiten(terms)
        lengths = np.linalg.norm(white, axis=1, keepdims=True)
        terms, white = terms / lengths, white / lengths
        transform, kept = orthonormal_transform(white)
        if len(kept) < len(terms) or len(terms) >= len(self.values):
            raise BisqError(
                f"The `broadband` repeats a term or, with {len(terms)} of them, leaves nothing to "
                f"fit in {measurement.points.summary()}. Widen the range or use fewer terms."
            )
        self._terms, self._white_terms = transform @ terms, transform @ white
        self.n_broadband = len(terms)

    def only(self, prefixes: Sequence[str]) -> "Observation":
        """Some tracers' measurements, under their own block of the covariance."""
        if set(prefixes) == set(self.prefixes):
            return self
        errors = self.model_errors[:, np.isin(self.measurement.points.sample, list(prefixes))]
        measurement = self.measurement.only(prefixes)
        return Observation(measurement, self.broadband, self.n_mocks, model_errors=errors)

    def with_errors(self, model_errors: Array) -> "Observation":
        options = self.broadband, self.n_mocks, self.reduce, self.compression_mocks
        return Observation(self.measurement, *options, model_errors) if len(model_errors) else self

    def with_values(self, values: Array) -> "Observation":
        other = copy(self)
        other.measurement, other.values = replace(self.measurement, values=values), values
        return other

    def renamed(self, new: Callable[[str], str]) -> "Observation":
        """With the `new` name of each sample."""
        broadband: dict[str, dict[str, Any]] = {new(prefix): {} for prefix in self.prefixes}
        for key in self.statistics:
            broadband[new(key.sample)][key.observable] = broadband_of(self.broadband, key)
        options = self.n_mocks, self.reduce, self.compression_mocks, self.model_errors
        return Observation(self.measurement.renamed(new), broadband, *options)

    def placed(self, parts: Mapping[Statistic, Array]) -> Array:
        """Rows like `values`, from some statistics' own. They are zero in the others."""
        rows = np.zeros((*next(iter(parts.values())).shape[:-1], len(self.values)))
        for key in parts.keys() & self.statistics.keys():
            rows[..., self.statistics[key]] = parts[key]
        return rows

    def whiten(self, rows: Array) -> Array:
        """A vector or rows like `values`, with unit noise and no broadband left in them."""
        return self.without_broadband(self.metric.whiten(rows))

    def without_broadband(self, white: Array) -> Array:
        return white - white @ self._white_terms.T @ self._white_terms

    def best_broadband(self, residuals: Array) -> Array:
        """The broadband that best fits a residual, or each row of them."""
        return self.metric.whiten(residuals) @ self._white_terms.T @ self._terms

    def percival(self, n_params: int) -> float:
        """The factor on the covariance for a fit of `n_params` beside the broadband."""
        if self.n_mocks is None:
            return 1.0
        return percival_factor(self.n_mocks, len(self.values), n_params + self.n_broadband)

    def _count_mocks(self, stated: int | None) -> int | None:
        counted = self.measurement.n_mocks
        if stated and counted and stated != counted:
            raise BisqError(
                f"`n_mocks` is {stated}, but `covariance` holds {counted} mocks. Leave it out."
            )
        if (stated or counted) and self.compression_mocks is not None:
            raise BisqError(
                "`reduce: {mocks}` needs a `covariance` without noise, such as an analytic one, "
                "and no `n_mocks`: compressing with a noisy covariance does not undo its noise."
            )
        return stated or counted
