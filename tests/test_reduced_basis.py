import numpy as np
import pytest

from cobaya_bisq import BisqError
from cobaya_bisq.reduced_basis import (
    ReducedBasis,
    ReducedLikelihood,
    numerical_rank,
    orthonormal_transform,
    orthonormalise,
    select_greedy,
    select_svd,
)

pytestmark = pytest.mark.quick

SEEDS = pytest.mark.parametrize("seed", range(8))


def with_singular_values(values, length, rng):
    left = np.linalg.qr(rng.standard_normal((len(values), len(values))))[0]
    right = np.linalg.qr(rng.standard_normal((length, len(values))))[0]
    return left * values @ right.T


def random_covariance(size, rng):
    root = rng.standard_normal((size, 2 * size)) * rng.uniform(0.1, 10, (size, 1))
    return root @ root.T / size


def departure(rows):
    return np.abs(rows @ rows.T - np.eye(len(rows))).max()


@SEEDS
def test_rows_are_orthonormal_and_nested(seed):
    rng = np.random.default_rng(seed)
    candidates = rng.standard_normal((rng.integers(1, 12), 30)) * 10.0 ** rng.integers(-200, 200)
    transform, kept = orthonormal_transform(candidates)
    assert kept == tuple(range(len(candidates)))
    assert departure(transform @ candidates) < 1e-13
    assert not np.triu(transform, 1).any()
    half = len(candidates) // 2
    np.testing.assert_allclose(
        orthonormalise(candidates[:half]), orthonormalise(candidates)[:half], atol=1e-13
    )


@SEEDS
def test_the_second_pass_keeps_nearly_dependent_rows_orthogonal(seed):
    candidates = with_singular_values(np.geomspace(1, 1e-6, 8), 40, np.random.default_rng(seed))
    one_pass = []
    for row in candidates:
        for earlier in one_pass:
            row = row - (earlier @ row) * earlier
        one_pass.append(row / np.linalg.norm(row))
    assert departure(np.array(one_pass)) > 1e-13
    rows = orthonormalise(candidates)
    assert len(rows) == 8
    assert departure(rows) < 1e-14
    np.testing.assert_allclose(orthonormal_transform(candidates)[0] @ candidates, rows, atol=1e-9)


def test_the_cut_is_sqrt_eps_and_not_eps():
    bank = with_singular_values([1, 1e-3, 1e-7, 1e-10], 20, np.random.default_rng(0))
    assert numerical_rank(bank) == 3
    assert len(select_greedy(bank, 10)) == 3
    assert orthonormal_transform(np.diag([1, 1e-7, 1e-10]))[1] == (0, 1)
    assert orthonormal_transform(np.diag([1, 1e-7, 1e-10]), rtol=1e-12)[1] == (0, 1, 2)


@pytest.mark.parametrize("bank", [np.zeros((0, 5)), np.zeros((3, 5)), np.zeros((3, 0))])
def test_nothing_has_rank_zero(bank):
    assert numerical_rank(bank) == 0
    assert orthonormal_transform(bank)[0].shape == (0, len(bank))
    assert orthonormalise(bank).shape == select_greedy(bank, 2).shape == (0, bank.shape[1])


def test_dependent_candidates_are_reported_and_not_raised():
    transform, kept = orthonormal_transform([[1, 0, 0], [2, 0, 0], [1, 1, 0]])
    assert kept == (0, 2)
    np.testing.assert_allclose(transform, [[1, 0, 0], [-1, 0, 1]])


def test_greedy_picks_a_spanning_set_of_the_banks_own_rows():
    bank = np.array([[0, 1.0, 0], [10, 0, 0], [9.9, 0.01, 0], [5, 0, 0]])
    np.testing.assert_array_equal(select_greedy(bank, 4), bank[[1, 0]])


def test_svd_gives_the_leading_directions():
    rows = select_svd(np.diag([1, 5, 3]).astype(np.float32), 2)
    assert rows.dtype == np.float64
    np.testing.assert_allclose(np.abs(rows), [[0, 1, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    "function",
    [
        numerical_rank,
        orthonormal_transform,
        orthonormalise,
        lambda bank: select_svd(bank, 1),
        lambda bank: select_greedy(bank, 1),
    ],
)
@pytest.mark.parametrize(
    ("bank", "cause"), [([1.0, 2], "2-D"), ([[[1.0]]], "2-D"), ([[1, 0], [np.nan, 1]], "row 1")]
)
def test_bad_rows_are_refused(function, bank, cause):
    with pytest.raises(BisqError, match=cause):
        function(bank)


@SEEDS
@pytest.mark.parametrize("select", ["svd", "greedy"])
def test_one_transform_serves_raw_and_whitened_rows(seed, select):
    rng = np.random.default_rng(seed)
    covariance, mask = random_covariance(25, rng), rng.random(25) < 0.2
    generators = rng.standard_normal((7, 25))
    bank = rng.standard_normal((30, 5)) * np.geomspace(1, 1e-4, 5) @ generators[2:]
    scores = {"a": generators[0], "b": 1e-12 * generators[1]}
    basis = ReducedBasis(covariance, scores, bank, select=select, mask=mask)
    assert len(basis) == 7
    assert departure(basis.whitened) < 1e-13
    assert not basis.whitened[:, mask].any()
    seen = basis.raw[:, ~mask]
    gram = seen @ np.linalg.solve(covariance[np.ix_(~mask, ~mask)], seen.T)
    np.testing.assert_allclose(gram, np.eye(7), atol=1e-9)
    # A vector of the span comes back whole, at the samples that the projection never saw too.
    vector = rng.standard_normal(7) @ generators
    damaged = np.where(mask, np.nan, vector)
    np.testing.assert_allclose(basis.expand(basis.project(damaged)), vector, atol=1e-7)
    smaller = ReducedBasis(covariance, scores, bank, select=select, mask=mask, size=4)
    np.testing.assert_allclose(basis.truncated(4).raw, smaller.raw, atol=1e-9)


def test_a_weak_signal_survives_only_where_it_is_seeded():
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.standard_normal((60, 9)))[0].T
    signal = 1e-4 * directions[8]
    strengths = np.geomspace(1, 1e-2, 8)
    bank = rng.standard_normal((200, 9)) @ np.vstack([strengths[:, None] * directions[:8], signal])

    def share(scores):
        basis = ReducedBasis(np.ones(60), scores, bank, size=6)
        return basis.fidelity(bank[:5], scores={"signal": signal}).fisher_share["signal"][-1]

    assert share({"signal": signal}) == pytest.approx(1, abs=1e-12)
    assert share(None) < 1e-5


@SEEDS
def test_seeds_keep_their_fisher_matrix(seed):
    rng = np.random.default_rng(seed)
    covariance = random_covariance(40, rng)
    scores = with_singular_values([1, 1e-1, 1e-3, 1e-5], 40, rng) * [[1], [1e-9], [1e6], [1]]
    basis = ReducedBasis(covariance, dict(zip("abcd", scores, strict=True)))
    fisher, compressed = scores @ np.linalg.solve(covariance, scores.T), basis.project(scores)
    scale = np.sqrt(np.outer(fisher.diagonal(), fisher.diagonal()))
    np.testing.assert_allclose(compressed @ compressed.T / scale, fisher / scale, atol=1e-10)


def test_fidelity_is_the_chi2_error_of_each_prefix():
    rng = np.random.default_rng(0)
    covariance = random_covariance(12, rng)
    bank, draws, (data, score) = np.split(rng.standard_normal((22, 12)), [8, 20])
    basis = ReducedBasis(covariance, {"a": score}, bank)
    report = basis.fidelity(draws, data)

    def chi2(predictions):
        return np.sum(
            (predictions - data) * np.linalg.solve(covariance, (predictions - data).T).T, 1
        )

    for size in range(1, len(basis) + 1):
        prefix = basis.truncated(size)
        errors = np.abs(chi2(prefix.expand(prefix.project(draws))) - chi2(draws))
        assert report.worst_chi2_error[size - 1] == pytest.approx(errors.max())
        assert report.median_chi2_error[size - 1] == pytest.approx(np.median(errors))
    assert report.smallest_size(np.inf) == 1
    assert report.smallest_size(0) is None
    assert len(str(report).splitlines()) == len(basis) + 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"scores": {"a": [1, 0, 0], "b": [0, 1, 0], "c": [1e-9, 2e-9, 0]}}, r"c is degen.*a, b"),
        ({"scores": {"a": [0, 0, 1]}, "mask": [False, False, True]}, "score of a is zero"),
        ({"scores": {"a": [1, 0, 0], "b": [0, 1, 0]}, "size": 1}, "cannot hold 2 seeds"),
        ({"bank": [[1, 2]]}, "rows of 3 samples"),
        ({"bank": np.eye(3), "select": "qr"}, "svd or greedy"),
        ({"bank": np.eye(3), "covariance": np.ones((3, 3))}, "not positive definite"),
        ({"bank": np.eye(3), "covariance": np.tri(3)}, "symmetric"),
        ({}, "empty"),
    ],
)
def test_a_basis_that_cannot_be_built_says_why(arguments, cause):
    with pytest.raises(BisqError, match=cause):
        ReducedBasis(**{"covariance": np.ones(3)} | arguments)


WAVE = np.exp(1j * np.arange(3))


@pytest.mark.parametrize(
    "call",
    [
        lambda _: ReducedBasis(np.ones(3), bank=np.array([WAVE, WAVE**2])),
        lambda _: ReducedBasis(np.ones(3), bank=[WAVE.tolist()]),
        lambda _: ReducedBasis(np.ones(3), {"a": WAVE}),
        lambda _: ReducedBasis(np.eye(3) + 0.1 * np.outer(WAVE, WAVE.conj()), bank=np.eye(3)),
        lambda basis: basis.project(WAVE),
        lambda basis: basis.expand(WAVE),
        lambda basis: basis.fidelity(WAVE),
        lambda basis: basis.fidelity(np.eye(3), data=WAVE),
        lambda basis: basis.fidelity(np.eye(3), scores={"a": WAVE}),
    ],
)
def test_no_imaginary_part_is_dropped(call):
    with pytest.raises(BisqError, match=r"must be real\. Stack"):
        call(ReducedBasis(np.ones(3), bank=np.eye(3)))


class TestReducedLikelihood:
    x = np.linspace(0, 1, 300)
    point = {"slope": 2.0, "centre": 0.5, "height": 0.0}  # noqa: RUF012

    def model(self, slope, centre, height):
        return 30 * (1 + self.x) ** -slope + height * np.exp(-(((self.x - centre) / 0.05) ** 2))

    def draws(self, seed, count):
        rows = np.random.default_rng(seed).uniform([1.5, 0.3, 0], [2.5, 0.7, 2], (count, 3))
        return [dict(zip(self.point, row, strict=True)) for row in rows]

    @pytest.mark.parametrize("seed", range(4))
    def test_the_tolerance_holds_on_noisy_data(self, seed):
        covariance = 0.1 * np.exp(-np.abs(np.subtract.outer(self.x, self.x)) / 0.01)
        data = np.random.default_rng(seed).multivariate_normal(self.model(**self.point), covariance)
        likelihood = ReducedLikelihood(
            self.model, self.point, self.draws(seed, 150), data, covariance
        )
        points = self.draws(seed + 10, 300)
        residuals = np.array([self.model(**point) for point in points]) - data
        exact = np.sum(residuals * np.linalg.solve(covariance, residuals.T).T, axis=1)
        assert [-2 * likelihood(**point) for point in points] == pytest.approx(exact, abs=0.05)
        assert likelihood.size < 40

    def test_a_bank_that_is_too_small_compresses_nothing(self):
        data, mask = self.model(**self.point) + np.where(self.x < 0.1, np.nan, 0.1), self.x < 0.1
        bank = [self.model(**point) for point in self.draws(0, 10)]
        likelihood = ReducedLikelihood(
            self.model, self.point, bank, data, np.full(300, 0.01), mask=mask
        )
        assert (likelihood.basis, likelihood.chi2()) == (None, pytest.approx(270))
