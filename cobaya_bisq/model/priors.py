"""The priors of a fit, and coordinates x in which those of single parameters are unit normals."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from cobaya_bisq.arrays import Array, Batched, Columns, rows_of
from cobaya_bisq.errors import BisqError

Params = Mapping[str, Batched]

_UNBOUNDED_SIGMAS = 2.0  # how far an unbounded prior is taken to allow a parameter to go
_FARTHEST = 30.0  # in x; the normal's tail underflows a little further out
_MOST_CORNERED = 12  # parameters, beyond which only some corners of their priors are tried


class Distribution:
    """A distribution by SciPy's name and arguments. The usual ones are written out, for speed."""

    def __init__(self, dist: str, loc: float = 0, scale: float = 1, **shape: float) -> None:
        self.kind, self._loc, self._scale, self._shape = dist, loc, scale, shape
        self.is_normal = dist in ("norm", "truncnorm")
        self._is_log_uniform = dist == "loguniform" and not loc
        self.is_flat = dist in ("uniform", "loguniform")
        if dist == "uniform" or self.is_normal or self._is_log_uniform:
            a, b = (shape["a"], shape["b"]) if shape else (-np.inf, np.inf)
            a, b = (0, 1) if dist == "uniform" else (a, b)
            self.low, self.high = float(loc + scale * a), float(loc + scale * b)
        else:
            self.low, self.high = map(float, self._frozen.support())
        if self.is_normal:
            self._below, self._above = float(ndtr(a)), float(ndtr(-b))
            self._mass = float(ndtr(-a) - ndtr(-b) if a > 0 else ndtr(b) - ndtr(a))
            self._log_peak = -math.log(self._mass * scale * math.sqrt(2 * math.pi))

    @classmethod
    def of(cls, default: Mapping[str, Any]) -> Self:
        """One of our own default priors."""
        if "min" in default:
            return cls("uniform", default["min"], default["max"] - default["min"])
        return cls(**default)

    @cached_property
    def _frozen(self) -> Any:
        import scipy.stats  # which takes longer than a whole fit

        return getattr(scipy.stats, self.kind)(loc=self._loc, scale=self._scale, **self._shape)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Equal for equal distributions."""
        return self.kind, self._loc, self._scale, *sorted(self._shape.items())

    @property
    def is_unit_normal(self) -> bool:
        return self.arguments == ("norm", 0, 1)

    @property
    def centre_and_width(self) -> tuple[float, float]:
        """Those of a normal before it is truncated, or else the mean and standard deviation."""
        if self.is_normal:
            return float(self._loc), float(self._scale)
        return float(self._frozen.mean()), float(self._frozen.std())

    @cached_property
    def levels(self) -> Array:
        """Its lowest value, its median and its highest value."""
        soft = self.quantile(_UNBOUNDED_SIGMAS * np.array([-1.0, 0.0, 1.0]))
        hard = np.array([self.low, np.inf, self.high])
        return np.where(np.isfinite(hard), hard, soft)

    def quantile(self, x: Array) -> Array:
        """The values that have as much of the prior below them as a unit normal has below x."""
        if self.kind == "uniform":
            return self.low + (self.high - self.low) * ndtr(x)
        if self._is_log_uniform:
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
        if self._is_log_uniform:
            return -np.log(values * math.log(self.high / self.low))
        if self.is_normal:
            standard = (values - self._loc) / self._scale
            return self._log_peak - 0.5 * standard * standard
        return self._frozen.logpdf(values)


@dataclass(frozen=True, eq=False)
class Function:
    """A user's function of the parameters `names`, of which those in `inner` are functions too."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    inner: Mapping[str, "Function"] = field(default_factory=dict)

    @cached_property
    def arguments(self) -> set[str]:
        """What it takes to evaluate it."""
        nested = [function.arguments for function in self.inner.values()]
        return (self.names - self.inner.keys()).union(*nested)

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        # One point at a time, since a function such as np.max([a, b]) would mix a batch up.
        columns = [
            self.inner[n](values, count) if n in self.inner else values[n] for n in self.names
        ]
        rows = zip(*columns, strict=True) if columns else [()] * count
        with np.errstate(all="ignore"):
            results = [self.function(**dict(zip(self.names, row, strict=True))) for row in rows]
        return np.array(results, float).reshape(count)

    def renamed(self, new: Mapping[str, str]) -> "Function":
        """Of parameters that have these `new` names."""
        old = {new[name]: name for name in self.arguments}

        def function(**values: float) -> float:
            return self({old[name]: np.array([value]) for name, value in values.items()}, 1)[0]

        return Function(function, tuple(old))


class Link(Function):
    """A tie of our own, which gives several parameters by name, for all points at once."""


@dataclass(frozen=True, eq=False)
class Priors:
    """`tied` parameters are functions of those before them. `external` priors give a logarithm.

    An external prior is `late` if it needs a parameter that only the likelihood's terms derive.
    """

    sampled: Mapping[str, Distribution]
    fixed: Mapping[str, float] = field(default_factory=dict)
    tied: Mapping[str, Function] = field(default_factory=dict)
    external: Mapping[str, Function] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.sampled)

    def __or__(self, other: "Priors") -> "Priors":
        return Priors(
            {**self.sampled, **other.sampled},
            {**self.fixed, **other.fixed},
            {**self.tied, **other.tied},
            {**self.external, **other.external},
        )

    def renamed(self, new: Mapping[str, str], tag: str) -> "Priors":
        """With these `new` names of the parameters, and a `tag` before each external prior's."""
        return Priors(
            {new[name]: prior for name, prior in self.sampled.items()},
            {new[name]: value for name, value in self.fixed.items()},
            {new[name]: tie.renamed(new) for name, tie in self.tied.items()},
            {f"{tag} {name}": prior.renamed(new) for name, prior in self.external.items()},
        )

    @cached_property
    def names(self) -> set[str]:
        return {*self.sampled, *self.fixed, *self.tied}

    @cached_property
    def late(self) -> dict[str, Function]:
        return {n: prior for n, prior in self.external.items() if prior.arguments - self.names}

    @property
    def used(self) -> set[str]:
        """The parameters to which a tie or an external prior refers."""
        return {n for f in [*self.tied.values(), *self.external.values()] for n in f.arguments}

    def at(self, x: Array) -> Columns:
        """Every parameter, at coordinates x of shape (n, len(self))."""
        return self.completed(self.quantiles(x), len(x))

    def point_at(self, x: Array) -> dict[str, float]:
        return {name: float(column[0]) for name, column in self.at(x[None]).items()}

    @property
    def centre(self) -> dict[str, float]:
        """Every parameter, with each sampled one at its median."""
        return self.point_at(np.zeros(len(self)))

    def coordinates(self, point: Mapping[str, float]) -> Array:
        """Roughly the x of a point, or of the nearest within 6σ."""
        x = np.linspace(-6, 6, 481)
        return np.array([np.interp(point[n], d.quantile(x), x) for n, d in self.sampled.items()])

    def quantiles(self, x: Array) -> Columns:
        """The sampled parameters alone."""
        columns = zip(self.sampled.items(), x.clip(-_FARTHEST, _FARTHEST).T, strict=True)
        return {name: distribution.quantile(column) for (name, distribution), column in columns}

    def completed(
        self, sampled: Mapping[str, Any], count: int, given: Columns | None = None
    ) -> Columns:
        """Every parameter of `count` points, from the columns of the sampled ones.

        Ties may also take the columns that are `given`.
        """
        values = (given or {}) | {name: np.asarray(sampled[name]) for name in self.sampled}
        values |= {name: np.full(count, value) for name, value in self.fixed.items()}
        linked: dict[Function, Params] = {}
        for name, tie in self.tied.items():
            if isinstance(tie, Link):
                linked[tie] = linked.get(tie) or tie.function(values)
            values[name] = (
                np.zeros(count) + linked[tie][name] if tie in linked else tie(values, count)
            )
        return values

    def equally_weighted(self, x: Array) -> Columns:
        """Every parameter at as many draws from all priors, made from these unit normals."""
        params, count = self.at(x), len(x)
        log_weights = self.log_external(params, count)
        if log_weights.any() and np.isfinite(log_weights.max()):
            return rows_of(
                params, np.random.default_rng(0).choice(count, count, p=softmax(log_weights))
            )
        return params

    def log_external(self, values: Columns, count: int) -> Array:
        """The sum of the external priors whose arguments are given, or −∞ where it is undefined."""
        priors = [prior for prior in self.external.values() if prior.arguments <= values.keys()]
        total = sum((prior(values, count) for prior in priors), np.zeros(count))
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

    def dependencies(self, names: Iterable[str]) -> set[str]:
        """These parameters, and all that they are functions of."""
        needed = set(names)
        for name in reversed([*self.tied]):
            if name in needed:
                needed |= self.tied[name].arguments
        return needed

    def sampled_dependencies(self, *names: str) -> set[str]:
        return self.dependencies(names) & self.sampled.keys()

    def restricted(self, names: Iterable[str], external: Iterable[str] = ()) -> "Priors":
        """What it takes to find these parameters and these external priors, in one fixed order."""
        priors = {name: self.external[name] for name in external}
        needed = self.dependencies(set(names).union(*(p.arguments for p in priors.values())))
        return Priors(
            {name: self.sampled[name] for name in sorted(needed & self.sampled.keys())},
            {name: value for name, value in self.fixed.items() if name in needed},
            {name: function for name, function in self.tied.items() if name in needed},
            priors,
        )

    def bearing_on(self, *names: str) -> list[str]:
        """The external priors that depend on any sampled parameter behind these."""
        sampled = self.sampled_dependencies(*names)
        return [n for n, f in self.external.items() if self.dependencies(f.arguments) & sampled]

    def marginal(self, names: Collection[str]) -> "Priors":
        """Restricted to these parameters, with the external priors that bear on them."""
        return self.restricted(names, self.bearing_on(*names))

    def bounding(self, name: str) -> "Priors":
        """All that can forbid a value of a sampled parameter: ties and external priors too."""
        ties = [tie for tie in self.tied if name in self.dependencies([tie])]
        return self.restricted([name, *ties], self.bearing_on(name))

    def without(self, names: Collection[str]) -> "Priors":
        """With these parameters undefined, and no external prior on them."""
        return Priors(
            {name: prior for name, prior in self.sampled.items() if name not in names},
            {name: value for name, value in self.fixed.items() if name not in names},
            {name: tie for name, tie in self.tied.items() if name not in names},
            {name: f for name, f in self.external.items() if f.arguments.isdisjoint(names)},
        )

    def with_sampled(self, distributions: Mapping[str, Distribution]) -> "Priors":
        others = self.without(distributions)
        return replace(others, sampled={**others.sampled, **distributions})

    def with_fixed(self, values: Mapping[str, float]) -> "Priors":
        others = self.without(values)
        return replace(others, fixed={**others.fixed, **values})

    def are_plain_unit_normals(self, names: Collection[str]) -> bool:
        """Whether each is sampled from a unit normal, and no tie or external prior refers to it."""
        are_normal = all(n in self.sampled and self.sampled[n].is_unit_normal for n in names)
        return are_normal and self.used.isdisjoint(names)

    def extremes(self) -> Columns:
        """Every parameter at the corners of the priors, and at the ends of each prior alone."""
        if (size := len(self)) <= _MOST_CORNERED:
            corners = np.array([*itertools.product((0, 2), repeat=size)], int)
        else:
            corners = np.random.default_rng(0).choice((0, 2), (2**_MOST_CORNERED, size))
        levels = np.vstack([corners, 1 - np.eye(size, dtype=int), 1 + np.eye(size, dtype=int)])
        columns = zip(self.sampled.items(), levels.T, strict=True)
        return self.completed({name: d.levels[i] for (name, d), i in columns}, len(levels))

    @cached_property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value that the priors allow each parameter."""
        limits = {n: (float(d.levels[0]), float(d.levels[2])) for n, d in self.sampled.items()}
        limits |= {name: (value, value) for name, value in self.fixed.items()}
        for name in self.tied:
            if np.isnan(values := self.restricted([name]).extremes()[name]).all():
                raise BisqError(
                    f"{name} is not a number anywhere in the priors. Check its formula."
                )
            limits[name] = float(np.nanmin(values)), float(np.nanmax(values))
        return limits
