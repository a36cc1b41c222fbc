"""The networks as a basis file holds them. They need NumPy alone, and training lends them JAX."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError

# Each takes the array library, numpy or jax.numpy, and a layer's outputs.
ACTIVATIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "linear": lambda xp, values: values,
    "relu": lambda xp, values: xp.where(values <= 0, 0, values),
    "tanh": lambda xp, values: xp.tanh(values),
    # The first unit is the logarithm of an amplitude, which multiplies the others.
    "amplitude": lambda xp, values: xp.exp(values[..., :1]) * values[..., 1:],
}


@dataclass(frozen=True, eq=False)
class Layer:
    weight: Array  # (outputs, inputs)
    bias: Array
    activation: str = "linear"


def forward(layers: Sequence[Layer], values: Any, xp: Any = np) -> Any:
    """A fully connected network's outputs, for inputs along the last axis of `values`."""
    for layer in layers:
        values = ACTIVATIONS[layer.activation](xp, values @ layer.weight.T + layer.bias)
    return values


@dataclass(frozen=True, eq=False)
class BasisNetwork:
    """NNb: from separations to the functions, (n, len(r)), the constant first."""

    layers: Sequence[Layer]

    def __call__(self, r: ArrayLike) -> Array:
        column = np.reshape(np.asarray(r, float), (-1, 1))
        return np.hstack([np.ones_like(column), forward(self.layers, column)]).T


@dataclass(frozen=True, eq=False)
class WeightNetwork:
    """NNw: from parameters to weights.

    `ranges` are those of its training, where equal ends mark a parameter that was held fixed.
    A parameter that is left out takes its value in `defaults`. Arrays broadcast.
    """

    layers: Sequence[Layer]
    ranges: Mapping[str, Sequence[float]]
    defaults: Mapping[str, float]

    def __call__(self, **parameters: ArrayLike) -> Array:
        if unknown := sorted(parameters.keys() - self.ranges.keys()):
            raise BisqError(
                f"NNw was not trained on {', '.join(unknown)}. "
                f"Its parameters are {', '.join(self.ranges)}."
            )
        inputs = []
        for name, (low, high) in self.ranges.items():
            value = np.asarray(parameters.get(name, self.defaults[name]), float)
            slack = 1e-9 * max(abs(low), abs(high))
            outside = ~((value >= low - slack) & (value <= high + slack))
            if outside.any():
                raise BisqError(
                    f"{name} = {value[outside].flat[0]:g} is outside the range of NNw, "
                    f"[{low:g}, {high:g}]. Stay inside it, or train on a wider range."
                )
            if low < high:
                inputs.append(value)
        return forward(self.layers, np.stack(np.broadcast_arrays(*inputs), axis=-1))


@dataclass(frozen=True, eq=False)
class Emulator:
    """The NNw of a fit: from a cosmology to its sound horizon and to the weights of its shape.

    The shape is at the reference's sound horizon and wiggle height, and has its inner weights.
    `ranges` are those of the training, in omega_m = Ω_m h², omega_b, n_s, N_eff and m_nu.
    """

    layers: Sequence[Layer]
    ranges: Mapping[str, Sequence[float]]

    def physical(self, cosmology: Mapping[str, Any]) -> dict[str, Any]:
        """What sets the physics before recombination."""
        others = {name: cosmology[name] for name in ("omega_b", "n_s", "N_eff", "m_nu")}
        return {"omega_m": cosmology["Omega_m"] * cosmology["h"] ** 2} | others

    def inputs(self, cosmology: Mapping[str, Any]) -> Array:
        inputs = np.stack(np.broadcast_arrays(*self.physical(cosmology).values()), axis=-1)
        inputs[..., :2] = np.log(np.abs(inputs[..., :2]))
        return inputs

    def outside(self, cosmology: Mapping[str, Any]) -> dict[str, Any]:
        """For each of `ranges`, whether the cosmologies lie outside it."""
        return {
            name: (value < self.ranges[name][0] - 1e-12) | (value > self.ranges[name][1] + 1e-12)
            for name, value in self.physical(cosmology).items()
        }

    def __call__(self, cosmology: Mapping[str, Any]) -> tuple[Array, Array]:
        """The weights, and the sound horizon in Mpc, which is NaN outside the ranges."""
        outputs = forward(self.layers, self.inputs(cosmology))
        is_outside = sum(self.outside(cosmology).values()) > 0
        return outputs[..., :-1], np.where(is_outside, np.nan, np.exp(outputs[..., -1]))[()]


@dataclass(frozen=True, eq=False)
class OwnModel(Emulator):
    """The same for the parameters of a recipe or table, whose training `ranges` it has.

    Attributes:
        cosmology: the usual parameters that it holds fixed. Empty if it gives no distances.
        has_expansion: whether its last weights are a departure from the usual expansion.
        has_usual_recombination: whether the CMB's last scattering is known to be the usual one.
        errors: of ξ_lin at `Alignment.knots`, for each model that it was tested on.
    """

    cosmology: Mapping[str, float]
    has_expansion: bool
    has_usual_recombination: bool
    errors: Sequence[Sequence[float]] = ()

    def physical(self, cosmology: Mapping[str, Any]) -> dict[str, Any]:
        return {name: cosmology[name] for name in self.ranges}

    def inputs(self, cosmology: Mapping[str, Any]) -> Array:
        return np.stack(np.broadcast_arrays(*self.physical(cosmology).values()), axis=-1)

    def completed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """With the parameters that were fixed."""
        whole = {**self.cosmology, **params}
        if "Omega_b" in {*self.ranges, *self.cosmology}:
            whole["omega_b"] = whole["Omega_b"] * whole["h"] ** 2
        return whole
