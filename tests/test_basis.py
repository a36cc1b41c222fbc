import subprocess
import sys

import numpy as np
import pytest

from cobaya_bisq import Basis, BisqError

pytestmark = pytest.mark.quick

R = np.linspace(20, 160, 281)
CUBICS = Basis(R, np.array([(R / 100) ** power for power in range(4)]))


def test_the_table_is_splined_between_its_points():
    r = np.array([20, 33.3333, 160])
    np.testing.assert_allclose(CUBICS(r), [(r / 100) ** power for power in range(4)], rtol=1e-12)
    assert (CUBICS.size, CUBICS.r_range) == (4, (20, 160))


@pytest.mark.parametrize("r", [19.99, 160.01, np.nan])
def test_separations_outside_the_range_are_refused(r):
    with pytest.raises(BisqError, match="covers r from 20 to 160"):
        CUBICS([50, r])


@pytest.mark.parametrize(("weighted", "power"), [(True, 2), (False, 0)])
def test_fit_is_least_squares_for_one_curve_or_a_stack(weighted, power):
    r = np.linspace(30, 150, 40)
    xi = np.random.default_rng(0).normal(size=(2, 3, 40))
    expected = np.polynomial.polynomial.polyfit(r / 100, xi[1, 2], 3, w=r**power)
    np.testing.assert_allclose(CUBICS.fit(r, xi[1, 2], weighted=weighted), expected)
    np.testing.assert_allclose(CUBICS.fit(r, xi, weighted=weighted)[1, 2], expected)


@pytest.mark.parametrize(
    ("r", "xi", "cause"),
    [
        (R, R[1:], "one ξ for each r"),
        (R, R * np.nan, "not finite"),
        ([30, 30, 40, 50], [1, 2, 3, 4], "at least as many separations"),
    ],
)
def test_fit_refuses_what_it_cannot_determine(r, xi, cause):
    with pytest.raises(BisqError, match=cause):
        CUBICS.fit(r, xi)


def test_inner_weights_keep_the_moments_of_a_steep_power_law():
    inner = CUBICS.fit_extended(lambda r: (r / 20) ** -1.5)[4:]
    for power in (2, 4, 6):
        moment = sum(weight / (power + 2 * i + 1) for i, weight in enumerate(inner))
        assert moment == pytest.approx(1 / (power - 0.5), rel=1e-5)
    np.testing.assert_allclose(CUBICS.inner([0, 10]), [[1, 1], [0, 1 / 4], [0, 1 / 16]])
    with pytest.raises(BisqError, match="from 0 to 20"):
        CUBICS.inner([21])


def test_scales_take_the_weights_with_or_without_the_inner_ones():
    weights = (-np.polynomial.Polynomial.fromroots([0.85, 1.0])).integ().coef
    assert CUBICS.scales(weights).linear_point == pytest.approx(92.5, rel=1e-5)
    assert CUBICS.scales([*weights, 1, 2, 3]).peak == pytest.approx(100, rel=1e-5)
    with pytest.raises(BisqError, match="Give 4 numbers"):
        CUBICS.scales(weights[1:])


def test_nnw_broadcasts_and_refuses_what_it_was_not_trained_on():
    basis, r = Basis.load("paper"), np.linspace(30, 150, 7)
    many = basis.predict(r, Omega_m=[0.31, 0.32], h=0.68)
    np.testing.assert_allclose(many[1], basis.predict(r, Omega_m=0.32, h=0.68), rtol=1e-7)
    for parameters, cause in [
        ({"h": 0.75}, r"h = 0.75 is outside the range of NNw"),
        ({"h": [0.68, np.nan]}, "h = nan is outside"),
        ({"Omega_b": 0.05}, "Omega_b = 0.05 is outside"),
        ({"n_s": 0.96}, "not trained on n_s"),
    ]:
        with pytest.raises(BisqError, match=cause):
            basis.predict(r, **parameters)
    with pytest.raises(BisqError, match="holds no NNw"):
        CUBICS.predict(r)


def test_using_a_basis_imports_nothing_heavy():
    code = (
        "import sys; from cobaya_bisq import Basis; Basis.load('bao9').predict([50.0], h=0.68);"
        "assert not {'jax', 'classy', 'matplotlib', 'cobaya_bisq.training'} & set(sys.modules);"
        "import cobaya_bisq.training.ground_truth; assert not {'jax', 'classy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
