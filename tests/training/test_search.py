import numpy as np
import pytest
import yaml

from cobaya_bisq import Basis, BisqError
from cobaya_bisq.training import train
from cobaya_bisq.training.fitting import choose
from cobaya_bisq.training.recipe import Search


def test_the_rule_takes_the_smallest_basis_that_is_consistent_and_once_excellent():
    rule = Search(grid={})
    erratic = [0.001, 0.001, 0.001, 0.06, np.inf]
    mediocre = [0.01, 0.02, 0.02, 0.02, 0.02]
    passing = [0.009, 0.05, 0.04, 0.04, 0.9]
    better = [0.009, 0.02, 0.02, 0.02, 0.02]
    assert choose([5, 6], [erratic, mediocre], rule) is None
    assert choose([5, 6, 9, 7], [erratic, mediocre, better, passing], rule) == 3
    assert choose([7, 7], [passing, better], rule) == 1


def test_a_search_resumes_and_keeps_its_best_final_seed(tmp_path, paper_recipe):
    rule = {"seeds": 2, "consistent_seeds": 2, "consistent_sigma": 9, "final_seeds": 3}
    grid = {"nnw.learning_rate": [1e200, 3e-3]}
    recipe = paper_recipe | {"cache": tmp_path, "search": rule | {"grid": grid}}

    def finished():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("sigmas.json")}

    recipe["search"]["best_sigma"] = 1e-9
    with pytest.raises(BisqError, match=r"(?s)No candidate.*1e\+200}: σ = inf%, inf%"):
        train(recipe, workers=1)
    first = finished()

    recipe["search"]["best_sigma"] = 9
    basis = train(recipe, workers=1)
    assert len(first) == 2
    assert first.items() < finished().items()
    record = basis.validation["search"]
    assert record["chosen"] == {"nnw.learning_rate": 3e-3}
    assert len(set(record["final_sigmas"])) == 3
    assert basis.validation["training"]["seed"] == 2 + np.argmin(record["final_sigmas"])
    assert basis.validation["tests"]["elementary"]["sigma"] == min(record["final_sigmas"])


@pytest.mark.quick
def test_an_empty_grid_trains_the_final_seeds_alone(tmp_path, paper_recipe):
    rule = {"grid": {}, "final_seeds": 2}
    basis = train(paper_recipe | {"cache": tmp_path, "search": rule}, workers=1)
    record = basis.validation["search"]
    assert record["trials"] == []
    assert len(list(tmp_path.rglob("*.npz"))) == len(set(record["final_sigmas"])) == 2
    assert basis.validation["tests"]["elementary"]["sigma"] == min(record["final_sigmas"])


def test_ground_truth_and_search_run_on_two_mpi_ranks(
    tmp_path, repository, paper_recipe, rough, mpirun
):
    sizes = {"training": 4, "validation": 1, "basic": 0, "stringent": 0, "prior": None}
    rule = {"seeds": 1, "consistent_seeds": 1, "consistent_sigma": 9, "best_sigma": 9}
    recipe = paper_recipe | {
        "table": None,
        "cosmologies": {"vary": "two", "precision": rough, **sizes},
        "search": rule | {"grid": {"size": [3]}, "final_seeds": 1},
        "cache": "cache",
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    script, output = repository / "training/train_basis.py", tmp_path / "basis.npz"
    done = mpirun(script, tmp_path / "recipe.yaml", "--output", output, "--workers", "mpi")
    assert done.stdout.count("Wrote") == 1
    assert len(list((tmp_path / "cache/class").iterdir())) == 5
    assert Basis.load(output).size == 3
