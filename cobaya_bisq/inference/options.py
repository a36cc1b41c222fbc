"""The options of a comparison with data, and of the sampler."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from cobaya_bisq.model.options import Identifier
from cobaya_bisq.observables import Broadband
from cobaya_bisq.options import Keyed, OneOrMore, Options, Positive, option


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
        "the terms that are marginalised in each multipole: a list of powers of s or k, [] for "
        "none, spline, or desi, which is spline with DESI's Fingers of God "
        "(default: [0, -1, -2] for ξ, and spline for P(k))",
    )
    n_mocks: PositiveInt | None = option(
        None, "the number of mocks behind the covariance, for the Hartlap and Percival corrections"
    )
    reduce: Annotated[ReduceOptions | None, BeforeValidator(_reduction)] = option(
        None, "compress the data: auto, or {size, seeds, select, tolerance, mocks, mocks_options}"
    )


class SamplerOptions(Options):
    n_effective: Annotated[int, Field(ge=100, le=1_000_000)] = option(
        3000, "the effective number of samples to reach, from 100 to a million"
    )
    max_draws: PositiveInt | None = option(
        None,
        "the number of draws after which to give up "
        "(default: 200,000, or 50 times n_effective if that is more)",
    )
    seed: Annotated[int, Field(ge=0)] | None = option(None, "the seed of the draws (default: 0)")

    @property
    def budget(self) -> int:
        return self.max_draws or max(200_000, 50 * self.n_effective)
