import sys

import numpy as np
import pytest
import yaml

from cobaya_bisq import BisqError
from cobaya_bisq.cli import main
from cobaya_bisq.training import train
from cobaya_bisq.training.cosmology import FIDUCIAL, complete
from cobaya_bisq.training.recipe import candidates, read_recipe
from cobaya_bisq.training.sampling import draw

pytestmark = pytest.mark.quick

TWO = {"cosmologies": {"vary": "two"}}
BEYOND = {"size": 2, "vary": {"step": [0, 1]}}


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        (TWO | {"szie": 9}, "`szie` is not an option. Did you mean `size`?"),
        (TWO | {"nnb": {"widht": 9}}, "nnb: `widht` is not an option. Did you mean `width`?"),
        (TWO | {"nnb": {"learning_rate": 1}}, "`learning_rate` is not an option"),
        (TWO | {"method": "slow"}, "Give fast or paper"),
        (TWO | {"size": 1}, "size: Input should be greater"),
        (TWO | {"size": 80}, "nnb.width must be at least"),
        (TWO | {"r_range": [150, 30]}, "r_range: give the lower end first"),
        (TWO | {"r_range": [0, 30]}, "diverges at r = 0"),
        (TWO | {"worst_case": [[10, 150]]}, "inside r_range"),
        (TWO | {"search": {"grid": {"r_range": [[1, 2]]}}}, "cannot be searched"),
        (TWO | {"search": {"grid": {"nnb.deep": [1]}}}, "search.grid.*\n.*Did you mean `depth`"),
        ({"cosmologies": {"vary": "three"}}, "one of: two, seven"),
        ({"cosmologies": {"vary": {"H0": "5%"}}}, "'H0' is not a cosmological parameter"),
        ({"cosmologies": {"vary": {"Omega_k": "5%"}}}, r"give \[low, high\]"),
        ({"cosmologies": {"vary": {"h": [0.7, 0.6]}}}, "lower end of h first"),
        ({"cosmologies": {"vary": {"h": 0.7}}}, "must vary"),
        ({"cosmologies": {"vary": "two", "training": 5}}, "9 functions .* 5 training examples"),
        (
            {"method": "paper", "cosmologies": {"vary": "two", "beyond": [BEYOND]}},
            "`beyond` needs `method: fast`",
        ),
        ({"cosmologies": {"vary": "two", "training": 4, "corners": 9}}, "from 8 training"),
        ({}, "give either"),
        ([], "key: value"),
    ],
)
def test_a_bad_recipe_is_refused_before_any_work(tmp_path, recipe, cause):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    (tmp_path / "old.npz").write_bytes(b"old")
    with pytest.raises(BisqError, match=cause):
        train(tmp_path / "recipe.yaml", tmp_path / "old.npz", overwrite=True)
    assert (tmp_path / "old.npz").read_bytes() == b"old"


@pytest.mark.parametrize("module", ["jax", "optax", "classy"])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, capsys, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(TWO))
    (tmp_path / "mine.npz").write_bytes(b"old")
    assert main(["train", "mine.yaml", "--force"]) == 1
    assert (
        f"{module}, from the `train` extra. In a checkout of cobaya_bisq, run: pip install"
        in capsys.readouterr().err
    )
    assert (tmp_path / "mine.npz").read_bytes() == b"old"


@pytest.mark.parametrize(
    ("output", "cause"),
    [("old.npz", "exists.*--force"), ("new.txt", "end in .npz"), ("old.npz/a.npz", "be written")],
)
def test_a_bad_output_is_refused_before_any_work(tmp_path, output, cause):
    (tmp_path / "old.npz").write_bytes(b"old")
    with pytest.raises(BisqError, match=cause):
        train(TWO, tmp_path / output)


def test_ranges_and_paths_are_read_as_written(tmp_path):
    text = "cache: here\ncosmologies:\n  vary: {h: 10%, w0: [-1.2, -0.9], A_s: 2e-9}"
    (tmp_path / "recipe.yaml").write_text(text)
    recipe = read_recipe(tmp_path / "recipe.yaml")
    assert recipe.cache == tmp_path.resolve() / "here"
    expected = [[0.60633, 0.74107], [-1.2, -0.9], [2e-9, 2e-9]]
    np.testing.assert_allclose(list(recipe.cosmologies.vary.values()), expected)


def test_the_papers_samples_are_independent_with_the_fiducial_in_validation_only(repository):
    drawn = draw(read_recipe(repository / "training/recipes/paper_protocol.yaml").cosmologies)
    samples = [drawn[name] for name in ("training", "validation", "basic", "stringent")]
    assert [len(sample) for sample in samples] == [127, 22, 50, 250]
    assert len({point["h"] for sample in samples for point in sample}) == 449
    assert complete(drawn["validation"][0]) == pytest.approx(FIDUCIAL)
    baryons = [point["omega_b"] / point["h"] ** 2 for point in map(complete, drawn["training"])]
    np.testing.assert_allclose(baryons, 0.02237 / 0.6737**2)


def test_every_committed_recipe_is_valid(repository):
    recipes = {path.stem: read_recipe(path) for path in repository.glob("training/recipes/*.yaml")}
    assert len(candidates(recipes["paper_search"])) == 144
    assert recipes["paper_appendix"].r_range == (55, 125)
