"""w(θ): against a brute-force integral, from files as people save them, and through an analysis."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from runs import SAMPLER, THEORY, bisq, moments, sample, shell
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.linalg import block_diag
from scipy.special import eval_legendre, spherical_jn

from cobaya_bisq import BisqError, Chain, Measurement, blind, fit, fit_mocks, forecast, unblind
from cobaya_bisq.analysis.export import export
from cobaya_bisq.measurement import Points
from cobaya_bisq.measurement.data_vector import RedshiftDistributions
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.observables import OBSERVABLES, Span
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Distortion
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.spec import resolve

ANGULAR = "cobaya_bisq.AngularLikelihood"
FIDUCIAL = {"Omega_m": 0.3153, "h": 0.6737, "r_drag": fiducial_spectrum().r_drag / 0.6737}
MODEL = {"fiducial": FIDUCIAL, "reconstruction": "none"}
Z = np.arange(0, 1.6, 0.01)
SHAPES = {
    "photometric": np.exp(-(((Z - 0.8) / 0.07) ** 2) / 2)
    + 0.02 * np.exp(-(((Z - 0.5) / 0.1) ** 2)),
    "thin and near": 1.0 * (np.abs(Z - 0.3) < 0.015),
}


def brute_force(spectrum, n, edges, beta=0.45, sigma=6.0, omega_m=0.3):
    """Kaiser's multipoles by direct sums over k, and every pair of redshifts."""
    k, s = np.arange(0.5, 5000) * 2e-4, np.r_[0.01, 0.25:300:0.25, 300:3000:5]
    power = spectrum.power_at(k) * np.exp(-((k * sigma) ** 2) / 2) * k**2 * 2e-4 / (2 * np.pi**2)
    factors = 1 + 2 * beta / 3 + beta**2 / 5, -4 * beta / 3 - 4 * beta**2 / 7, 8 * beta**2 / 35
    xi = [f * spherical_jn(2 * i, np.outer(s, k)) @ power for i, f in enumerate(factors)]

    def rate(z):
        return np.sqrt(omega_m * (1 + z) ** 3 + 1 - omega_m)

    z = np.arange(Z[n > 1e-6].min() - 0.01, Z[n > 1e-6].max() + 0.01, 0.02 / (24 if n[80] else 200))
    chi = np.array([2997.92458 * quad(lambda z: 1 / rate(z), 0, at)[0] for at in z])
    growth = [rate(at) * quad(lambda z: (1 + z) / rate(z) ** 3, at, np.inf)[0] for at in z]
    weights = np.interp(z, Z, n) * growth / (np.interp(z, Z, n) @ growth)
    nodes, steps = np.polynomial.legendre.leggauss(3)
    angles, w = np.radians(edges.mean(axis=1, keepdims=True) + np.diff(edges) / 2 * nodes), []
    for theta in angles.ravel():
        apart = np.sqrt(chi**2 + chi[:, None] ** 2 - 2 * np.outer(chi, chi) * np.cos(theta))
        mu = (chi - chi[:, None]) / apart
        pairs = sum(CubicSpline(s, x)(apart) * eval_legendre(2 * i, mu) for i, x in enumerate(xi))
        w.append(weights @ pairs @ weights)
    return np.average(np.reshape(w, angles.shape), 1, np.sin(angles) * steps)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_fit_and_the_mocks_match_a_brute_force_integral(shape):
    spectrum, observable = fiducial_spectrum(), OBSERVABLES["w"]
    edges = np.add.outer([0.6, 1.6, 2.6, 3.0, 4.6], [0, 0.2]) * (1 if shape[0] == "p" else 2.3)
    points, window = Points.grid("w", [1], edges), RedshiftDistributions(Z, SHAPES[shape][None])
    both = LinearSpectra([spectrum, without_wiggles(spectrum)], np.eye(2))
    table = observable.project(both, points, window, Span(omega_m=0.3))
    model, smooth = table(Distortion(1.0, 0.45, 6.0, 6.0))
    mock = observable.exact(spectrum, Galaxies(1, 0.45, 6, 6, omega_m=0.3), points, window)
    truth, height = brute_force(spectrum, SHAPES[shape], edges), (model - smooth).max()
    print(np.abs(model - truth).max() / height, np.abs(mock - truth).max() / height)
    assert model == pytest.approx(truth, abs=0.002 * height)
    assert mock == pytest.approx(truth, abs=0.002 * height)


@pytest.fixture(scope="module")
def bins():
    """Three noise-free bins whose α⊥ is 1.03, with other biases and an α∥ of 0.97."""
    common = {"observable": "w", "area": 20000, "angular_density": 1, "z_width": 0.04}
    common |= {"reconstruction": "none", "q": 1.03 ** (2 / 3) * 0.97 ** (1 / 3)}
    common |= {"alpha_ap": 0.97 / 1.03, "noise": False}
    pairs = (0.7, 1.4), (0.85, 2.0), (1.0, 2.8)
    return [make_mock(Survey(z=z, bias=bias, **common)).measurement for z, bias in pairs]


@pytest.fixture
def files(bins, in_tmp):
    for number, measured in enumerate(bins):
        np.savetxt(f"w{number}.txt", np.c_[np.radians(measured.s), measured.values])
        (window,) = measured.windows.values()
        np.savetxt(f"n{number}.txt", np.c_[window.z, window.n[0]])
    np.savetxt("cov.txt", block_diag(*(measured.covariance for measured in bins)))
    return {"data": "w?.txt", "covariance": "cov.txt", "n_z": "n?.txt", "theta_units": "rad"}


def written(files, **theory):
    info = {"theory": {THEORY: MODEL | {"weights": "marginalised"} | theory}, "output": "chain"}
    info |= {"likelihood": {ANGULAR: files | {"theta_range": [0.6, 4.6]}}}
    with open("fit.yaml", "w") as stream:  # noqa: PTH123
        yaml.safe_dump(info | {"sampler": {SAMPLER: {"n_effective": 500}}}, stream)
    return info


def test_it_measures_the_distance_across_the_line_of_sight_alone(files):
    result = fit(**files, **MODEL, theta_range=[0.6, 5])
    found = result.summaries[""].constraints
    assert result.problems == []
    assert found["alpha_perp"].median == pytest.approx(1.03, abs=0.2 * found["alpha_perp"].width)
    assert {"DM_over_rd", "DM_over_rlp"} == {name for name in found if name.startswith("D")}
    assert not {"alpha_iso", "alpha_ap", "alpha_par", "DV_over_rd"} & {*result.rows}
    assert result.summaries[""].tracer.z == pytest.approx(0.85, abs=0.002)


def test_each_bin_may_have_its_own_distance(files):
    named = Measurement.read(**files | {"data": {f"bin{n + 1}": f"w{n}.txt" for n in range(3)}})
    assert Measurement.read(**files, separate_bins=True).samples == named.samples
    result = fit(**files, **MODEL, separate_bins=True, theta_range=[0.6, 5], n_effective=500)
    for summary, z in zip(result.summaries.values(), (0.7, 0.85, 1.0), strict=True):
        alpha = summary.constraints["alpha_perp"]
        assert (summary.tracer.z, alpha.median) == pytest.approx((z, 1.03), abs=0.3 * alpha.width)


@pytest.mark.parametrize(
    ("header", "factor"),
    [("theta[deg] w0 w1 w2", 1), ("θ (arcmin),w_bin1,w_bin2,w_bin3", 60), ("theta_deg w w w", 1)],
)
def test_one_table_with_its_unit_in_a_name(files, bins, header, factor):
    table = np.column_stack([factor * bins[0].s, *(measured.values for measured in bins)])
    np.savetxt("all.txt", table, header=header, delimiter="," if "," in header else " ")
    read = Measurement.read(**files | {"data": "all.txt", "theta_units": None})
    assert read.values == pytest.approx(Measurement.read(**files).values)
    assert read.edges == pytest.approx(bins[0].edges)
    with pytest.raises(BisqError, match="and in rad"):
        Measurement.read(**files | {"data": "all.txt"})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["fits", "hdf5"])
def test_a_sacc_file_gives_the_same_measurement(files, bins, suffix):
    import sacc

    held, plain = sacc.Sacc(), Measurement.read(**files)
    for number, measured in enumerate(bins):
        (window,) = measured.windows.values()
        held.add_tracer("NZ", f"lens{number}", window.z, window.n[0])
    held.add_theta_xi("galaxy_density_xi", "lens0", "lens1", [30.0, 60.0], [0.1, 0.2])
    for number, measured in reversed([*enumerate(bins)]):
        pair = f"lens{number}", f"lens{number}"
        held.add_theta_xi("galaxy_density_xi", *pair, 60 * measured.s, measured.values)
    held.add_covariance(block_diag(np.eye(2), *(m.covariance for m in reversed(bins))))
    getattr(held, f"save_{suffix}")(f"w.{suffix}")
    read = Measurement.read(f"w.{suffix}", theta_units="arcmin")
    assert np.allclose(read.covariance, plain.covariance, atol=0)
    assert np.allclose([read.values, read.points.centre], [plain.values, plain.points.centre])
    assert np.allclose(read.windows["", "w"].n, plain.windows["", "w"].n)
    with pytest.raises(BisqError, match="no unit"):
        fit(data=f"w.{suffix}", observables=["w"], **MODEL)


def test_bins_are_cut_and_merged_by_their_area(files, bins):
    cut = Measurement.read(**files, z_bins=[1, 3], theta_range={1: [1, 3], 3: [1, 2.2]}, rebin=2)
    assert [len(rows) for rows in cut.points.multipoles.values()] == [5, 3]
    assert cut.values[5] == pytest.approx(np.average(bins[2].values[4:6], weights=[1.1, 1.3]))


def test_even_steps_in_the_logarithm_have_such_edges():
    edges, z = np.geomspace(0.5, 5, 11), np.c_[Z, SHAPES["photometric"]]
    table = {"theta_deg": np.sqrt(edges[1:] * edges[:-1]), "w": 0.01 / edges[1:]}
    read = Measurement.read(table, 1e-8 * np.eye(10), n_z=z)
    assert read.edges[:, 0] == pytest.approx(edges[:-1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"theta_units": None}, "no unit"),
        ({"data": {"theta": Z + 1e-3, "w2": Z, "w1": Z}}, "count up"),
        ({"data": {"theta": Z + 1e-3, "w2": Z, "w3": Z}}, "count up"),
        ({"data": {"theta": Z + 1e-3, "w*theta": Z}}, "plain w"),
        (
            {"data": {"a": "w0.txt", "b": "w[12].txt"}, "n_z": {"a": "n[01].txt", "b": "n2.txt"}},
            "a have 1",
        ),
        ({"n_z": None}, "needs `n_z`"),
        ({"n_z": "n0.txt"}, "1 columns beside z, but the data have 3"),
        ({"n_z": np.c_[Z, Z, Z, Z]}, "no whole n"),
        ({"theta_units": "deg"}, "is empty"),
        ({"fiducial": None}, "a `fiducial` cosmology"),
        ({"z_eff": 0.5}, "lie at 0.70, 0.85, 1.00"),
        ({"covariance": np.eye(48) * 1e-8}, "wrong size"),
        ({"z_bins": [4]}, "`z_bins` asks for w4"),
        ({"ells": [0]}, "`ells` is not an option"),
        ({"model": "anisotropic"}, "goes with w"),
        ({"growth": True}, "a quadrupole"),
        ({"broadband": "spline"}, "has no spline"),
        ({"bin_amplitudes": [1, 2]}, "one value for each bin"),
        ({"bin_amplitudes": [1]}, "one value for each bin"),
    ],
)
def test_bad_input(files, changes, message):
    with pytest.raises(BisqError, match=message):
        fit(**files | MODEL | {"observables": ["w"], "theta_range": [0.6, 5]} | changes)


def test_from_cobaya_to_a_report_and_an_export(files, in_tmp):
    info = written(files)
    shell("cobaya-run fit.yaml", in_tmp)
    assert "DM_over_rlp" in bisq("report chain")
    found = Chain("chain").summaries[""].constraints["DM_over_rd"]
    (mean, _) = export([Chain("chain")], "out").paths
    _, value, name = mean.read_text().splitlines()[-1].split()
    assert (float(value), name) == (pytest.approx(found.median, rel=1e-3), "DM_over_rs")
    assert "theta_min + 0.4" in bisq("robustness fit.yaml")
    walked = moments(sample(info, max_samples=3000), "DM_over_rd")
    assert walked == pytest.approx((found.median, found.width), abs=0.3 * found.width)


def test_blinding_moves_its_distance(files):
    written(files)
    path = blind("fit.yaml", "some long words", "blinded")
    before, after = (
        fit(each).summaries[""].constraints["alpha_perp"] for each in ("fit.yaml", path)
    )
    shift, factors = unblind(path, "some long words")
    iso, ap = shift.dilations(0.85)
    assert factors[""] == pytest.approx((iso * ap ** (-1 / 3), 1), rel=1e-4)
    assert after.median == pytest.approx(before.median * factors[""][0], abs=0.2 * before.width)


def test_mocks_from_files_and_from_spectra(files, bins):
    written(files)
    plain = Measurement.read(**files)
    rows = np.random.default_rng(0).multivariate_normal(plain.values, plain.covariance, 30)
    for number, row in enumerate(rows):
        table = np.c_[bins[0].s, row.reshape(3, -1).T]
        np.savetxt(f"mock{number}.txt", table * [np.radians(1), 1, 1, 1], header="theta w1 w2 w3")
    table = fit_mocks("fit.yaml", mocks="mock*.txt").table
    assert fit_mocks("fit.yaml", mocks=rows).table["chi2"].values == pytest.approx(table["chi2"])
    assert np.std((table["alpha_perp"] - 1.03) / table["alpha_perp_error"]) == pytest.approx(
        1, abs=0.35
    )
    for number in range(2):
        np.savetxt(f"few{number}.txt", np.loadtxt(f"mock{number}.txt")[:, :3], header="theta w w")
    with pytest.raises(BisqError, match="lacks some of the data's bins"):
        fit_mocks("fit.yaml", mocks="few*.txt", z_bins=[1, 2])
    assert "r_d" in bisq("calibrate fit.yaml -n 6 -j 1")


def test_a_forecast_is_the_fit_of_a_mock(in_tmp):
    survey = {"observable": "w", "area": 20000, "angular_density": 1, "z_width": 0.04, "z": 0.85}
    options = " ".join(f"-o {name}={value}" for name, value in survey.items())
    bisq(f"mock m {options} -o noise=false -o reconstruction=none")
    bisq(
        "inspect m/w.txt -c m/covariance.txt -o n_z=m/n_z.txt --reconstruction none "
        "--fiducial desi --z-eff 0.85 --yaml m.yaml --plot m.png"
    )
    found, expected = (
        fit("m.yaml").summaries[""].constraints["DM_over_rd"],
        forecast(bias=2, **survey),
    )
    assert expected.errors["DM_over_rd"] == pytest.approx(found.width / found.median, rel=0.2)


def test_the_covariance_of_pure_shot_noise_counts_pairs():
    survey = Survey(observable="w", bias=1e-3, z=3, area=1000, angular_density=1e-3, noise=False)
    measured = make_mock(survey).measurement
    pairs = (1000 * 3.6) * (3.6 * np.pi * np.diff(measured.edges**2)[:, 0]) / 2
    assert measured.errors == pytest.approx(pairs**-0.5, rel=0.01)


def test_beside_multipoles_it_measures_a_cosmology(bins):
    survey = Survey(z=0.3, volume=20, reconstruction="recsym", s_range=(50, 150), noise=False)
    angles = Survey(observable="w", z=1.0, area=40000, z_width=0.03, reconstruction="none")
    samples = {
        "near": {"data": make_mock(survey).measurement, "reconstruction": "recsym", "z_eff": 0.3}
    }
    far = make_mock(angles.model_copy(update={"noise": False})).measurement
    samples["far"] = {"data": far, "theta_range": [0.6, 5], "reconstruction": "none"}
    result = fit(samples=samples, fiducial=FIDUCIAL, spectrum="emulator", n_effective=500)
    found = result.cosmology.constraints["Omega_m"]
    assert found.median == pytest.approx(0.3153, abs=0.3 * found.width)
    with pytest.raises(BisqError, match="shares none with other data"):
        fit(samples={n: s | {"z_eff": 1.0} for n, s in samples.items()}, shared_geometry=True)


def test_a_constant_changes_nothing(files):
    plain = Measurement.read(**files, theta_range=[0.6, 5])
    first, second = (
        fit(data=data, **MODEL, n_effective=200).summaries[""].constraints["alpha_perp"]
        for data in (plain, replace(plain, values=plain.values - 0.005))
    )
    assert second.quantiles == pytest.approx(first.quantiles, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "header", "message"),
    [("w0", "theta[deg] omega", "plain w"), ("n0", "z_low n", "errors or edges")],
)
def test_a_header_that_says_otherwise_stops_the_read(files, name, header, message):
    np.savetxt(f"{name}.txt", np.loadtxt(f"{name}.txt"), header=header)
    with pytest.raises(BisqError, match=message):
        Measurement.read(**files)


def test_common_cuts_serve_the_samples_that_they_can(files, bins):
    bisq("mock near -o reconstruction=none")
    near = {"data": "near/xi.txt", "covariance": "near/covariance.txt", "z_eff": 0.3}
    cuts = {"s_range": [50, 150], "ells": [0], "theta_range": [1, 3], "z_bins": [2, 3]}
    spec = resolve(None, {"samples": {"near": near, "far": files}} | cuts | MODEL)
    assert [len(source.measurement.values) for source in spec.sources.values()] == [20, 20]


def test_a_refit_finds_its_redshift_again(files):
    fit(**files, **MODEL, z_bins=[1], n_effective=100).save("chain")
    (tracer,) = resolve("chain.updated.yaml", {"z_bins": [3]}).tracers
    assert tracer.z == pytest.approx(1, abs=0.002)


def test_a_forecast_refuses_bins_that_overlap():
    survey = {"observable": "w", "area": 5000, "angular_density": 1, "z_width": 0.04, "bias": 2}
    with pytest.raises(BisqError, match="overlap"):
        forecast([{"z": 0.9}, {"z": 0.95}], **survey)
