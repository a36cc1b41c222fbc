"""The priors of a fit, and coordinates x in which those of single parameters are unit normals."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import uniform

from cobaya_bisq.arrays import Array, Batched, Columns
from cobaya_bisq.errors import BisqError

Params = Mapping[str, Batched]

_UNBOUNDED_SIGMAS = 2.0  # how far an unbounded prior is taken to allow a parameter to go
_FARTHEST = 30.0  # in x; the normal's tail underflows a little further out


class Distribution:
    """A frozen SciPy distribution. The usual kinds are written out, which is much faster."""

    def __init__(self, frozen: Any) -> None:
        self._frozen, self.kind = frozen, frozen.dist.name
        self.low, self.high = map(float, frozen.support())
        self.is_normal = self.kind in ("norm", "truncnorm")
        self._loc, self._scale = frozen.kwds.get("loc", 0), frozen.kwds.get("scale", 1)
        if self.is_normal:
            a, b = ((end - self._loc) / self._scale for end in (self.low, self.high))
            self._below, self._above = float(ndtr(a)), float(ndtr(-b))
            self._mass = float(ndtr(-a) - ndtr(-b) if a > 0 else ndtr(b) - ndtr(a))
            self._log_peak = -math.log(self._mass * self._scale * math.sqrt(2 * math.pi))

    @classmethod
    def flat(cls, low: float, high: float) -> "Distribution":
        return cls(uniform(loc=low, scale=high - low))

    @property
    def is_unit_normal(self) -> bool:
        return (self.kind, self._loc, self._scale) == ("norm", 0, 1)

    @property
    def centre_and_width(self) -> tuple[float, float]:
        """Those of a normal before it is truncated, or else the mean and standard deviation."""
        if self.is_normal:
            return float(self._loc), float(self._scale)
        return float(self._frozen.mean()), float(self._frozen.std())

    def quantile(self, x: Array) -> Array:
        """The values that have as much of the prior below them as a unit normal has below x."""
        if self.kind == "uniform":
            return self.low + (self.high - self.low) * ndtr(x)
        if self.kind == "loguniform" and not self._loc:
            return self.low * (self.high / self.low) ** ndtr(x)
        # Each tail is measured from its own end, where no digits cancel.
        if self.is_normal:
            below, above = self._below + self._mass * ndtr(x), self._above + self._mass * ndtr(-x)
            standard = np.copysign(ndtri(np.minimum(below, above)), below - above)
            return (self._loc + self._scale * standard).clip(self.low, self.high)
        return np.where(x < 0, self._frozen.ppf(ndtr(x)), self._frozen.isf(ndtr(-x)))

    def log_density(self, values: Batched) -> Batched:
        """At values within the prior's bounds."""
        if self.kind == "uniform":
            return 0 * values - math.log(self.high - self.low)
        if self.kind == "loguniform" and not self._loc:
            return -np.log(values * math.log(self.high / self.low))
        if self.is_normal:
            standard = (values - self._loc) / self._scale
            return self._log_peak - 0.5 * standard * standard
        return self._frozen.logpdf(values)


@dataclass(frozen=True)
class Function:
    """A user's function of the named `arguments`."""

    function: Callable[..., Any]
    arguments: tuple[str, ...]

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        # One point at a time, since a function such as np.max([a, b]) would mix a batch up.
        columns = [values[name] for name in self.arguments]
        rows = zip(*columns, strict=True) if columns else [()] * count
        with np.errstate(all="ignore"):
            results = [self.function(**dict(zip(self.arguments, row, strict=True))) for row in rows]
        return np.array(results, float).reshape(count)


@dataclass(frozen=True)
class BatchedFunction(Function):
    """One of our own, which takes a mapping of all points at once.

    A Gaussian log-density has `residuals`, from which its curvature follows.
    """

    residuals: Callable[[Params], Array] | None = None

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        with np.errstate(all="ignore"):
            return np.zeros(count) + self.function(values)


@dataclass(frozen=True, eq=False)
class Priors:
    """`tied` parameters are functions of those before them. `external` priors give a logarithm."""

    sampled: Mapping[str, Distribution]
    fixed: Mapping[str, float] = field(default_factory=dict)
    tied: Mapping[str, Function] = field(default_factory=dict)
    external: Mapping[str, Function] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.sampled)

    def at(self, x: Array) -> Columns:
        """Every parameter, at coordinates x of shape (n, len(self))."""
        return self.completed(self.quantiles(x), len(x))

    @property
    def centre(self) -> dict[str, float]:
        """Every parameter, with each sampled one at its median."""
        return {name: float(own[0]) for name, own in self.at(np.zeros((1, len(self)))).items()}

    def quantiles(self, x: Array) -> Columns:
        """The sampled parameters alone."""
        columns = zip(self.sampled.items(), x.clip(-_FARTHEST, _FARTHEST).T, strict=True)
        return {name: distribution.quantile(own) for (name, distribution), own in columns}

    def completed(self, sampled: Mapping[str, Array], count: int) -> Columns:
        """The sampled parameters of `count` points, with the fixed and the tied ones."""
        values = {**sampled, **{name: np.full(count, value) for name, value in self.fixed.items()}}
        for name, function in self.tied.items():
            values[name] = function(values, count)
        return values

    def log_external(self, values: Columns, count: int) -> Array:
        """The sum of the external priors, or −∞ where one of them or a tie is undefined."""
        total = sum((prior(values, count) for prior in self.external.values()), np.zeros(count))
        defined = np.isfinite([total, *(values[name] for name in self.tied)]).all(axis=0)
        return np.where(defined, total, -np.inf)

    def log_density(self, values: Columns, count: int, slack: float = 0.0) -> Array:
        """Of all priors together. A value may pass a bound by `slack` of itself, as in rounding."""
        total = self.log_external(values, count)
        for name, prior in self.sampled.items():
            inside = values[name].clip(prior.low, prior.high)
            is_allowed = np.abs(values[name] - inside) <= slack * np.abs(inside)
            total += np.where(is_allowed, prior.log_density(inside), -np.inf)
        return total

    def behind(self, names: Iterable[str]) -> set[str]:
        """These parameters, and all that they are functions of."""
        found = set(names)
        for name in reversed([*self.tied]):
            if name in found:
                found.update(self.tied[name].arguments)
        return found

    def sampled_behind(self, names: Iterable[str]) -> set[str]:
        return self.behind(names) & self.sampled.keys()

    def restricted(self, names: Iterable[str], external: Iterable[str] = ()) -> "Priors":
        """What it takes to find these parameters and these external priors, in one fixed order."""
        priors = {name: self.external[name] for name in external}
        needed = self.behind([*names, *(a for prior in priors.values() for a in prior.arguments)])
        return Priors(
            {name: self.sampled[name] for name in sorted(needed & self.sampled.keys())},
            {name: value for name, value in self.fixed.items() if name in needed},
            {name: function for name, function in self.tied.items() if name in needed},
            priors,
        )

    def marginal(self, names: Collection[str]) -> "Priors":
        """Restricted to these parameters, with the external priors that bear on them."""
        own = self.sampled_behind(names)
        bearing = [n for n, prior in self.external.items() if self.behind(prior.arguments) & own]
        return self.restricted(names, bearing)

    def sampling(self, distributions: Mapping[str, Distribution]) -> "Priors":
        """With these parameters sampled, whatever they were."""
        others = self.without(distributions)
        return replace(others, sampled={**others.sampled, **distributions})

    def without(self, names: Collection[str]) -> "Priors":
        """With these parameters undefined, and no external prior on them."""
        return Priors(
            {name: own for name, own in self.sampled.items() if name not in names},
            {name: own for name, own in self.fixed.items() if name not in names},
            {name: own for name, own in self.tied.items() if name not in names},
            {n: own for n, own in self.external.items() if set(names).isdisjoint(own.arguments)},
        )

    def holding(self, values: Mapping[str, float]) -> "Priors":
        others = self.without(values)
        return replace(others, fixed={**others.fixed, **values})

    def are_plain_unit_normals(self, names: Iterable[str]) -> bool:
        """Whether each is sampled from a unit normal, and no tie or external prior refers to it."""
        functions = [*self.tied.values(), *self.external.values()]
        used = {name for function in functions for name in function.arguments}
        return all(
            n in self.sampled and self.sampled[n].is_unit_normal and n not in used for n in names
        )

    @cached_property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value that the priors allow each parameter."""
        # All at their lowest, all at their highest, and each at either end with the rest central.
        ends = np.vstack([np.ones(len(self)), np.eye(len(self))]).astype(int)
        choices = 1 + np.vstack([-ends, ends])
        sampled = {}
        for (name, d), choice in zip(self.sampled.items(), choices.T, strict=True):
            soft = d.quantile(_UNBOUNDED_SIGMAS * np.array([-1.0, 0.0, 1.0]))
            hard = np.array([d.low, np.inf, d.high])
            sampled[name] = np.where(np.isfinite(hard), hard, soft)[choice]
        limits = {}
        for name, values in self.completed(sampled, len(choices)).items():
            if np.isnan(values).all():
                raise BisqError(
                    f"{name} is not a number anywhere in the priors. Check its formula."
                )
            limits[name] = float(np.nanmin(values)), float(np.nanmax(values))
        return limits
