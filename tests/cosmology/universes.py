"""Cosmologies computed by CAMB, with no part of this package, and mocks of them."""

from functools import cache

import camb
import numpy as np
from runs import LIKELIHOOD, THEORY

from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.spectrum import Spectrum

DISTANCES = "cobaya_bisq.DistanceLikelihood"
CMB, SUPERNOVAE = "cobaya_bisq.CmbPrior", "cobaya_bisq.SupernovaLikelihood"
TRUTH = {"Omega_m": 0.28, "h": 0.72, "omega_b": 0.0215, "n_s": 0.98}
KNOWN = {name: TRUTH[name] for name in ("omega_b", "n_s")} | {"m_nu": 0.0}
UNIT = 0.6737  # a Spectrum's lengths are in Mpc/h of this h


def camb_point(Omega_m, h, omega_b, n_s, w0=-1.0, wa=0.0, Omega_k=0.0, m_nu=0.0, N_eff=3.044):
    cold = Omega_m * h**2 - omega_b - m_nu / 93.14
    late = {"omk": Omega_k, "w": w0, "wa": wa, "mnu": m_nu, "nnu": N_eff}
    return {"H0": 100 * h, "ombh2": omega_b, "omch2": cold, "ns": n_s, "As": 2.1e-9} | late


@cache
def solved(z=0.0, **cosmology):
    point = camb_point(**cosmology)
    return camb.get_results(
        camb.set_params(**point, dark_energy_model="ppf", redshifts=[z], kmax=3, WantCls=False)
    )


def r_drag(**cosmology):
    return solved(**cosmology).get_derived_params()["rdrag"]


def distances(z, **cosmology):
    """D_M, D_H and D_V in Mpc."""
    results = solved(**cosmology)
    d_m, d_h = (1 + z) * results.angular_diameter_distance(z), 1 / results.h_of_z(z)
    return np.array([d_m, d_h, np.cbrt(z * d_m**2 * d_h)])


def spectrum(**cosmology):
    k, _, (power,) = solved(**cosmology).get_linear_matter_power_spectrum(
        "delta_nonu", "delta_nonu", hubble_units=False, k_hunit=False
    )
    return Spectrum(cosmology, r_drag(**cosmology) * UNIT, k / UNIT, power * UNIT**3)


@cache
def mock(reconstruction, z=0.6, volume=25.0):
    """TRUTH without noise, in the coordinates of BOSS's fiducial cosmology."""
    fiducial = distances(z, Omega_m=0.31, h=0.676, omega_b=0.022, n_s=0.97) * 0.676
    across, along, mean = distances(z, **TRUTH) * UNIT / fiducial
    geometry = {"q": mean, "alpha_ap": along / across, "s_range": (50, 150), "z": z}
    survey = Survey(volume=volume, noise=False, reconstruction=reconstruction, **geometry)
    return make_mock(survey, spectrum(**TRUTH))


def info(reconstruction, source="emulator", likelihood=None, **theory):
    theory |= {"reconstruction": reconstruction, "fiducial": "boss", "z_eff": 0.6}
    return {
        "theory": {THEORY: {"spectrum": source, "weights": "marginalised"} | theory},
        "likelihood": {LIKELIHOOD: {"data": mock(reconstruction).measurement} | (likelihood or {})},
        "debug": 40,
    }


def with_code(code, whole):
    """The input with CAMB or CLASS, which sample Omega_m and h."""
    params = {"Omega_m": {"prior": [0.15, 0.6]}, "h": {"prior": [0.5, 0.9]}}
    if code == "camb":
        params = {name: own | {"drop": True} for name, own in params.items()} | {
            "H0": "lambda h: 100 * h",
            "omch2": f"lambda Omega_m, h: Omega_m * h**2 - {KNOWN['omega_b']}",
        }
    settings = {
        "camb": {"ombh2": KNOWN["omega_b"], "ns": KNOWN["n_s"], "As": 2.1e-9, "mnu": 0},
        "classy": {"omega_b": KNOWN["omega_b"], "n_s": KNOWN["n_s"], "A_s": 2.1e-9},
    }[code]
    theories = {code: {"path": "global", "extra_args": settings}} | whole.get("theory", {})
    return whole | {"theory": theories, "params": params | whole.get("params", {})}
