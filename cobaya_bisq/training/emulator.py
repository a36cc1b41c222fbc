"""Training the emulator: from physical densities to a shape's weights and its sound horizon."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.networks import Emulator
from cobaya_bisq.parallel import Workers
from cobaya_bisq.physics.alignment import Alignment
from cobaya_bisq.physics.spectrum import Spectrum, reference_spectrum
from cobaya_bisq.training.cosmology import FIDUCIAL, corners, latin_hypercube
from cobaya_bisq.training.ground_truth import compute_spectra
from cobaya_bisq.training.recipe import EmulatorPlan, Recipe

# Curvature and dark energy act too late to change the shape, so one Ω_m serves for all.
_OMEGA_M = 0.31
_TILTS_A_RUN = 4  # n_s is an exact factor on P(k), and needs no run of its own
_TESTS = 24
# What counts as much as an error of 1 (Mpc/h)² in r²ξ: in the inner functions, and in ln r_drag.
_INNER_UNIT, _HORIZON_UNIT = 0.3, 0.01


def with_emulator(basis: Basis, recipe: Recipe, workers: Workers = None) -> Basis:
    """The basis with an emulator, and with its worst errors on cosmologies that it has not seen."""
    import jax

    from cobaya_bisq.training.fast import TUNING_EMULATOR, regress

    plan, cosmologies = recipe.emulator, recipe.cosmologies
    assert plan is not None
    assert cosmologies is not None
    alignment = Alignment(basis, reference_spectrum(basis))

    def sample(points: Sequence[Mapping[str, float]], stream: int) -> tuple[Array, list[Spectrum]]:
        runs = compute_spectra(
            points, precision=cosmologies.precision, cache=recipe.cache, workers=workers
        )
        rng = np.random.default_rng([cosmologies.seed, stream])
        # Evenly spread, and a little beyond both ends.
        tilts = (np.arange(_TILTS_A_RUN) + rng.random((len(runs), 1))) / _TILTS_A_RUN
        tilts = np.interp(tilts, [0.03, 0.97], plan.n_s)
        spectra = [_tilted(run, n_s) for run, own in zip(runs, tilts, strict=True) for n_s in own]
        return np.array([Emulator.inputs(each.parameters) for each in spectra]), spectra

    inputs, spectra = sample(
        _cosmologies(plan, plan.size, cosmologies.seed, n_corners=min(16, plan.size // 4)), 0
    )
    horizons = np.array([each.r_drag for each in spectra]) / FIDUCIAL["h"]
    # Coordinates in which distance is the rms error of r²ξ.
    triangle = np.linalg.qr((basis.functions * basis.r**2).T / np.sqrt(len(basis.r)))[1]
    metric = block_diag(triangle, np.eye(3) / _INNER_UNIT, 1 / _HORIZON_UNIT)
    targets = np.c_[alignment.weights(spectra), np.log(horizons)] @ metric.T
    scale = 1 / np.linalg.norm(targets[:, : basis.size], axis=1, keepdims=True)
    # Data put ω_m near the middle of its range, so errors count for more there.
    scale /= 1 + (6 * (inputs[:, :1] - np.log(plan.omega_m).mean()) / np.ptp(inputs[:, 0])) ** 2
    with jax.enable_x64():
        generator, back = np.random.default_rng(recipe.seed), np.linalg.inv(metric)
        hidden, matrix, shift = regress(
            plan.nnw, inputs, targets, scale, generator, TUNING_EMULATOR
        )
        emulator = Emulator(hidden.then(back @ matrix, back @ shift).to_layers(), plan.ranges)

    _, unseen = sample(_cosmologies(plan, min(_TESTS, plan.size // 2), cosmologies.seed + 1), 1)
    errors = _worst_errors(emulator, alignment, unseen)
    return replace(basis, emulator=emulator, validation={**basis.validation, "emulator": errors})


def _cosmologies(
    plan: EmulatorPlan, size: int, seed: int, n_corners: int = 0
) -> list[dict[str, float]]:
    """Half have massless neutrinos, and half lie in the middle quarter of the range of ln ω_m."""
    low, high = np.log(plan.omega_m)
    wide = {"ln_omega_m": (low, high)} | {n: plan.ranges[n] for n in ("omega_b", "N_eff", "m_nu")}
    core = wide | {"ln_omega_m": (low + 3 * (high - low) / 8, high - 3 * (high - low) / 8)}
    lightest = {"m_nu": (plan.m_nu[0], plan.m_nu[0])}
    families = [own | change for own in (wide, core) for change in ({}, lightest)]
    points = [
        point
        for index, family in enumerate(families)
        for point in latin_hypercube(size // len(families), [seed, index], family)
    ] + corners(n_corners, seed, wide)
    for point in points:
        point |= {"Omega_m": _OMEGA_M, "h": np.sqrt(np.exp(point.pop("ln_omega_m")) / _OMEGA_M)}
    return points


def _tilted(spectrum: Spectrum, n_s: float) -> Spectrum:
    tilt = spectrum.computed_k ** (n_s - spectrum.parameters["n_s"])
    parameters = spectrum.parameters | {"n_s": n_s}
    return replace(spectrum, parameters=parameters, computed_power=spectrum.computed_power * tilt)


def _worst_errors(
    emulator: Emulator, alignment: Alignment, spectra: Sequence[Spectrum]
) -> dict[str, Any]:
    """As fractions: of max r²ξ on 30–200, and of the sound horizon."""
    shapes, horizons = [], []
    for spectrum in spectra:
        weights, r_drag = emulator(spectrum.parameters)
        shapes.append(alignment.share_outside(spectrum, weights))
        horizons.append(abs(r_drag * FIDUCIAL["h"] / spectrum.r_drag - 1))
    return {
        name: {"median": float(np.median(own)), "worst": float(np.max(own))}
        for name, own in (("xi", shapes), ("r_drag", horizons))
    }
