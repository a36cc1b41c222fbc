"""The networks of Paranjape & Sheth: their BiSequential, and the naive one that it replaces."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.networks import forward
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.descent import Descent, descend
from cobaya_bisq.training.network import BiSequential, Network
from cobaya_bisq.training.recipe import PaperRecipe

_NAIVE_WIDTHS, _NAIVE_RATE = (32, 32), 1e-3


class Standardised(NamedTuple):
    """Each (r, θ, ξ) of a bank as one row, with mean 0 and variance 1 in all but raw columns."""

    rows: Array
    centre: Array
    spread: Array

    @classmethod
    def of(cls, bank: Bank, raw_r: bool = False, raw_theta: bool = False) -> "Standardised":
        r, theta = np.tile(bank.r, len(bank)), np.repeat(bank.theta, len(bank.r), axis=0)
        rows = np.column_stack([r, theta, bank.values.ravel()])
        raw = [raw_r, *[raw_theta] * theta.shape[1], False]
        centre, spread = np.where(raw, 0, rows.mean(axis=0)), np.where(raw, 1, rows.std(axis=0))
        return cls((rows - centre) / spread, centre, spread)


def build(recipe: PaperRecipe, r: Array, theta: Array, seed: int) -> BiSequential:
    """An untrained network for these inputs, at the paper's widths unless set."""
    nnb, nnw, size = recipe.nnb, recipe.nnw, recipe.size
    widths_b = [nnb.width or size - 1] * (nnb.depth - 1) + [size - 1]
    widths_w = [nnw.width or theta.shape[1] + 1] * (nnw.depth - 1) + [size]
    generator = np.random.default_rng(seed)
    if recipe.start == "gaussian":
        return BiSequential(
            Network.gaussian(1, widths_b, nnb.pattern(), generator),
            Network.gaussian(theta.shape[1], widths_w, nnw.pattern(), generator),
        )
    return BiSequential(
        Network.random(r[:, None], widths_b, nnb.pattern(), generator),
        Network.random(theta, widths_w, nnw.pattern(), generator, 0.3),
    )


def fit_paper(recipe: PaperRecipe, bank: Bank, seeds: Sequence[int]) -> list[Descent[BiSequential]]:
    """A trained network for each seed, in the bank's own units.

    The authors standardise ξ alone. From their Gaussian start each ReLU layer shrinks the spread of
    its input, so that fifteen of them bring r in Mpc/h down to the range of the tanh layers.
    """
    rows, centre, spread = Standardised.of(
        bank, raw_r=not recipe.nnb.standardise, raw_theta=not recipe.nnw.standardise
    )
    n_r = len(bank.r)
    models = [build(recipe, rows[:n_r, 0], rows[::n_r, 1:-1], seed) for seed in seeds]
    rates = BiSequential(
        _filled(models[0].nnb, recipe.nnb.learning_rate),
        _filled(models[0].nnw, recipe.nnw.learning_rate),
    )
    descents = descend(
        models,
        rates,
        _predict,
        rows.astype(np.float32),
        seeds,
        patience=recipe.patience,
        max_epochs=recipe.max_epochs,
        max_minutes=recipe.max_minutes,
        annealing=recipe.annealing,
    )

    def in_units(model: BiSequential) -> BiSequential:
        identity = np.eye(recipe.size)
        nnw = model.nnw.after_standardising(centre[1:-1], spread[1:-1])
        return BiSequential(
            model.nnb.after_standardising(centre[:1], spread[:1]),
            nnw.then(spread[-1] * identity, centre[-1] * identity[0]),
        )

    return [Descent(in_units(model), losses) for model, losses in descents]


def naive_basis(bank: Bank, size: int, epochs: int, seed: int = 0) -> Basis:
    """The paper's equation 3.1: one network of (r, θ), with its last hidden layer averaged over θ.

    The constant, which is that network's output bias, counts as one of the `size` functions.
    """
    with jax.enable_x64():
        rows = Standardised.of(bank).rows
        widths = [*_NAIVE_WIDTHS, size - 1, 1]
        activations = ["tanh"] * (len(widths) - 1) + ["linear"]
        start = Network.random(rows[:, :-1], widths, activations, np.random.default_rng(seed))
        [(network, _)] = descend(
            [start],
            _filled(start, _NAIVE_RATE),
            lambda model, inputs: model(inputs)[:, 0],
            rows,
            [seed],
            patience=1000,
            max_epochs=epochs,
        )
        hidden = forward(network.to_layers()[:-1], rows[:, :-1])
    averaged = hidden.reshape(len(bank), len(bank.r), -1).mean(axis=0).T
    return Basis(bank.r, np.vstack([np.ones_like(bank.r), averaged]))


def _predict(model: BiSequential, inputs: jax.Array) -> jax.Array:
    """b(r) · w(θ) for rows of (r, θ)."""
    functions, weights = model.nnb.on_columns(inputs.T[:1]), model.nnw.on_columns(inputs.T[1:])
    return weights[0] + (functions * weights[1:]).sum(axis=0)


def _filled(network: Network, value: float) -> Network:
    return jax.tree.map(lambda leaf: np.full(leaf.shape, value), network)
