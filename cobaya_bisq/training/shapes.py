"""The shapes of ξ_lin, with position and height taken out: their prior, and their emulator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import jax
import numpy as np
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import Basis, Reference, WeightMoments
from cobaya_bisq.basis.networks import Emulator, Layer, OwnModel
from cobaya_bisq.model.parameters import STANDARD
from cobaya_bisq.parallel import Workers
from cobaya_bisq.physics.alignment import Alignment, Curve
from cobaya_bisq.physics.background import Background, departure_terms
from cobaya_bisq.physics.spectrum import Spectrum, reference_spectrum
from cobaya_bisq.training.bank import Bank, TrainingData
from cobaya_bisq.training.cosmology import (
    CENTRES,
    FIDUCIAL,
    corners,
    latin_hypercube,
    plain_names,
    varied,
)
from cobaya_bisq.training.fast import TUNING_EMULATOR, regress
from cobaya_bisq.training.ground_truth import compute_spectra
from cobaya_bisq.training.recipe import EmulatorPlan, FastLayers, Recipe

# Curvature and dark energy act too late to change the shape, so one Ω_m serves for all.
_OMEGA_M = 0.31
_TILTS_A_RUN = 4  # n_s is an exact factor on P(k), and needs no run of its own
_TESTS = 24
_MOST_ERRORS = 60  # that a basis file keeps
_DEPARTURE_TERMS = 8
# What counts as much as an error of 1 (Mpc/h)² in r²ξ: in the inner functions, and in ln r_drag.
_INNER_UNIT, _HORIZON_UNIT = 0.3, 0.01


def with_prior(
    basis: Basis, reference: Curve, samples: Mapping[str, Sequence[Curve]], width: float
) -> Basis:
    """The basis with its reference cosmology, and both blocks of the weight prior.

    Each member is rescaled in r to the reference's sound horizon, so that the prior says nothing
    about where the feature lies. Smooth ones are also rescaled to the height of the reference's
    wiggle, so that data measure `amplitude` directly.
    """
    weights, template = Alignment(basis, reference).weights, basis.fit_extended(reference.xi)

    def moments(departures: Array) -> Array:
        return departures.T @ departures / len(departures)

    # The mean of unusual physics would pull on ordinary data: fluids put r_d a third of a σ high.
    mean, features = weights(samples["usual"]).mean(axis=0), samples.get("features")
    return replace(
        basis,
        prior=WeightMoments(mean, moments(weights(samples["smooth"]) - mean)),
        features=moments(weights(features, is_normalised=False) - template) if features else None,
        prior_width=width,
        template=template,
        reference=Reference(
            dict(reference.parameters), reference.r_drag, template, reference.k, reference.power
        ),
    )


def with_emulator(basis: Basis, recipe: Recipe, workers: Workers) -> Basis:
    """The basis with an emulator, and with its errors on cosmologies that it has not seen."""
    plan, source = recipe.emulator, recipe.cosmologies
    assert plan is not None
    assert source is not None
    alignment = Alignment(basis, reference_spectrum(basis))

    def sample(stream: int, size: int, n_corners: int) -> list[Spectrum]:
        points = _cosmologies(plan, size, source.seed + stream, n_corners)
        runs = compute_spectra(
            points, precision=source.precision, cache=recipe.cache, workers=workers
        )
        # Evenly spread, and a little beyond both ends.
        shifts = np.random.default_rng([source.seed, stream]).random((len(runs), 1))
        tilts = np.interp((np.arange(_TILTS_A_RUN) + shifts) / _TILTS_A_RUN, [0.03, 0.97], plan.n_s)
        return [_tilted(run, n_s) for run, row in zip(runs, tilts, strict=True) for n_s in row]

    spectra = sample(0, plan.size, n_corners=min(16, plan.size // 4))
    inputs = np.array(
        [Emulator((), plan.ranges).inputs(spectrum.parameters) for spectrum in spectra]
    )
    horizons = np.array([spectrum.r_drag for spectrum in spectra]) / FIDUCIAL["h"]
    # Data put ω_m near the middle of its range, so errors count for more there.
    leeway = 1 + (6 * (inputs[:, :1] - np.log(plan.omega_m).mean()) / np.ptp(inputs[:, 0])) ** 2
    outputs = np.c_[alignment.weights(spectra), np.log(horizons)]
    emulator = Emulator(
        _trained(basis, plan.nnw, inputs, outputs, recipe.seed, leeway), plan.ranges
    )

    # As fractions: of max r²ξ on 30–200, and of the sound horizon.
    errors: dict[str, list[float]] = {"xi": [], "r_drag": []}
    for unseen in sample(1, min(_TESTS, plan.size // 2), n_corners=0):
        weights, r_drag = emulator(unseen.parameters)
        errors["xi"].append(alignment.share_outside(unseen, weights))
        errors["r_drag"].append(float(abs(r_drag * FIDUCIAL["h"] / unseen.r_drag - 1)))
    record = {name: {"median": median(e), "worst": max(e)} for name, e in errors.items()}
    return replace(basis, emulator=emulator, validation={**basis.validation, "emulator": record})


def with_aligned(samples: TrainingData) -> TrainingData:
    """A fit takes a model at the reference's sound horizon, so the functions learn that too."""
    assert samples.reference is not None
    r, horizon = samples.banks["training"].r, samples.reference.r_drag
    rows = [curve.xi(curve.r_drag / horizon * r) for curve in samples.curves["training"]]
    others = [samples.banks["beyond"].values] if "beyond" in samples.banks else []
    return samples._replace(banks={**samples.banks, "beyond": Bank(r, np.vstack([rows, *others]))})


def with_own_model(basis: Basis, recipe: Recipe, samples: TrainingData) -> Basis:
    """The basis with an emulator of its training sample, and its errors on the held-out ones."""
    reference = samples.reference
    assert reference is not None
    # A fit's amplitude is free, and takes the place of A_s.
    columns = [
        name for name in varied(samples.ranges) if not (recipe.cosmologies and name == "A_s")
    ]
    plain = plain_names(columns)
    if not (ranges := {plain[name]: samples.ranges[name] for name in columns}):
        return basis
    unit = recipe.table.h if recipe.table else FIDUCIAL["h"]
    fixed = {n: low for n, (low, high) in samples.ranges.items() if low == high and n in CENTRES}
    usual = {n: FIDUCIAL[n] for n in [*STANDARD, *["omega_b", "n_s"] * (not recipe.table)]} | fixed
    has_distances = bool(unit) and ranges.keys() >= {"Omega_m", "h"}
    is_class_changed = any(n.startswith("class.") for n in samples.curves["training"][0].parameters)
    model = OwnModel(
        (),
        ranges,
        usual if has_distances else {},
        has_expansion=has_distances and is_class_changed and not recipe.table,
        has_usual_recombination=not (recipe.table or is_class_changed),
    )
    alignment = Alignment(basis, reference)

    def members(name: str) -> tuple[Sequence[Curve], dict[str, Array], Array]:
        """With parameters and heights. Those are not the wiggle's: a feature may cancel that."""
        curves, r, given = samples.curves[name], alignment.r, samples.banks[name].parameters
        heights = np.linalg.norm(r**2 * alignment.aligned([reference, *curves], r), axis=1)
        return curves, {plain[n]: given[n] for n in columns}, heights[1:] / heights[0]

    curves, params, heights = members("training")
    weights = alignment.weights(curves, is_normalised=False) / heights[:, None]
    horizons = np.array([curve.r_drag for curve in curves])
    departures: Array = weights[:, :0]
    if unit and has_distances:
        background = Background.of(model.completed(params))
        horizons /= unit * background.early_shrinking()
        departures = _departures(background, curves) if model.has_expansion else departures
    layers = recipe.emulator.nnw if recipe.emulator else recipe.nnw
    layers = layers if isinstance(layers, FastLayers) else EmulatorPlan().nnw
    outputs = np.c_[weights, departures, np.log(horizons)]
    model = replace(
        model, layers=_trained(basis, layers, model.inputs(params), outputs, recipe.seed)
    )

    errors = [
        alignment.errors(unseen, model(given)[0][:, : weights.shape[1]], scales)
        for unseen, given, scales in (
            members(n) for n in ("basic", "validation") if n in samples.curves
        )
    ]
    rounded = [[float(f"{x:.3g}") for x in row] for row in np.vstack(errors)[:_MOST_ERRORS]]
    return replace(basis, model=replace(model, errors=rounded))


def _departures(usual: Background, spectra: Sequence[Any]) -> Array:
    """Of each one's ln H from the usual expansion at the same parameters."""
    a, distances = spectra[0].hubble[0], np.array([spectrum.hubble[1] for spectrum in spectra])
    log_ratios = np.log(usual.hubble_distance(a) / distances)
    return np.linalg.lstsq(departure_terms(a, _DEPARTURE_TERMS), log_ratios.T)[0].T


def _trained(
    basis: Basis,
    layers: FastLayers,
    inputs: Array,
    outputs: Array,
    seed: int,
    leeway: Batched = 1.0,
) -> list[Layer]:
    """A network for a shape's weights, and then the logarithms of some lengths."""
    # Coordinates in which distance is the rms error of r²ξ.
    triangle = np.linalg.qr((basis.functions * basis.r**2).T / np.sqrt(len(basis.r)))[1]
    lengths = np.eye(outputs.shape[1] - basis.size - 3) / _HORIZON_UNIT
    metric = block_diag(triangle, np.eye(3) / _INNER_UNIT, lengths)
    targets, back = outputs @ metric.T, np.linalg.inv(metric)
    scale = 1 / np.linalg.norm(targets[:, : basis.size], axis=1, keepdims=True) / leeway
    with jax.enable_x64():
        hidden, matrix, shift = regress(
            layers, inputs, targets, scale, np.random.default_rng(seed), TUNING_EMULATOR
        )
    return [*hidden, Layer(back @ matrix, back @ shift)]


def _cosmologies(
    plan: EmulatorPlan, size: int, seed: int, n_corners: int
) -> list[dict[str, float]]:
    """Half have massless neutrinos, and half lie in the middle quarter of the range of ln ω_m."""
    low, high = np.log(plan.omega_m)
    wide = {"ln_omega_m": (low, high)} | {n: plan.ranges[n] for n in ("omega_b", "N_eff", "m_nu")}
    core = wide | {"ln_omega_m": (low + 3 * (high - low) / 8, high - 3 * (high - low) / 8)}
    lightest = {"m_nu": (plan.m_nu[0], plan.m_nu[0])}
    families = [family | change for family in (wide, core) for change in ({}, lightest)]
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
