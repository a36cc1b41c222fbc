"""The samples of a recipe, drawn on Latin hypercubes and computed with CLASS."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.parallel import Workers
from cobaya_bisq.training import factors
from cobaya_bisq.training.bank import DENSE_POINTS, Bank, TrainingData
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
from cobaya_bisq.training.prior import PriorBanks
from cobaya_bisq.training.recipe import Beyond, Cosmologies, PriorSample, Recipe, read_recipe
from cobaya_bisq.training.table import samples_from_table

# One more parameter at a time, on top of the paper's seven.
EXTENSIONS: Family = {
    "m_nu": (0.06, 0.4),
    "N_eff": (2.3, 3.9),
    "wa": (-0.5, 0.5),
    "alpha_s": (-0.02, 0.02),
}
_EXTENSION_SIZE = 12
_FACTORS_A_RUN = 5
# Each sample has a random stream of its own: they are independent, and resizing one leaves the
# others, and so the cache, as they are.
_STREAMS = (
    "training",
    "corners",
    "validation",
    "basic",
    "stringent",
    "prior",
    *EXTENSIONS,
    "beyond",
)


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
        "usual": [],
    }
    if isinstance(plan.prior, PriorSample):
        drawn["usual"] = hypercube("prior", plan.prior.size, plan.prior.vary)
    elif plan.prior is not None:
        drawn["usual"] = drawn["training"]  # without the corners, which would widen it
    blocks: dict[str | None, list[Cosmology]] = {"smooth": [], "features": [], None: []}
    for index, own in enumerate(plan.beyond):
        blocks[own.block] += _members(own, own.size, [*seed("beyond"), index])
    drawn["smooth"] = blocks["smooth"] or drawn["usual"]
    drawn["features"] = blocks["features"]
    drawn["beyond"] = [point for points in blocks.values() for point in points]
    drawn["training"] = [*drawn["training"], *drawn.pop("corners")]
    for name, ends in EXTENSIONS.items():
        drawn[name] = hypercube(name, _EXTENSION_SIZE, {**seven, name: ends})
    return drawn


def like_the_prior(basis: Basis, count: int, seed: int) -> list[Cosmology]:
    """New cosmologies of the kinds in a basis's smooth block, in the same shares.

    Several in turn differ only in their factors on P(k), and so share one run of CLASS.
    """
    plan = read_recipe(basis.recipe).cosmologies if basis.recipe else None
    samples = [own for own in plan.beyond if own.block == "smooth"] if plan else []
    if not samples:
        raise BisqError("The prior of this basis has no samples `beyond`. Leave --beyond out.")
    ends = np.rint(
        count * np.cumsum([0] + [own.size for own in samples]) / sum(o.size for o in samples)
    )
    found: list[Cosmology] = []
    for index, (own, size) in enumerate(
        zip(samples, np.diff(ends).astype(int).tolist(), strict=True)
    ):
        runs = _members(own, -(-size // _FACTORS_A_RUN), [seed, index, 1]) if size else []
        for number, point in enumerate(_members(own, size, [seed, index, 2]) if size else []):
            varying = {
                n: v for n, v in point.items() if n in factors.DEFAULTS or n.startswith("factor.")
            }
            found.append({**runs[number // _FACTORS_A_RUN], **varying})
    return found


def _members(own: Beyond, size: int, seed: Sequence[int]) -> list[Cosmology]:
    fixed: dict[str, Any] = {f"class.{name}": value for name, value in own.settings.items()}
    fixed |= {"factor": own.factor} if own.factor else {}
    return [point | fixed for point in latin_hypercube(size, seed, own.vary)]


def load_samples(
    recipe: Recipe, names: Sequence[str], workers: Workers = None, limit: int | None = None
) -> TrainingData:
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
    prior = PriorBanks(*(curves.pop(name, []) for name in PriorBanks._fields))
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
    return TrainingData(banks, plan.vary, _centre(plan.vary), reference, prior)


def _centre(family: Family) -> Cosmology:
    """The fiducial cosmology, or the point of the family that is nearest to it."""
    return {name: min(max(CENTRES[name], low), high) for name, (low, high) in family.items()}
