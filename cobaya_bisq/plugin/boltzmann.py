"""The universe of Cobaya's CLASS or CAMB, or of any theory that provides what they do."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from cobaya.model import Model, get_model
from cobaya.theory import Provider
from scipy.interpolate import make_interp_spline

from cobaya_bisq.arrays import Array, Batched, Columns
from cobaya_bisq.basis import Basis
from cobaya_bisq.cosmology import Needs
from cobaya_bisq.physics.alignment import Alignment
from cobaya_bisq.physics.background import Distances
from cobaya_bisq.physics.growth import quoted_sigma8
from cobaya_bisq.physics.recombination import LastScattering
from cobaya_bisq.physics.spectrum import Spectrum, reference_spectrum, true_scales
from cobaya_bisq.spec import Spec
from cobaya_bisq.spec.params import is_input

# Galaxies trace cold matter and baryons, and not massive neutrinos.
_COLD = ("delta_nonu", "delta_nonu")
_K_MAX = 2.0  # 1/Mpc
# Our parameters that any code gives, as the sum of these densities today times a power of h.
_OF_DENSITIES: dict[str, tuple[tuple[str, ...], int]] = {
    **dict.fromkeys(("h", "H0", "h_rdrag"), ((), 1)),
    "omega_b": (("Omega_b",), 2),
    "omega_bc": (("Omega_b", "Omega_cdm"), 2),
    "Omega_m": (("Omega_b", "Omega_cdm", "Omega_nu_massive"), 0),
}
_OF_CLASS = ("CLASS_background", "CLASS_thermodynamics", "tau_reio")


def is_class(model: Model) -> bool:
    return any(hasattr(theory, "get_CLASS_background") for theory in model.theory.values())


def requirements(wanted: Needs, from_class: bool = False) -> dict[str, Any]:
    """Of a `BoltzmannUniverse` that is to give these. Its code may be `from_class`."""
    (distances, spectra, growth, parameters), today = wanted, {"z": [0.0]}
    needs: dict[str, Any] = {"rdrag": None}
    if distances:
        needs |= {
            name: {"z": sorted(distances)} for name in ("angular_diameter_distance", "Hubble")
        }
    for name in parameters:
        if name in _OF_DENSITIES:
            needs["Hubble"] = {"z": sorted({0.0, *distances})}
            for part in _OF_DENSITIES[name][0]:
                needs |= {"CLASS_background": None} if from_class else {part: today}
        elif name in LastScattering._fields:
            needs |= dict.fromkeys(_OF_CLASS if from_class else [name.replace("_", "")])
        else:
            needs[name] = None
    if spectra:
        needs["Pk_grid"] = {
            "z": sorted(spectra),
            "k_max": _K_MAX,
            "nonlinear": False,
            "vars_pairs": [_COLD],
        }
    if growth:
        needs |= {name: {"z": sorted(growth)} for name in ("fsigma8", "sigma8_z")}
    return needs


class BoltzmannUniverse:
    """That of the provider's current point. Lengths are in Mpc."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    @property
    def r_drag(self) -> float:
        return float(self._provider.get_param("rdrag"))

    def parameter(self, name: str) -> float:
        provider = self._provider
        if name in _OF_DENSITIES:
            parts, power = _OF_DENSITIES[name]
            density = sum(map(self._density, parts)) if parts else 1
            factor = {"H0": 100, "h_rdrag": self.r_drag}.get(name, 1)
            return factor * density * (provider.get_Hubble(0.0).item() / 100) ** power
        if name not in LastScattering._fields:
            return float(provider.get_param(name))
        if is_class(provider.model):
            return float(getattr(self._last_scattering_of_class(), name))
        return float(provider.get_param(name.replace("_", ""))) / (
            100 if name == "theta_star" else 1
        )

    def _density(self, part: str) -> float:
        """Today, over the critical one. Under CLASS, Cobaya takes these names for parameters."""
        if not is_class(self._provider.model):
            return getattr(self._provider, f"get_{part}")(0.0).item()
        table = self._provider.get_CLASS_background()
        start = "(.)rho_" + part.removeprefix("Omega_").replace("nu_massive", "ncdm[")
        columns = [
            name
            for name in table
            if name == start or (start.endswith("[") and name.startswith(start))
        ]
        return sum(table[name][-1] for name in columns) / table["(.)rho_crit"][-1]

    def _last_scattering_of_class(self) -> LastScattering:
        """CLASS's own z* counts the depth of reionisation, which would raise θ* by 0.3%, or 12σ."""
        thermal, table = (
            self._provider.get_CLASS_thermodynamics(),
            self._provider.get_CLASS_background(),
        )
        with np.errstate(divide="ignore"):
            depth = -np.log(thermal["exp(-kappa)"]) - self._provider.get_param("tau_reio")
        near = (depth > 0.5) & (depth < 2)
        z = float(np.interp(1, depth[near], thermal["z"][near]))
        r, d_m = (
            float(np.interp(z, table["z"][::-1], column[::-1]))
            for column in (table["comov.snd.hrz."], table["ang.diam.dist."] * (1 + table["z"]))
        )
        return LastScattering(z, r, r / d_m)

    def distances(self, z: Batched) -> Distances:
        both = (
            self._provider.get_angular_diameter_distance(z),
            self._provider.get_Hubble(z, "1/Mpc"),
        )
        d_a, rate = (np.reshape(values, np.shape(z))[()] for values in both)
        return Distances.at(z, (1 + z) * d_a, 1 / rate)

    def linear_point(self, z: float) -> float:
        return _linear_point(self._spectrum(z))

    def weights(self, z: float, basis: Basis) -> Array:
        return _projected(self._spectrum(z), basis)[0]

    def errors(self, z: float, basis: Basis) -> Array:
        """What the weights miss of ξ_lin, at the knots of an `Alignment`."""
        return _projected(self._spectrum(z), basis)[1]

    def f_sigma8(self, z: float) -> float:
        return self._provider.get_fsigma8(z).item()

    def f_sigma8_r40(self, z: float) -> float:
        rate = self.f_sigma8(z) / self._provider.get_sigma8_z(z).item()
        return rate * quoted_sigma8(self._spectrum(z))

    def _spectrum(self, z: float) -> Spectrum:
        k, redshifts, power = self._provider.get_Pk_grid(_COLD, nonlinear=False)
        # CAMB gives the redshifts that were asked for, but CLASS gives a grid of its own.
        order = redshifts.argsort()
        log_power = make_interp_spline(
            np.log1p(redshifts[order]), np.log(power[order]), k=min(3, len(order) - 1)
        )
        return _spectrum(k.tobytes(), np.exp(log_power(np.log1p(z))).tobytes(), self.r_drag)


# A fast step leaves the spectrum as it was, and so all that follows from it.
@lru_cache(maxsize=64)
def _spectrum(wavenumbers: bytes, values: bytes, r_drag: float) -> Spectrum:
    k, power = np.frombuffer(wavenumbers), np.frombuffer(values)
    # Below the grid P(k) goes on with about the primordial tilt, whose value hardly matters.
    return Spectrum({"n_s": 0.965}, r_drag, k, power)


@lru_cache(maxsize=64)
def _linear_point(spectrum: Spectrum) -> float:
    return float(true_scales(spectrum).linear_point)


@lru_cache(maxsize=64)
def _projected(spectrum: Spectrum, basis: Basis) -> tuple[Array, Array]:
    alignment = _alignment(basis)
    (weights,) = alignment.weights([spectrum])
    height = alignment.height(alignment.aligned([spectrum], alignment.r))
    return weights, alignment.errors([spectrum], weights[None], height)[0]


@lru_cache(maxsize=4)
def _alignment(basis: Basis) -> Alignment:
    return Alignment(basis, reference_spectrum(basis))


def replay(
    spec: Spec,
    points: Columns,
    needs: Mapping[str, Any],
    measure: Callable[[BoltzmannUniverse], Array],
) -> Array:
    """Run a chain's own theory codes again, and `measure` the universe at each point."""
    theories = {
        name: {key: value for key, value in block.items() if not key.endswith("put_params")}
        for name, block in spec.info["theory"].items()
        if name not in spec.declared
    }
    inputs = {
        name: {key: value for key, value in info.items() if key != "derived"}
        for name, info in spec.params.items()
        if name in spec.cosmological and is_input(info)
    }
    probe = {"external": lambda _self: 0.0, "requires": dict(needs)}
    blocks = {"theory": theories, "likelihood": {"probe": probe}, "params": inputs}
    with get_model(blocks | {"packages_path": spec.info.get("packages_path")}) as model:
        measured = []
        for point in np.column_stack([points[name] for name in model.prior.params]):
            model.logposterior(point)
            measured.append(measure(BoltzmannUniverse(model.provider)))
    return np.array(measured)
