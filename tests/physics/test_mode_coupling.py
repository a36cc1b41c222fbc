import numpy as np
import pytest
from runs import POINT, THEORY, make_model
from scipy.integrate import quad, solve_ivp

from cobaya_bisq.physics.background import FIDUCIALS, Fiducial, growth
from cobaya_bisq.physics.mode_coupling import ModeCoupling
from cobaya_bisq.physics.spectrum import fiducial_spectrum

pytestmark = pytest.mark.quick


def test_long_modes_shift_the_feature_as_in_a_separate_universe():
    """A patch of overdensity δ shrinks by δ/3 and gains 68δ/21 in power, or 2 b2 δ/b1 more.

    Weighted by that gain, and with the displacement's own share, A = (68/105 + 2 b2/3 b1) σ².
    """
    spectrum = fiducial_spectrum()
    variance = quad(
        lambda k: k**2 * spectrum.power_at(k) * np.exp(-32 * k**2) / (2 * np.pi**2), 1e-4, 1
    )[0]
    tiny_shell = ModeCoupling(spectrum.k, spectrum.power, 1e-4)
    assert tiny_shell.shift(1) == pytest.approx(68 / 105 * variance, rel=2e-3)
    assert tiny_shell.shift(2, 1) == pytest.approx((68 / 105 + 1 / 3) * variance, rel=2e-3)


def test_the_shift_of_matter_today_is_a_few_tenths_of_a_percent_and_grows_in_redshift_space():
    spectrum = fiducial_spectrum()
    coupling = ModeCoupling(spectrum.k, spectrum.power, spectrum.r_drag)
    assert 0.003 < coupling.shift(1) < 0.005 < coupling.shift(1, f=0.53) < 0.007


def test_only_unreconstructed_data_carry_the_shift():
    assert "mode_coupling" not in make_model().prior.params
    model = make_model({"reconstruction": "none", "smoothing": None, "z_eff": 0.6})
    prior = model.prior.pdf[model.prior.params.index("mode_coupling")]
    assert 0.002 < prior.mean() < 0.006
    assert 0.001 < prior.std() < 0.003


def test_the_term_is_the_logarithmic_derivative():
    theory = {"reconstruction": "none", "smoothing": None, "weights": "sampled", "weight_prior": 0}
    model = make_model(theory | {"anisotropic_shift": False})
    model.add_requirements({"xi_multipoles": None})

    def multipoles(shift, stretch=1.0):
        point = {name: POINT.get(name, 0) for name in model.prior.params}
        model.logposterior(point | {"mode_coupling": shift})
        s = stretch * np.arange(60.0, 140, 4)
        return model.theory[THEORY].get_xi_multipoles([0, 2], np.c_[s, s]) * 1e4

    slope = (multipoles(0, 1.002) - multipoles(0, 1 / 1.002)) / (2 * np.log(1.002))
    np.testing.assert_allclose((multipoles(0.002) - multipoles(-0.002)) / 0.004, slope, atol=0.3)


def test_fiducial_distances_are_the_published_ones():
    """Alam et al. 2017 (arXiv:1607.03155) give 2307 Mpc and 95.2 km/s/Mpc at z = 0.61."""
    d_m, d_h, _ = np.array(Fiducial.parse(FIDUCIALS["boss"]).distances(0.61)) / 0.676
    assert d_m == pytest.approx(2307, abs=1.5)
    assert 299792.458 / d_h == pytest.approx(95.2, abs=0.1)


def test_growth_solves_its_differential_equation():
    def matter(log_a):
        return 0.3 / (0.3 + 0.7 * np.exp(3 * log_a))

    def rates(log_a, y):
        return y[1], 1.5 * matter(log_a) * y[0] - (2 - 1.5 * matter(log_a)) * y[1]

    solution = solve_ivp(rates, (-7, 0), [1, 1], t_eval=[-np.log(1.6), 0], rtol=1e-8).y
    factor, f = growth(0.3, 0.6)
    assert factor == pytest.approx(solution[0, 0] / solution[0, 1], rel=1e-5)
    assert f == pytest.approx(solution[1, 0] / solution[0, 0], rel=0.005)
