"""Several redshift bins in one run."""

import numpy as np
import pytest
from cobaya import get_model
from cobaya.log import LoggedError
from runs import LIKELIHOOD, POINT, RECISO, THEORY, log_like, make_model
from scipy.linalg import block_diag

from cobaya_bisq.mocks.survey import Survey, make_mock

pytestmark = pytest.mark.quick

POINTS = {"a": POINT, "b": POINT | {"r_d": 101.0, "amplitude": 1.5}}
BOTH = {f"{p}_{name}": value for p, point in POINTS.items() for name, value in point.items()}
SMOOTH = {name: value for name, value in BOTH.items() if "feature" not in name}
SHARING = SMOOTH | {"feature_amplitude": POINT["feature_amplitude"]}
COUPLED = RECISO | {"samples": {"a": None, "b": None}}


@pytest.fixture(scope="module")
def mocks():
    surveys = {"a": {"q": 1.02}, "b": {"q": 0.98, "seed": 1}}
    return {p: make_mock(Survey(s_range=(50, 150), **own)) for p, own in surveys.items()}


def likelihoods(mocks):
    return {
        f"{prefix}_xi": {"class": LIKELIHOOD, "prefix": prefix, "data": mock.measurement}
        for prefix, mock in mocks.items()
    }


def build(theory, likelihood):
    return get_model({"theory": theory, "likelihood": likelihood, "debug": 40})


def separately(mocks):
    return [
        log_like(make_model(likelihood={"data": mocks[p].measurement}), POINTS[p]) for p in mocks
    ]


def test_independent_bins_share_nothing_and_do_not_recompute_each_other(mocks, monkeypatch):
    theories = {p: RECISO | {"class": THEORY, "prefix": p} for p in mocks}
    model = build(theories, likelihoods(mocks))
    assert set(model.prior.params) == set(BOTH)
    np.testing.assert_allclose(model.loglikes(BOTH)[0], separately(mocks))
    monkeypatch.setattr(model.theory["a"], "calculate", None)
    assert np.isfinite(model.loglike(BOTH | {"b_r_d": 100.0})[0])
    assert len(model.get_param_blocking_for_sampler()[0]) == 2


def test_one_theory_with_separate_shapes_is_the_same(mocks):
    model = build({THEORY: COUPLED | {"shared_shape": False}}, likelihoods(mocks))
    assert log_like(model, BOTH) == pytest.approx(sum(separately(mocks)))


@pytest.mark.parametrize("shared_shape", [False, True])
def test_a_joint_covariance_against_dense_algebra(mocks, tmp_path, shared_shape):
    first, second = (np.linalg.cholesky(mock.measurement.covariance) for mock in mocks.values())
    covariance = block_diag(first @ first.T, second @ second.T)
    covariance[:40, 40:] = 0.4 * first @ second.T
    covariance[40:, :40] = covariance[:40, 40:].T
    np.savetxt(tmp_path / "joint.txt", covariance)
    data = {prefix: str(mock.save(tmp_path / prefix)[0]) for prefix, mock in mocks.items()}
    options = {"data": data, "covariance": str(tmp_path / "joint.txt"), "broadband": []}
    model = build({THEORY: COUPLED | {"shared_shape": shared_shape}}, {LIKELIHOOD: options})

    (joint,) = model.theory[THEORY].posterior.terms
    columns = [joint.multipoles[p, "xi"](joint.tracers[p].distortion(BOTH)).T for p in mocks]
    widths = np.where(joint.tracers["a"].shape.prior.is_feature, POINT["feature_amplitude"], 1)
    responses = [(each * widths)[:, :-1] for each in columns]
    response = np.vstack(responses) if shared_shape else block_diag(*responses)
    total = covariance + response @ response.T
    residual = np.concatenate(
        [
            m.measurement.values - each[:, -1]
            for m, each in zip(mocks.values(), columns, strict=True)
        ]
    )
    volume = np.linalg.slogdet(total)[1] - np.linalg.slogdet(covariance)[1]
    exact = -0.5 * (residual @ np.linalg.solve(total, residual) + volume)
    assert log_like(model, SHARING if shared_shape else BOTH) == pytest.approx(exact, abs=1e-5)


def test_a_shared_shape_is_one_set_of_weights_and_better_known(mocks):
    def scatter(shared_shape):
        theory = COUPLED | {"shared_shape": shared_shape, "basis": "lcdm"}
        model = build({THEORY: theory}, likelihoods(mocks))
        points = [SMOOTH | {"a_beta": 0.4 + 1e-9 * n} for n in range(600)]
        rows = [model.logposterior(point, as_dict=True)["derived"] for point in points]
        return rows[0], np.std([row["a_r_peak"] - row["a_r_dip"] for row in rows])

    (row, shared), (_, alone) = scatter(True), scatter(False)
    assert "w_0" in row
    assert row["a_r_lp"] / BOTH["a_r_d"] == pytest.approx(row["b_r_lp"] / BOTH["b_r_d"])
    assert shared < 0.9 * alone


def test_nothing_is_shared_by_accident(mocks):
    unnamed = {name: block | {"prefix": None} for name, block in likelihoods(mocks).items()}
    with pytest.raises(LoggedError, match="Give each likelihood, and its own theory, a `prefix`"):
        build({THEORY: RECISO}, unnamed)
    with pytest.raises(LoggedError, match="Give each likelihood, and its own theory, a `prefix`"):
        build({p: RECISO | {"class": THEORY} for p in mocks}, unnamed)
    with pytest.raises(LoggedError, match="No likelihood has data for the samples b"):
        build({THEORY: COUPLED}, {"a_xi": likelihoods(mocks)["a_xi"]})
