"""From a recipe to a basis file."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.file import check_name
from cobaya_bisq.errors import BisqError
from cobaya_bisq.parallel import Workers
from cobaya_bisq.training.bank import PRIOR_SAMPLES
from cobaya_bisq.training.ground_truth import require
from cobaya_bisq.training.recipe import PAPER_RANGE, Recipe, candidates, read_recipe
from cobaya_bisq.training.sampling import draw, load_samples
from cobaya_bisq.training.validation import TESTS, run_tests


def train(
    recipe: Recipe | Mapping[str, Any] | str | Path,
    output: str | Path | None = None,
    *,
    workers: Workers = None,
    overwrite: bool = False,
) -> Basis:
    """Compute the ground truth, train, test and build the prior; then save to `output` if given.

    `recipe` is the path of a YAML file, or a dict with the same keys. Nothing is written unless
    every step succeeds.
    """
    recipe = read_recipe(recipe)
    if output is not None:
        _check_output(Path(output), overwrite)
    libraries = ("jax", "equinox", "optax")
    require(*libraries)
    from cobaya_bisq.training.fitting import fit_bases, search
    from cobaya_bisq.training.shapes import with_aligned, with_emulator, with_own_model, with_prior

    size = max(candidate.size for _, candidate in candidates(recipe))
    # Counted before CLASS runs.
    plan = recipe.cosmologies
    examples = draw(plan) if plan else load_samples(recipe, ["training"]).banks
    if (count := len(examples["training"]) + len(examples.get("beyond", ()))) < size:
        raise BisqError(
            f"{size} functions cannot be learned from {count} training examples. "
            "Enlarge the training sample, or lower size."
        )
    samples = load_samples(recipe, ["training", "beyond", *PRIOR_SAMPLES, *TESTS.values()], workers)
    # A basis for ΛCDM on the paper's range serves no fit of a model, and keeps its best accuracy.
    is_wide = recipe.r_range[0] < PAPER_RANGE[0] or recipe.r_range[1] > PAPER_RANGE[1]
    if samples.prior and (not (plan and plan.is_usual) or (is_wide and not recipe.emulator)):
        samples = with_aligned(samples)
    if recipe.search:
        basis = search(recipe, recipe.search, samples, workers)
    else:
        [basis] = fit_bases(recipe, samples, [recipe.seed])
    if (rank := np.linalg.matrix_rank(basis.functions)) < basis.size:
        raise BisqError(
            f"The network collapsed: only {rank} of its {basis.size} functions are independent. "
            "Try another seed, a lower learning rate or a shallower NNb."
        )
    if samples.reference and samples.prior:
        basis = with_prior(basis, samples.reference, samples.prior, recipe.prior_width)
    if recipe.emulator and plan and plan.is_usual:
        basis = with_emulator(basis, recipe, workers)
    elif basis.prior:
        basis = with_own_model(basis, recipe, samples)

    record = {
        "tests": {name: test.figures() for name, test in run_tests(basis, samples.banks).items()},
        "versions": {name: version(name) for name in ("cobaya_bisq", *libraries)},
    }
    settings = recipe.model_dump(mode="json", exclude={"cache"})
    basis = replace(basis, recipe=settings, validation={**basis.validation, **record})
    if output is not None:
        basis.save(output)
    return basis


def _check_output(path: Path, overwrite: bool) -> None:
    """Fail now on what would otherwise fail after the training."""
    check_name(path)
    if path.exists() and not (overwrite and path.is_file()):
        raise BisqError(
            f"{path} exists, and chains may depend on it. Choose another output, or replace it "
            "with --force (in Python, overwrite=True)."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise BisqError(f"{path} cannot be written ({error}). Choose another output.") from error
