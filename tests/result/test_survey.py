"""A survey in one call or one likelihood block, against the same fit written the long way."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from cobaya import get_model, run
from cobaya.log import LoggedError
from runs import LIKELIHOOD, SAMPLER, THEORY
from scipy.linalg import block_diag

from cobaya_bisq import BisqError, Chain, Measurement, fit, robustness
from cobaya_bisq.cli import main
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.spec import resolve

pytestmark = pytest.mark.quick
COMMON = {"reconstruction": "recsym", "fiducial": "desi", "s_range": [50, 150]}
QUICKLY = {"n_effective": 300}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("survey"), {}
    for seed, (name, observable) in enumerate({"lrg": "xi", "qso": "xi", "elg": "pk"}.items()):
        survey = Survey(reconstruction="recsym", volume=6, seed=seed, observable=observable)
        paths = map(str, make_mock(survey).save(folder / name))
        files[name] = dict(zip(("data", "covariance"), paths, strict=True))
    return files


@pytest.fixture
def samples(files):
    return {"lrg": files["lrg"] | {"z_eff": 0.7}, "qso": files["qso"] | {"z_eff": 1.5, "ells": [0]}}


def by_hand(files):
    theory = {"weights": "marginalised", "reconstruction": "recsym", "fiducial": "desi"}
    theory["samples"] = {"lrg": {"z_eff": 0.7}, "qso": {"z_eff": 1.5, "model": "isotropic"}}
    likelihoods = {
        name: files[name]
        | {"class": LIKELIHOOD, "prefix": name, "s_range": [50, 150], "ells": ells}
        for name, ells in {"lrg": [0, 2], "qso": [0]}.items()
    }
    return {"theory": {THEORY: theory}, "likelihood": likelihoods}


def test_samples_give_the_fit_of_one_likelihood_for_each(files, samples):
    typed = repr(samples)
    short, long = fit(samples=samples, **COMMON, **QUICKLY), fit(by_hand(files), **QUICKLY)
    assert repr(samples) == typed
    for name in ("lrg_r_d", "lrg_DM_over_rd", "qso_r_lp", "qso_DV_over_rd", "chi2"):
        np.testing.assert_allclose(short.samples[name], long.samples[name])
    assert "qso_alpha_ap" not in short.rows


@pytest.mark.parametrize("section", ["theory", "likelihood"])
def test_a_yaml_holds_them_in_either_block(files, samples, section, in_tmp):
    info = {
        "theory": {
            THEORY: {"weights": "marginalised", "reconstruction": "recsym", "fiducial": "desi"}
        },
        "likelihood": {LIKELIHOOD: {"s_range": [50, 150]}},
        "sampler": {SAMPLER: QUICKLY},
        "output": "survey",
    }
    next(iter(info[section].values()))["samples"] = samples
    run(info)
    before = Chain("survey")
    assert before.problems == []
    np.testing.assert_allclose(
        before.rows["chi2"], fit(by_hand(files), **QUICKLY).rows["chi2"], 1e-6
    )
    run(info, resume=True)
    run("survey.updated.yaml", resume=True)
    assert Chain("survey").rows.equals(before.rows)
    model, row = get_model(info), before.rows.iloc[0]
    assert model.logpost(row[model.prior.params].to_numpy()) == pytest.approx(-row["minuslogpost"])


def test_each_sample_has_its_own_observable_and_may_come_from_python(files, in_tmp):
    arrays = {name: np.loadtxt(path) for name, path in files["lrg"].items()}
    power = Measurement.read(**files["elg"], observables="pk")
    for elg in (files["elg"], {"data": power}):
        samples = {"lrg": arrays | {"z_eff": 0.7}, "elg": elg | {"z_eff": 1.1}}
        both = fit(samples=samples, k_range=[0.02, 0.3], **COMMON, **QUICKLY)
        assert [s.goodness.n_data for s in both.summaries.values()] == [40, 56]
    both.save("both")
    assert Chain("both").table().equals(both.table().set_axis(["both (lrg)", "both (elg)"], axis=1))


def test_a_common_shot_noise_is_taken_from_power_spectra_alone(files):
    options = {"samples": {n: files[n] for n in ("lrg", "elg")}, "k_range": [0.02, 0.3], "z_eff": 1}
    plain, less = (
        [
            source.measurement.values
            for source in resolve(None, options | COMMON | o).sources.values()
        ]
        for o in ({}, {"shot_noise": 100})
    )
    np.testing.assert_array_equal(plain[0], less[0])
    np.testing.assert_allclose(plain[1] - less[1], [100] * 28 + [0] * 28)


def test_one_covariance_is_that_of_each_sample_or_of_all_by_its_size(files):
    samples = {name: {"data": files[name]["data"], "z_eff": 1.0} for name in ("lrg", "qso")}
    samples["qso"]["s_range"] = [60, 140]
    single = np.loadtxt(files["lrg"]["covariance"])
    point = {"r_d": 99, "alpha_ap": 1, "amplitude": 2, "beta": 0.4, "sigma_perp": 3, "sigma_par": 5}
    point = {f"{p}_{name}": v for p in samples for name, v in point.items()}
    point["feature_amplitude"] = 0.1
    each, joint = (
        fit(samples=samples, covariance=covariance, **COMMON, n_effective=100).configuration
        for covariance in (single, block_diag(single, single))
    )
    assert (len(each.sources), len(joint.sources)) == (2, 1)
    assert each.posterior.log_likelihood(**point) == pytest.approx(
        joint.posterior.log_likelihood(**point)
    )


def test_a_joint_covariance_is_never_taken_for_each_samples_own(files):
    samples = {n: {"data": files[n]["data"], "z_eff": 1.0, "n_mocks": 500} for n in ("lrg", "qso")}
    single = np.loadtxt(files["lrg"]["covariance"])
    joint = block_diag(single, single)
    spec = fit(samples=samples, covariance=joint, **COMMON, n_effective=100).configuration
    assert [source.observation.n_mocks for source in spec.sources.values()] == [500]
    samples["qso"]["n_mocks"] = 900
    with pytest.raises(BisqError, match="could be that of each sample or that of them all"):
        fit(samples=samples, covariance=single, **COMMON)
    with pytest.raises(BisqError, match="lrg and qso have the same `dataset`"):
        fit(samples={"lrg": None, "qso": {"ells": [0]}}, dataset="demo", z_eff=1, **COMMON)


def test_it_resumes_after_its_files_have_moved_but_not_with_other_cuts(samples, in_tmp):
    info = {
        "theory": {THEORY: {"weights": "marginalised", "reconstruction": "recsym"}},
        "likelihood": {LIKELIHOOD: {"s_range": [50, 150], "samples": samples}},
        "sampler": {SAMPLER: QUICKLY},
        "output": "survey",
    }
    run(info)
    samples["lrg"]["data"] = shutil.copy(samples["lrg"]["data"], in_tmp / "moved.txt").name
    run(info, resume=True)
    assert in_tmp / "moved.txt" in Chain("survey").configuration.files
    samples["lrg"]["s_range"] = [60, 150]
    with pytest.raises(LoggedError, match="not compatible"):
        run(info, resume=True)


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"spectrum": "emulator"}, {"spectrum": "free"}),
        ({"spectrum": "emulator", "broadband": [0, -1, -2]}, {"ells": [0, 2]}),
        ({"broadband": "desi"}, {"broadband": [0]}),
    ],
)
def test_a_stored_chain_is_varied_like_the_fit_that_made_it(samples, options, changes, in_tmp):
    options = samples["lrg"] | COMMON | {"reconstruction": "none"} | options
    (result := fit(**options, n_effective=100)).save("stored")
    fresh, stored = (r.configuration.replace(**changes) for r in (result, Chain("stored")))
    assert stored.priors.centre == fresh.priors.centre
    point = {name: fresh.priors.centre[name] for name in fresh.priors.sampled}
    assert stored.posterior.log_likelihood(**point) == fresh.posterior.log_likelihood(**point)


def test_a_saved_copy_outlives_the_chain_that_it_came_from(files, in_tmp):
    options = {"data": Measurement.read(**files["lrg"]), "z_eff": 0.7, **COMMON, **QUICKLY}
    fit(**options).save("first")
    Chain("first").save("copy")
    fit(**options | {"s_range": [60, 140]}).save("first", force=True)
    assert Chain("copy").summaries[""].goodness.n_data == 40


def test_options_beside_an_input_replace_those_of_its_samples(samples):
    spec = fit(samples=samples, **COMMON, **QUICKLY).configuration
    changed = spec.replace(ells=[0, 2], samples={"lrg": {"s_range": [60, 140]}})
    assert [len(source.measurement.values) for source in changed.sources.values()] == [32, 40]
    assert [len(source.measurement.values) for source in spec.sources.values()] == [40, 20]
    assert "qso_alpha_ap" in changed.priors.sampled


def test_robustness_varies_each_samples_own_cuts(samples):
    samples["qso"]["s_range"] = [60, 140]
    variations = {"later": {"samples": {"qso": {"s_range": [70, 140]}}}}
    study = robustness(samples=samples, variations=variations, usual=False, **COMMON, **QUICKLY)
    assert [part.n_data for part in study.refits["later"].goodness] == [40, 14]


def test_inspect_writes_it(files, in_tmp):
    data, covariances = ([f"{n}={files[n][key]}" for n in ("lrg", "elg")] for key in files["lrg"])
    facts = ["--reconstruction", "recsym", "--fiducial", "desi", "--z-eff", "0.7", "--z-eff", "1.1"]
    facts += ["--s-range", "50", "150", "--k-range", "0.02", "0.3"]
    assert (
        main(["inspect", *data, "-c", *covariances, "--yaml", "s.yaml", "--plot", "s.png", *facts])
        == 0
    )
    info = yaml.safe_load((in_tmp / "s.yaml").read_text())
    (likelihood,) = info["likelihood"].values()
    assert {name: sample["z_eff"] for name, sample in likelihood["samples"].items()} == {
        "lrg": 0.7,
        "elg": 1.1,
    }
    summaries = fit("s.yaml", **QUICKLY).summaries.values()
    assert [(s.tracer.z, s.goodness.n_data) for s in summaries] == [(0.7, 40), (1.1, 56)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"s_rang": [50, 150]}, "Did you mean `s_range`"),
        ({"z_ef": 1}, "Did you mean `z_eff`"),
        ({"basis": "lcdm"}, "`basis` is not an option"),
        ({"data": "missing.txt"}, "The sample qso: .*no such file"),
        ({"data": None}, "The sample qso: Give either `data`"),
        ({"s_range": [300, 400]}, "The sample qso: .*is empty"),
    ],
)
def test_a_mistake_in_a_sample_is_named(samples, change, cause):
    samples["qso"] |= change
    with pytest.raises(BisqError, match=cause):
        fit(samples=samples, **COMMON)


def test_getdist_is_told_where_rows_repeat_a_draw(samples, in_tmp):
    from getdist import loadMCSamples

    weak = make_mock(Survey(reconstruction="recsym", volume=0.5, seed=5)).measurement
    samples["qso"] = {"data": replace(weak), "z_eff": 1.5}
    result = fit(samples=samples, shared_shape=False, **COMMON, **QUICKLY)
    result.save("both")
    for cloud in (result.samples, loadMCSamples(str(in_tmp / "both"))):
        for name in ("lrg_r_d", "qso_r_d"):
            counts = np.unique(cloud[name], return_counts=True)[1]
            independent = counts.sum() ** 2 / (counts @ counts)
            assert independent < 0.9 * cloud.numrows
            claimed = cloud.getEffectiveSamplesGaussianKDE(cloud.index[name])
            assert claimed == pytest.approx(independent, rel=0.25)
