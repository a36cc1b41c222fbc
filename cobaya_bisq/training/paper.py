"""The method of Paranjape & Sheth: mini-batch Adam, until the held-out loss stops falling.

It trains their BiSequential network, and the naive one that they compare it with.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.networks import ACTIVATIONS, Layer, forward
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.network import BiSequential, Diverged, bent_layers, for_raw_inputs
from cobaya_bisq.training.recipe import Annealing, PaperRecipe

Predict = Callable[[Any, jax.Array], jax.Array]  # from a model and rows of inputs
Unflatten = Callable[[jax.Array], Any]  # from a flat vector of weights to a model

_HELD_OUT = 0.2
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_NAIVE_WIDTHS, _NAIVE_RATE, _NAIVE_PATIENCE = (32, 32), 1e-3, 1000


def standardise(bank: Bank, raw_r: bool = False, raw_theta: bool = False) -> tuple[Array, ...]:
    """Each (r, θ, ξ) of a bank as a row, less a centre and over a spread; and those two."""
    r, theta = np.tile(bank.r, len(bank)), np.repeat(bank.theta, len(bank.r), axis=0)
    rows = np.column_stack([r, theta, bank.values.ravel()])
    raw = [raw_r, *[raw_theta] * theta.shape[1], False]
    centre, spread = np.where(raw, 0, rows.mean(axis=0)), np.where(raw, 1, rows.std(axis=0))
    return (rows - centre) / spread, centre, spread


def build(recipe: PaperRecipe, r: Array, theta: Array, seed: int) -> BiSequential:
    """An untrained network for these inputs, at the paper's widths unless set."""
    nnb, nnw, size = recipe.nnb, recipe.nnw, recipe.size
    widths_b = [nnb.width or size - 1] * (nnb.depth - 1) + [size - 1]
    widths_w = [nnw.width or theta.shape[1] + 1] * (nnw.depth - 1) + [size]
    generator = np.random.default_rng(seed)

    def start(inputs: Array, widths: list[int], activations: list[str], gain: float) -> list[Layer]:
        if recipe.start == "bends":
            return bent_layers(inputs, widths, activations, generator, gain)
        # The authors' start: variance 1 / (inputs of the layer) for weights, and 1 for biases.
        layers, counts = [], [inputs.shape[1], *widths[:-1]]
        for count, width, activation in zip(counts, widths, activations, strict=True):
            weight = generator.normal(size=(width, count)) / np.sqrt(count)
            layers.append(Layer(weight, generator.normal(size=width), activation))
        return layers

    return BiSequential(
        start(r[:, None], widths_b, nnb.pattern(), 1.0), start(theta, widths_w, nnw.pattern(), 0.3)
    )


def fit_paper(
    recipe: PaperRecipe, bank: Bank, seeds: Sequence[int]
) -> list[tuple[BiSequential, Array]]:
    """For each seed, a trained network in the bank's own units, and its loss at every epoch.

    The authors standardise ξ alone. From their Gaussian start each ReLU layer shrinks the spread of
    its input, so that fifteen of them bring r in Mpc/h down to the range of the tanh layers.
    """
    rows, centre, spread = standardise(bank, not recipe.nnb.standardise, not recipe.nnw.standardise)
    n_r, identity = len(bank.r), np.eye(recipe.size)
    models = [build(recipe, rows[:n_r, 0], rows[::n_r, 1:-1], seed) for seed in seeds]
    rates = np.repeat(
        [recipe.nnb.learning_rate, recipe.nnw.learning_rate],
        [sum(map(np.size, jax.tree.leaves(network))) for network in models[0]],
    )
    schedule = recipe.patience, recipe.max_epochs, recipe.max_minutes, recipe.annealing
    trained = []
    for model, losses in descend(models, rates, predict, rows.astype(np.float32), seeds, *schedule):
        nnb = for_raw_inputs(model.nnb, centre[:1], spread[:1])
        nnw = for_raw_inputs(model.nnw, centre[1:-1], spread[1:-1])
        nnw.append(Layer(spread[-1] * identity, centre[-1] * identity[0]))
        trained.append((BiSequential(nnb, nnw), losses))
    return trained


def predict(model: BiSequential, inputs: jax.Array) -> jax.Array:
    """b(r) · w(θ) for rows of (r, θ)."""

    def outputs(layers: list[Layer], columns: Any) -> jax.Array:
        # A sample in each column is faster than `forward` when the layers are narrow.
        for layer in layers:
            columns = layer.weight @ columns + layer.bias[:, None]
            columns = ACTIVATIONS[layer.activation](jnp, columns)
        return columns

    functions, weights = outputs(model.nnb, inputs.T[:1]), outputs(model.nnw, inputs.T[1:])
    return weights[0] + (functions * weights[1:]).sum(axis=0)


def naive_basis(bank: Bank, size: int, epochs: int) -> Basis:
    """The paper's equation 3.1: one network of (r, θ), with its last hidden layer averaged over θ.

    The constant, which is that network's output bias, counts as one of the `size` functions.
    """
    rows, widths = standardise(bank)[0], [*_NAIVE_WIDTHS, size - 1, 1]
    activations = ["tanh"] * (len(widths) - 1) + ["linear"]
    start = bent_layers(rows[:, :-1], widths, activations, np.random.default_rng(0))

    def output(layers: list[Layer], inputs: jax.Array) -> jax.Array:
        return forward(layers, inputs, jnp)[:, 0]

    with jax.enable_x64():
        [(layers, _)] = descend([start], _NAIVE_RATE, output, rows, [0], _NAIVE_PATIENCE, epochs)
    hidden = forward(layers[:-1], rows[:, :-1]).reshape(len(bank), len(bank.r), -1)
    return Basis(bank.r, np.vstack([np.ones_like(bank.r), hidden.mean(axis=0).T]))


def annealed(rates: Batched, annealing: Annealing | None, done: int) -> Batched:
    """The rates after `done` epochs, which fall to `rates` along half a period of a cosine."""
    if annealing is None or done >= annealing.epochs:
        return rates
    share = (1 + math.cos(math.pi * done / annealing.epochs)) / 2
    return rates + share * (annealing.learning_rate - rates)


def split(count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows for descent, the held-out rows, and the size of a mini-batch."""
    held_out, used = np.split(generator.permutation(count), [round(_HELD_OUT * count)])
    return used, held_out, math.isqrt(len(used))


def descend(
    models: Sequence[Any],
    rates: Batched,
    predict: Predict,
    samples: Array,
    seeds: Sequence[int],
    patience: int,
    max_epochs: int,
    max_minutes: float | None = None,
    annealing: Annealing | None = None,
) -> list[tuple[Any, Array]]:
    """Train a model for each seed, side by side. Return each at its best epoch, with its losses.

    A row of `samples` is the inputs of `predict` and then the target. `rates` has a learning rate
    for each weight, or one for all. A seed stops once its held-out loss rises over `patience`
    epochs, but not during the annealing.
    """
    # One flat vector lets Adam run as a few array operations, not a few for each layer.
    best = np.array([ravel_pytree(model)[0] for model in models])
    unflatten, generators = ravel_pytree(models[0])[1], list(map(np.random.default_rng, seeds))
    used, held_out, (batch, *_) = zip(*(split(len(samples), g) for g in generators), strict=True)
    data, checks = jax.device_put((samples, samples[np.array(held_out)]))
    state = best.copy(), np.zeros_like(best), np.zeros_like(best)
    untrained = np.asarray(_held_out_loss(predict, unflatten, best, checks))
    lowest, running = untrained.copy(), list(range(len(seeds)))
    histories: list[list[float]] = [[] for _ in seeds]
    first_exit = max(patience, annealing.epochs if annealing else 0)
    deadline = time.monotonic() + 60 * (max_minutes or math.inf)
    epochs = tqdm(range(1, max_epochs + 1), "Epochs", math.inf, unit="", mininterval=5)
    for epoch in epochs:
        if not running or time.monotonic() > deadline:
            break
        # The fewer than `batch` rows that are left over differ from epoch to epoch.
        orders = np.array([g.permutation(rows) for g, rows in zip(generators, used, strict=True)])
        orders = orders[:, : len(used[0]) // batch * batch].reshape(len(seeds), -1, batch)
        current = annealed(rates, annealing, epoch - 1)
        state = _adam_epoch(predict, unflatten, data, current, float(epoch), state, orders)
        losses = np.asarray(_held_out_loss(predict, unflatten, state[0], checks)).tolist()
        for index in running.copy():
            histories[index].append(losses[index])
            if losses[index] < lowest[index]:
                best[index], lowest[index] = np.asarray(state[0])[index], losses[index]
            rising = epoch >= first_exit and _is_rising(histories[index][-patience:])
            if rising or not math.isfinite(losses[index]):
                running.remove(index)
        epochs.set_postfix(loss=f"{lowest.min():.3g}", refresh=False)

    # Saturated tanh units keep a runaway loss finite, so it is judged against its start.
    if not any(h and h[-1] < start for h, start in zip(histories, untrained, strict=True)):
        last = f"{histories[0][-1]:.3g}" if histories[0] else "no value"
        keys = "nnb.learning_rate and nnw.learning_rate"
        raise Diverged(
            f"The loss diverged: from {untrained[0]:.3g} at the start to {last} after "
            f"{len(histories[0])} epochs. Lower {'annealing.learning_rate' if annealing else keys}."
        )
    return [
        (jax.device_get(unflatten(x)), np.array(history))
        for x, history in zip(best, histories, strict=True)
    ]


def _is_rising(losses: Sequence[float]) -> bool:
    """Whether the least-squares line through `losses` has a positive slope."""
    return bool(np.dot(np.arange(len(losses)) - (len(losses) - 1) / 2, losses) > 0)


def _loss(predict: Predict, unflatten: Unflatten, x: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.sum((predict(unflatten(x), rows[:, :-1]) - rows[:, -1]) ** 2)


@partial(jax.jit, static_argnums=(0, 1))
@partial(jax.vmap, in_axes=(None, None, 0, 0))
def _held_out_loss(predict: Predict, unflatten: Unflatten, x: Any, rows: jax.Array) -> jax.Array:
    return _loss(predict, unflatten, x.astype(rows.dtype), rows) / len(rows)


@partial(jax.jit, static_argnums=(0, 1))
@partial(jax.vmap, in_axes=(None, None, None, None, None, 0, 0))
def _adam_epoch(
    predict: Predict,
    unflatten: Unflatten,
    data: Any,
    rates: Any,
    epoch: Any,
    state: Any,
    order: Any,
) -> Any:
    """The weights and the running means of their gradient and its square, after one more epoch.

    This is the authors' Adam: ε is under the root, and the corrections for bias count epochs, not
    steps, so that the rates build up over the first thousand epochs or so. Gradients have the
    precision of `data`. The weights keep their own, or the smallest steps would be rounded away.
    """

    def step(state: tuple[jax.Array, ...], rows: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        x, first, second = state
        gradient = jax.grad(_loss, 2)(predict, unflatten, x.astype(rows.dtype), rows)
        first = _BETA_1 * first + (1 - _BETA_1) * gradient
        second = _BETA_2 * second + (1 - _BETA_2) * gradient**2
        root = jnp.sqrt(second / (1 - _BETA_2**epoch) + _EPSILON)
        return (x - rates * first / (1 - _BETA_1**epoch) / root, first, second), None

    return jax.lax.scan(step, state, data[order])[0]
