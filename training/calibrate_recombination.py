"""Fit the polynomial of `cobaya_bisq.physics.recombination` to CAMB, and write its coefficients."""

import camb
import numpy as np

from cobaya_bisq.physics.background import NEUTRINO_MASS, Background
from cobaya_bisq.physics.recombination import COEFFICIENTS, redshift_terms
from cobaya_bisq.training.cosmology import latin_hypercube

RANGES = {
    "Omega_m": (0.15, 0.6),
    "h": (0.5, 0.9),
    "omega_b": (0.015, 0.03),
    "N_eff": (2.0, 4.5),
    "m_nu": (0.0, 0.5),
    "w0": (-3.0, 1.0),
    "wa": (-3.0, 2.0),
}


def z_star(p: dict[str, float]) -> float:
    cold = p["Omega_m"] * p["h"] ** 2 - p["omega_b"] - p["m_nu"] / NEUTRINO_MASS
    early = {"ombh2": p["omega_b"], "omch2": cold, "nnu": p["N_eff"], "mnu": p["m_nu"]}
    late = {"H0": 100 * p["h"], "w": p["w0"], "wa": p["wa"], "dark_energy_model": "ppf"}
    return camb.get_background(camb.set_params(**early, **late)).get_derived_params()["zstar"]


if __name__ == "__main__":
    points = [p | {"Omega_k": 0.0} for p in latin_hypercube(4000, 0, RANGES)]
    points = [point for point in points if point["w0"] + point["wa"] < 0]
    terms = np.array([redshift_terms(Background.of(p), p["omega_b"], p["N_eff"]) for p in points])
    truth = np.log([z_star(point) for point in points])
    coefficients = np.linalg.lstsq(terms, truth)[0]
    worst = np.abs(terms @ coefficients - truth).max()
    header = f"Fitted to CAMB {camb.__version__}. The worst error of ln z* is {worst:.1e}."
    np.savetxt(COEFFICIENTS, coefficients, "%.9g", header=header)
    print(header)
