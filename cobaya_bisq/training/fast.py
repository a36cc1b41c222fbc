"""The fast recipe: full batches, smooth activations and exact linear solves.

The loss separates. The best span for NNb is known from the bank's SVD, and once NNb is fixed the
best weights are known from least squares. So each network is fitted to its own exact targets, by
L-BFGS on the hidden layers, with the linear last layer solved at every step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis.networks import BasisNetwork, Layer, forward
from cobaya_bisq.errors import BisqError
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.network import BiSequential, Diverged, bent_layers, for_raw_inputs
from cobaya_bisq.training.recipe import FastLayers, FastRecipe


class _Tuning(NamedTuple):
    gain: float  # the steepness of the first layer at the start
    ridge: float  # on the last layer, against large weights that cancel
    decay: float  # on the hidden layers, against sharp turns between the samples


# NNb follows a narrow feature on a dense grid. NNw is nearly linear, and its samples are sparse.
_TUNING_B = _Tuning(gain=4.0, ridge=1e-12, decay=0.0)
_TUNING_W = _Tuning(gain=0.15, ridge=1e-11, decay=2e-9)
TUNING_EMULATOR = _Tuning(gain=0.3, ridge=1e-13, decay=1e-11)
_AMPLITUDE_SPAN = 300
_ROUNDING = 1e-12
# A norm high enough to follow the largest errors, and low enough to keep the typical one small.
_WORST_CASE_NORM, _WORST_CASE_STEPS = 6, 200
_LAWSON_STEPS, _LAWSON_FLOOR = 11, 0.01


def fit_fast(recipe: FastRecipe, bank: Bank, seed: int, beyond: Bank | None) -> BiSequential:
    """NNb learns the curves of `beyond` too. NNw has no parameters for them."""
    generator = np.random.default_rng(seed)
    curves = np.vstack([bank.values, beyond.on_grid(len(bank.r)).values]) if beyond else bank.values
    nnb = _fit_nnb(recipe, Bank(bank.r, curves), generator)
    return BiSequential(nnb, _fit_nnw(recipe, bank, BasisNetwork(nnb)(bank.r), generator))


def _fit_nnb(recipe: FastRecipe, bank: Bank, generator: np.random.Generator) -> list[Layer]:
    count = recipe.size - 1
    strengths, shapes = bank.principal_shapes(recipe.r_power)
    if (rank := np.sum(strengths > _ROUNDING * strengths[0])) < count:
        raise BisqError(
            f"The training sample has only {rank} independent shapes beside the constant. "
            f"Lower size to {rank + 1}, or vary more parameters."
        )
    targets = shapes[:count]
    if recipe.worst_case:
        targets = lower_worst_case(bank, strengths, shapes, count, recipe.worst_case)
    # Weak shapes count for more than their strength: other cosmologies may need more of them.
    emphasis = np.sqrt(strengths[:count, None])
    r = bank.r[:, None]
    hidden, matrix, shift = regress(
        recipe.nnb, r, (emphasis * targets).T, r**recipe.r_power, generator, _TUNING_B
    )

    # Gram-Schmidt, under the paper's inner product ∫ f g r² dr, folded into the last layer.
    outputs = forward(hidden, r) @ matrix.T + shift
    triangle = np.linalg.qr(np.hstack([np.ones_like(r), outputs]) * r / np.linalg.norm(r))[1]
    mixing = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None]).T[1:]
    mixing *= np.sign(mixing[:, :1] + mixing[:, 1:] @ outputs[:1].T)  # all start positive
    return [*hidden, Layer(mixing[:, 1:] @ matrix, mixing[:, 0] + mixing[:, 1:] @ shift)]


def _fit_nnw(
    recipe: FastRecipe, bank: Bank, functions: Array, generator: np.random.Generator
) -> list[Layer]:
    # The targets are the best weights, in coordinates where distance is the error of r²ξ.
    triangle = np.linalg.qr((functions * bank.r**2).T)[1]
    targets, scale = _levelled_weights(bank, functions) @ triangle.T, 1 / bank.heights
    to_weights, activation = np.linalg.inv(triangle), "linear"

    # Amplitude times shape is far easier to learn than the product, where amplitudes keep one sign.
    direction = targets.mean(axis=0)
    amplitudes = targets @ direction[:, None]
    if amplitudes.min() > amplitudes.max() / _AMPLITUDE_SPAN:
        amplitudes /= np.linalg.norm(direction)
        targets, scale = np.hstack([np.log(amplitudes), targets / amplitudes]), np.ones_like(scale)
        to_weights, activation = block_diag(1, to_weights), "amplitude"

    hidden, matrix, shift = regress(recipe.nnw, bank.theta, targets, scale, generator, _TUNING_W)
    return [*hidden, Layer(to_weights @ matrix, to_weights @ shift, activation)]


def regress(
    layers: FastLayers,
    inputs: Array,
    targets: Array,
    scale: Array,
    generator: np.random.Generator,
    tuning: _Tuning,
) -> tuple[list[Layer], Array, Array]:
    """Hidden layers, and the matrix and shift after them, that minimise |scale × error|²."""
    centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
    x = (inputs - centre) / spread
    scale = scale / np.linalg.norm(scale)
    offset = (scale**2 * targets).sum(axis=0)
    unit = np.linalg.norm((targets - offset) * scale)
    goal = (targets - offset) * scale / unit
    gain, ridge, decay = tuning

    def features(hidden: list[Layer]) -> jax.Array:
        return jnp.hstack([forward(hidden, jnp.asarray(x), jnp), jnp.ones((len(x), 1))]) * scale

    def solve(design: jax.Array) -> jax.Array:
        gram = design.T @ design + ridge * jnp.eye(design.shape[1])
        return jax.scipy.linalg.solve(gram, design.T @ goal, assume_a="pos")

    def loss(hidden: list[Layer]) -> jax.Array:
        design = features(hidden)
        # The last layer is at its optimum, so the gradient through it vanishes.
        last = solve(jax.lax.stop_gradient(design))
        size = sum(jnp.sum(layer.weight**2) for layer in hidden)
        return jnp.sum((design @ last - goal) ** 2) + ridge * jnp.sum(last**2) + decay * size

    start = bent_layers(x, [layers.width] * layers.depth, layers.pattern(), generator, gain)
    hidden = minimise(loss, start, layers.steps)
    last = unit * np.asarray(jax.jit(lambda net: solve(features(net)))(hidden))
    return for_raw_inputs(hidden, centre, spread), last[:-1].T, last[-1] + offset


def minimise(loss: Callable[[Any], jax.Array], start: Any, steps: int) -> Any:
    """L-BFGS on the logarithm of a positive loss, so that its falling scale does not matter."""
    if steps == 0:
        return start
    flat, unflatten = ravel_pytree(start)
    optimiser = optax.lbfgs(memory_size=30)

    def objective(x: jax.Array) -> jax.Array:
        return jnp.log(loss(unflatten(x)))

    def step(_: int, carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        x, state = carry
        value, grad = optax.value_and_grad_from_state(objective)(x, state=state)
        update, state = optimiser.update(grad, state, x, value=value, grad=grad, value_fn=objective)
        return x + update, state

    flat, _ = jax.lax.fori_loop(0, steps, step, (flat, optimiser.init(flat)))
    if not jnp.isfinite(flat).all():
        raise Diverged(
            "The loss diverged under L-BFGS. Use tanh activations or another seed, and check that "
            "the training data are smooth."
        )
    return jax.device_get(unflatten(flat))


def _levelled_weights(bank: Bank, functions: Array) -> Array:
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
    """The first `count` shapes, mixed with the next to lower the worst error on each of `ranges`.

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

    def loss(mixing: jax.Array) -> jax.Array:
        functions = jnp.vstack([np.ones_like(bank.r), mixed(mixing)])
        total = jnp.zeros(())
        for cut in cuts:
            r, values = bank.r[cut], bank.values[:, cut]
            for scale in (r**2, np.ones_like(r)):
                span = jnp.linalg.qr((functions[:, cut] * scale).T)[0]
                residual = values * scale - (values * scale) @ span @ span.T
                total += jnp.mean(
                    (residual * (r**2 / scale / yardstick[:, cut])) ** _WORST_CASE_NORM
                )
        return total

    return np.asarray(mixed(minimise(loss, jnp.zeros((count, len(spare))), _WORST_CASE_STEPS)))
