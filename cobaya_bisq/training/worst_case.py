"""Lowering the worst error of r²ξ, where least squares lowers the mean one."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Scalar

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.lbfgs import minimise

# A norm high enough to follow the largest errors, and low enough to keep the typical one small.
_NORM = 6
_STEPS = 200
_LAWSON_STEPS, _LAWSON_FLOOR = 11, 0.01


def levelled_weights(bank: Bank, functions: Array) -> Array:
    """Weights for each member of the bank, fitted so that the worst errors are level in r.

    This is Lawson's iteration, with one emphasis of r for the whole bank so that the weights stay
    smooth in θ.
    """
    design, curves = functions * bank.r**2, bank.values * bank.r**2 / bank.heights
    emphasis = np.ones_like(bank.r)
    for _ in range(_LAWSON_STEPS):
        root = np.sqrt(emphasis)
        weights = np.linalg.lstsq((design * root).T, (curves * root).T)[0].T
        emphasis *= np.abs(weights @ design - curves).max(axis=0) + np.finfo(float).eps
        emphasis = emphasis / emphasis.mean() + _LAWSON_FLOOR
    return weights * bank.heights


def lower_worst_case(
    bank: Bank, strengths: Array, shapes: Array, count: int, ranges: Sequence[tuple[float, float]]
) -> Array:
    """The first `count` shapes, mixed with the next ones to suit fits over each of `ranges`.

    Both kinds of fit count, of r²ξ and of ξ. No single SVD serves both on a long range: the
    second lets errors at small r, where r²ξ hides them, spread to large r.
    """
    kept, spare = shapes[:count], shapes[count : 2 * count]
    # Each shape may take in only as much as keeps its own error near that of the weakest.
    leeway = (strengths[count - 1] / strengths[:count])[:, None]
    cuts = [(bank.r >= low) & (bank.r <= high) for low, high in ranges]
    if any(cut.sum() <= count + 1 for cut in cuts):
        raise BisqError("A range of worst_case holds too few points. Widen it, or raise r_points.")

    # An error is judged against max |r²ξ| of the least forgiving range that holds its r.
    curves = np.abs(bank.r**2 * bank.values)
    heights = [np.where(cut, curves[:, cut].max(axis=1)[:, None], np.inf) for cut in cuts]
    yardstick = np.min(heights, axis=0)

    def mixed(mixing: jax.Array) -> jax.Array:
        return kept + leeway * mixing @ spare

    def loss(mixing: jax.Array) -> Scalar:
        functions = jnp.vstack([np.ones_like(bank.r), mixed(mixing)])
        total = jnp.zeros(())
        for cut in cuts:
            r, values = bank.r[cut], bank.values[:, cut]
            for scale in (r**2, np.ones_like(r)):
                span = jnp.linalg.qr((functions[:, cut] * scale).T)[0]
                residual = values * scale - (values * scale) @ span @ span.T
                total += jnp.mean((residual * (r**2 / scale / yardstick[:, cut])) ** _NORM)
        return total

    return np.asarray(mixed(minimise(loss, jnp.zeros((count, len(spare))), _STEPS)))
