"""w(θ), wedges and a cross-correlation: published data, and mocks of DES in other cosmologies.

OMP_NUM_THREADS=1 BISQ_SHARED=... python benchmarks/other_observables.py [public | coverage [N]]
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq import Measurement, fit, fit_mocks
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.background import Background, growth
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.mode_coupling import ModeCoupling

BEFORE = {"reconstruction": "none", "fiducial": "boss"}


def des_y6(shared: Path) -> dict[str, Any]:
    folder = shared / "data" / "des_y6"
    files = {"data": f"{folder}/wtheta*", "covariance": f"{folder}/cov*", "n_z": f"{folder}/nz*"}
    return files | {"theta_units": "rad", "theta_range": [0.6, 5], "z_eff": 0.851} | BEFORE


def boss_wedges(shared: Path, name: str) -> dict[str, Any]:
    stem = shared / "data" / "boss_dr12_wedges" / f"BOSS.DR12.{name}.3xiwedges"
    files = {"data": f"{stem}_measurements.txt", "covariance": f"{stem}_covmat.txt"}
    z_eff = {"lowz": 0.38, "highz": 0.61}[name]
    return files | {"s_range": [50, 150], "n_mocks": 2048, "z_eff": z_eff} | BEFORE


def ezmock(shared: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fit of the mean with the cross, and that without it."""
    folder = shared / "data" / "ezmock_lrg_x_elg"
    names = {"lrg": "LRG", "elg": "ELG", "x": "X"}
    data = Measurement.read(
        {sample: f"{folder}/NGC_{name}_P.txt" for sample, name in names.items()},
        f"{folder}/cov*",
        window={sample: f"{folder}/win_NGC_{name}.txt" for sample, name in names.items()},
        k_range=[0.02, 0.3],
        covariance_scale=1 / 20,
    )
    samples = {"lrg": {}, "elg": {}, "x": {"cross": ["lrg", "elg"], "free_amplitude": True}}
    model = {"reconstruction": "none", "shared_geometry": True}
    return model | {"data": data, "samples": samples}, model | {"data": data.only(["lrg", "elg"])}


def four_surveys(shared: Path) -> dict[str, Any]:
    reciso = {"reconstruction": "reciso", "smoothing": 15, "fiducial": "boss", "n_mocks": 1000}
    reciso |= {"ells": [0, 2]}
    recsym = {"reconstruction": "recsym", "fiducial": "desi"}
    files = {
        "boss": ("boss_dr12/*zbin1_corr*", "boss_dr12/*zbin1_cov*", 0.38, reciso),
        "desi": ("desi_dr1_lrg1/*xi0.txt", "desi_dr1_lrg1/*cov.txt", 0.51, recsym),
        "eboss": ("eboss_dr16_lrg/Data*", "eboss_dr16_lrg/Cov*", 0.698, reciso),
    }
    samples = {
        name: {"data": f"{shared}/data/{data}", "covariance": f"{shared}/data/{covariance}"}
        | {"z_eff": z, **model}
        for name, (data, covariance, z, model) in files.items()
    }
    return {"samples": samples | {"des": des_y6(shared)}, "s_range": [50, 150]}


def public(shared: Path) -> None:
    crossed, apart = ezmock(shared)
    fits = {
        "DES, template": des_y6(shared) | {"weight_prior": 0, "threshold": 1},
        "DES, free shape": des_y6(shared) | {"threshold": 1},
        **{f"BOSS wedges, {name}": boss_wedges(shared, name) for name in ("lowz", "highz")},
        "EZmock with the cross": crossed | {"n_effective": 20_000},
        "EZmock without it": apart | {"n_effective": 20_000},
        "Four surveys": four_surveys(shared) | {"spectrum": "emulator"},
    }
    for name, options in fits.items():
        start = time.process_time()
        text = str(fit(**options))
        print(f"\n{name}, in {time.process_time() - start:.1f} s\n{text}")


def coverage(shared: Path, n_noises: str = "10") -> None:
    """N mocks of each of 50 cosmologies, with its own spectrum, distances, growth and shifts."""
    from cobaya_bisq.training.cosmology import FAMILIES, latin_hypercube
    from cobaya_bisq.training.ground_truth import compute_spectra

    template = fit(**des_y6(shared), n_effective=100).configuration
    (tracer,), (source,) = template.tracers, template.sources.values()
    data, rng = source.measurement, np.random.default_rng(24)
    by_bin, (window,) = np.equal.outer(data.ells, data.points.ell), data.windows.values()
    signals, truths = [], []
    for spectrum in compute_spectra(latin_hypercube(50, 24, FAMILIES["shape"])):
        omega_m, alpha = spectrum.parameters["Omega_m"], rng.uniform(0.96, 1.04)
        d_m = Background(omega_m, 1.0).distances(tracer.z).D_M
        q = alpha * tracer.fiducial_distance / tracer.horizon * spectrum.r_drag / d_m
        factor, f = growth(omega_m, tracer.z)
        coupling = ModeCoupling(spectrum.k, spectrum.power, spectrum.r_drag)
        iso, ap = factor**2 * np.array(coupling.shifts(1.9, f=f))
        galaxies = Galaxies(1.0, f / 1.9, 5.0, 5.0 * (1 + f), sigma_s=3.0, omega_m=omega_m)
        galaxies = galaxies.dilated(q * np.exp(iso), np.exp(ap))
        w = OBSERVABLES["w"].exact(spectrum, galaxies, data.points, window) * by_bin
        # Each bin clusters as strongly as DES's does.
        signals += [(w @ data.values / np.vecdot(w, w)) @ w] * int(n_noises)
        truths += [alpha] * int(n_noises)
    mocks = signals + rng.multivariate_normal(0 * data.values, data.covariance, len(signals))
    shapes = {"template": {"weight_prior": 0}, "smooth": {"features": False}, "default": {}}
    for name, options in shapes.items():
        start = time.process_time()
        rows = fit_mocks(**des_y6(shared), **options, mocks=mocks).rows
        _, low, median, high, _ = np.transpose([row["alpha_perp"] for row in rows])
        error = np.median(high - low) / 2
        print(
            f"{name}: error {error:.4f}, bias {np.mean(median - truths) / error:+.3f}σ "
            f"± {np.std(median - truths) / error / len(rows) ** 0.5:.3f}, "
            f"covered {np.mean((low < truths) & (truths < high)):.1%}, "
            f"in {time.process_time() - start:.0f} s"
        )


if __name__ == "__main__":
    {"public": public, "coverage": coverage}[sys.argv[1]](
        Path(os.environ["BISQ_SHARED"]), *sys.argv[2:]
    )
