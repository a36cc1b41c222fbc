"""The samples of a recipe: from CLASS, on Latin hypercubes, or from the user's own table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE, load_arrays
from cobaya_bisq.parallel import Workers
from cobaya_bisq.training import factors
from cobaya_bisq.training.bank import DENSE_POINTS, PRIOR_SAMPLES, Bank, TrainingData
from cobaya_bisq.training.cosmology import (
    CENTRES,
    FAMILIES,
    Cosmology,
    Family,
    corners,
    latin_hypercube,
    varied,
)
from cobaya_bisq.training.ground_truth import compute_spectra
from cobaya_bisq.training.recipe import Beyond, Cosmologies, PriorSample, Recipe, read_recipe

# One more parameter at a time, on top of the paper's seven.
EXTENSIONS: Family = {
    "m_nu": (0.06, 0.4),
    "N_eff": (2.3, 3.9),
    "wa": (-0.5, 0.5),
    "alpha_s": (-0.02, 0.02),
}
_EXTENSION_SIZE = 12
_FACTORS_A_RUN = 5
_LAYOUT = (
    "Save it with np.savez(path, r=(n_r,), xi=(n, n_r), theta=(n, p), names=(p,)), and for a "
    "weight prior also r_drag=(n,); k=(n_k,) and power=(n, n_k) are optional."
)
# The prior's inner weights need ξ_lin well below the range of the basis.
_INNER_REACH = 0.25


def draw(plan: Cosmologies) -> dict[str, list[Cosmology]]:
    """The cosmologies of every sample. The fiducial one is in validation only."""
    seven = FAMILIES["seven"]
    prior = plan.prior if isinstance(plan.prior, PriorSample) else None
    # A sample's place in this table is its random stream. So samples are independent, and resizing
    # one leaves the others, and so the cache, as they are.
    samples: dict[str, tuple[int, Family]] = {
        "training": (plan.training, plan.vary),
        "corners": (plan.corners, plan.vary),
        "validation": (plan.validation - 1, plan.vary),
        "basic": (plan.basic, plan.vary),
        "stringent": (plan.stringent, seven),
        "usual": (prior.size, prior.vary) if prior else (0, plan.vary),
        **{name: (_EXTENSION_SIZE, {**seven, name: ends}) for name, ends in EXTENSIONS.items()},
    }
    drawn: dict[str, list[Cosmology]] = {"smooth": [], "features": [], "no block": []}
    for stream, (name, (size, family)) in enumerate(samples.items()):
        sampler = corners if name == "corners" else latin_hypercube
        fixed = plan.fixed if family is plan.vary else {}
        drawn[name] = [point | fixed for point in sampler(size, [plan.seed, stream], family)]
    for index, bank in enumerate(plan.beyond):
        seed = [plan.seed, len(samples), index]
        drawn[bank.block or "no block"] += _members(bank, bank.size, seed)
    drawn["beyond"] = drawn["smooth"] + drawn["features"] + drawn.pop("no block")
    if plan.prior == "training":
        drawn["usual"] = drawn["training"]  # without the corners, which would widen the prior
    return drawn | {
        "training": drawn["training"] + drawn.pop("corners"),
        "validation": [_centre(plan.vary) | plan.fixed, *drawn["validation"]],
        "smooth": drawn["smooth"] or drawn["usual"],
    }


def like_the_prior(basis: Basis, count: int, seed: int) -> list[Cosmology]:
    """New cosmologies of the kinds in a basis's smooth block, in the same shares.

    Several in turn differ only in their factors on P(k), and so share one run of CLASS.
    """
    plan = read_recipe(basis.recipe).cosmologies if basis.recipe else None
    banks = [bank for bank in plan.beyond if bank.block == "smooth"] if plan else []
    if not banks:
        raise BisqError("The prior of this basis has no samples `beyond`. Leave --beyond out.")
    ends = np.cumsum([0] + [bank.size for bank in banks])
    sizes = np.diff(np.rint(count * ends / ends[-1])).astype(int).tolist()
    cosmologies: list[Cosmology] = []
    for index, (bank, size) in enumerate(zip(banks, sizes, strict=True)):
        runs = _members(bank, math.ceil(size / _FACTORS_A_RUN), [seed, index, 1])
        in_factors = [n for n in bank.vary if n in factors.DEFAULTS or n.startswith("factor.")]
        for number, point in enumerate(_members(bank, size, [seed, index, 2])):
            run = runs[number // _FACTORS_A_RUN]
            cosmologies.append({**run, **{name: point[name] for name in in_factors}})
    return cosmologies


def _members(bank: Beyond, size: int, seed: Sequence[int]) -> list[Cosmology]:
    return [point | bank.fixed for point in latin_hypercube(size, seed, bank.vary)]


def load_samples(
    recipe: Recipe, names: Sequence[str], workers: Workers = None, limit: int | None = None
) -> TrainingData:
    """The named samples of a recipe, each cut to its first `limit` members."""
    plan = recipe.cosmologies
    if plan is None:
        return _split_table(recipe, names, limit)
    drawn = {name: points[:limit] for name, points in draw(plan).items() if name in names}
    points = [{}, *chain(*drawn.values())]
    spectra = iter(
        compute_spectra(points, precision=plan.precision, cache=recipe.cache, workers=workers)
    )
    reference, r = next(spectra), np.linspace(*recipe.r_range, DENSE_POINTS)
    banks, prior, models = {}, {}, {}
    for name, members in drawn.items():
        curves = list(islice(spectra, len(members)))
        if members and name in PRIOR_SAMPLES:
            prior[name] = curves
        elif members:
            inputs = varied(plan.vary) if name in ("training", "validation", "basic") else []
            parameters = {key: np.array([point[key] for point in members]) for key in inputs}
            banks[name] = Bank(r, np.array([curve.xi(r) for curve in curves]), parameters)
            models[name] = curves
    return TrainingData(banks, plan.vary, _centre(plan.vary), reference, prior, models)


def _centre(family: Family) -> dict[str, float]:
    """The point of the family nearest to the fiducial one, with the user's own at their middle."""
    return {
        name: min(max(CENTRES.get(name, (low + high) / 2), low), high)
        for name, (low, high) in family.items()
    }


@dataclass(frozen=True, eq=False)
class TabulatedCurve:
    """One member of a table, as the weight prior needs it."""

    parameters: Mapping[str, float]
    r_drag: float
    k: Array | None
    power: Array | None
    table: CubicSpline

    def xi(self, r: ArrayLike) -> Array:
        """The table, continued towards r = 0 as a power law that keeps ∫ ξ r² dr finite."""
        first = self.table.x[0]
        slope = np.clip(first * self.table(first, 1) / self.table(first), -2, 0)
        return self.table(np.maximum(r, first)) * (np.minimum(r, first) / first) ** slope


def read_bank(path: Path) -> tuple[Bank, dict[str, Array]]:
    """The bank in an .npz file, and all of its arrays."""
    try:
        given = load_arrays(path)
        names = [str(name) for name in given.get("names", [])]
        optional = given.keys() & {"theta", "r_drag", "k", "power"}
        arrays = {key: np.asarray(given[key], float) for key in ("r", "xi", *optional)}
    except UNREADABLE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BisqError(f"{path} cannot be read as a bank ({cause}). {_LAYOUT}") from error

    n, n_r = len(np.atleast_2d(arrays["xi"])), arrays["r"].size
    n_k = arrays["k"].size if "k" in arrays else 0
    arrays.setdefault("theta", np.empty((n, 0)))
    shapes = {"r": (n_r,), "xi": (n, n_r), "theta": (n, len(set(names))), "r_drag": (n,)}
    for key, shape in (shapes | {"k": (n_k,), "power": (n, n_k)}).items():
        if key in arrays and arrays[key].shape != shape:
            raise BisqError(f"{path}: {key} has shape {arrays[key].shape}, not {shape}. {_LAYOUT}")
        if key in arrays and not np.isfinite(arrays[key]).all():
            raise BisqError(f"{path}: {key} holds values that are not finite. Remove those rows.")
    if n_r < 4 or not np.all(np.diff(arrays["r"]) > 0):
        raise BisqError(f"{path}: r must hold four or more values, in rising order.")
    if not arrays["xi"].any(axis=1).all():
        raise BisqError(f"{path}: some rows of xi are zero throughout. Remove them.")
    parameters = dict(zip(names, arrays["theta"].T, strict=False))
    return Bank(arrays["r"], arrays["xi"], parameters), arrays


def _split_table(recipe: Recipe, names: Sequence[str], limit: int | None) -> TrainingData:
    """Split a table at random. Validation holds the reference row; half of the rest is `basic`."""
    assert recipe.table is not None
    path, reference = recipe.table.path, recipe.table.reference
    bank, arrays = read_bank(path)
    ranges = {name: (float(v.min()), float(v.max())) for name, v in bank.parameters.items()}
    if not varied(ranges):
        raise BisqError(f"{path}: no parameter in theta varies. {_LAYOUT}")
    if reference >= len(bank):
        raise BisqError(f"table.reference is row {reference}, but {path} has {len(bank)} rows.")

    def check_reach(who: str, low: float, high: float, remedy: str) -> None:
        if low < bank.r[0] or high > bank.r[-1]:
            raise BisqError(
                f"{path} covers r in [{bank.r[0]:g}, {bank.r[-1]:g}], but {who} "
                f"[{low:.4g}, {high:.4g}]. {remedy}"
            )

    low, high = recipe.r_range
    check_reach("r_range is", low, high, "Narrow r_range, or extend the table.")
    points = [dict(zip(bank.parameters, row, strict=True)) for row in bank.theta.tolist()]
    others = np.delete(np.arange(len(bank)), reference)
    order = [reference, *np.random.default_rng(0).permutation(others).tolist()]
    half = max(round(recipe.table.held_out * len(bank) / 2), 1)
    parts = zip(("validation", "basic", "training"), np.split(order, [half, 2 * half]), strict=True)
    split = {name: rows[:limit].tolist() for name, rows in parts if name in names}
    inputs = {name: bank.parameters[name] for name in varied(ranges)}
    dense = replace(bank, parameters=inputs).on_grid(DENSE_POINTS, recipe.r_range)
    banks = {name: dense[rows] for name, rows in split.items()}
    if "r_drag" not in arrays or "smooth" not in names:
        return TrainingData(banks, ranges, points[reference])

    r_drag = arrays["r_drag"]
    if min(r_drag.min(), bank.r[0], bank.values[:, 0].min()) <= 0:
        raise BisqError(
            f"{path}: a weight prior needs r_drag, r and the first column of xi to be positive. "
            "Leave r_drag out to train without a prior."
        )
    stretch = r_drag / r_drag[reference]
    low, high = _INNER_REACH * low * stretch.min(), high * stretch.max()
    remedy = "Extend the table, narrow r_range, or leave r_drag out to train without a prior."
    check_reach("the weight prior needs", low, high, remedy)
    k, powers = (arrays["k"], arrays["power"]) if "power" in arrays else (None, [None] * len(bank))
    curves = [
        TabulatedCurve(point, horizon, k, power, CubicSpline(bank.r, xi))
        for point, horizon, power, xi in zip(
            points, r_drag.tolist(), powers, bank.values, strict=True
        )
    ]
    prior = {"usual": curves, "smooth": curves}
    models = {name: [curves[row] for row in rows] for name, rows in split.items()}
    return TrainingData(banks, ranges, points[reference], curves[reference], prior, models)
