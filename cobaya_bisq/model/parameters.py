"""The one table of parameters: each one's label, unit, owner and default prior."""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from cobaya_bisq.model.options import TracerOptions
from cobaya_bisq.physics.mode_coupling import ModeCoupling
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.physics.weight_prior import WeightPrior

# The relative error of A_ap: that between the schemes that resum one-loop perturbation theory.
_BEYOND_ONE_LOOP = 0.15
# The broadband of w(θ) takes nearly all that tells its amplitudes, so they are held to those of its
# smooth part, by these shares. The first is BOSS's (Ross et al. 2017, arXiv:1607.03145).
_OF_SAMPLE, _OF_BIN = 0.4, 0.2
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
    """An input of a tracer has a `prior`, and takes the value `absent` in a model that lacks it.

    A cosmological parameter has a `default`, in Cobaya's form. The rest are derived. Those of the
    shape are numbered from 0, and may serve several tracers. Tables print a `note` with the name.
    """

    latex: str
    owner: Literal["shape", "geometry", "tracer", "survey", "cosmology"]
    unit: str = ""
    prior: Callable[[TracerOptions, WeightPrior], DefaultPrior] | None = None
    absent: float | None = None
    default: dict[str, Any] | None = None
    note: str = ""


def flat(low: float, high: float) -> dict[str, Any]:
    return {"min": low, "max": high}


def normal(mean: float, width: float) -> dict[str, Any]:
    return {"dist": "norm", "loc": mean, "scale": width}


def positive_normal(mean: float, width: float) -> dict[str, Any]:
    return {"dist": "truncnorm", "loc": mean, "scale": width, "a": -mean / width, "b": math.inf}


def _sound_horizon(_: TracerOptions, weights: WeightPrior) -> DefaultPrior:
    low, high = (round(share * weights.r_drag, 1) for share in (0.85, 1.15))
    return None if weights.is_flat else flat(low, high)


def _amplitude(tracer: TracerOptions, weights: WeightPrior) -> DefaultPrior:
    if tracer.bin_amplitudes and not weights.is_flat:
        mean = round(float(np.mean(tracer.bin_amplitudes)), 4)
        return positive_normal(mean, _OF_SAMPLE * mean)
    # A lower amplitude narrows the weights' prior, which the evidence rewards. A log-uniform
    # prior adds to that pull and puts precise linear points 0.5σ low; a flat one offsets it.
    # The most massive clusters have a bias of about 12.
    return None if weights.is_flat else flat(0, 200)


def bin_priors(tracer: TracerOptions) -> list[dict[str, Any]]:
    """Of ln of each bin's amplitude over its sample's. One bin alone needs none."""
    bins = np.array(tracer.bin_amplitudes or [1.0])
    return [normal(round(math.log(a / bins.mean()), 4), _OF_BIN) for a in bins if len(bins) > 1]


def _smearing(axis: int, tracer: TracerOptions, _: WeightPrior) -> DefaultPrior:
    """Across the line of sight, or along it for an `axis` of 1."""
    if not (tracer.is_anisotropic or (tracer.is_transverse and not axis)):
        return None
    before = tracer.reconstruction == "none"
    if tracer.desi_tracer:
        return positive_normal(_DESI_SMEARING[tracer.desi_tracer][not before][axis], 1 + axis)
    return positive_normal(*([(6, 2), (10, 3)] if before else [(3, 1), (5, 2)])[axis])


def _isotropic_smearing(tracer: TracerOptions, _: WeightPrior) -> DefaultPrior:
    if tracer.has_flows:
        return None
    if tracer.desi_tracer:  # the mean square over directions
        across, along = _DESI_SMEARING[tracer.desi_tracer][tracer.reconstruction != "none"]
        return positive_normal(round(math.sqrt((2 * across**2 + along**2) / 3), 1), 1.1)
    usual: dict[str | None, tuple[float, float]] = {None: (6, 3), "none": (8, 2)}
    return positive_normal(*usual.get(tracer.reconstruction, (4, 1.5)))


def _where(
    condition: str, prior: dict[str, Any] | Callable[[TracerOptions], dict[str, Any]]
) -> Callable[[TracerOptions, WeightPrior], DefaultPrior]:
    """A prior for the tracers whose options have this property."""

    def default(tracer: TracerOptions, _: WeightPrior) -> DefaultPrior:
        if not getattr(tracer, condition):
            return None
        return prior(tracer) if callable(prior) else prior

    return default


class ShiftPrior(NamedTuple):
    """A_iso and A_ap − `slope` × A_iso are independent normals, with these means and widths."""

    isotropic: tuple[float, float]
    slope: float = 0.0
    rest: tuple[float, float] = (0.0, 0.0)


def shift_prior(options: TracerOptions) -> ShiftPrior:
    return _shift_prior(options.z_eff, options.bias, options.has_two_shifts, options.is_transverse)


@cache
def _shift_prior(
    z: float | None, bias: float | None, has_two_shifts: bool, is_transverse: bool
) -> ShiftPrior:
    reference = fiducial_spectrum()
    theory = ModeCoupling(reference.k, reference.power, reference.r_drag)
    tracers = reference.parameters["Omega_m"], z, bias

    def rounded(mean: float, width: float) -> tuple[float, float]:
        """So that a chain resumed on another machine finds the prior that it stored."""
        return round(float(mean), 4), round(float(width), 4)

    if is_transverse:  # A(μ) at μ = 0
        (means, covariance), across = theory.priors(*tracers), np.array([1, -1 / 3])
        return ShiftPrior(rounded(means @ across, (across @ covariance @ across) ** 0.5))
    if not has_two_shifts:
        return ShiftPrior(rounded(*theory.prior(*tracers)))
    (iso, ap), ((variance, covariance), (_, ap_variance)) = theory.priors(*tracers)
    slope = round(float(covariance / variance), 2)
    rest = ap_variance - slope * (2 * covariance - slope * variance) + (_BEYOND_ONE_LOOP * ap) ** 2
    return ShiftPrior(rounded(iso, variance**0.5), slope, rounded(ap - slope * iso, rest**0.5))


def _nuisance(latex: str, condition: str, prior: Any, unit: str = "") -> Parameter:
    return Parameter(latex, "tracer", unit, _where(condition, prior), absent=0.0)


def _systematic(latex: str, option: str, axis: int) -> Parameter:
    """In units of the sample's error of α_iso, or of α_AP for an `axis` of 1."""

    def prior(tracer: TracerOptions, _: WeightPrior) -> DefaultPrior:
        has_error = (getattr(tracer, option) or (0, 0))[axis] and (
            tracer.is_anisotropic or not axis
        )
        return normal(0, 1) if has_error else None

    return Parameter(
        latex, "geometry" if option == "systematic" else "survey", "", prior, absent=0.0
    )


def _cosmological(latex: str, unit: str = "", **default: Any) -> Parameter:
    return Parameter(latex, "cosmology", unit, default=default)


# GetDist cannot open a chain whose prior has no `loc` or `min`.
FEATURE_PRIOR = {"dist": "loguniform", "a": 0.02, "b": 3.0, "loc": 0}
_ALPHA_AP = _where("is_anisotropic", flat(0.7, 1.3))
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
    "amplitude": Parameter("A", "tracer", "", _amplitude, absent=1.0),
    "alpha_ap": Parameter(r"\alpha_\mathrm{AP}", "geometry", "", _ALPHA_AP, absent=1.0),
    "DV_over_rlp": Parameter(r"D_V/r_\mathrm{LP}", "geometry"),
    "DM_over_rlp": Parameter(r"D_M/r_\mathrm{LP}", "geometry"),
    "alpha_iso": Parameter(r"\alpha_\mathrm{iso}", "geometry"),
    "DV_over_rd": Parameter(r"D_V/r_\mathrm{d}", "geometry"),
    "alpha_par": Parameter(r"\alpha_\parallel", "geometry"),
    "alpha_perp": Parameter(r"\alpha_\perp", "geometry"),
    "DM_over_rd": Parameter(r"D_M/r_\mathrm{d}", "geometry"),
    "DH_over_rd": Parameter(r"D_H/r_\mathrm{d}", "geometry"),
    "beta": _nuisance(r"\beta", "has_flows", positive_normal(0.4, 0.3)),
    "sigma_perp": Parameter(r"\sigma_\perp", "tracer", "Mpc/h", partial(_smearing, 0)),
    "sigma_par": Parameter(r"\sigma_\parallel", "tracer", "Mpc/h", partial(_smearing, 1)),
    "sigma": Parameter(r"\sigma", "tracer", "Mpc/h", _isotropic_smearing),
    "sigma_s": _nuisance(r"\sigma_s", "has_fingers", positive_normal(2, 2), "Mpc/h"),
    "mode_coupling": _nuisance(
        r"A_\mathrm{MC}", "is_nonlinear", lambda tracer: normal(*shift_prior(tracer).isotropic)
    ),
    "mode_coupling_ap": _nuisance(
        r"A_\mathrm{MC,AP}", "has_two_shifts", lambda tracer: normal(*shift_prior(tracer).rest)
    ),
    "B_1": _nuisance("B_1", "has_density_bias", normal(0, 2)),
    "B_v": _nuisance("B_v", "has_velocity_bias", normal(0, 2)),
    "systematic_iso": _systematic(r"u_\mathrm{iso}", "systematic", 0),
    "systematic_ap": _systematic(r"u_\mathrm{AP}", "systematic", 1),
    "common_iso": _systematic(r"v_\mathrm{iso}", "common_systematic", 0),
    "common_ap": _systematic(r"v_\mathrm{AP}", "common_systematic", 1),
    "amplitude_ratio": Parameter("R", "tracer", "", _where("has_own_amplitude", flat(0, 4)), 1.0),
    "f_sigma8": Parameter(r"f\sigma_{8|40}", "tracer", note="from σ(40)"),
    "feature_amplitude": Parameter(r"A_\mathrm{feat}", "shape"),
    "mode": Parameter("u", "shape"),
    "w": Parameter("w", "shape"),
    "Omega_m": _cosmological(r"\Omega_\mathrm{m}", prior=flat(0.15, 0.6)),
    "h": _cosmological("h", prior=flat(0.5, 0.9)),
    # That of nucleosynthesis (Schöneberg 2024, arXiv:2401.15054).
    "omega_b": _cosmological(r"\omega_\mathrm{b}", prior=normal(0.02218, 0.00055)),
    # Planck's, with ten times its error.
    "n_s": _cosmological(r"n_\mathrm{s}", prior=normal(0.9649, 0.042)),
    "w0": _cosmological("w_0", value=-1.0),
    "wa": _cosmological("w_a", value=0.0),
    "Omega_k": _cosmological(r"\Omega_k", value=0.0),
    "m_nu": _cosmological(r"m_\nu", "eV", value=0.06),
    "N_eff": _cosmological(r"N_\mathrm{eff}", value=3.044),
    "rdrag": _cosmological(r"r_\mathrm{drag}", "Mpc", derived=True),
    "h_rdrag": _cosmological(r"h\,r_\mathrm{drag}", "Mpc", derived=True),
    "H0": Parameter("H_0", "cosmology", "km/s/Mpc"),
    "omega_bc": Parameter(r"\omega_\mathrm{bc}", "cosmology"),
    "z_star": Parameter("z_*", "cosmology"),
    "r_star": Parameter("r_*", "cosmology", "Mpc"),
    "theta_star": Parameter(r"\theta_*", "cosmology"),
}
# The cosmological parameters that are fixed unless a user frees them.
STANDARD = {
    name: row.default["value"]
    for name, row in PARAMETERS.items()
    if row.default and "value" in row.default
}
FLAGS = ("has_feature", "has_zc")
# The systematic shifts of α_iso and α_AP: a sample's own, and those that all samples share.
OWN, COMMON = ("systematic_iso", "systematic_ap"), ("common_iso", "common_ap")
# The scales of ξ_lin, in the order of `Scales`.
SCALES = ("r_lp", "r_peak", "r_dip", "r_infl", "r_zc")
OF_LINEAR_POINT = (*SCALES, "DV_over_rlp", "DM_over_rlp")
# What means nothing without an acoustic feature, and what of that needs a measured α_AP.
RULERS = tuple(
    b for b, row in PARAMETERS.items() if row.owner == "geometry" and b not in FLAGS + OWN
)
ANISOTROPIC = ("alpha_ap", "alpha_par", "alpha_perp", "DM_over_rd", "DH_over_rd")
QUOTED = (*RULERS, *(base for base, row in PARAMETERS.items() if row.owner == "tracer"))


def flag_of(base: str) -> str | None:
    """The flag of the draws that have a parameter, if some may lack it."""
    if base == "r_zc":
        return "has_zc"
    return "has_feature" if base in OF_LINEAR_POINT else None


def plain_label(name: str) -> str:
    """LaTeX for a name that has no label."""
    return r"\mathrm{" + re.sub(r"\W|_", r"\\ ", name) + "}"


def label(latex: str, prefix: str | None) -> str:
    return rf"{latex}\,(\mathrm{{{prefix.replace('_', '~')}}})" if prefix else latex
