import os

import classy
import numpy as np
import pytest

from cobaya_bisq import BisqError
from cobaya_bisq.parallel import parallel_map
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.training.cosmology import FAMILIES, FIDUCIAL, corners
from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube

R = np.linspace(15, 220, 83)


def error(xi, truth, r=R):
    return np.abs(r**2 * (xi - truth)).max() / np.abs(r**2 * truth).max()


def test_the_transform_matches_an_analytic_pair():
    # P = k e^(−a k) has ξ = (3a² − r²) / (π² (a² + r²)³).
    k = np.geomspace(1e-5, 10, 3000)
    spectrum = Spectrum({"n_s": 1.0}, 100, k, k * np.exp(-5 * k))
    assert error(spectrum.xi(R), (75 - R**2) / (np.pi**2 * (25 + R**2) ** 3)) < 1e-6
    with pytest.raises(BisqError, match="diverges at r = 0"):
        spectrum.xi([0, 1])


def test_the_fiducial_matches_the_reference(shared):
    [spectrum] = compute_spectra([{}])
    r, xi = np.loadtxt(shared / "reference" / "fiducial_xi.txt").T
    inside = (r >= 15) & (r <= 220)
    assert error(spectrum.xi(r[inside]), xi[inside], r[inside]) < 1e-4
    assert spectrum.r_drag == pytest.approx(98.980, abs=1e-3)
    k, power = np.loadtxt(shared / "reference" / "fiducial_pk.txt").T
    error_of_power = np.abs(spectrum.power_at(k) / power - 1)
    assert error_of_power[(k > 1e-3) & (k < 4)].max() < 1e-3
    assert error_of_power.max() < 0.01  # the tail too


def test_curvature_and_dark_energy_match_the_reference(shared):
    with np.load(shared / "reference" / "stringent.npz") as bank:
        r, xi, theta = bank["r"], bank["xi"], bank["theta"]
    row = theta[:, 5].argmin()
    names = ["Omega_m", "h", "A_s", "n_s", "omega_b", "Omega_k", "w0"]
    cosmology = dict(zip(names, theta[row], strict=True)) | {"A_s": 1e-10 * np.exp(theta[row, 2])}
    assert error(compute_spectra([cosmology])[0].xi(r), xi[row], r) < 1e-4


def test_lengths_are_in_units_of_the_fiducial_h(rough):
    # At fixed physical densities, h changes only the growth.
    other = {"h": 0.75, "Omega_m": FIDUCIAL["Omega_m"] * (FIDUCIAL["h"] / 0.75) ** 2}
    first, second = compute_spectra([{}, other], precision=rough, workers=1)
    assert second.r_drag == pytest.approx(first.r_drag, rel=1e-5)
    assert error(second.xi(R) * first.xi(R[0]) / second.xi(R[0]), first.xi(R)) < 2e-3


def test_massive_neutrinos_give_the_spectrum_of_cold_matter(rough):
    [spectrum] = compute_spectra([{"m_nu": 0.3, "h": 0.75}], precision=rough)
    solver = classy.Class()
    cold = 0.3153 * 0.75**2 - 0.02237 - 0.3 / 93.14
    solver.set(rough | {"output": "mPk", "h": 0.75, "omega_b": 0.02237, "omega_cdm": cold})
    solver.set({"ln_A_s_1e10": 3.045, "n_s": 0.9649, "N_ncdm": 1, "m_ncdm": 0.3, "N_ur": 2.0308})
    solver.compute()
    assert solver.Neff() == pytest.approx(3.044, abs=1e-3)
    for k in (0.01, 0.1, 0.7):
        expected = solver.get_pk_all(k * 0.6737, 0.0, nonlinear=False, cdmbar=True) * 0.6737**3
        assert spectrum.power_at(k) == pytest.approx(expected, rel=1e-3)


def test_radiation_and_running_act_as_theory_says(rough):
    changes = [{}, {"N_eff": 3.9}, {"alpha_s": 0.02}]
    base, hot, running = compute_spectra(changes, precision=rough, workers=1)
    assert hot.r_drag / base.r_drag == pytest.approx((3.9 / 3.044) ** -0.1, rel=4e-3)
    tilt = np.exp(0.01 * np.log(0.5 * FIDUCIAL["h"] / 0.05) ** 2)
    assert running.power_at(0.5) / base.power_at(0.5) == pytest.approx(tilt, rel=1e-4)


def test_a_failure_is_named_and_the_rest_is_kept(tmp_path, rough):
    def compute(*cosmologies, precision=rough):
        return compute_spectra(cosmologies, precision=precision, cache=tmp_path, workers=1)

    def entries():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.npz")}

    with pytest.raises(BisqError, match=r"(?s)failed on 1 of 2.*'omega_b': 0.5"):
        compute({"omega_b": 0.5}, {"h": 0.7})
    [path] = kept = entries()
    [spectrum] = compute({"h": 0.7})
    assert entries() == kept

    path.write_bytes(path.read_bytes()[:1000])
    np.testing.assert_allclose(compute({"h": 0.7})[0].power, spectrum.power, rtol=1e-12)
    compute({"h": 0.7}, precision=rough | {"k_per_decade_for_bao": 30})
    assert len(entries()) == 2


@pytest.mark.parametrize(
    ("cosmology", "cause"),
    [
        ({"omega_m": 0.14}, "'omega_m' is not a cosmological parameter. Use .* one of: Omega_m"),
        ({"Omega_b": 0.05, "omega_b": 0.02}, "Give one of them"),
        ({"h": np.nan}, "h is nan"),
        ({"m_nu": -0.1}, "m_nu"),
    ],
)
def test_bad_cosmologies_are_refused(cosmology, cause):
    with pytest.raises(BisqError, match=cause):
        compute_spectra([cosmology])


def test_precision_cannot_change_the_cosmology_behind_its_label():
    with pytest.raises(BisqError, match="precision sets h"):
        compute_spectra([{}], precision={"h": 0.7})


def test_a_hypercube_has_one_point_in_each_slice_and_corners_are_distinct():
    points = latin_hypercube(25, seed=3)
    assert points == latin_hypercube(25, seed=3) != latin_hypercube(25, seed=4)
    for name, ends in FAMILIES["wide"].items():
        assert (np.histogram([point[name] for point in points], 25, ends)[0] == 1).all()
    points = corners(9, 0, {"h": (0.5, 1), "w0": (-1, -1), "n_s": (1, 2)})
    assert sorted(tuple(point.values()) for point in points) == [
        (h, -1, n_s) for h in (0.5, 1) for n_s in (1, 2)
    ]


def test_workers_are_other_processes_with_one_thread():
    results = dict(parallel_map(os.getenv, ["OMP_NUM_THREADS", "NO_SUCH_NAME"], workers=2))
    assert results == {0: "1", 1: None}
    with pytest.raises(BisqError, match="worker process died"):
        list(parallel_map(os._exit, [1, 1], workers=2))
    with pytest.raises(BisqError, match="workers is 0"):
        list(parallel_map(abs, [1], workers=0))
