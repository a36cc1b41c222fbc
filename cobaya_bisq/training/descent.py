"""The paper's protocol: mini-batch Adam, until the held-out loss stops falling."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from cobaya_bisq.arrays import Array
from cobaya_bisq.training.network import Diverged
from cobaya_bisq.training.recipe import Annealing

Model = TypeVar("Model")

_HELD_OUT = 0.2
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class Adam(NamedTuple):
    """Weights, with the running means of their gradient and of its square."""

    x: jax.Array
    first: jax.Array
    second: jax.Array

    def step(self, gradient: jax.Array, rates: jax.Array, epoch: jax.Array) -> "Adam":
        """The authors' form of Adam, in which ε is under the root.

        Its corrections for bias count epochs, not steps, so that the rates build up over the first
        thousand epochs or so.
        """
        first = _BETA_1 * self.first + (1 - _BETA_1) * gradient
        second = _BETA_2 * self.second + (1 - _BETA_2) * gradient**2
        root = jnp.sqrt(second / (1 - _BETA_2**epoch) + _EPSILON)
        return Adam(self.x - rates * first / (1 - _BETA_1**epoch) / root, first, second)


class Descent(NamedTuple, Generic[Model]):
    """The model of the epoch with the lowest held-out loss, and that loss at every epoch."""

    model: Model
    losses: Array


def is_rising(losses: Sequence[float]) -> bool:
    """Whether the least-squares line through `losses` has a positive slope."""
    return bool(np.dot(np.arange(len(losses)) - (len(losses) - 1) / 2, losses) > 0)


def annealed(rates: Array, annealing: Annealing | None, done: int) -> Array:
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
    models: Sequence[Model],
    learning_rates: Model,
    predict: Callable[[Model, jax.Array], jax.Array],
    samples: Array,
    seeds: Sequence[int],
    *,
    patience: int,
    max_epochs: int,
    max_minutes: float | None = None,
    annealing: Annealing | None = None,
) -> list[Descent[Model]]:
    """Train one model for each seed, side by side under `vmap`.

    A row of `samples` is the inputs of `predict` and then the target. `learning_rates` has the
    shape of a model. A seed stops once its held-out loss rises over `patience` epochs, but not
    during the annealing. Gradients have the precision of `samples`; the weights keep their own, as
    single precision would round the smallest steps away.
    """
    # One flat vector lets Adam run as a few array operations, not a few for each layer.
    rates, unflatten = ravel_pytree(learning_rates)
    flat = jnp.stack([ravel_pytree(model)[0] for model in models])
    generators = [np.random.default_rng(seed) for seed in seeds]
    used, held_out, sizes = zip(*(split(len(samples), g) for g in generators), strict=True)
    data, batch = jnp.asarray(samples), sizes[0]
    checks = data[np.array(held_out)]

    def loss(x: jax.Array, rows: jax.Array) -> jax.Array:
        return jnp.sum((predict(unflatten(x), rows[:, :-1]) - rows[:, -1]) ** 2)

    def run_epoch(
        state: Adam, order: jax.Array, check: jax.Array, rates: jax.Array, epoch: jax.Array
    ) -> tuple[Adam, jax.Array]:
        def step(state: Adam, rows: jax.Array) -> tuple[Adam, None]:
            gradient = jax.grad(loss)(state.x.astype(rows.dtype), rows)
            return state.step(gradient, rates, epoch), None

        state, _ = jax.lax.scan(step, state, data[order])
        return state, loss(state.x.astype(check.dtype), check) / len(check)

    def shuffled(generator: np.random.Generator, rows: np.ndarray) -> np.ndarray:
        # The fewer than `batch` rows that are left over differ from epoch to epoch.
        return generator.permutation(rows)[: len(rows) // batch * batch].reshape(-1, batch)

    advance: Callable[..., tuple[Adam, jax.Array]]
    advance = jax.jit(jax.vmap(run_epoch, in_axes=(0, 0, 0, None, None)))
    state, epoch = Adam(flat, jnp.zeros_like(flat), jnp.zeros_like(flat)), 0
    first_exit = max(patience, annealing.epochs if annealing else 0)
    untrained = np.asarray(jax.jit(jax.vmap(loss))(flat, checks)) / checks.shape[1]
    best, lowest = np.array(flat), untrained.copy()
    histories: list[list[float]] = [[] for _ in seeds]
    running = set(range(len(seeds)))
    deadline = time.monotonic() + 60 * (max_minutes or math.inf)
    with tqdm(desc="Epochs", unit="", mininterval=5) as bar:
        while running and time.monotonic() < deadline:
            orders = np.array(list(map(shuffled, generators, used)))
            current = annealed(np.asarray(rates), annealing, epoch)
            epoch += 1
            state, losses = advance(state, orders, checks, current, float(epoch))
            for index, value in enumerate(np.asarray(losses).tolist()):
                if index not in running:
                    continue
                history = histories[index]
                history.append(value)
                if value < lowest[index]:
                    best[index], lowest[index] = np.asarray(state.x)[index], value
                rising = epoch >= first_exit and is_rising(history[-patience:])
                if rising or not math.isfinite(value) or epoch == max_epochs:
                    running.remove(index)
            bar.set_postfix(loss=f"{lowest.min():.3g}", refresh=False)
            bar.update()

    # Saturated tanh units keep a runaway loss finite, so it is judged against its start.
    if not any(h and h[-1] < start for h, start in zip(histories, untrained, strict=True)):
        last = f"{histories[0][-1]:.3g}" if histories[0] else "no value"
        keys = "nnb.learning_rate and nnw.learning_rate"
        raise Diverged(
            f"The loss diverged: from {untrained[0]:.3g} at the start to {last} after "
            f"{len(histories[0])} epochs. Lower {'annealing.learning_rate' if annealing else keys}."
        )
    return [
        Descent(unflatten(jnp.asarray(x)), np.array(history))
        for x, history in zip(best, histories, strict=True)
    ]
