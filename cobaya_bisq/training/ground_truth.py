"""Linear spectra from CLASS, computed in parallel and cached one cosmology at a time.

    spectra = compute_spectra([{"h": 0.7}, *latin_hypercube(10, seed=1)])
    spectra[0].k, spectra[0].power, spectra[0].r_drag, spectra[0].xi(r)

Nothing here imports JAX, and classy is needed only for what the cache lacks.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE, atomic_path, load_arrays
from cobaya_bisq.parallel import Workers, parallel_map
from cobaya_bisq.physics.background import EARLIEST, HUBBLE_LENGTH
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.training.cosmology import FIDUCIAL, Cosmology, complete, latin_hypercube
from cobaya_bisq.training.factors import factor

__all__ = ["cache_folder", "compute_spectra", "latin_hypercube", "require"]

Settings = dict[str, float | str]

# CLASS's own k sampling costs 4×10⁻⁴ of max r²ξ; this one costs about 10⁻⁵.
PRECISION: Mapping[str, float] = {
    "k_per_decade_for_pk": 40,
    "k_per_decade_for_bao": 200,
    "P_k_max_1/Mpc": 3,
}
_UNFINISHED_EDE = (
    "this CLASS has not finished `fluid_equation_of_state: EDE`. Install a version that has, or "
    "take its scalar field: class.Omega_scf, with `settings: {scf_parameters: '10, 0, 0, 0'}`"
)
_RESULTS = ("k", "power", "r_drag")
_N_EFF_OF_MASSIVE_STATE = 1.0132  # at CLASS's default neutrino temperature


def require(*modules: str) -> None:
    """Refuse to go on without these modules of the `train` extra."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise BisqError(
            f"This needs {', '.join(missing)}, from the `train` extra. "
            "In a checkout of cobaya_bisq, run: pip install '.[train]'"
        )


def cache_folder(chosen: Path | None = None) -> Path:
    """`chosen`, or else $BISQ_CACHE, or else cobaya_bisq in the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(chosen or os.environ.get("BISQ_CACHE") or user_cache / "cobaya_bisq").expanduser()


def compute_spectra(
    cosmologies: Iterable[Cosmology],
    *,
    precision: Mapping[str, float] | None = None,
    cache: Path | None = None,
    workers: Workers = None,
) -> list[Spectrum]:
    """The linear spectrum at z = 0 of each cosmology, in order.

    A cosmology is a dict of changes to `cosmology.FIDUCIAL`; `{}` is the fiducial itself. With
    massive neutrinos the spectrum is that of cold matter and baryons, which galaxies trace.
    `precision` holds CLASS settings that replace those of `PRECISION`. If CLASS fails on some
    cosmologies, the others are finished and cached, and then a BisqError names the failures.
    """
    changes = list(cosmologies)
    parameters = [complete(cosmology) for cosmology in changes]
    for cosmology in parameters:
        factor(np.ones(1), cosmology)  # a mistake in a formula must not wait for CLASS
    runs = [_class_settings(point, {**PRECISION, **(precision or {})}) for point in parameters]
    paths = [cache_folder(cache) / "class" / f"{_key(settings)}.npz" for settings in runs]
    # A model with settings of its own may expand in its own way.
    are_own = [any(name.startswith("class.") for name in point) for point in parameters]
    results = {
        p: _read_cached(p, is_own) for p, is_own in dict(zip(paths, are_own, strict=True)).items()
    }
    missing = [paths.index(path) for path, result in results.items() if not result]
    if missing:
        require("classy")

    failures = []
    jobs = [runs[index] for index in missing]
    for job, result in parallel_map(_run_class, jobs, workers=workers, description="CLASS"):
        index = missing[job]
        if isinstance(result, str):
            failures.append(f"\n  {dict(changes[index]) or 'the fiducial cosmology'}: {result}")
            continue
        with atomic_path(paths[index]) as scratch:
            np.savez(scratch, allow_pickle=False, **result)
        results[paths[index]] = result
    if failures:
        raise BisqError(
            f"CLASS failed on {len(failures)} of {len(changes)} cosmologies. The others are "
            f"cached. Narrow the ranges or correct the precision settings.{''.join(failures)}"
        )

    h, spectra = FIDUCIAL["h"], []
    for cosmology, path in zip(parameters, paths, strict=True):
        k, power, r_drag = (results[path][name] for name in _RESULTS)
        power = power * h**3 * factor(k / h, cosmology)
        spectra.append(
            Spectrum(cosmology, float(r_drag) * h, k / h, power, results[path].get("hubble"))
        )
    return spectra


def _class_settings(cosmology: Cosmology, precision: Mapping[str, float]) -> Settings:
    same_name = ("Omega_m", "h", "A_s", "n_s", "omega_b", "Omega_k", "alpha_s")
    settings: Settings = {name: cosmology[name] for name in same_name}
    settings |= {"output": "mPk", "N_ur": cosmology["N_eff"]}
    extra = {n.removeprefix("class."): v for n, v in cosmology.items() if n.startswith("class.")}
    fluid = {"Omega_Lambda": 0, "w0_fld": cosmology["w0"], "wa_fld": cosmology["wa"]}
    if "ede" in str(extra.get("fluid_equation_of_state")).lower():
        if fluid.pop("wa_fld"):
            raise BisqError("CLASS's early dark energy has no wa. Leave it out.")
        settings |= {name: value for name, value in fluid.items() if name not in extra}
    elif (cosmology["w0"], cosmology["wa"]) != (-1, 0):
        settings |= fluid
    if cosmology["m_nu"] != 0:
        massless = cosmology["N_eff"] - _N_EFF_OF_MASSIVE_STATE
        settings |= {"N_ncdm": 1, "m_ncdm": cosmology["m_nu"], "N_ur": massless}
    if share := cosmology.get("fluid_share"):
        coupled, free = share * float(settings["N_ur"]), (1 - share) * float(settings["N_ur"])
        settings |= {"N_ur": free, "N_idr": coupled, "idr_nature": "fluid"}
    if f_iso := cosmology.get("f_iso"):
        settings |= {"ic": "ad,cdi", "f_cdi": f_iso, "n_cdi": cosmology.get("n_iso", 1)}
    for where, given in (("precision", precision), ("class.NAME", extra)):
        if clashes := sorted(settings.keys() & given.keys()):
            raise BisqError(
                f"{where} sets {', '.join(clashes)}. Set that in the cosmology instead."
            )
    return {**settings, **precision, **extra}


def _key(settings: Settings) -> str:
    # Twelve digits, so that 40 is 40.0 and rounding in the last place does not miss the cache.
    text = {
        name: value if isinstance(value, str) else f"{value:.12g}"
        for name, value in settings.items()
    }
    return hashlib.sha256(json.dumps(text, sort_keys=True).encode()).hexdigest()[:32]


def _read_cached(path: Path, needs_hubble: bool) -> dict[str, Array]:
    """The cached arrays, or none if the entry is absent or damaged and so must be computed."""
    try:
        arrays = load_arrays(path)
        return {name: arrays[name] for name in [*_RESULTS, *["hubble"] * needs_hubble]}
    except UNREADABLE:
        return {}


def _run_class(settings: Settings) -> dict[str, Array] | str:
    """k, P and r_drag in CLASS's own units (Mpc, without h), or the cause of its failure."""
    import classy

    # CLASS's lowest mode lies at √(8|K|) in a closed universe.
    curvature = math.sqrt(abs(float(settings["Omega_k"]))) * float(settings["h"]) / HUBBLE_LENGTH
    k = np.geomspace(max(5e-5, 3.5 * curvature), float(settings["P_k_max_1/Mpc"]), 2500)
    solver = classy.Class()
    try:
        solver.set(settings)
        solver.compute()
        power = np.ravel(solver.get_pk_all(k, 0.0, nonlinear=False, cdmbar="m_ncdm" in settings))
        r_drag, a = solver.rs_drag(), np.linspace(EARLIEST, 1, 40)
        hubble = np.array([a, [1 / solver.Hubble(z) for z in 1 / a - 1]])
    except classy.CosmoError as error:
        cause = str(error).strip().splitlines()[-1]
        return _UNFINISHED_EDE if "EDE implementation not finished" in cause else cause
    finally:
        solver.struct_cleanup()
    if not np.all(np.isfinite(power) & (power > 0)):
        return "its P(k) is not positive and finite"
    return {"k": k, "power": power, "r_drag": np.array(r_drag), "hubble": hubble}
