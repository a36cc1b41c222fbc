"""The fast recipe: full batches, smooth activations and exact linear solves.

The loss separates. The best span for NNb is known from the bank's SVD, and once NNb is fixed the
best weights are known from least squares. So each network is fitted to its own exact targets, by
L-BFGS on the hidden layers, with the linear last layer solved at every step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Scalar
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis.networks import BasisNetwork, forward
from cobaya_bisq.errors import BisqError
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.lbfgs import minimise
from cobaya_bisq.training.linear import principal_shapes
from cobaya_bisq.training.network import BiSequential, Network
from cobaya_bisq.training.recipe import FastLayers, FastRecipe
from cobaya_bisq.training.worst_case import levelled_weights, lower_worst_case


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


def fit_fast(recipe: FastRecipe, bank: Bank, seed: int, beyond: Bank | None = None) -> BiSequential:
    """NNb learns the curves of `beyond` too. NNw has no parameters for them."""
    generator = np.random.default_rng(seed)
    nnb = _fit_nnb(recipe, bank.with_curves_of(beyond), generator)
    functions = BasisNetwork(nnb.to_layers())(bank.r)
    return BiSequential(nnb, _fit_nnw(recipe, bank, functions, generator))


def _fit_nnb(recipe: FastRecipe, bank: Bank, generator: np.random.Generator) -> Network:
    count = recipe.size - 1
    strengths, shapes = principal_shapes(bank, recipe.r_power)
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
    outputs = forward(hidden.to_layers(), r) @ matrix.T + shift
    triangle = np.linalg.qr(np.hstack([np.ones_like(r), outputs]) * r / np.linalg.norm(r))[1]
    mixing = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None]).T[1:]
    mixing *= np.sign(mixing[:, :1] + mixing[:, 1:] @ outputs[:1].T)  # all start positive
    return hidden.then(mixing[:, 1:] @ matrix, mixing[:, 0] + mixing[:, 1:] @ shift)


def _fit_nnw(
    recipe: FastRecipe, bank: Bank, functions: Array, generator: np.random.Generator
) -> Network:
    # The targets are the best weights, in coordinates where distance is the error of r²ξ.
    triangle = np.linalg.qr((functions * bank.r**2).T)[1]
    targets, scale = levelled_weights(bank, functions) @ triangle.T, 1 / bank.heights
    to_weights, activation = np.linalg.inv(triangle), "linear"

    # Amplitude times shape is far easier to learn than the product, where amplitudes keep one sign.
    direction = targets.mean(axis=0)
    amplitudes = targets @ direction[:, None]
    if amplitudes.min() > amplitudes.max() / _AMPLITUDE_SPAN:
        amplitudes /= np.linalg.norm(direction)
        targets, scale = np.hstack([np.log(amplitudes), targets / amplitudes]), np.ones_like(scale)
        to_weights, activation = block_diag(1, to_weights), "amplitude"

    hidden, matrix, shift = regress(recipe.nnw, bank.theta, targets, scale, generator, _TUNING_W)
    return hidden.then(to_weights @ matrix, to_weights @ shift, activation)


def regress(
    layers: FastLayers,
    inputs: Array,
    targets: Array,
    scale: Array,
    generator: np.random.Generator,
    tuning: _Tuning,
) -> tuple[Network, Array, Array]:
    """Hidden layers, and the matrix and shift after them, that minimise |scale × error|²."""
    centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
    x = (inputs - centre) / spread
    scale = scale / np.linalg.norm(scale)
    offset = (scale**2 * targets).sum(axis=0)
    unit = np.linalg.norm((targets - offset) * scale)
    goal = (targets - offset) * scale / unit
    gain, ridge, decay = tuning

    def features(hidden: Network) -> jax.Array:
        return jnp.hstack([hidden(jnp.asarray(x)), jnp.ones((len(x), 1))]) * scale

    def solve(design: jax.Array) -> jax.Array:
        gram = design.T @ design + ridge * jnp.eye(design.shape[1])
        return jax.scipy.linalg.solve(gram, design.T @ goal, assume_a="pos")

    def loss(hidden: Network) -> Scalar:
        design = features(hidden)
        # The last layer is at its optimum, so the gradient through it vanishes.
        last = solve(jax.lax.stop_gradient(design))
        size = sum(jnp.sum(layer.weight**2) for layer in hidden.layers)
        return jnp.sum((design @ last - goal) ** 2) + ridge * jnp.sum(last**2) + decay * size

    start = Network.random(x, [layers.width] * layers.depth, layers.pattern(), generator, gain)
    hidden = minimise(loss, start, layers.steps)
    last = unit * np.asarray(jax.jit(lambda net: solve(features(net)))(hidden))
    return hidden.after_standardising(centre, spread), last[:-1].T, last[-1] + offset
