"""Cosmological parameters, the families in which they vary, and samples of those families."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import qmc

from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.parameters import STANDARD
from cobaya_bisq.training import factors

# Numbers, but for the formula `factor` and any words that CLASS takes.
Cosmology = Mapping[str, Any]
# The lowest and highest value of each parameter. Equal ends hold it fixed.
Family = Mapping[str, tuple[float, float]]

# The fiducial cosmology of Paranjape & Sheth (arXiv:2410.21374). Its h sets the unit of length.
FIDUCIAL: Cosmology = {
    "Omega_m": 0.3153,  # massive neutrinos included
    "h": 0.6737,
    "A_s": 1e-10 * math.exp(3.045),
    "n_s": 0.9649,
    "omega_b": 0.02237,
    **STANDARD,
    "m_nu": 0.0,  # as in the paper; any mass is in one state
    "alpha_s": 0.0,  # the running, d n_s / d ln k
}
# A cosmology may give Omega_b in the place of omega_b = Omega_b h².
CENTRES: Cosmology = {
    **FIDUCIAL,
    "Omega_b": FIDUCIAL["omega_b"] / FIDUCIAL["h"] ** 2,
    "fluid_share": 0.0,  # of the massless neutrinos, which interact and do not stream freely
    "f_iso": 0.0,  # uncorrelated CDM isocurvature over curvature, in amplitude at 0.05/Mpc
    "n_iso": 1.0,
    **factors.DEFAULTS,
}
# Any parameter of CLASS, and those of the user's own formula, by their names after these.
PREFIXES = ("class.", "factor.")


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in CENTRES and not str(name).startswith(PREFIXES):
            raise BisqError(
                f"{name!r} is not a cosmological parameter. Use class.NAME for one of CLASS, "
                f"factor.NAME for one of your own `factor`, or one of: {', '.join(CENTRES)}."
            )
    if "Omega_b" in names and "omega_b" in names:
        raise BisqError("Omega_b and omega_b both set the baryon density. Give one of them.")


def complete(overrides: Cosmology) -> dict[str, Any]:
    """Every parameter of the fiducial cosmology, with `overrides` applied."""
    check_names([name for name in overrides if name != "factor"])
    cosmology = dict(FIDUCIAL)
    for name, value in overrides.items():
        is_text = isinstance(value, str) and (name == "factor" or name.startswith("class."))
        if not (is_text or (isinstance(value, Real) and math.isfinite(value))):
            raise BisqError(f"The parameter {name} is {value!r}. Give a finite number.")
        cosmology[name] = value if is_text else float(value)
    if not 0 <= cosmology.get("fluid_share", 0) <= 1:
        raise BisqError(f"fluid_share is {cosmology['fluid_share']:g}. Give a share from 0 to 1.")
    if cosmology["m_nu"] < 0:
        raise BisqError(f"m_nu is {cosmology['m_nu']:g} eV. Give a mass of zero or more.")
    if "Omega_b" in cosmology:
        cosmology["omega_b"] = cosmology.pop("Omega_b") * cosmology["h"] ** 2
    return cosmology


def within(percent: float, *names: str) -> dict[str, tuple[float, float]]:
    """Ranges of ± `percent` about the fiducial values."""
    half = {name: abs(CENTRES[name]) * percent / 100 for name in names}
    return {name: (CENTRES[name] - half[name], CENTRES[name] + half[name]) for name in names}


_SHAPE = within(15, "Omega_m", "h", "n_s", "omega_b")
FAMILIES: Mapping[str, Family] = {
    # At fixed omega_b, Omega_m and h would change one shape only, so Omega_b is what is held.
    "two": within(5, "Omega_m", "h") | within(0, "Omega_b"),
    "seven": within(5, "Omega_m", "h", "A_s", "n_s", "Omega_b")
    | {"Omega_k": (-0.05, 0.05)}
    | within(10, "w0"),
    "shape": _SHAPE,
    "wide": _SHAPE
    | {"Omega_k": (-0.15, 0.15)}
    | within(30, "w0")
    | {"m_nu": (0.0, 0.4), "N_eff": (2.3, 3.9)},
}


def plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", re.sub(r"^(class|factor)\.", "", name), flags=re.ASCII).strip("_")


def plain_names(names: Sequence[str]) -> dict[str, str]:
    """Those by which a fit knows the parameters of a recipe or table.

    One that is empty, repeated or a column of any chain goes by its place instead.
    """
    plain = [*map(plain_name, names)]
    taken = re.compile(r"(weight|(chi2|minuslog).*|theta_\d+)?")
    return {
        name: f"theta_{place}" if taken.fullmatch(own) or plain.count(own) > 1 else own
        for place, (name, own) in enumerate(zip(names, plain, strict=True))
    }


def varied(family: Family) -> list[str]:
    return [name for name, (low, high) in family.items() if low < high]


def latin_hypercube(
    size: int, seed: int | Sequence[int], family: Family = FAMILIES["wide"]
) -> list[dict[str, float]]:
    """`size` cosmologies of a family; by default the widest that NNw is trained on."""
    sampler = qmc.LatinHypercube(len(varied(family)), seed=np.random.default_rng(seed))
    return _place(sampler.random(size), family)


def corners(size: int, seed: int | Sequence[int], family: Family) -> list[dict[str, float]]:
    """Up to `size` distinct corners of a family, which a Latin hypercube never comes near."""
    dimension = len(varied(family))
    chosen = np.random.default_rng(seed).permutation(2**dimension)[:size]
    return _place(chosen[:, None] >> np.arange(dimension) & 1, family)


def _place(points: np.ndarray, family: Family) -> list[dict[str, float]]:
    """Map points of the unit cube, with an axis for each parameter that varies, to cosmologies."""
    low, high = np.array(list(family.values()), float).T
    fractions = points @ np.eye(len(family))[low < high]
    rows = np.minimum(low + fractions * (high - low), high).tolist()
    return [dict(zip(family, row, strict=True)) for row in rows]
