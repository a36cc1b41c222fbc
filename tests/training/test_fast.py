import jax
import numpy as np
import pytest

from cobaya_bisq import Basis, BisqError
from cobaya_bisq.training import train
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.fast import lower_worst_case, minimise
from cobaya_bisq.training.network import Network

R = np.linspace(30, 150, 200)


@pytest.fixture(scope="module")
def recipe(toy_table):
    networks = {"nnb": {"steps": 50}, "nnw": {"width": 16, "steps": 100}}
    return {"size": 6, "table": {"path": toy_table}, **networks}


@pytest.fixture(scope="module")
def basis(recipe, tmp_path_factory):
    path = tmp_path_factory.mktemp("fast") / "toy.npz"
    train(recipe, path)
    return Basis.load(path)


def test_the_network_reaches_the_svd_limit(basis, toy_xi):
    xi = toy_xi(R, 1, np.linspace(96, 104, 41)[:, None])
    limit = np.linalg.norm(np.linalg.svd(xi - xi.mean(axis=1, keepdims=True))[1][5:])
    assert np.linalg.norm(basis.fit(R, xi, weighted=False) @ basis(R) - xi) < 1.2 * limit


def test_nnw_predicts_unseen_parameters(basis, toy_xi):
    truth = R**2 * toy_xi(R, 1.11, 98.3)
    predicted = R**2 * basis.predict(R, height=1.11, r_drag=98.3)
    assert np.abs(predicted - truth).max() < 1e-3 * truth.max()


def test_saved_networks_give_the_same_in_jax_and_can_be_differentiated(basis):
    assert not jax.config.jax_enable_x64
    with jax.enable_x64():
        nnb, nnw = (Network.from_layers(net.layers) for net in (basis.nnb, basis.nnw))
        np.testing.assert_allclose(nnb(basis.r[:, None]).T, basis.functions[1:], atol=1e-8)
        weights, slopes = jax.jvp(nnw, [np.array([1.0, 100.0])], [np.array([1.0, 0.0])])
    np.testing.assert_allclose(weights, basis.nnw(), rtol=1e-6)
    np.testing.assert_allclose(slopes, weights, atol=2e-3 * np.abs(basis.nnw()).max())  # ξ ∝ height


def test_the_prior_has_no_width_where_only_position_and_height_vary(basis, toy_xi):
    expected = basis.fit_extended(lambda r: toy_xi(r, 1, 100))
    assert (basis.reference.r_drag, basis.reference.parameters["height"]) == (100, 1)
    for weights in (basis.reference.weights, basis.prior.mean):
        np.testing.assert_allclose(weights[:6], expected[:6], atol=1e-7 * expected[:6].max())
        np.testing.assert_allclose(weights[6:], expected[6:], rtol=2e-3)
    assert (np.diag(basis.prior.covariance) ** 0.5 < 1e-3 * np.abs(expected)).all()


def test_the_same_seed_gives_the_same_basis(basis, recipe):
    again = train(recipe)
    np.testing.assert_array_equal(again.functions, basis.functions)
    np.testing.assert_array_equal(again.nnw(), basis.nnw())


def test_any_function_can_be_learned_even_one_that_changes_sign(tmp_path):
    x, theta = np.linspace(-1, 1, 101), np.random.default_rng(1).uniform(-1, 1, (40, 2))
    f = theta[:, :1] * np.sin(3 * x) + theta[:, 1:] * x**2
    np.savez(tmp_path / "f.npz", r=x, xi=f, theta=theta, names=["a", "b"])
    layers = {"nnb": {"steps": 0}, "nnw": {"steps": 0}}
    basis = train({"size": 3, "r_range": [-1, 1], "table": {"path": tmp_path / "f.npz"}, **layers})
    expected = -0.5 * np.sin(3 * x) + 0.2 * x**2
    np.testing.assert_allclose(basis.predict(x, a=-0.5, b=0.2), expected, atol=1e-3)
    assert basis.prior is None
    with pytest.raises(BisqError, match=r"only 2 independent shapes.*size to 3"):
        train({"size": 4, "r_range": [-1, 1], "table": {"path": tmp_path / "f.npz"}})


def test_turning_the_shapes_lowers_the_worst_error(toy_xi):
    bank = Bank(R, toy_xi(R, 1, np.linspace(90, 110, 30)[:, None]))
    strengths, shapes = bank.principal_shapes(2)
    with jax.enable_x64():
        turned = lower_worst_case(bank, strengths, shapes, 4, [(30, 150)])

    def worst(functions):
        basis = Basis(R, np.vstack([R**0, functions]))
        fits = [basis.fit(R, bank.values, weighted=way) @ basis(R) for way in (True, False)]
        return (np.abs(fits - bank.values) * R**2 / bank.heights).max()

    assert worst(turned) < 0.8 * worst(shapes[:4])


def test_a_loss_that_is_not_a_number_is_an_error():
    with pytest.raises(BisqError, match="diverged"):
        minimise(lambda x: jax.numpy.sqrt(-x @ x), np.ones(2, np.float32), 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: {"xi": t["xi"].T}, "xi has shape"),
        (lambda t: {"names": ["height"]}, "theta has shape"),
        (lambda t: {"xi": t["xi"] * np.nan}, "xi holds values that are not finite"),
        (lambda t: {"r": t["r"][::-1]}, "rising order"),
        (lambda t: {"r": t["r"] / 2}, r"covers r in \[1, 100\], but r_range"),
        (lambda t: {"r": t["r"] + 10}, "the weight prior needs.*leave r_drag out"),
        (lambda t: {"theta": t["theta"] * 0}, "no parameter in theta varies"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, toy_table, change, cause):
    with np.load(toy_table) as table:
        np.savez(tmp_path / "bad.npz", **dict(table) | change(table))
    with pytest.raises(BisqError, match=rf"bad\.npz.*{cause}"):
        train({"table": {"path": tmp_path / "bad.npz"}})
