"""What a result says of each shape of ξ_lin, and how much of each error comes from the shape."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Columns
from cobaya_bisq.checks.shape import is_unusual
from cobaya_bisq.model.bao import shapes_of
from cobaya_bisq.model.parameters import flag_of
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.result.sampled import LEVELS
from cobaya_bisq.spec import Spec

_RULERS = {"r_d": "r_d", "r_lp": "the linear point"}
_OF_RATIOS = ("Omega_m", "w0", "wa")
_FARTHEST = 5.0  # in half-widths of the 68% interval; a far tail would decide a variance
_FEWEST_DRAWS = 5  # effective ones, for each mode
_NOTABLE_SHARE = 0.05  # of a variance


class Split(NamedTuple):
    """An error's parts, whose squares add up to its own. `data` is left at a known shape."""

    data: float
    shape: float

    @property
    def share(self) -> float:
        """The shape's, of the variance."""
        return self.shape**2 / (self.data**2 + self.shape**2)

    def of_width(self, width: float) -> "Split":
        """The same shares of another error."""
        return Split(width * (1 - self.share) ** 0.5, width * self.share**0.5)


class Splitter:
    """Splits the errors in some draws of equal weight, by a regression on these tracers' modes."""

    def __init__(self, tracers: Collection[Tracer], draws: Columns, n_effective: float) -> None:
        modes = [shape.modes_in(draws) for shape in shapes_of(tracers) if shape.is_free]
        self._draws = draws
        self._regressors = np.column_stack([np.ones(len(draws["weight"])), *modes])
        self._n_modes = self._regressors.shape[1] - 1
        self._n_effective = min(n_effective, len(self._regressors))
        self.can_split = 0 < _FEWEST_DRAWS * self._n_modes < self._n_effective

    def __call__(self, values: Array) -> Split:
        """Of half of their 68% interval. A draw that lacks a value holds NaN."""
        low, median, high = np.nanquantile(values, LEVELS[1:4])
        width = float(high - low) / 2
        rows = np.abs(values - median) < _FARTHEST * width
        offsets, regressors = values[rows] - median, self._regressors[rows]
        slopes = np.linalg.lstsq(regressors.T @ regressors, regressors.T @ offsets)[0]
        # Each mode explains one effective draw's worth by chance.
        left = np.var(offsets - regressors @ slopes) / (1 - self._n_modes / self._n_effective)
        share = min(float(left / offsets.var()), 1.0)
        return Split(width * share**0.5, width * (1 - share) ** 0.5)

    def values_of(self, tracer: Tracer, base: str) -> Array:
        flag, values = flag_of(base), self._draws[tracer.name(base)]
        return np.where(self._draws[tracer.name(flag)] > 0, values, np.nan) if flag else values

    def common_error(self, tracers: Sequence[Tracer], base: str) -> float:
        """The relative error that the shape gives to the weighted mean of these tracers' ruler."""
        logarithms = np.log([self.values_of(tracer, base) for tracer in tracers])
        weights = [self(row).data ** -2 for row in logarithms]
        return self(np.average(logarithms, axis=0, weights=weights)).shape


@dataclass(frozen=True)
class ShapeSummary:
    """The shape of one sample, or of several that share it.

    Attributes:
        samples: their prefixes.
        p_value: of the hypothesis that it has no unusual feature.
        agreement: the p-value of the hypothesis that all these samples have it.
        common_error: the relative error that it gives alike to every "r_d" and to every "r_lp".
    """

    samples: list[str]
    p_value: float | None
    agreement: float | None
    common_error: dict[str, float]

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.agreement is not None:
            verdict = (
                "differ on it at over 3σ" if is_unusual(self.agreement) else "show no difference"
            )
            notes.append(
                f"The samples {', '.join(self.samples)} share one shape, and {verdict} "
                f"(p = {self.agreement:.2g})."
            )
        if self.p_value is not None:
            is_found = is_unusual(self.p_value)
            verdict = "unusual features at over 3σ" if is_found else "no unusual feature"
            notes.append(f"The shape shows {verdict} (p = {self.p_value:.2g}).")
        if self.common_error:
            errors = [f"{error:.2%} in {_RULERS[b]}" for b, error in self.common_error.items()]
            notes.append(f"The shape's error is common to the samples: {' and '.join(errors)}.")
        return notes


def common_errors(quoted: Mapping[Tracer, Collection[str]], splitter: Splitter) -> dict[str, float]:
    """Of each ruler that two geometries or more may quote. `quoted` holds what each may."""
    having = {b: [t for t, bases in quoted.items() if b in bases and t.is_lead] for b in _RULERS}
    return {b: splitter.common_error(each, b) for b, each in having.items() if len(each) > 1}


def reliance_of_distances(tracers: Collection[Tracer]) -> str:
    """Which of these tracers' numbers an oscillation that mimics the BAO would move."""
    shapes, n_geometries = shapes_of(tracers), len({tracer.geometry for tracer in tracers})
    spared = ["α_AP"] * any(tracer.options.is_anisotropic for tracer in tracers)
    spared += ["the ratios between samples"] * (len(shapes) == 1 < n_geometries)
    sentence = f"The scales, α_iso and the distances over either ruler rest on {_assumed(shapes)}"
    sentence += f", unlike {' and '.join(spared)}." if spared else "."
    is_apart = sum(shape.is_free for shape in shapes) > 1
    return sentence + " The samples have separate shapes, so their ratios do too." * is_apart


def reliance_of_cosmology(spec: Spec, splits: Mapping[str, Split]) -> str | None:
    """The same for a cosmology. None if it rests on no fit of ours."""
    tracers = [tracer for tracer in spec.tracers if tracer.follows_model]
    if names := [t.prefix or "the sample" for t in tracers if t.shape.is_cosmological]:
        if spec.emulation and spec.emulation.basis.model:
            return (
                f"Your model sets the shape of {', '.join(names)}, so every parameter rests on it."
            )
        return (
            f"The cosmology sets the shape of {', '.join(names)}, so every parameter rests on "
            "that shape. With `full_shape: false`, only the common scale rests on a prior."
        )
    terms, shapes = spec.cosmology_terms.values(), shapes_of(tracers)
    exports = [term for term in terms if any(holding.is_exported for holding in term.holdings)]
    if not (shapes or exports):
        return None
    sentence = f"The common scale rests on {_assumed(shapes)}, and so do h_rdrag and h. "
    if len(shapes) + len(terms) > 1 or _scale_is_tied(spec):
        sentence += "Other data, shapes or priors may tie the other parameters to it."
    else:
        sentence += f"{', '.join(_OF_RATIOS)} follow from ratios of distances, and do not."
    shares = {name: split.share for name, split in splits.items()}
    parts = [f"{share:.0%} for {name}" for name, share in shares.items() if share >= _NOTABLE_SHARE]
    if others := [name for name, share in shares.items() if share < _NOTABLE_SHARE]:
        parts.append(f"under {_NOTABLE_SHARE:.0%} for {', '.join(others)}")
    return sentence + f" The shape's share of the variance is {'; '.join(parts)}." * bool(parts)


def _assumed(shapes: Collection[Shape]) -> str:
    is_template = shapes and not any(shape.is_free for shape in shapes)
    return "the template's shape" if is_template else "the prior of the shape"


def _scale_is_tied(spec: Spec) -> bool:
    """Whether anything but the BAO may say what h r_d is."""
    priors = spec.priors
    if spec.unbatched or not getattr(priors.sampled.get("h"), "is_flat", False):
        return True
    ties = [priors.tied[n] for n in getattr(spec.emulation, "inputs", ()) if n in priors.tied]
    used = priors.dependencies(n for f in [*ties, *priors.external.values()] for n in f.arguments)
    return "h" in used
