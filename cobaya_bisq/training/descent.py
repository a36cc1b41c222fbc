"""The paper's protocol: mini-batch Adam, until the held-out loss stops falling."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from cobaya_bisq.arrays import Array
from cobaya_bisq.training.network import Diverged

Model = TypeVar("Model")

_HELD_OUT = 0.2


class Descent(NamedTuple, Generic[Model]):
    """The model of the epoch with the lowest held-out loss, and that loss at every epoch."""

    model: Model
    losses: Array


def is_rising(losses: Sequence[float]) -> bool:
    """Whether the least-squares line through `losses` has a positive slope."""
    return bool(np.dot(np.arange(len(losses)) - (len(losses) - 1) / 2, losses) > 0)


def split(count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows for descent, the held-out rows, and the size of a mini-batch."""
    held_out, used = np.split(generator.permutation(count), [round(_HELD_OUT * count)])
    return used, held_out, math.isqrt(len(used))


def descend(
    models: Sequence[Model],
    learning_rates: Model,
    predict: Callable[[Model, jax.Array], jax.Array],
    samples: Array,
    seeds: Sequence[int],
    *,
    patience: int,
    max_epochs: int,
    max_minutes: float | None = None,
) -> list[Descent[Model]]:
    """Train one model for each seed, side by side under `vmap`.

    A row of `samples` is the inputs of `predict` and then the target. `learning_rates` has the
    shape of a model. A seed stops once its held-out loss rises over `patience` epochs.
    """
    # One flat vector lets Adam run as a few array operations, not a few for each layer.
    rates, unflatten = ravel_pytree(learning_rates)
    flat = jnp.stack([ravel_pytree(model)[0] for model in models])
    adam = optax.scale_by_adam(b1=0.9, b2=0.999, eps=1e-8)
    generators = [np.random.default_rng(seed) for seed in seeds]
    used, held_out, sizes = zip(*(split(len(samples), g) for g in generators), strict=True)
    data, batch = jnp.asarray(samples), sizes[0]
    checks = data[np.array(held_out)]

    def loss(x: jax.Array, rows: jax.Array) -> jax.Array:
        return jnp.sum((predict(unflatten(x), rows[:, :-1]) - rows[:, -1]) ** 2)

    def step(carry: tuple[jax.Array, Any], rows: jax.Array) -> tuple[tuple[jax.Array, Any], None]:
        x, state = carry
        direction, state = adam.update(jax.grad(loss)(x, rows), state)
        return (x - rates * direction, state), None

    def run_epoch(x: jax.Array, state: Any, order: jax.Array, check: jax.Array) -> Any:
        (x, state), _ = jax.lax.scan(step, (x, state), data[order])
        return x, state, loss(x, check) / len(check)

    def shuffled(generator: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        # The fewer than `batch` rows that are left over differ from epoch to epoch.
        return generator.permutation(rows)[: len(rows) // batch * batch].reshape(-1, batch)

    epoch, state = jax.jit(jax.vmap(run_epoch)), jax.vmap(adam.init)(flat)
    untrained = np.asarray(jax.jit(jax.vmap(loss))(flat, checks)) / checks.shape[1]
    best, lowest = np.array(flat), untrained.copy()
    histories: list[list[float]] = [[] for _ in seeds]
    running = set(range(len(seeds)))
    deadline = time.monotonic() + 60 * (max_minutes or math.inf)
    with tqdm(desc="Epochs", unit="", mininterval=5) as bar:
        while running and time.monotonic() < deadline:
            orders = np.array(list(map(shuffled, generators, used)))
            flat, state, losses = epoch(flat, state, orders, checks)
            for index, value in enumerate(np.asarray(losses).tolist()):
                if index not in running:
                    continue
                history = histories[index]
                history.append(value)
                if value < lowest[index]:
                    best[index], lowest[index] = np.asarray(flat)[index], value
                rising = len(history) >= patience and is_rising(history[-patience:])
                if rising or not math.isfinite(value) or len(history) == max_epochs:
                    running.remove(index)
            bar.set_postfix(loss=f"{lowest.min():.3g}", refresh=False)
            bar.update()

    # Saturated tanh units keep a runaway loss finite, so it is judged against its start.
    if not any(h and h[-1] < start for h, start in zip(histories, untrained, strict=True)):
        last = f"{histories[0][-1]:.3g}" if histories[0] else "no value"
        raise Diverged(
            f"The loss diverged: from {untrained[0]:.3g} at the start to {last} after "
            f"{len(histories[0])} epochs. Lower nnb.learning_rate and nnw.learning_rate."
        )
    return [
        Descent(unflatten(jnp.asarray(x)), np.array(history))
        for x, history in zip(best, histories, strict=True)
    ]
