"""Default priors and labels of a sample's parameters."""

import math
from functools import cache
from typing import Any

from cobaya_bisq.model.mode_coupling import ModeCoupling
from cobaya_bisq.model.options import SampleOptions
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.spectra import fiducial_spectrum

LABELS = {
    "amplitude": "A",
    "beta": r"\beta",
    "sigma": r"\sigma",
    "sigma_perp": r"\sigma_\perp",
    "sigma_par": r"\sigma_\parallel",
    "r_d": r"r_\mathrm{d}",
    "alpha_ap": r"\alpha_\mathrm{AP}",
    "B_1": "B_1",
    "B_v": "B_v",
    "mode_coupling": r"A_\mathrm{MC}",
    "r_lp": r"r_\mathrm{LP}",
    "r_peak": r"r_\mathrm{peak}",
    "r_dip": r"r_\mathrm{dip}",
    "r_infl": r"r_\mathrm{infl}",
    "r_zc": r"r_\mathrm{zc}",
    "has_feature": r"\mathrm{feature}",
    "has_zc": r"\mathrm{crossing}",
    "DV_over_rlp": r"D_V/r_\mathrm{LP}",
    "alpha_iso": r"\alpha_\mathrm{iso}",
    "DV_over_rd": r"D_V/r_\mathrm{d}",
    "alpha_par": r"\alpha_\parallel",
    "alpha_perp": r"\alpha_\perp",
    "DM_over_rd": r"D_M/r_\mathrm{d}",
    "DH_over_rd": r"D_H/r_\mathrm{d}",
}

# Mean and width of the smearing in Mpc/h: before reconstruction, after it, and if not known.
_SMEARING: dict[str, dict[str, tuple[float, float]]] = {
    "sigma_perp": {"none": (6, 2), "after": (3, 1)},
    "sigma_par": {"none": (10, 3), "after": (5, 2)},
    "sigma": {"none": (8, 2), "after": (4, 1.5), "unknown": (6, 3)},
}


def default_priors(options: SampleOptions, shape: Shape) -> dict[str, dict[str, Any]]:
    """The prior of each sampled parameter, written as Cobaya writes a SciPy distribution."""
    if options.reconstruction is None and options.model != "paper":
        return {}  # no multipoles can be asked for, so only the weights matter
    stage = {None: "unknown", "none": "none"}.get(options.reconstruction, "after")
    anisotropic = options.model == "anisotropic"
    priors: dict[str, dict[str, Any]] = {}
    if not shape.is_flat:
        assert shape.basis.reference is not None
        r_drag = shape.basis.reference.r_drag
        priors["r_d"] = {"min": round(0.85 * r_drag, 1), "max": round(1.15 * r_drag, 1)}
        # A lower amplitude narrows the weights' prior, which the evidence rewards. A log-uniform
        # prior adds to that pull and puts precise linear points 0.5σ low; a flat one offsets it.
        priors["amplitude"] = {"min": 0, "max": 12}
    if anisotropic:
        priors["alpha_ap"] = {"min": 0.7, "max": 1.3}
        priors["beta"] = _positive(0.4, 0.3)
    for name in ("sigma_perp", "sigma_par") if anisotropic else ("sigma",):
        priors[name] = _positive(*_SMEARING[name][stage])
    if stage == "none" and options.model != "paper":
        priors["mode_coupling"] = _normal(*_mode_coupling(options.z_eff, options.bias))
        for name in ("B_1", "B_v") if anisotropic else ("B_1",):
            priors[name] = _normal(0, 2)
    return priors


def _normal(mean: float, width: float) -> dict[str, Any]:
    return {"dist": "norm", "loc": mean, "scale": width}


def _positive(mean: float, width: float) -> dict[str, Any]:
    return {"dist": "truncnorm", "loc": mean, "scale": width, "a": -mean / width, "b": math.inf}


@cache
def _mode_coupling(z: float | None, bias: float | None) -> tuple[float, float]:
    reference = fiducial_spectrum()
    theory = ModeCoupling(reference.k, reference.power, reference.r_drag)
    mean, width = theory.prior(reference.parameters["Omega_m"], z, bias)
    # Rounded, so that a chain resumed on another machine finds the prior that it stored.
    return round(mean, 4), round(width, 4)
