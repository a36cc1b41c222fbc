"""The trained networks as a basis file holds them, evaluated with NumPy alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError

_ACTIVATIONS: Mapping[str, Callable[[Array], Array]] = {
    "linear": np.positive,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    # The first unit is the logarithm of an amplitude, which multiplies the others.
    "amplitude": lambda values: np.exp(values[..., :1]) * values[..., 1:],
}


class Layer(NamedTuple):
    weight: Array  # (outputs, inputs)
    bias: Array
    activation: str


def forward(layers: Sequence[Layer], values: Array) -> Array:
    for layer in layers:
        values = _ACTIVATIONS[layer.activation](values @ layer.weight.T + layer.bias)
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
