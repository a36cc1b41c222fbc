"""Networks under JAX, and the BiSequential pair of Paranjape & Sheth (arXiv:2410.21374)."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis.networks import Layer, forward
from cobaya_bisq.errors import BisqError

# So that JAX can differentiate the very layers that a basis file holds.
jax.tree_util.register_dataclass(Layer, ["weight", "bias"], ["activation"])


class Diverged(BisqError):
    """The loss grew or overflowed."""


class Network(eqx.Module):
    """A fully connected network, as an Equinox module."""

    layers: tuple[Layer, ...]

    @classmethod
    def from_layers(cls, layers: Sequence[Layer]) -> "Network":
        """The NNb or NNw of a basis file, for use under `jax.grad` or `jax.jit`."""
        return cls(jax.tree.map(jnp.asarray, tuple(layers)))

    def __call__(self, x: Float[jax.Array, "*batch inputs"]) -> Float[jax.Array, "*batch outputs"]:  # noqa: F722
        return forward(self.layers, x, jnp)


class BiSequential(NamedTuple):
    """ξ(r; θ) = b(r) · w(θ). NNb gives the b that follow the constant, and NNw gives every w."""

    nnb: list[Layer]
    nnw: list[Layer]


def bent_layers(
    inputs: Array,
    widths: Sequence[int],
    activations: Sequence[str],
    generator: np.random.Generator,
    gain: float = 1.0,
) -> list[Layer]:
    """Random layers whose units each bend inside the range of `inputs`, the first with this `gain`.

    Deep, narrow ReLU networks are often born dead under the usual initialisations.
    """
    layers = []
    for width, activation in zip(widths, activations, strict=True):
        weight = generator.normal(size=(width, inputs.shape[1]))
        weight *= gain / (inputs @ weight.T).std(axis=0)[:, None]
        response = inputs @ weight.T
        # A ReLU that bends near its lower end passes most of the signal on.
        share = generator.uniform(0, 0.25 if activation == "relu" else 1, width)
        bend = response.min(axis=0) + share * np.ptp(response, axis=0)
        layers.append(Layer(weight, -bend, activation))
        gain, inputs = 1.0, forward(layers[-1:], inputs)
    return layers


def for_raw_inputs(layers: Sequence[Layer], centre: Array, spread: Array) -> list[Layer]:
    """The network of x that equals this network of (x − centre) / spread."""
    first, *rest = layers
    weight = first.weight * (1 / spread)  # `/` rounds otherwise, which changes a seed's NNw
    return [Layer(weight, first.bias - (weight * centre).sum(axis=1), first.activation), *rest]
