"""Physics beyond ΛCDM in a recipe, and the two blocks of the prior that it gives."""

from dataclasses import replace

import numpy as np
import pytest

from cobaya_bisq import Basis, BisqError
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.training import train
from cobaya_bisq.training.factors import evaluate, factor
from cobaya_bisq.training.ground_truth import compute_spectra
from cobaya_bisq.training.recipe import read_recipe
from cobaya_bisq.training.sampling import draw, like_the_prior
from cobaya_bisq.training.shapes import with_prior

pytestmark = pytest.mark.quick

K = np.geomspace(0.01, 0.5, 400)


def test_the_factors_are_their_formulae():
    step = factor(np.array([1e-4, 0.1, 100]), {"step": 0.3, "log10_k_step": -1})
    np.testing.assert_allclose(step, [1, 1.15, 1.3], atol=1e-5)
    formula = {"factor": "1 + a * sin(80 * k + pi / 2)", "factor.a": 0.02}
    built_in = {"linear_amplitude": 0.02, "linear_frequency": 80, "linear_phase": np.pi / 2}
    np.testing.assert_allclose(factor(K, formula), factor(K, built_in | {"feature_damping": 0}))
    log = {"log_amplitude": 0.03, "log_frequency": 2 * np.pi, "feature_damping": 0}
    np.testing.assert_allclose(factor(K, log), factor(np.e * K, log))


@pytest.mark.parametrize(
    "formula", ["__import__('os')", "k.real", "exp(k, k)", "b * k", "1 +", "[k]"]
)
def test_a_formula_is_arithmetic_and_nothing_else(formula):
    with pytest.raises(BisqError, match="`factor"):
        evaluate(formula, {"k": K})


def test_fluid_radiation_isocurvature_and_any_parameter_of_class(rough):
    changes = [{}, {"fluid_share": 0.9}, {"f_iso": 1.0, "n_iso": 3}, {"class.T_cmb": 2.8}]
    plain, fluid, iso, warm = compute_spectra(changes, precision=rough, workers=1)
    # A fluid expands like free radiation, but does not drag the baryons' shell outwards.
    assert fluid.r_drag == pytest.approx(plain.r_drag, rel=1e-3)
    r = np.arange(90, 115, 0.05)
    peaks = [r[np.argmax(r**2 * spectrum.xi(r))] for spectrum in (plain, fluid)]
    assert 0.3 < peaks[0] - peaks[1] < 2
    assert iso.power_at(0.5) / plain.power_at(0.5) > 1.02
    assert warm.r_drag != pytest.approx(plain.r_drag, rel=2e-3)
    with pytest.raises(BisqError, match=r"class\.NAME sets h"):
        compute_spectra([{"class.h": 0.7}])


def test_the_smooth_block_is_about_the_usual_shape_and_leaves_the_wiggles_height_to_the_amplitude():
    basis, reference = Basis.load("default"), fiducial_spectrum()

    def member(height, **physics):
        return replace(
            reference,
            computed_power=height
            * reference.computed_power
            * factor(reference.computed_k, physics),
        )

    smooth = [member(3, step=0.3), member(0.5, step=0.3)]
    samples = {"usual": [member(2)], "smooth": smooth, "features": [member(1, log_amplitude=0.03)]}
    trained = with_prior(basis, reference, samples, 1)
    np.testing.assert_allclose(trained.prior.mean, trained.reference.weights, atol=1e-12)
    strengths, directions = np.linalg.eigh(trained.prior.covariance)
    assert strengths[-2] < 1e-12 * strengths[-1]
    r = np.linspace(50, 150, 400)
    terms = np.c_[reference.xi(r), r**0, 1 / r, r**-2] * r[:, None]
    change = np.sqrt(strengths[-1]) * directions[: basis.size, -1] @ basis(r)
    assert abs(np.linalg.lstsq(terms, r * change)[0][0]) < 2e-3
    true = r**2 * (member(1, log_amplitude=0.03).xi(r) - reference.xi(r))
    spread = np.sqrt(np.diag(basis(r).T @ trained.features[:-3, :-3] @ basis(r)))
    np.testing.assert_allclose(r**2 * spread, np.abs(true), atol=0.03 * np.abs(true).max())


def test_a_recipe_with_both_blocks_trains_and_saves(tmp_path, rough):
    beyond = [
        {"block": "smooth", "size": 8, "vary": {"step": [-0.2, 0.3], "log10_k_step": [-1.5, -0.5]}},
        {
            "block": "features",
            "size": 12,
            "factor": "1 + 0.02 * sin(k * w) * exp(-4 * k**2)",
            "vary": {"factor.w": [60, 80]},
        },
    ]
    sizes = {"training": 3, "validation": 1, "basic": 0, "stringent": 0, "precision": rough}
    recipe = {
        "size": 12,
        "prior_width": 1.5,
        "cosmologies": {"vary": {"n_s": "5%"}, "prior": "training", "beyond": beyond} | sizes,
        "nnb": {"steps": 0},
        "nnw": {"steps": 0},
    }
    trained = train(recipe, tmp_path / "own.npz", workers=1)
    loaded = Basis.load(tmp_path / "own.npz")
    np.testing.assert_array_equal(loaded.features, trained.features)
    assert loaded.prior_width == 1.5
    r = np.arange(40.0, 150)
    spread = r**2 * np.sqrt(np.diag(loaded(r).T @ loaded.features[:-3, :-3] @ loaded(r)))
    assert 55 < r[spread.argmax()] < 85


def test_mocks_like_the_prior_are_new_and_of_its_kinds():
    basis = Basis.load("default")
    mocks, bank = (
        like_the_prior(basis, 200, seed=0),
        draw(read_recipe(basis.recipe).cosmologies)["smooth"],
    )
    assert len(mocks) == len({point["step"] for point in mocks}) == 200
    assert not {point["h"] for point in mocks} & {point["h"] for point in bank}
    share = [np.mean(["fluid_share" in point for point in points]) for points in (mocks, bank)]
    assert share[0] == pytest.approx(share[1], abs=0.01)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (
            {"prior": None, "beyond": [{"block": "features", "size": 2, "vary": {"step": [0, 1]}}]},
            "needs a `prior`",
        ),
        ({"vary": {"factor.h": [0.2, 0.3]}}, "as h, which is taken"),
        ({"beyond": [{"size": 2, "vary": {"YHe": [0.2, 0.3]}}]}, r"class\.NAME"),
    ],
)
def test_a_bad_recipe_is_named(plan, cause):
    with pytest.raises(BisqError, match=cause):
        read_recipe({"cosmologies": {"vary": "two"} | plan})
