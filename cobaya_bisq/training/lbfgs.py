"""Full-batch minimisation with optax's L-BFGS."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Scalar

from cobaya_bisq.training.network import Diverged

Parameters = TypeVar("Parameters")


def minimise(loss: Callable[[Parameters], Scalar], start: Parameters, steps: int) -> Parameters:
    """Minimise the logarithm of a positive loss, so that its falling scale does not matter."""
    if steps == 0:
        return start
    flat, unflatten = ravel_pytree(start)
    optimiser = optax.lbfgs(memory_size=30)

    def objective(x: jax.Array) -> Scalar:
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
    return unflatten(flat)
