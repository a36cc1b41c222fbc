"""What a kind of measurement has to say of itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Measurement, Points, ReadOptions, Window, WindowMatrix, read
from cobaya_bisq.measurement.points import SCALE, SYMBOL, Statistic
from cobaya_bisq.options import Options
from cobaya_bisq.physics.exact import Galaxies, NoisyPower
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Distortion, Multipoles
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum
from cobaya_bisq.physics.weight_prior import WeightPrior

# The smooth terms that a fit marginalises: powers of the scale, a constant in the monopole alone,
# or DESI's splines.
Broadband = tuple[float, ...] | Literal["offset", "spline", "desi"]
OBSERVABLES: dict[str, "Observable"] = {}


class Span(NamedTuple):
    """The distortions that a projection must serve.

    `dilations` are the least and greatest q∥ or q⊥ that the priors allow, and the tables reach
    beyond them by the factor `margin`. `sigma` is the greatest smearing, and `smoothing` RecIso's.
    `omega_m` is that of the fiducial cosmology.
    """

    dilations: tuple[float, float] = (0.7, 1.4)
    sigma: float = 15.0
    smoothing: float | None = None
    is_isotropic: bool = False
    has_fingers: bool = False
    margin: float = 1.0
    omega_m: float | None = None

    @property
    def reach(self) -> tuple[float, float]:
        return min(self.dilations[0], 1) / self.margin, max(self.dilations[1], 1) * self.margin

    def n_mu(self, ells: Sequence[int]) -> int:
        """How many directions integrate these multipoles."""
        return 1 if self.is_isotropic else 5 + max(ells) // 4


USUAL_SPAN = Span()


class Observable(ABC):
    """A subclass joins OBSERVABLES under its `name`, and Cobaya finds it as its `likelihood`.

    Its docstring names what it measures. `points` are those of one sample.
    """

    name: ClassVar[str]
    likelihood: ClassVar[str]
    symbol: ClassVar[str]
    scale: ClassVar[str]
    unit: ClassVar[str]
    # How it is read, and those options of that class which no other observable takes.
    reading: ClassVar[type[Options]] = ReadOptions
    own_options: ClassVar[tuple[str, ...]] = ()
    # Of a BAO fit and of a mock's bins. Files reach to scales that no linear model describes.
    usual_range: ClassVar[tuple[float, float]]
    usual_width: ClassVar[float]
    usual_broadband: ClassVar[Broadband]
    # Values are drawn times this power of the scale. `y_label` has the fields ell and delta.
    plotted_power: ClassVar[int]
    x_label: ClassVar[str]
    y_label: ClassVar[str]
    # What `robustness` tries: steps of either end of the range, and broadbands with their names.
    other_cuts: ClassVar[tuple[tuple[str, float], ...]] = ()
    other_broadbands: ClassVar[tuple[tuple[str, Any], ...]] = ()
    without_window: ClassVar[str] = ""  # what `bisq inspect` says then

    has_multipoles: ClassVar[bool] = True
    # Outside its basis, a free shape is held at the reference's. That of other cosmologies differs
    # from it by these shares, rms, at these scales. None, if the basis covers all that matters.
    beyond_scatter: ClassVar[tuple[list[float], list[float]] | None] = None
    mock_extent: ClassVar[tuple[str, ...]] = ("volume", "density")  # what sets a mock's noise

    def __init_subclass__(cls) -> None:
        OBSERVABLES[cls.name], SYMBOL[cls.name], SCALE[cls.name] = cls(), cls.symbol, cls.scale

    @property
    def range_option(self) -> str:
        return f"{self.scale}_range"

    def axis_label(self, points: Points, delta: str = "") -> str:
        """For the points of one multipole."""
        return self.y_label.format(ell=points.ell[0], delta=delta)

    def read(self, data: Any, covariance: Any, options: Any) -> Measurement:
        """`options` are of the class `reading`."""
        return read(data, covariance, options.model_copy(update={"observables": (self.name,)}))

    @abstractmethod
    def project(
        self, spectra: LinearSpectra, points: Points, window: Window | None, span: Span
    ) -> Multipoles:
        """What each of these spectra gives at the points, as a fixed matrix on P_ℓ(k)."""

    def multipoles(
        self, prior: WeightPrior, points: Points, window: Window | None, span: Span
    ) -> Multipoles:
        """The projection of each direction of the weights' prior."""
        spectra = prior.split_spectra if span.has_fingers else prior.spectra
        return self.project(spectra, points, window, span)

    def distances(self, points: Points) -> tuple[str, ...]:
        """Those that the points measure: D_V alone, or D_M and D_H."""
        if any(ell % 2 for ell in points.ells):
            raise BisqError(f"`ells` is {[*points.ells]}, but the model has even multipoles only.")
        return ("DM", "DH") if any(points.ells) else ("DV",)

    def implied(self, data: Measurement, key: Statistic, given: Any) -> dict[str, Any]:
        """The options of a sample's model that one statistic brings, beside those `given`."""
        return {}

    def broadband(self, kind: Broadband, points: Points, window: Window | None) -> Array:
        """A row for each term."""
        if kind == "offset":
            return power_terms((0,), points)[np.equal(points.ells, 0)]
        return self.splines(points, window) if isinstance(kind, str) else power_terms(kind, points)

    def smooth_terms(self, kind: Broadband, points: Points, window: Window | None) -> Array:
        """What a detection's null holds beside smooth spectra. None may ripple like the BAO."""
        return self.broadband(kind, points, window)

    def splines(self, points: Points, window: Window | None) -> Array:
        """The terms of DESI's broadband (Chen et al. 2024, arXiv:2402.14070)."""
        raise BisqError(f"{self.symbol} has no spline. Give `broadband` as powers of {self.scale}.")

    def amplitude(self, data: Measurement, key: Statistic, model: Array) -> float:
        """Roughly the factor on a `model` of one statistic that the data ask for."""
        rows = data.points.statistics[key]
        weights = model / data.errors[rows] ** 2 * self.trust(data.points[rows])
        return abs(float(weights @ data.values[rows] / (weights @ model)))

    def trust(self, points: Points) -> Array:
        """How far each point follows linear theory without any broadband, from 0 to 1."""
        return np.ones(len(points))

    def outside_basis(
        self, prior: WeightPrior, data: Measurement, key: Statistic, span: Span, d: Distortion
    ) -> Array:
        """A typical error of the prediction of one statistic, from ξ_lin outside the basis."""
        points = data.points[data.points.statistics[key]]
        if self.beyond_scatter is None:
            return np.zeros(len(points))
        beyond, whole = self.project(prior.beyond_basis, points, data.windows.get(key), span)(d)
        scatter = 1 if prior.is_flat else np.interp(points.edges.mean(axis=1), *self.beyond_scatter)
        return self.amplitude(data, key, whole) * beyond * scatter

    def against_smooth_shape(self, points: Points) -> str | None:
        """Why the smooth shape of these points is not that of ξ_lin, or None if it is."""
        return f"the smooth shape of {self.symbol}({self.scale}) is not linear enough"

    def separations(self, points: Points) -> Points | None:
        """The bins in which to show ξ_lin, if the points suggest any."""
        return None

    def exact(
        self, spectrum: Spectrum, galaxies: Galaxies, points: Points, window: Window | None = None
    ) -> Array:
        """A mock's signal, by a calculation that shares nothing with `project`."""
        theory = self.exact_in_bins(spectrum, galaxies, theory_points(points, window))
        return window.matrix @ theory if isinstance(window, WindowMatrix) else theory

    def exact_in_bins(self, spectrum: Spectrum, galaxies: Galaxies, points: Points) -> Array:
        raise BisqError(f"There are no mocks of {self.symbol}. Give your own.")

    def mock_layout(self, survey: Any) -> tuple[Any, ...]:
        """The multipoles, window, volume and number density of a mock `Survey`."""
        return sorted(survey.ells), None, 1e9 * survey.volume, survey.density

    def gaussian_covariance(
        self, points: Points, window: Any, volume: float, first: NoisyPower, second: NoisyPower
    ) -> Array:
        """Of a mock whose modes have the variance 2 × `first` × `second`."""
        raise BisqError(f"There are no mocks of {self.symbol}. Give your own.")


def remembered(
    project: Callable[..., Multipoles],
    functions: Hashable,
    points: Points,
    window: Window | None,
    span: Span,
) -> Multipoles:
    """A projection, which samples, refits and mocks of the same bins need not tabulate again."""
    return _remembered(project, functions, points.of_sample(""), window, span)


@lru_cache(maxsize=16)
def _remembered(project: Callable[..., Multipoles], *arguments: Hashable) -> Multipoles:
    return project(*arguments)


def theory_points(points: Points, window: Window | None) -> Points:
    """Where the theory is needed: at the columns of a window's matrix, or else at the points."""
    if not isinstance(window, WindowMatrix):
        return points
    return Points.of(points.observable[0], window.ell, window.edges.mean(axis=1), window.edges)


def power_terms(powers: tuple[float, ...], points: Points) -> Array:
    x = points.centre / points.centre.mean()
    return np.vstack([x ** np.array(powers)[:, None] * (points.ell == ell) for ell in points.ells])


def knot_spacing() -> float:
    """Of DESI's splines in k, which then cannot follow the wiggles."""
    return 2 * np.pi / fiducial_spectrum().r_drag
