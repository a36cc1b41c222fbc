"""From a recipe and its samples to trained bases, by either method."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.networks import BasisNetwork, WeightNetwork
from cobaya_bisq.training.accuracy import network_accuracy
from cobaya_bisq.training.bank import DENSE_POINTS, TrainingData
from cobaya_bisq.training.fast import fit_fast
from cobaya_bisq.training.network import BiSequential
from cobaya_bisq.training.paper import fit_paper
from cobaya_bisq.training.recipe import PaperRecipe, Recipe


def fit_bases(recipe: Recipe, samples: TrainingData, seeds: Sequence[int]) -> list[Basis]:
    """A basis for each seed, with its networks and its elementary test but as yet no prior."""
    bank = samples.banks["training"].on(recipe.r_range, recipe.r_points)

    def export(model: BiSequential, seed: int, **notes: int) -> Basis:
        nnb = BasisNetwork(model.nnb.to_layers())
        nnw = WeightNetwork(model.nnw.to_layers(), samples.ranges, samples.defaults)
        r = np.linspace(*recipe.r_range, DENSE_POINTS)
        basis = Basis(r, nnb(r), nnb=nnb, nnw=nnw)
        elementary = network_accuracy(basis, samples.banks["validation"]).figures()
        record = {"training": {"seed": seed, **notes}, "tests": {"elementary": elementary}}
        return replace(basis, validation=record)

    with jax.enable_x64():
        if not isinstance(recipe, PaperRecipe):
            return [
                export(fit_fast(recipe, bank, seed, samples.banks.get("beyond")), seed)
                for seed in seeds
            ]
        return [
            export(model, seed, epochs=len(losses))
            for seed, (model, losses) in zip(seeds, fit_paper(recipe, bank, seeds), strict=True)
        ]
