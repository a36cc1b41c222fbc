"""The one table of parameters: each one's label, unit, owner and default prior."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

from cobaya_bisq.inference.options import TracerOptions
from cobaya_bisq.physics.mode_coupling import ModeCoupling
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.physics.weight_prior import WeightPrior

# The relative error of A_ap: that between the schemes that resum one-loop perturbation theory.
_BEYOND_ONE_LOOP = 0.15
# σ⊥ and σ∥ before reconstruction and after it (DESI 2024 III, arXiv:2404.03000).
_DESI_SMEARING = {
    "BGS": ((6.5, 10), (3, 8)),
    "LRG": ((4.5, 9), (3, 6)),
    "LRG+ELG": ((4.5, 9), (3, 6)),
    "ELG": ((4.5, 8.5), (3, 6)),
    "QSO": ((3.5, 9), (3, 6)),
}
# Written as Cobaya writes a SciPy distribution. None stands for a parameter that a model lacks.
DefaultPrior = dict[str, Any] | None


class Parameter(NamedTuple):
    """An input of the model has a `prior`, and takes the value `absent` in a model that lacks it.

    The rest are derived. Those of the shape are numbered from 0, and may serve several tracers.
    """

    latex: str
    owner: Literal["shape", "geometry", "observable", "cosmology"]
    unit: str = ""
    prior: Callable[[TracerOptions, WeightPrior], DefaultPrior] | None = None
    absent: float | None = None


def _sound_horizon(_: TracerOptions, weights: WeightPrior) -> DefaultPrior:
    if weights.is_flat:
        return None
    return {"min": round(0.85 * weights.r_drag, 1), "max": round(1.15 * weights.r_drag, 1)}


def _amplitude(_: TracerOptions, weights: WeightPrior) -> DefaultPrior:
    # A lower amplitude narrows the weights' prior, which the evidence rewards. A log-uniform
    # prior adds to that pull and puts precise linear points 0.5σ low; a flat one offsets it.
    # The most massive clusters have a bias of about 12.
    return None if weights.is_flat else {"min": 0, "max": 200}


def _alpha_ap(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    return {"min": 0.7, "max": 1.3} if options.is_anisotropic else None


def _beta(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    return positive_normal(0.4, 0.3) if options.is_anisotropic else None


def _smearing(options: TracerOptions) -> tuple[tuple[float, float], tuple[float, float]]:
    """The mean and width across the line of sight, and along it."""
    before = options.reconstruction == "none"
    if options.desi_tracer:
        across, along = _DESI_SMEARING[options.desi_tracer][not before]
        return (across, 1), (along, 2)
    return ((6, 2), (10, 3)) if before else ((3, 1), (5, 2))


def _sigma_perp(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    return positive_normal(*_smearing(options)[0]) if options.is_anisotropic else None


def _sigma_par(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    return positive_normal(*_smearing(options)[1]) if options.is_anisotropic else None


def _sigma(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    smearing: tuple[float, float] = {None: (6, 3), "none": (8, 2)}.get(
        options.reconstruction, (4, 1.5)
    )
    if options.desi_tracer:  # the mean square over directions
        (across, _width), (along, _width) = _smearing(options)
        smearing = round(math.sqrt((2 * across**2 + along**2) / 3), 1), 1.1
    return None if options.is_anisotropic else positive_normal(*smearing)


def _fingers_of_god(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    return positive_normal(2, 2) if options.has_fingers else None


def _mode_coupling(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    return _normal(*shift_prior(options).isotropic) if options.is_nonlinear else None


def _mode_coupling_ap(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    return _normal(*shift_prior(options).rest) if options.has_two_shifts else None


def _density_bias(options: TracerOptions, _: WeightPrior) -> DefaultPrior:
    # Fingers of God take its place. It would grow without bound where nothing is smeared.
    return _normal(0, 2) if options.is_nonlinear and not options.has_fingers else None


def _velocity_bias(options: TracerOptions, weights: WeightPrior) -> DefaultPrior:
    return _density_bias(options, weights) if options.is_anisotropic else None


def _normal(mean: float, width: float) -> DefaultPrior:
    return {"dist": "norm", "loc": mean, "scale": width}


def positive_normal(mean: float, width: float) -> dict[str, Any]:
    return {"dist": "truncnorm", "loc": mean, "scale": width, "a": -mean / width, "b": math.inf}


class ShiftPrior(NamedTuple):
    """A_iso and A_ap − `slope` × A_iso are independent normals, with these means and widths."""

    isotropic: tuple[float, float]
    slope: float = 0.0
    rest: tuple[float, float] = (0.0, 0.0)


def shift_prior(options: TracerOptions) -> ShiftPrior:
    return _shift_prior(options.z_eff, options.bias, options.has_two_shifts)


@cache
def _shift_prior(z: float | None, bias: float | None, has_two_shifts: bool) -> ShiftPrior:
    reference = fiducial_spectrum()
    theory = ModeCoupling(reference.k, reference.power, reference.r_drag)
    tracers = reference.parameters["Omega_m"], z, bias

    def rounded(mean: float, width: float) -> tuple[float, float]:
        """So that a chain resumed on another machine finds the prior that it stored."""
        return round(float(mean), 4), round(float(width), 4)

    if not has_two_shifts:
        return ShiftPrior(rounded(*theory.prior(*tracers)))
    (iso, ap), ((variance, covariance), (_, ap_variance)) = theory.priors(*tracers)
    slope = round(float(covariance / variance), 2)
    rest = ap_variance - slope * (2 * covariance - slope * variance) + (_BEYOND_ONE_LOOP * ap) ** 2
    return ShiftPrior(rounded(iso, variance**0.5), slope, rounded(ap - slope * iso, rest**0.5))


# The order is that of a chain's columns, on which resuming a stored chain depends.
PARAMETERS = {
    "r_lp": Parameter(r"r_\mathrm{LP}", "geometry", "Mpc/h"),
    "r_peak": Parameter(r"r_\mathrm{peak}", "geometry", "Mpc/h"),
    "r_dip": Parameter(r"r_\mathrm{dip}", "geometry", "Mpc/h"),
    "r_infl": Parameter(r"r_\mathrm{infl}", "geometry", "Mpc/h"),
    "r_zc": Parameter(r"r_\mathrm{zc}", "geometry", "Mpc/h"),
    "has_feature": Parameter(r"\mathrm{feature}", "geometry"),
    "has_zc": Parameter(r"\mathrm{crossing}", "geometry"),
    "r_d": Parameter(r"r_\mathrm{d}", "geometry", "Mpc/h", _sound_horizon),
    "amplitude": Parameter("A", "observable", "", _amplitude, absent=1.0),
    "alpha_ap": Parameter(r"\alpha_\mathrm{AP}", "geometry", "", _alpha_ap, absent=1.0),
    "DV_over_rlp": Parameter(r"D_V/r_\mathrm{LP}", "geometry"),
    "alpha_iso": Parameter(r"\alpha_\mathrm{iso}", "geometry"),
    "DV_over_rd": Parameter(r"D_V/r_\mathrm{d}", "geometry"),
    "alpha_par": Parameter(r"\alpha_\parallel", "geometry"),
    "alpha_perp": Parameter(r"\alpha_\perp", "geometry"),
    "DM_over_rd": Parameter(r"D_M/r_\mathrm{d}", "geometry"),
    "DH_over_rd": Parameter(r"D_H/r_\mathrm{d}", "geometry"),
    "beta": Parameter(r"\beta", "observable", "", _beta, absent=0.0),
    "sigma_perp": Parameter(r"\sigma_\perp", "observable", "Mpc/h", _sigma_perp),
    "sigma_par": Parameter(r"\sigma_\parallel", "observable", "Mpc/h", _sigma_par),
    "sigma": Parameter(r"\sigma", "observable", "Mpc/h", _sigma),
    "sigma_s": Parameter(r"\sigma_s", "observable", "Mpc/h", _fingers_of_god, absent=0.0),
    "mode_coupling": Parameter(r"A_\mathrm{MC}", "observable", "", _mode_coupling, absent=0.0),
    "mode_coupling_ap": Parameter(
        r"A_\mathrm{MC,AP}", "observable", "", _mode_coupling_ap, absent=0.0
    ),
    "B_1": Parameter("B_1", "observable", "", _density_bias, absent=0.0),
    "B_v": Parameter("B_v", "observable", "", _velocity_bias, absent=0.0),
    "f_sigma8": Parameter(r"f\sigma_8", "observable"),
    "feature_amplitude": Parameter(r"A_\mathrm{feat}", "shape"),
    "mode": Parameter("u", "shape"),
    "w": Parameter("w", "shape"),
    "Omega_m": Parameter(r"\Omega_\mathrm{m}", "cosmology"),
    "h": Parameter("h", "cosmology"),
    "omega_b": Parameter(r"\omega_\mathrm{b}", "cosmology"),
    "n_s": Parameter(r"n_\mathrm{s}", "cosmology"),
    "w0": Parameter("w_0", "cosmology"),
    "wa": Parameter("w_a", "cosmology"),
    "Omega_k": Parameter(r"\Omega_k", "cosmology"),
    "m_nu": Parameter(r"m_\nu", "cosmology", "eV"),
    "N_eff": Parameter(r"N_\mathrm{eff}", "cosmology"),
    "rdrag": Parameter(r"r_\mathrm{drag}", "cosmology", "Mpc"),
    "h_rdrag": Parameter(r"h\,r_\mathrm{drag}", "cosmology", "Mpc"),
}
# The emulator's inputs. ω_b is that of nucleosynthesis (Schöneberg 2024, arXiv:2401.15054), and
# n_s is Planck's with ten times its error.
COSMOLOGY: dict[str, dict[str, Any]] = {
    "Omega_m": {"prior": {"min": 0.15, "max": 0.6}},
    "h": {"prior": {"min": 0.5, "max": 0.9}},
    "omega_b": {"prior": _normal(0.02218, 0.00055)},
    "n_s": {"prior": _normal(0.9649, 0.042)},
    "w0": {"value": -1.0},
    "wa": {"value": 0.0},
    "Omega_k": {"value": 0.0},
    "m_nu": {"value": 0.0},
    "N_eff": {"value": 3.044},
}
# GetDist cannot open a chain whose prior has no `loc` or `min`.
FEATURE_PRIOR = {"dist": "loguniform", "a": 0.02, "b": 3.0, "loc": 0}
FLAGS = ("has_feature", "has_zc")
# The scales of ξ_lin, in the order of `Scales`.
SCALES = ("r_lp", "r_peak", "r_dip", "r_infl", "r_zc")
# What means nothing without an acoustic feature, and what of that needs a measured α_AP.
RULERS = tuple(b for b, row in PARAMETERS.items() if row.owner == "geometry" and b not in FLAGS)
ANISOTROPIC = ("alpha_ap", "alpha_par", "alpha_perp", "DM_over_rd", "DH_over_rd")
QUOTED = (*RULERS, *(base for base, row in PARAMETERS.items() if row.owner == "observable"))


def label(latex: str, prefix: str | None) -> str:
    return rf"{latex}\,(\mathrm{{{prefix.replace('_', '~')}}})" if prefix else latex
