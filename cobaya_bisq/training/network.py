"""The BiSequential network of Paranjape & Sheth (arXiv:2410.21374): ξ(r; θ) = b(r) · w(θ)."""

# jaxtyping writes shapes as strings, which are not Python.
# ruff: noqa: F722

from collections.abc import Callable, Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from cobaya_bisq.basis.networks import Layer, forward
from cobaya_bisq.errors import BisqError

_ACTIVATIONS: Mapping[str, Callable[[Array], Array]] = {
    "linear": jnp.positive,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "amplitude": lambda x: jnp.exp(x[..., :1]) * x[..., 1:],
}


class Diverged(BisqError):
    """The loss grew or overflowed."""


class Dense(eqx.Module):
    weight: Float[Array, "outputs inputs"]
    bias: Float[Array, " outputs"]
    activation: str = eqx.field(static=True)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return _ACTIVATIONS[self.activation](x @ self.weight.T + self.bias)


class Network(eqx.Module):
    """A fully connected network."""

    layers: tuple[Dense, ...]

    @classmethod
    def random(
        cls,
        inputs: Float[np.ndarray, "samples inputs"],
        widths: Sequence[int],
        activations: Sequence[str],
        generator: np.random.Generator,
        first_gain: float = 1.0,
    ) -> "Network":
        """A network in which each unit bends inside the range of `inputs`.

        Deep, narrow ReLU networks are often born dead under the usual initialisations.
        """
        layers = []
        gain, x = first_gain, inputs
        for width, activation in zip(widths, activations, strict=True):
            weight = generator.normal(size=(width, x.shape[1]))
            weight *= gain / (x @ weight.T).std(axis=0)[:, None]
            response = x @ weight.T
            # A ReLU that bends near its lower end passes most of the signal on.
            share = generator.uniform(0, 0.25 if activation == "relu" else 1, width)
            bend = response.min(axis=0) + share * np.ptp(response, axis=0)
            layers.append(Layer(weight, -bend, activation))
            gain, x = 1.0, forward(layers[-1:], x)
        return cls.from_layers(layers)

    @classmethod
    def gaussian(
        cls,
        inputs: int,
        widths: Sequence[int],
        activations: Sequence[str],
        generator: np.random.Generator,
    ) -> "Network":
        """The authors' start: variance 1 / (inputs of the layer) for weights, 1 for biases."""
        layers, counts = [], [inputs, *widths[:-1]]
        for count, width, activation in zip(counts, widths, activations, strict=True):
            weight = generator.normal(size=(width, count)) / np.sqrt(count)
            layers.append(Layer(weight, generator.normal(size=width), activation))
        return cls.from_layers(layers)

    @classmethod
    def from_layers(cls, layers: Sequence[Layer]) -> "Network":
        """The NNb or NNw of a basis file, for use under `jax.grad` or `jax.jit`."""
        return cls(tuple(Dense(jnp.asarray(w), jnp.asarray(b), name) for w, b, name in layers))

    def to_layers(self) -> list[Layer]:
        return [
            Layer(np.asarray(layer.weight, float), np.asarray(layer.bias, float), layer.activation)
            for layer in self.layers
        ]

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        for layer in self.layers:
            x = layer(x)
        return x

    def on_columns(self, x: Float[Array, "inputs batch"]) -> Float[Array, "outputs batch"]:
        """The network with a sample in each column, which is faster when the layers are narrow.

        Each activation must act on single units, as all but `amplitude` do.
        """
        for layer in self.layers:
            x = _ACTIVATIONS[layer.activation](layer.weight @ x + layer.bias[:, None])
        return x

    def after_standardising(self, centre: ArrayLike, spread: ArrayLike) -> "Network":
        """The network of x that equals this network of (x − centre) / spread."""
        first, *rest = self.layers
        weight = first.weight / spread
        bias = first.bias - (weight * centre).sum(axis=1)
        return Network((Dense(weight, bias, first.activation), *rest))

    def then(self, matrix: ArrayLike, shift: ArrayLike, activation: str = "linear") -> "Network":
        """This network with one more layer."""
        return Network((*self.layers, Dense(jnp.asarray(matrix), jnp.asarray(shift), activation)))


class BiSequential(eqx.Module):
    """NNb gives the functions of r that follow the constant, and NNw the weights of them all."""

    nnb: Network
    nnw: Network

    def functions(self, r: Float[Array, "*batch"]) -> Float[Array, "*batch size"]:
        column = r[..., None]
        return jnp.concatenate([jnp.ones_like(column), self.nnb(column)], axis=-1)

    def __call__(
        self, r: Float[Array, "*#batch"], theta: Float[Array, "*#batch parameters"]
    ) -> Float[Array, "*batch"]:
        """ξ. With `theta[:, None]` it is the whole grid, for n_r + n_θ evaluations."""
        return (self.functions(r) * self.nnw(theta)).sum(axis=-1)
