import jax
import numpy as np
import pytest

from cobaya_bisq import BisqError
from cobaya_bisq.basis.networks import BasisNetwork, forward
from cobaya_bisq.training import train
from cobaya_bisq.training.paper import (
    annealed,
    build,
    descend,
    fit_paper,
    predict,
    split,
    standardise,
)
from cobaya_bisq.training.recipe import Annealing, read_recipe
from cobaya_bisq.training.sampling import load_samples


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64():
        yield


def test_the_architecture_is_the_published_one(repository):
    recipe = read_recipe(repository / "training/recipes/paper_protocol.yaml")
    r, theta = np.linspace(-1, 1, 50), np.random.default_rng(0).normal(size=(20, 2))
    model = build(recipe.model_copy(update={"start": "bends"}), r, theta, seed=0)
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) == 1477
    assert [(len(layer.bias), layer.activation) for layer in model.nnb] == (
        [(8, "relu")] * 15 + [(8, "tanh")] * 5
    )
    assert [len(layer.bias) for layer in model.nnw] == [3, 3, 3, 3, 3, 9]
    functions, weights = BasisNetwork(model.nnb)(r).T, forward(model.nnw, theta)
    assert (functions[:, 0] == 1).all()
    assert np.linalg.matrix_rank(functions) == 9  # no unit is born dead
    pairs = np.column_stack([np.tile(r, 20), np.repeat(theta, 50, axis=0)])
    in_training = jax.jit(predict)(model, pairs).reshape(20, 50)
    np.testing.assert_allclose(in_training, weights @ functions.T, atol=1e-12)


def test_the_gaussian_start_is_the_authors(paper_recipe):
    paper_recipe["nnb"] |= {"depth": 3, "width": 400}
    recipe = read_recipe(paper_recipe | {"start": "gaussian"})
    layer = build(recipe, np.arange(9.0), np.eye(2), seed=0).nnb[1]
    assert np.std(layer.weight) == pytest.approx(400**-0.5, rel=0.01)
    assert np.std(layer.bias) == pytest.approx(1, rel=0.1)


def test_raw_inputs_keep_their_units(paper_recipe):
    bank = load_samples(read_recipe(paper_recipe), ["training"]).banks["training"]
    rows = standardise(bank, raw_r=True)[0]
    np.testing.assert_array_equal(rows[: len(bank.r), 0], bank.r)
    np.testing.assert_allclose(rows[:, 1:].std(axis=0), 1)
    rows = standardise(bank, raw_theta=True)[0]
    np.testing.assert_array_equal(rows[:: len(bank.r), 1:-1], bank.theta)
    np.testing.assert_allclose(rows[:, [0, -1]].std(axis=0), 1)


def test_annealing_takes_each_rate_from_a_common_start_to_its_own():
    rates, annealing = np.array([0.1, 0.3]), Annealing(epochs=6, learning_rate=0.9)
    schedule = [annealed(rates, annealing, done) for done in (0, 2, 6, 9)]
    np.testing.assert_allclose(schedule, [[0.9, 0.9], [0.7, 0.75], rates, rates])


def test_the_split_and_the_batches_are_the_published_ones():
    used, held_out, batch = split(44_577, np.random.default_rng(0))
    assert (len(used), len(held_out), batch) == (35_662, 8_915, 188)
    assert len({*used, *held_out}) == 44_577


def linear_model(slopes, inputs):
    return inputs @ slopes


def reference_descent(samples, rates, seed, patience, annealing):
    """The protocol for a linear model, step by step."""
    generator = np.random.default_rng(seed)
    used, held_out, batch = split(len(samples), generator)
    x, first, second, history, states = np.zeros(2), 0, 0, [], []
    least = annealing.epochs if annealing else patience
    while len(history) < least or np.polyfit(range(patience), history[-patience:], 1)[0] <= 0:
        epoch, rate = len(history) + 1, annealed(rates, annealing, len(history))
        for rows in samples[generator.permutation(used)].reshape(-1, batch, 3):
            gradient = 2 * (rows[:, :2] @ x - rows[:, 2]) @ rows[:, :2]
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            x = x - rate * first / (1 - 0.9**epoch) / (second / (1 - 0.999**epoch) + 1e-8) ** 0.5
        history.append(np.mean((samples[held_out, :2] @ x - samples[held_out, 2]) ** 2))
        states.append(x)
    return states[np.argmin(history)], history


@pytest.mark.parametrize("annealing", [None, Annealing(epochs=40, learning_rate=0.1)])
def test_seeds_side_by_side_each_follow_the_protocol_to_their_own_exit(annealing):
    samples = np.random.default_rng(0).normal(size=(125, 3))
    samples[:, 2] += samples[:, :2] @ [1, -2]
    rates, seeds = np.array([0.01, 0.03]), [0, 1, 2]
    options = {"patience": 8, "max_epochs": 500, "annealing": annealing}
    results = descend([np.zeros(2)] * 3, rates, linear_model, samples, seeds, **options)
    for seed, (model, losses) in zip(seeds, results, strict=True):
        best, history = reference_descent(samples, rates, seed, 8, annealing)
        np.testing.assert_allclose(losses, history, rtol=1e-9)
        np.testing.assert_allclose(model, best, rtol=1e-9)
    assert len({len(losses) for _, losses in results}) > 1


@pytest.mark.parametrize(
    ("nnb", "limit"), [({}, 0.05), ({"standardise": False, "learning_rate": 1e-4}, 0.2)]
)
def test_the_trained_network_is_in_the_units_of_its_bank(paper_recipe, nnb, limit):
    paper_recipe["nnb"] |= nnb
    recipe = read_recipe(paper_recipe | {"max_epochs": 100})
    bank = load_samples(recipe, ["training"]).banks["training"].on_grid(30)
    [(model, losses)] = fit_paper(recipe, bank, [0])
    predicted = forward(model.nnw, bank.theta) @ BasisNetwork(model.nnb)(bank.r)
    error = np.mean((predicted - bank.values) ** 2) / bank.values.var()
    assert error == pytest.approx(losses.min(), rel=0.3)
    assert error < limit  # a constant gives 1


@pytest.mark.parametrize(("activation", "rate"), [("tanh", 1e3), ("linear", 1e200)])
def test_a_diverging_loss_harms_no_file(tmp_path, paper_recipe, activation, rate):
    (tmp_path / "old.npz").write_bytes(b"old")
    for network in ("nnb", "nnw"):
        paper_recipe[network] |= {"activations": [activation], "learning_rate": rate}
    with pytest.raises(BisqError, match=r"loss diverged.*Lower nnb\.learning_rate"):
        train(paper_recipe, tmp_path / "old.npz", overwrite=True)
    assert (tmp_path / "old.npz").read_bytes() == b"old"
