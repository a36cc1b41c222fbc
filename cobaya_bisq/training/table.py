"""TrainingData from the user's own table f(x; θ), such as a bank of ξ_lin from another code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import UNREADABLE, load_arrays
from cobaya_bisq.training.bank import DENSE_POINTS, Bank, TrainingData
from cobaya_bisq.training.cosmology import varied
from cobaya_bisq.training.prior import PriorBanks
from cobaya_bisq.training.recipe import Recipe

_LAYOUT = (
    "Save it with np.savez(path, r=(n_r,), xi=(n, n_r), theta=(n, p), names=(p,)), and for a "
    "weight prior also r_drag=(n,); k=(n_k,) and power=(n, n_k) are optional."
)
# The prior's inner weights need ξ_lin well below the range of the basis.
_INNER_REACH = 0.25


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
    """The bank in an .npz file, and its optional arrays."""
    try:
        given = load_arrays(path)
        names = [str(name) for name in given.get("names", [])]
        arrays = {key: np.asarray(given[key], float) for key in ("r", "xi")}
        for key in given.keys() & {"theta", "r_drag", "k", "power"}:
            arrays[key] = np.asarray(given[key], float)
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
    return Bank(arrays.pop("r"), arrays.pop("xi"), arrays.pop("theta"), names), arrays


def samples_from_table(recipe: Recipe, names: Sequence[str], limit: int | None) -> TrainingData:
    """Split a table at random. Validation holds the reference row; half of the rest is `basic`."""
    assert recipe.table is not None
    path, reference = recipe.table.path, recipe.table.reference
    bank, extras = read_bank(path)
    ranges = {name: (float(v.min()), float(v.max())) for name, v in bank.parameters.items()}
    if not ranges or len(varied(ranges)) == 0:
        raise BisqError(f"{path}: no parameter in theta varies. {_LAYOUT}")
    if reference >= len(bank):
        raise BisqError(f"table.reference is row {reference}, but {path} has {len(bank)} rows.")
    _check_reach(path, bank, recipe.r_range, "r_range is", "Narrow r_range, or extend the table.")

    def point(row: int) -> dict[str, float]:
        return dict(zip(bank.names, bank.theta[row].tolist(), strict=True))

    rows = []
    if "r_drag" in extras and "smooth" in names:
        _check_prior(path, bank, extras["r_drag"], recipe)
        for row, r_drag in enumerate(extras["r_drag"].tolist()):
            power = extras["power"][row] if "power" in extras else None
            k = None if power is None else extras["k"]
            rows.append(
                TabulatedCurve(point(row), r_drag, k, power, CubicSpline(bank.r, bank.values[row]))
            )

    others = np.delete(np.arange(len(bank)), reference)
    order = [reference, *np.random.default_rng(0).permutation(others).tolist()]
    half = max(round(recipe.table.held_out * len(bank) / 2), 1)
    split = {
        "validation": order[:half],
        "basic": order[half : 2 * half],
        "training": order[2 * half :],
    }
    inputs = np.column_stack([bank.parameters[name] for name in varied(ranges)])
    dense = Bank(bank.r, bank.values, inputs, varied(ranges)).on(recipe.r_range, DENSE_POINTS)
    banks = {name: dense[members[:limit]] for name, members in split.items() if name in names}
    return TrainingData(
        banks, ranges, point(reference), rows[reference] if rows else None, PriorBanks(rows, rows)
    )


def _check_prior(path: Path, bank: Bank, r_drag: Array, recipe: Recipe) -> None:
    assert recipe.table is not None
    if min(r_drag.min(), bank.r[0], bank.values[:, 0].min()) <= 0:
        raise BisqError(
            f"{path}: a weight prior needs r_drag, r and the first column of xi to be positive. "
            "Leave r_drag out to train without a prior."
        )
    stretch = r_drag / r_drag[recipe.table.reference]
    needed = _INNER_REACH * recipe.r_range[0] * stretch.min(), recipe.r_range[1] * stretch.max()
    remedy = "Extend the table, narrow r_range, or leave r_drag out to train without a prior."
    _check_reach(path, bank, needed, "the weight prior needs", remedy)


def _check_reach(
    path: Path, bank: Bank, needed: tuple[float, float], who: str, remedy: str
) -> None:
    if needed[0] < bank.r[0] or needed[1] > bank.r[-1]:
        raise BisqError(
            f"{path} covers r in [{bank.r[0]:g}, {bank.r[-1]:g}], but {who} "
            f"[{needed[0]:.4g}, {needed[1]:.4g}]. {remedy}"
        )
