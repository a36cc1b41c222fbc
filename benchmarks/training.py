"""Training speed, with the ground truth cached (the first run computes it).

    python benchmarks/training.py bao9
    taskset -c 0 python benchmarks/training.py epoch

`epoch` times the paper's protocol beside the authors' mlfundas (github.com/a-paranjape/mlfundas),
if its `code` folder is on PYTHONPATH.
"""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np

from cobaya_bisq import Basis
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.paper import fit_paper, standardise
from cobaya_bisq.training.recipe import PaperRecipe, read_recipe
from cobaya_bisq.training.sampling import load_samples

TRAINING = Path(__file__).resolve().parents[1] / "training"


def time_bao9() -> None:
    """The whole command, twice: start-up, compilation, training, tests and the prior."""
    recipe = TRAINING / "recipes" / "bao9.yaml"
    load_samples(read_recipe(recipe), ["training", "validation", "basic", "usual"])
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder) / f"{run}.npz" for run in range(2)]
        for output in outputs:
            start = time.perf_counter()
            command = [sys.executable, TRAINING / "train_basis.py", recipe, "--output", output]
            subprocess.run(command, check=True, capture_output=True)
            print(f"bisq train bao9.yaml: {time.perf_counter() - start:.1f} s")
        first, second = (Basis.load(output).functions for output in outputs)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20:.2f} GB")
    print(f"Largest difference between the runs: {np.abs(first - second).max():.1e}")
    print(f"From the shipped basis: {np.abs(first - Basis.load('bao9').functions).max():.1e}")


def seconds_per_epoch(run: Callable[[int], object], epochs: int) -> float:
    """CPU time, from the difference of a long and a short run, so that set-up cancels."""

    def timed(count: int) -> float:
        start = time.process_time()
        run(count)
        return time.process_time() - start

    timed(2)
    return (timed(2 + epochs) - timed(2)) / epochs


def run_mlfundas(recipe: PaperRecipe, bank: Bank, epochs: int) -> None:
    """The same data, architecture, split and batches. Its checkpoints to disk are turned off."""
    rows, size = standardise(bank)[0], recipe.size
    parameters = bank.theta.shape[1]
    network = import_module("mlalgos").BiSequential(
        {
            "data_dim": 1,
            "theta_dim": parameters,
            "La": recipe.nnb.depth,
            "n_layer_a": [size - 1] * recipe.nnb.depth,
            "atypes_a": recipe.nnb.pattern(),
            "Lw": recipe.nnw.depth,
            "n_layer_w": [parameters + 1] * (recipe.nnw.depth - 1) + [size],
            "atypes_w": recipe.nnw.pattern(),
            "seed": 0,
            "verbose": False,
        }
    )
    network.save = network.load = network.save_loss_history = lambda: None
    options = {
        "max_epoch": epochs,
        "lrate_a": recipe.nnb.learning_rate,
        "lrate_w": recipe.nnw.learning_rate,
        "mb_count": math.isqrt(int(0.8 * len(rows))),
        "check_after": recipe.patience,
    }
    network.train(np.column_stack([rows[:, 1:-1], rows[:, 0]]).T, rows[:, -1:].T, options)


def time_epoch() -> None:
    recipe = read_recipe(TRAINING / "recipes" / "paper_protocol.yaml")
    assert isinstance(recipe, PaperRecipe)
    bank = load_samples(recipe, ["training"]).banks["training"].on_grid(recipe.r_points)
    with jax.enable_x64():
        ours = seconds_per_epoch(
            lambda epochs: fit_paper(recipe.model_copy(update={"max_epochs": epochs}), bank, [0]),
            300,
        )
    print(f"cobaya_bisq: {ours:.4f} s an epoch on {bank.values.size} samples")
    if find_spec("mlalgos") is None:
        print("mlfundas: not on PYTHONPATH")
        return
    theirs = seconds_per_epoch(lambda epochs: run_mlfundas(recipe, bank, epochs), 20)
    print(f"mlfundas: {theirs:.4f} s an epoch, {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    benchmarks = {"bao9": time_bao9, "epoch": time_epoch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    benchmarks[parser.parse_args().benchmark]()
