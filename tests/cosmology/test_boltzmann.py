"""`spectrum: boltzmann`, with Cobaya's own CAMB and CLASS."""

import numpy as np
import pandas as pd
import pytest
from cobaya import Theory, get_model, run
from cobaya.log import LoggedError
from runs import THEORY
from universes import DISTANCES, KNOWN, TRUTH, distances, info, mock, r_drag, with_code

from cobaya_bisq import Chain, fit
from cobaya_bisq.checks.tension import in_chain
from cobaya_bisq.report import write_report


@pytest.mark.parametrize("code", ["camb", "classy"])
@pytest.mark.parametrize("reconstruction", ["none", "recsym"])
def test_it_agrees_with_the_emulator(code, reconstruction):
    """At BOSS's volume, where a slope of 0.1 in ln L over 1σ would move a parameter by 0.1σ."""
    boss = {"covariance_scale": 10}
    emulated = fit(info(reconstruction, likelihood=boss), params=KNOWN, n_effective=500)
    model = get_model(with_code(code, info(reconstruction, "boltzmann", boss)))
    differences = []
    for _, row in pd.DataFrame(emulated.draws(5)).iterrows():
        found = model.logposterior({name: row[name] for name in model.prior.params}, as_dict=True)
        differences.append(sum(found["loglikes"].values()) + row["chi2"] / 2)
        assert found["derived"]["r_d"] == pytest.approx(row["r_d"], rel=3e-4)
        assert found["derived"]["alpha_ap"] == pytest.approx(row["alpha_ap"], rel=1e-4)
    assert np.std(differences) < 0.1


def test_our_parameters_are_fast():
    model = get_model(with_code("camb", info("none", "boltzmann")) | {"timing": True})
    point = dict(zip(model.prior.params, model.prior.reference(), strict=True))
    point |= {name: TRUTH[name] for name in ("Omega_m", "h")}
    found = [
        model.loglike(point | {"beta": beta}, return_derived=False) for beta in (0.3, 0.4, 0.5)
    ]
    assert len(set(found)) == 3
    assert model.theory["camb.transfers"].timer.n == 1


def test_a_spectrum_outside_the_basis_stops_the_run():
    class Ringing(Theory):
        """Its primordial spectrum oscillates too fast for the basis."""

        params = {"ringing": None}  # noqa: RUF012

        def calculate(self, state, want_derived=True, ringing=0.0):
            k = np.geomspace(1e-6, 20, 20_000)
            packet = np.sin(205 * k) * np.exp(-((k / 0.3) ** 2))
            power = 2.1e-9 * (k / 0.05) ** (KNOWN["n_s"] - 1) * (1 + ringing * packet)
            state["primordial_scalar_pk"] = {
                "kmin": k[0],
                "kmax": k[-1],
                "Pk": power,
                "log_regular": True,
            }

        def get_primordial_scalar_pk(self):
            return self.current_state["primordial_scalar_pk"]

    whole = with_code("camb", info("none", "boltzmann", {"covariance_scale": 10}, basis="lcdm"))
    whole["theory"]["camb"]["external_primordial_pk"] = True
    whole["theory"]["camb"]["extra_args"] = {"ombh2": KNOWN["omega_b"], "mnu": 0}
    whole["theory"]["primordial"] = Ringing
    whole["params"]["ringing"] = {"prior": [0, 1]}
    model = get_model(whole)
    point = dict(zip(model.prior.params, model.prior.reference(), strict=True))
    point |= {"Omega_m": TRUTH["Omega_m"], "h": TRUTH["h"], "amplitude": 2.0}
    assert np.isfinite(model.logpost(point | {"ringing": 0}))
    with pytest.raises(LoggedError, match="The basis misses"):
        model.logpost(point | {"ringing": 0.05})


@pytest.mark.usefixtures("unrendered")
def test_a_chain_opens_and_reports(in_tmp):
    data, covariance = mock("none").save(in_tmp)
    files = {"data": str(data), "covariance": str(covariance)}
    whole = with_code("camb", info("none", "boltzmann", files, growth=True))
    for name in ("Omega_m", "h"):
        whole["params"][name] |= {"ref": TRUTH[name], "proposal": 0.001}
    ours = [name for name in get_model(whole).prior.params if name not in TRUTH]
    mcmc = {"blocking": [[1, ["Omega_m", "h"]], [30, ours]], "oversample_thin": False}
    mcmc |= {"max_samples": 600, "seed": 1, "measure_speeds": False}
    run(whole | {"sampler": {"mcmc": mcmc}, "output": "chain"}, no_mpi=True)
    chain = Chain("chain", allow=["unconverged"])
    assert chain.configuration.info["theory"][THEORY]["full_shape"]
    assert [*chain.cosmology.constraints][:2] == ["Omega_m", "h"]
    assert chain.cosmology.constraints["h"].mean == pytest.approx(TRUTH["h"], abs=0.02)
    assert chain.summaries[""].goodness.chi2 < 3
    assert "f_sigma8" in write_report(chain)
    assert (in_tmp / "chain.report.distances.pdf").is_file()


@pytest.mark.parametrize("sigma", [2, 6])
def test_tensions_from_the_draws_of_a_chain(sigma):
    """Two Gaussians in three dimensions, of which the second knows only two."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(3, 3)) + 3 * np.eye(3), 2 * rng.normal(size=(2, 3))
    spread = np.eye(2) + second @ np.linalg.inv(first.T @ first) @ second.T
    offset = sigma * np.linalg.cholesky(spread)[:, 0]
    covariance = np.linalg.inv(first.T @ first + second.T @ second)
    draws = rng.multivariate_normal(covariance @ second.T @ offset, covariance, 20_000)
    chi2s = {
        "a": np.sum((draws @ first.T) ** 2, 1),
        "b": np.sum((draws @ second.T - offset) ** 2, 1),
    }
    found = in_chain(draws, chi2s, 1e6)
    assert found["b"][:2] == pytest.approx((sigma**2, 2), rel=0.05)
    assert found["a"].chi2 == pytest.approx(sigma**2, rel=0.08)


def test_a_prior_block_is_tested_beside_a_boltzmann_code(tmp_path):
    rows = [
        [z, distance, 0.004 * distance, f"{name}_over_rs"]
        for z in (0.5, 1.0, 2.0)
        for name, distance in zip(
            ("DM", "DH"), (distances(z, **TRUTH) / r_drag(**TRUTH)).tolist(), strict=False
        )
    ]
    whole = with_code("camb", {"likelihood": {DISTANCES: {"data": rows}}, "debug": 40})
    whole["params"]["Omega_m"] = {"value": TRUTH["Omega_m"], "drop": True}
    whole["params"]["h"] |= {"ref": 0.725, "proposal": 0.002}
    whole["prior"] = {"local": "lambda h: -0.5 * ((h - 0.75) / 0.004) ** 2"}
    sampler = {"mcmc": {"max_samples": 150, "seed": 1, "learn_proposal": False}}
    run(whole | {"sampler": sampler, "output": str(tmp_path / "fit")}, no_mpi=True)
    chain = Chain(tmp_path / "fit", burn_in=0.1, allow=["unconverged"])
    assert chain.tensions["`prior: local`"] > 5
    assert not chain.cosmology.constraints


@pytest.mark.parametrize("source", ["emulator", "boltzmann"])
def test_a_cosmology_may_set_the_wiggles_after_reconstruction(source):
    whole = info("recsym", source, full_shape=True)
    result = fit(info("recsym", full_shape=True), params=KNOWN, n_effective=500)
    for name in ("Omega_m", "h"):
        found = result.cosmology.constraints[name]
        assert found.median == pytest.approx(TRUTH[name], abs=0.2 * found.width)
    model = get_model(
        with_code("camb", whole) if source == "boltzmann" else whole | {"params": KNOWN}
    )
    assert "feature_amplitude" not in model.prior.params
    best = {name: result.best.params[name] for name in model.prior.params}
    assert model.loglike(best, return_derived=False) > -0.1
