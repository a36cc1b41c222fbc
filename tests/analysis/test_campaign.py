"""`fit_mocks`, against single fits and dense algebra; and what an export makes of its tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from runs import bisq
from scipy.linalg import block_diag

from cobaya_bisq import BisqError, Chain, fit, fit_mocks
from cobaya_bisq.analysis.campaign import correlation
from cobaya_bisq.analysis.export import export
from cobaya_bisq.inference.shared_draws import SharedDraws
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.spec import resolve
from cobaya_bisq.spec.mocks import mocks_of

USUAL = {"reconstruction": "recsym", "fiducial": "desi", "z_eff": 0.6}
QUICK = {"n_effective": 150}


def signal(**survey):
    usual = {"reconstruction": "recsym", "volume": 4, "s_range": (50, 150), "k_range": (0.02, 0.3)}
    return make_mock(Survey(**usual | survey, noise=False)).measurement


def noisy(measurement, count, normals=None, seed=0):
    if normals is None:
        normals = np.random.default_rng(seed).standard_normal((count, len(measurement.values)))
    return measurement.values + normals @ np.linalg.cholesky(measurement.covariance).T


def assert_row_is(row, result, prefix=""):
    summary = result.summaries[prefix]
    for base in {"r_lp", "r_dip", "r_d", "DH_over_rd", "f_sigma8"} & {*summary.constraints}:
        name, found = summary.tracer.name(base), summary.constraints[base]
        assert row[name] == pytest.approx(found.median, abs=0.17 * found.width), name
        assert row[f"{name}_error"] == pytest.approx(found.width, rel=0.14), name
    start = f"{prefix}_" * bool(prefix)
    assert row[f"{start}significance"] == pytest.approx(summary.detection.significance, abs=0.05)
    assert row[f"{start}problems"] == " ".join(problem.name for problem in summary.problems)


@pytest.mark.quick
def test_the_shared_weights_and_modes_are_those_of_each_mocks_own_likelihood():
    data = signal()
    posterior, mocks = resolve(None, {"data": data, **USUAL}).posterior, noisy(data, 3)
    (term,), ((name, white),) = posterior.terms, posterior.terms[0].data.items()
    offsets = white.of_others(mocks)[0] - white.values
    shared = SharedDraws(posterior, offsets, 10, np.random.default_rng(0))
    draws, params = shared._draws, shared._params
    for mock, offset, logarithms in zip(
        mocks, offsets, shared._log_weights(draws, offsets), strict=True
    ):
        (own,) = resolve(None, {"data": replace(data, values=mock), **USUAL}).posterior.terms
        is_near = logarithms > logarithms.max() - 20
        change = own(params).log_likelihoods[name] - term(params).log_likelihoods[name]
        expected = draws["log_density"] - draws["log_proposal"] + change
        assert np.ptp((logarithms - expected)[is_near]) < 0.01
        moved = own.best_state(params) - term.best_state(params)
        np.testing.assert_allclose(
            draws["gain"] @ (offset @ shared._span), moved[:, :-1], atol=0.02
        )


@pytest.mark.parametrize(
    ("survey", "options"),
    [
        ({}, {"n_mocks": 500}),
        ({"observable": "pk", "volume": 30}, {}),
        ({"reconstruction": "none", "volume": 8}, {"reconstruction": "none", "growth": True}),
        ({"ells": (0,)}, {"weight_prior": 0, "reduce": "auto"}),
        ({"ells": (0,), "volume": 30}, {"model": "paper"}),
    ],
    ids=["xi", "pk", "growth", "template", "flat"],
)
def test_rows_are_those_of_single_fits(survey, options):
    data = signal(**survey)
    campaign = fit_mocks(data=data, **USUAL | options, mocks=(mocks := noisy(data, 20)))
    assert campaign.table["mock"].tolist() == [*range(20)]
    assert campaign.table["n_effective"].min() >= 500
    assert int(campaign.method.split()[0]) >= 17
    for index in (0, 19):
        result = fit(data=replace(data, values=mocks[index]), **USUAL | options)
        assert_row_is(row := campaign.table.iloc[index], result)
        chi2, dof, *_ = result.summaries[""].goodness
        assert (row["chi2"], row["dof"]) == pytest.approx((chi2, dof), abs=0.3)


def test_odd_mocks_get_their_own_fits_and_problems():
    mocks = noisy(data := signal(volume=40), 16)
    mocks[3] = signal(volume=40, q=1.11).values  # far from all others
    mocks[5] = data.values + 2.2 * (mocks[5] - data.values)
    mocks[7] = signal(volume=40, wiggles=False).values
    mocks[9] = signal(volume=40, sigma_par=18).values
    table = fit_mocks(data=data, **USUAL, mocks=mocks).table
    assert table["n_effective"].min() >= 500
    assert table["r_d"][3] == pytest.approx(98.98 / 1.11, abs=0.3)
    assert table["problems"][[5, 7, 9]].tolist() == ["bad_fit", "no_detection", "tension"]
    assert not table["problems"].drop([5, 7, 9]).any()


def test_samples_with_one_shape_and_one_covariance():
    first, second = signal(), signal(z=1.0, ells=(0,))
    samples = {"a": {"data": first}, "b": {"data": second, "z_eff": 1.0}}
    mocks = {"a": noisy(first, 14), "b": noisy(second, 14, seed=1)}
    campaign = fit_mocks(samples=samples, **USUAL, features=False, mocks=mocks, n_effective=400)
    assert int(campaign.method.split()[0]) >= 9
    one = {n: s | {"data": replace(s["data"], values=mocks[n][2])} for n, s in samples.items()}
    result = fit(samples=one, **USUAL, features=False)
    for prefix in samples:
        assert_row_is(campaign.table.iloc[2], result, prefix)


def test_every_layout_gives_the_same_mocks(in_tmp):
    whole = signal(s_range=(30, 180))
    rows, kept = noisy(whole, 11), (whole.points.centre > 50) & (whole.points.centre < 150)
    (in_tmp / "mocks").mkdir()
    for index, row in enumerate(rows):
        np.savetxt(f"mocks/xi_{index}.txt", np.c_[whole.s, row.reshape(2, -1).T])
    np.savetxt("cov.txt", whole.covariance)
    np.savez("all.npz", s=whole.s, xi0=rows[:, :30], xi2=rows[:, 30:])
    files = {"data": "mocks/xi_0.txt", "covariance": "cov.txt", "s_range": [50, 150]}
    spec = resolve(None, files | USUAL)
    frames = [pd.DataFrame({"s": whole.s, "xi2": row[30:], "xi0": row[:30]}) for row in rows]
    objects = [replace(whole, values=row) for row in rows]
    layouts = ["mocks/xi_*.txt", "mocks", "all.npz", rows, rows[:, kept], {"xi": rows}]
    for given in [*layouts, frames, objects]:
        mocks = mocks_of(spec, given)
        np.testing.assert_allclose(np.vstack([[*m.values.values()] for m in mocks]), rows[:, kept])
        assert mocks[10].name == ("mocks/xi_10.txt" if str(given)[0] == "m" else 10)
    of_object = mocks_of(resolve(None, USUAL | {"data": whole, "s_range": [50, 150]}), rows)
    np.testing.assert_allclose(*of_object[3].values.values(), rows[3, kept])
    with pytest.raises(BisqError, match="`mocks` has the wrong size"):
        mocks_of(spec, rows[:, :33])
    with pytest.raises(BisqError, match="no bins"):
        fit_mocks(mocks=rows, covariance="cov.txt", **USUAL)

    del files["data"]
    campaign = fit_mocks(mocks="mocks/xi_[12].txt", **files, **USUAL, **QUICK)
    assert "they are few" in repr(campaign)
    campaign.save("table.csv")
    campaign.save("table.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv("table.csv", keep_default_na=False).drop(columns="written_by"), campaign.table
    )
    with pytest.raises(BisqError, match="--force"):
        campaign.save("cov.txt")


def test_mocks_of_two_samples_must_pair_up(in_tmp):
    data = signal(ells=(0,))
    for name, numbers in {"a": (1, 2, 3), "b": (1, 2, 4)}.items():
        for number, row in zip(numbers, noisy(data, 3), strict=True):
            np.savetxt(f"{name}{number}.txt", np.c_[data.s, row])
    samples = {"a": {"data": data}, "b": {"data": data}}
    for mocks, message in [
        ({"a": "a?.txt", "b": "b?.txt"}, "a3.txt and b4.txt would count as one"),
        ({"a": "a?.txt", "b": "b[12].txt"}, "sets of 3 and 2"),
        ({"a": "a?.txt"}, "b has no mocks"),
        ("a?.txt", "mocks of each sample"),
    ]:
        with pytest.raises(BisqError, match=message):
            fit_mocks(samples=samples, **USUAL, mocks=mocks)


def test_the_mean_and_one_that_is_too_precise(in_tmp):
    data = signal()
    campaign = fit_mocks(data=data, **USUAL, weight_prior=0, mocks=noisy(data, 100), **QUICK)
    of_mean, of_one = (
        result.summaries[""].constraints["r_d"]
        for result in (campaign.mean, campaign.fit_mean("mock"))
    )
    assert of_mean.width == pytest.approx(of_one.width / 10, rel=0.25)
    assert of_mean.median == pytest.approx(campaign.table["r_d"].mean(), abs=of_mean.width)

    # A ripple of a tenth of each error, which no single mock shows.
    mocks = noisy(data, 100) + 0.1 * data.errors * np.cos(np.pi * np.arange(40))
    mean = fit_mocks(data=data, **USUAL, weight_prior=0, mocks=mocks, **QUICK).mean
    mean.save("mean")
    for result in (mean, Chain("mean")):
        (problem,) = result.problems
        assert problem.startswith("TOO PRECISE FOR THE MODEL: the mean of 100 mocks")
        assert "scale" not in problem
    # Mocks that each fit badly do blame the covariance.
    wide = data.values + 2 * (noisy(data, 14) - data.values)
    assert "BAD FIT" in fit_mocks(data=data, **USUAL, mocks=wide, **QUICK).mean.problems[0]


@pytest.fixture(scope="module")
def correlated():
    """Two measurements whose noise has a correlation of 0.6 in every direction, and their fits."""
    options, rng = USUAL | {"weight_prior": 0}, np.random.default_rng(1)
    data = {"before": signal(volume=8), "after": signal(volume=16)}
    first, other = rng.standard_normal((2, 301, 40))
    normals = {"before": first, "after": 0.6 * first + 0.8 * other}
    mocks = {name: noisy(each, 0, normals[name]) for name, each in data.items()}
    data = {name: replace(each, values=mocks[name][0]) for name, each in data.items()}
    fits = [fit(data=data[name], **options, name=name, n_effective=10_000) for name in data]
    campaigns = [
        fit_mocks(data=data[n], **options, mocks=mocks[n][1:], name=n, **QUICK) for n in data
    ]
    return data, fits, campaigns


def test_the_correlations_of_fits_of_the_same_mocks(correlated, in_tmp):
    _, fits, campaigns = correlated
    found = correlation(campaigns)
    for name in ("r_d", "alpha_ap"):
        assert found.loc[f"before: {name}", f"after: {name}"] == pytest.approx(0.6, abs=0.1)
    for result, campaign in zip(fits, campaigns, strict=True):
        result.save(result.name)
        campaign.save(f"{result.name}.csv")
    assert "[overlap]" in bisq("export before after", succeeds=False)
    assert "by their mocks" in bisq("export before after --mocks before.csv after.csv --output o")
    covariance = np.loadtxt("o.cov.txt")
    exported = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    tables = [campaign.table[["DM_over_rd", "DH_over_rd"]] for campaign in campaigns]
    np.testing.assert_allclose(
        exported[:2, 2:], np.corrcoef(np.hstack(tables).T)[:2, 2:], atol=0.06
    )
    # As a spreadsheet saves it, after someone has sorted it.
    campaigns[0].table.sort_values("chi2").to_csv("sorted.csv", sep=";", decimal=",")
    bisq("export before after --mocks sorted.csv after.csv --output again")
    np.testing.assert_allclose(np.loadtxt("again.cov.txt"), covariance)
    campaigns[0].table.assign(z_eff=0.9).to_csv("far.csv")
    assert "order of the chains" in bisq("export before after --mocks far.csv after.csv", False)
    campaigns[0].table.assign(r_d_truth=range(300)).to_csv("drawn.csv")
    assert "drawn mocks" in bisq("export before after --mocks drawn.csv after.csv", False)
    campaigns[0].table[:50].to_csv("short.csv")
    assert "sets of 50 and 300" in bisq("export before after --mocks short.csv after.csv", False)


def test_a_consensus_is_the_joint_fit_under_the_joint_covariance(correlated, tmp_path):
    data, fits, campaigns = correlated
    roots = [np.linalg.cholesky(each.covariance) for each in data.values()]
    covariance = (
        block_diag(*roots) @ np.kron([[1, 0.6], [0.6, 1]], np.eye(40)) @ block_diag(*roots).T
    )
    tables = {n: np.c_[each.s, each.values.reshape(2, -1).T] for n, each in data.items()}
    joint = fit(
        data=tables,
        covariance=covariance,
        shared_geometry=True,
        samples=dict.fromkeys(data),
        **USUAL,
        weight_prior=0,
    )
    paths, block = export(fits, tmp_path / "one", mocks=campaigns, consensus=True)
    means, errors = np.loadtxt(paths[0], usecols=1), np.loadtxt(paths[1]).diagonal() ** 0.5
    for name, mean, error in zip(("DM_over_rd", "DH_over_rd"), means, errors, strict=True):
        expected = joint.summaries["before"].constraints[name]
        assert mean == pytest.approx(expected.mean, abs=0.35 * expected.std)
        assert error == pytest.approx(expected.std, rel=0.08)
    assert "overlap" not in " ".join(fit({"likelihood": block}, **QUICK).problems)
    with pytest.raises(BisqError, match="A consensus needs"):
        export(fits, tmp_path / "one", consensus=True, independent=True)


def test_samples_that_share_galaxies_are_compared_and_a_monopole_joins_their_consensus(tmp_path):
    both, alone = signal(volume=10), signal(volume=10, ells=(0,))
    rows, samples = noisy(both, 60), {"both": {"data": both}, "alone": {"data": alone}}
    options = USUAL | QUICK | {"features": False}
    campaign = fit_mocks(samples=samples, **options, mocks={"both": rows, "alone": rows[:, :20]})
    assert "each has its own shape" in campaign.method
    assert campaign.correlation.loc["both_r_d", "alone_r_d"] > 0.85
    fits = [
        fit(
            data=replace(s["data"], values=s["data"].values * (1 + n / 1e4)),
            **options | {"n_effective": 3000},
            name=name,
        )
        for n, (name, s) in enumerate(samples.items())
    ]
    paths, _ = export(fits, tmp_path / "one", mocks=campaign, consensus=True)
    expected = [fits[0].summaries[""].constraints[name] for name in ("DM_over_rd", "DH_over_rd")]
    for mean, found in zip(np.loadtxt(paths[0], usecols=1), expected, strict=True):
        assert mean == pytest.approx(found.mean, abs=0.3 * found.std)
