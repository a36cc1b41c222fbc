"""From a recipe and its samples to a trained basis: of one seed, or by the paper's search."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.networks import BasisNetwork, WeightNetwork
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import write_text
from cobaya_bisq.parallel import Workers, parallel_map
from cobaya_bisq.training.bank import DENSE_POINTS, TrainingData
from cobaya_bisq.training.fast import fit_fast
from cobaya_bisq.training.ground_truth import cache_folder
from cobaya_bisq.training.network import BiSequential, Diverged
from cobaya_bisq.training.paper import fit_paper
from cobaya_bisq.training.recipe import PaperRecipe, Recipe, Search, candidates
from cobaya_bisq.training.validation import Accuracy, format_trials


def fit_bases(recipe: Recipe, samples: TrainingData, seeds: Sequence[int]) -> list[Basis]:
    """A basis for each seed, with its networks but as yet no prior."""
    bank, beyond = samples.banks["training"].on_grid(recipe.r_points), samples.banks.get("beyond")

    def export(model: BiSequential, **record: int) -> Basis:
        nnb, r = BasisNetwork(model.nnb), np.linspace(*recipe.r_range, DENSE_POINTS)
        nnw = WeightNetwork(model.nnw, samples.ranges, samples.defaults)
        return Basis(r, nnb(r), nnb=nnb, nnw=nnw, validation={"training": record})

    with jax.enable_x64():
        if not isinstance(recipe, PaperRecipe):
            return [export(fit_fast(recipe, bank, seed, beyond), seed=seed) for seed in seeds]
        trained = zip(seeds, fit_paper(recipe, bank, seeds), strict=True)
    return [export(model, seed=seed, epochs=len(losses)) for seed, (model, losses) in trained]


class Job(NamedTuple):
    """Seeds of one architecture that train side by side."""

    recipe: Recipe
    samples: TrainingData
    seeds: Sequence[int]

    def folder(self) -> Path:
        """Named after all that decides the result, so that a changed recipe cannot reuse it."""
        settings = self.recipe.model_dump_json(exclude={"cosmologies", "table", "cache"})
        digest = hashlib.sha256(f"{settings}{list(self.seeds)}".encode())
        for bank in self.samples.banks.values():
            # Single precision: the last bits of ξ may differ between machines and runs.
            digest.update(np.hstack([bank.theta, bank.values]).astype(np.float32).tobytes())
        return cache_folder(self.recipe.cache) / "search" / digest.hexdigest()[:32]


def choose(sizes: Sequence[int], sigmas: Sequence[Sequence[float]], rule: Search) -> int | None:
    """The smallest basis that is consistently good and once excellent; then the best of those."""
    passing = [
        index
        for index, seeds in enumerate(sigmas)
        if sum(sigma <= rule.consistent_sigma for sigma in seeds) >= rule.consistent_seeds
        and min(seeds) < rule.best_sigma
    ]
    return min(passing, key=lambda index: (sizes[index], np.median(sigmas[index])), default=None)


def search(recipe: Recipe, rule: Search, samples: TrainingData, workers: Workers) -> Basis:
    """Try a few seeds of each candidate, then keep the best of many new seeds of the winner.

    With an empty grid, the recipe itself is the winner. An interrupted search resumes.
    """
    banks = {name: samples.banks[name] for name in ("training", "validation")}
    samples = TrainingData(banks, samples.ranges, samples.defaults)
    seeds = range(recipe.seed, recipe.seed + rule.seeds)
    points, recipes = zip(*candidates(recipe), strict=True)

    chosen: int | None = 0
    trials = []
    if rule.grid:
        sigmas = _run([Job(rival, samples, seeds) for rival in recipes], workers, "Candidates")
        trials = [{"point": p, "sigmas": row} for p, row in zip(points, sigmas, strict=True)]
        chosen = choose([rival.size for rival in recipes], sigmas, rule)
    if chosen is None:
        raise BisqError(
            f"No candidate reached σ ≤ {rule.consistent_sigma:g} with {rule.consistent_seeds} "
            f"seeds and σ < {rule.best_sigma:g} with one. Widen search.grid, train for longer or "
            f"relax the rule; finished candidates are kept.\n{format_trials(trials)}"
        )

    seeds = range(seeds.stop, seeds.stop + rule.final_seeds)
    groups = [seeds[start : start + rule.seeds] for start in range(0, len(seeds), rule.seeds)]
    jobs = [Job(recipes[chosen], samples, group) for group in groups]
    final = [sigma for sigmas in _run(jobs, workers, "Final seeds") for sigma in sigmas]
    best = int(np.argmin(final))
    if not np.isfinite(final[best]):
        raise Diverged("The loss diverged for every final seed. Lower the learning rates.")
    basis = Basis.load(jobs[best // rule.seeds].folder() / f"{seeds[best]}.npz")
    record = {"trials": trials, "chosen": points[chosen], "final_sigmas": final}
    return replace(basis, validation={**basis.validation, "search": record})


def _run(jobs: Sequence[Job], workers: Workers, description: str) -> list[list[float]]:
    """σ of the elementary test for each seed of each job; infinite where the loss diverged."""
    records = [job.folder() / "sigmas.json" for job in jobs]
    todo = [job for job, record in zip(jobs, records, strict=True) if not record.exists()]
    for index, bases in parallel_map(_train, todo, workers=workers, description=description):
        job, record = todo[index], todo[index].folder() / "sigmas.json"
        sigmas = dict.fromkeys(job.seeds, np.inf)
        for basis in bases:
            seed = basis.validation["training"]["seed"]
            basis.save(record.with_name(f"{seed}.npz"))
            sigmas[seed] = Accuracy(basis, job.samples.banks["validation"], predicted=True).sigma
        write_text(record, json.dumps(list(sigmas.values())))  # last, as it marks the job as done
    return [json.loads(record.read_text()) for record in records]


def _train(job: Job) -> list[Basis]:
    try:
        return fit_bases(*job)
    except Diverged:
        return []
