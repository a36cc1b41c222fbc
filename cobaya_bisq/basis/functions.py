"""A basis for the linear correlation function: ξ_lin(r) = Σ w_i b_i(r), with r in Mpc/h."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import file as basis_file
from cobaya_bisq.basis.networks import BasisNetwork, Emulator, Layer, OwnModel, WeightNetwork
from cobaya_bisq.basis.scales import ScaleFinder, Scales
from cobaya_bisq.errors import BisqError

SHIPPED = Path(__file__).resolve().parents[1] / "data"
_OPTIONAL = ("features", "template")
_NETWORKS = {"nnb": BasisNetwork, "nnw": WeightNetwork, "emulator": Emulator, "model": OwnModel}
_INNER_POWERS = np.array([0, 2, 4])


class WeightMoments(NamedTuple):
    """A Gaussian over the n weights of the basis, then the three inner ones, at amplitude 1."""

    mean: Array
    covariance: Array


class Reference(NamedTuple):
    """The cosmology, at z = 0, that sets the prior's sound horizon and unit amplitude.

    `k` and `power` are None for a basis trained on a table that gave no P(k).
    """

    parameters: Mapping[str, float]
    r_drag: float
    weights: Array
    k: Array | None = None
    power: Array | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Basis:
    """Functions tabulated at `r`, one in each row of `functions`, and splined in between.

    `prior` is the smooth block of the weights' prior, used at `prior_width` unless a fit says
    otherwise. `features` is the covariance of its other block, at unit amplitude. A fit with no
    width uses the weights of `template`, or else the prior's mean.
    """

    r: Array
    functions: Array
    prior: WeightMoments | None = None
    reference: Reference | None = None
    nnb: BasisNetwork | None = None
    nnw: WeightNetwork | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    validation: Mapping[str, Any] = field(default_factory=dict)
    features: Array | None = None
    prior_width: float = 3.0
    template: Array | None = None
    emulator: Emulator | None = None
    model: OwnModel | None = None

    def __post_init__(self) -> None:
        if self.r.ndim != 1 or len(self.r) < 4 or not np.all(np.diff(self.r) > 0):
            raise BisqError("r must hold four or more separations, in rising order")
        if self.functions.shape[1:] != self.r.shape or self.size == 0:
            raise BisqError("there must be at least one function, with a value at each r")
        if not (np.isfinite(self.functions).all() and np.isfinite(self.r).all()):
            raise BisqError("the functions must be finite")
        n = self.size + len(_INNER_POWERS)
        if self.prior and (self.prior.mean.shape, self.prior.covariance.shape) != ((n,), (n, n)):
            raise BisqError(f"the prior must be over {n} weights")
        if self.features is not None and (self.prior is None or self.features.shape != (n, n)):
            raise BisqError(f"the features must be over {n} weights, beside a prior")
        if self.template is not None and self.template.shape != (n,):
            raise BisqError(f"the template must have {n} weights")
        if not self.prior_width > 0:
            raise BisqError("the prior's width must be positive")
        if self.reference and self.reference.weights.shape != (n,):
            raise BisqError(f"the reference cosmology must have {n} weights")

    def __repr__(self) -> str:
        return "Basis({} functions on [{:g}, {:g}])".format(self.size, *self.r_range)

    @property
    def size(self) -> int:
        return len(self.functions)

    @property
    def r_range(self) -> tuple[float, float]:
        return float(self.r[0]), float(self.r[-1])

    def __call__(self, r: ArrayLike) -> Array:
        """The functions at `r`, with shape (n, len(r))."""
        return self._spline(_inside(r, *self.r_range, "The basis"))

    def inner(self, r: ArrayLike) -> Array:
        """1, (r/r_min)² and (r/r_min)⁴, which stand in for ξ_lin at 0 ≤ r < r_min."""
        ratio = _inside(r, 0, self.r[0], "The inner functions' range") / self.r[0]
        return np.array([ratio**power for power in _INNER_POWERS])

    def fit(self, r: ArrayLike, xi: ArrayLike, *, weighted: bool = True) -> Array:
        """The weights that fit r²ξ by least squares, or ξ itself if `weighted` is false.

        `xi` is one function at `r`, or a stack of them with r along the last axis.
        """
        r, xi = np.asarray(r, float), np.asarray(xi, float)
        if r.ndim != 1 or xi.shape[-1:] != r.shape:
            raise BisqError(f"xi has shape {xi.shape} and r {r.shape}. Give one ξ for each r.")
        if not np.isfinite(xi).all():
            raise BisqError("xi holds values that are not finite. Leave those separations out.")
        if len(np.unique(r)) < self.size:
            raise BisqError(f"Fitting {self.size} functions needs at least as many separations.")
        return _least_squares(self(r), xi, r**2 if weighted else np.ones_like(r))

    def fit_extended(self, xi: Callable[[Array], Array]) -> Array:
        """The n weights of the basis for the function `xi`, then its three inner weights.

        The inner fit has weight r² dr, so it keeps ∫ ξ r² dr and ∫ ξ r⁴ dr, through which small
        separations enter the quadrupole and hexadecapole.
        """
        nodes, node_weights = np.polynomial.legendre.leggauss(64)
        r = self.r[0] * (nodes + 1) / 2
        inner = _least_squares(self.inner(r), xi(r), r * np.sqrt(node_weights))
        return np.concatenate([self.fit(self.r, xi(self.r)), inner], axis=-1)

    def scales(self, weights: ArrayLike) -> Scales:
        """The dip, peak, linear point, inflection and zero crossing. Inner weights are ignored."""
        weights = np.asarray(weights, float)
        if weights.shape[-1:] not in ((self.size,), (self.size + len(_INNER_POWERS),)):
            raise BisqError(f"The weights have shape {weights.shape}. Give {self.size} numbers.")
        return self._scale_finder(weights[..., : self.size])

    def predict(self, r: ArrayLike, /, **parameters: ArrayLike) -> Array:
        """ξ_lin(r) of a cosmology from NNw, with no call to CLASS."""
        if self.nnw is None:
            raise BisqError("This basis holds no NNw. Use one made by `bisq train`.")
        return self.nnw(**parameters) @ self(r)

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(self.r, self.functions, axis=1)

    @cached_property
    def _scale_finder(self) -> ScaleFinder:
        return ScaleFinder(self.r, self.functions)

    @staticmethod
    def locate(name_or_path: str | Path) -> Path:
        """The absolute path of a shipped basis, or of a file."""
        shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.npz"))}
        path = shipped.get(str(name_or_path)) or Path(name_or_path).expanduser().resolve()
        if not path.is_file():
            raise BisqError(
                f"There is no basis {str(name_or_path)!r}: {path} is not a file. "
                f"Give the path of a basis file, or one of: {', '.join(shipped)}."
            )
        return path

    @classmethod
    def load(cls, name_or_path: str | Path) -> "Basis":
        """A shipped basis, a basis file (.npz), or a text table of r and the functions."""
        path = cls.locate(name_or_path)
        header, arrays = basis_file.read(path)
        try:
            return _unpack(header, arrays)
        except (ValueError, KeyError, TypeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise basis_file.damaged(path, cause) from error

    def save(self, path: str | Path) -> None:
        """Write the basis file. An older one stays whole until the new one is complete."""
        basis_file.write(Path(path), *_pack(self))


def _inside(r: ArrayLike, low: float, high: float, what: str) -> Array:
    r = np.asarray(r, float)
    slack = 1e-12 * high  # for rounding in the caller's grid
    if not np.all((r >= low - slack) & (r <= high + slack)):
        raise BisqError(
            f"{what} covers r from {low:g} to {high:g} Mpc/h, but was asked for {r.min():g} to "
            f"{r.max():g}. Stay inside that range, or use a wider basis."
        )
    return r


def _least_squares(functions: Array, values: Array, scale: Array) -> Array:
    targets = (values * scale).reshape(-1, len(scale))
    weights = np.asarray(np.linalg.lstsq((functions * scale).T, targets.T)[0], float)
    return weights.T.reshape(*values.shape[:-1], len(functions))


def _pack(basis: Basis) -> tuple[dict[str, Any], dict[str, Array]]:
    header: dict[str, Any] = {
        "range": basis.r_range,
        "recipe": basis.recipe,
        "validation": basis.validation,
    }
    arrays = {"r": basis.r, "functions": basis.functions}
    if basis.prior:
        optional = [name for name in _OPTIONAL if getattr(basis, name) is not None]
        header["prior"] = {"width": basis.prior_width, "arrays": optional}
        arrays |= {name: getattr(basis, name) for name in optional}
        arrays |= {"prior_mean": basis.prior.mean, "prior_covariance": basis.prior.covariance}
    if reference := basis.reference:
        header["reference"] = {"parameters": reference.parameters, "r_drag": reference.r_drag}
        arrays["reference_weights"] = reference.weights
        if reference.k is not None and reference.power is not None:
            arrays |= {"reference_k": reference.k, "reference_power": reference.power}
    for name in _NETWORKS:
        if network := getattr(basis, name):
            settings = dict(vars(network))
            layers = settings.pop("layers")
            header[name] = {"activations": [layer.activation for layer in layers], **settings}
            for index, layer in enumerate(layers):
                arrays[f"{name}_{index}"] = np.column_stack([layer.weight, layer.bias])
    return header, arrays


def _unpack(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Basis:
    parts = {name: header[name] for name in ("recipe", "validation") if name in header}
    if "prior" in header:
        parts["prior"] = WeightMoments(arrays["prior_mean"], arrays["prior_covariance"])
        parts["prior_width"] = header["prior"]["width"]
        parts |= {name: arrays[name] for name in _OPTIONAL if name in header["prior"]["arrays"]}
    if "reference" in header:
        parts["reference"] = Reference(
            **header["reference"],
            weights=arrays["reference_weights"],
            k=arrays.get("reference_k"),
            power=arrays.get("reference_power"),
        )
    for name in _NETWORKS.keys() & header.keys():
        settings, layers = dict(header[name]), []
        for index, activation in enumerate(settings.pop("activations")):
            matrix = arrays[f"{name}_{index}"]
            layers.append(Layer(matrix[:, :-1], matrix[:, -1], activation))
        parts[name] = _NETWORKS[name](layers, **settings)
    return Basis(arrays["r"], arrays["functions"], **parts)
