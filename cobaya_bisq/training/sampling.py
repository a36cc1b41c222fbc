"""The samples of a recipe, drawn on Latin hypercubes and computed with CLASS."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from cobaya_bisq.parallel import Workers
from cobaya_bisq.training.bank import DENSE_POINTS, Bank, Samples
from cobaya_bisq.training.cosmology import (
    CENTRES,
    FAMILIES,
    Cosmology,
    Family,
    corners,
    latin_hypercube,
    varied,
)
from cobaya_bisq.training.ground_truth import compute_spectra
from cobaya_bisq.training.recipe import Cosmologies, PriorSample, Recipe
from cobaya_bisq.training.table import samples_from_table

# One more parameter at a time, on top of the paper's seven.
EXTENSIONS: Family = {
    "m_nu": (0.06, 0.4),
    "N_eff": (2.3, 3.9),
    "wa": (-0.5, 0.5),
    "alpha_s": (-0.02, 0.02),
}
_EXTENSION_SIZE = 12
# Each sample has a random stream of its own: they are independent, and resizing one leaves the
# others, and so the cache, as they are.
_STREAMS = ("training", "corners", "validation", "basic", "stringent", "prior", *EXTENSIONS)


def draw(plan: Cosmologies) -> dict[str, Sequence[Cosmology]]:
    """The cosmologies of every sample. The fiducial one is in validation only."""

    def seed(name: str) -> list[int]:
        return [plan.seed, _STREAMS.index(name)]

    def hypercube(name: str, size: int, family: Family = plan.vary) -> Sequence[Cosmology]:
        return latin_hypercube(size, seed(name), family)

    seven = FAMILIES["seven"]
    drawn = {
        "training": hypercube("training", plan.training),
        "corners": corners(plan.corners, seed("corners"), plan.vary),
        "validation": [_centre(plan.vary), *hypercube("validation", plan.validation - 1)],
        "basic": hypercube("basic", plan.basic),
        "stringent": hypercube("stringent", plan.stringent, seven),
        "prior": [],
    }
    if isinstance(plan.prior, PriorSample):
        drawn["prior"] = hypercube("prior", plan.prior.size, plan.prior.vary)
    elif plan.prior == "training":
        drawn["prior"] = drawn["training"]  # without the corners, which would widen it
    drawn["training"] = [*drawn["training"], *drawn.pop("corners")]
    for name, ends in EXTENSIONS.items():
        drawn[name] = hypercube(name, _EXTENSION_SIZE, {**seven, name: ends})
    return drawn


def load_samples(
    recipe: Recipe, names: Sequence[str], workers: Workers = None, limit: int | None = None
) -> Samples:
    """The named samples of a recipe, each cut to its first `limit` members."""
    plan = recipe.cosmologies
    if plan is None:
        return samples_from_table(recipe, names, limit)
    drawn = {
        name: points[:limit] for name, points in draw(plan).items() if name in names and points
    }
    spectra = iter(
        compute_spectra(
            [{}, *(point for points in drawn.values() for point in points)],
            precision=plan.precision,
            cache=recipe.cache,
            workers=workers,
        )
    )
    reference = next(spectra)
    curves = {name: list(islice(spectra, len(points))) for name, points in drawn.items()}
    prior = curves.pop("prior", [])
    r = np.linspace(*recipe.r_range, DENSE_POINTS)
    banks: Mapping[str, Bank] = {
        name: Bank.tabulate(
            r,
            members,
            drawn[name],
            varied(plan.vary) if name in ("training", "validation", "basic") else [],
        )
        for name, members in curves.items()
    }
    return Samples(banks, plan.vary, _centre(plan.vary), reference, prior)


def _centre(family: Family) -> Cosmology:
    """The fiducial cosmology, or the point of the family that is nearest to it."""
    return {name: min(max(CENTRES[name], low), high) for name, (low, high) in family.items()}
