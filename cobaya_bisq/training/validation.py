"""The paper's tests of a basis, its comparisons, and tests beyond the family of its training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import simpson

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.scales import ScaleFinder
from cobaya_bisq.errors import BisqError
from cobaya_bisq.parallel import Workers
from cobaya_bisq.training.bank import DENSE_POINTS, Bank
from cobaya_bisq.training.ground_truth import require
from cobaya_bisq.training.recipe import PAPER_RANGE, Recipe, read_recipe
from cobaya_bisq.training.sampling import EXTENSIONS, load_samples, read_bank

# Each test of a trained basis, and the sample that it is run on.
TESTS = {"elementary": "validation", "NNw": "basic", "basic": "basic", "stringent": "stringent"}
_NETWORK_TESTS = ("elementary", "NNw")
_SCALES = ("dip", "peak", "linear_point", "zero_crossing")
_S_RANGE = (65.0, 120.0)
_TEST_POINTS = 60
_SMEARINGS = (4.0, 6.0, 8.0, 10.0, 12.0)
_CUT_TITLE = "Largest error in % of ξ_0(s|σ) for s in [{:g}, {:g}], from cutting r to [{:g}, {:g}]"


def width(residuals: Array) -> float:
    """The paper's σ: half the distance between the 16th and 84th percentiles."""
    low, high = np.percentile(residuals, [16, 84])
    return float(high - low) / 2


class Accuracy:
    """The errors of a basis on a bank, as fractions. `residuals` is ξ̂/ξ − 1, pooled over r and θ.

    In the paper's elementary test the weights are `predicted` by NNw. In the others they are
    fitted: by the paper's unweighted least squares on its range, and on any wider one as
    `basis.fit` does, since there the large ξ at small r would decide all.
    """

    def __init__(
        self, basis: Basis, bank: Bank, predicted: bool = False, like: Basis | None = None
    ) -> None:
        """A rival is fitted `like` the basis that it is compared with."""
        low, high = (like or basis).r_range
        if predicted and basis.nnw:
            tested, weights = bank, basis.nnw(**bank.parameters)
        elif low > 0 and (low < PAPER_RANGE[0] or high > PAPER_RANGE[1]):
            tested, weights = bank, basis.fit(bank.r, bank.values)
        else:
            # More points only for a basis so large that the paper's 60 would flatter it.
            tested = bank.on_grid(max(_TEST_POINTS, 3 * basis.size))
            weights = basis.fit(tested.r, tested.values, weighted=False)
        defined = tested.values != 0
        self.residuals = (weights @ basis(tested.r))[defined] / tested.values[defined] - 1
        self.sigma = width(self.residuals)
        self._bank, self._curves = bank, weights @ basis(bank.r)

    @cached_property
    def scales(self) -> dict[str, Array]:
        """The error for each member that has the scale, which is infinite if its fit lacks it."""
        fitted, true = (
            ScaleFinder(self._bank.r, curves)(np.eye(len(curves)))._asdict()
            for curves in (self._curves, self._bank.values)
        )
        errors = {
            name: np.nan_to_num(fitted[name] / true[name] - 1, nan=np.inf) for name in _SCALES
        }
        return {name: errors[name][~np.isnan(true[name])] for name in _SCALES}

    def figures(self) -> dict[str, float]:
        """The sample's size, σ, the worst error over max |r²ξ|, and each scale's error at 68%."""
        bank = self._bank
        worst = (np.abs(self._curves - bank.values) * bank.r**2 / bank.heights).max()
        return {"count": len(bank), "sigma": self.sigma, "worst": float(worst)} | {
            name: float(np.percentile(np.abs(errors), 68, method="higher"))
            for name, errors in self.scales.items()
            if len(errors)
        }


def smear(
    xi: Callable[[Array], Array], r_range: tuple[float, float], s: Array, sigma: float
) -> Array:
    """The paper's equation 2.2, with the integral running over `r_range` only."""
    r = np.linspace(*r_range, 4001)
    near, far = (np.exp(-0.5 * ((r + sign * s[:, None]) / sigma) ** 2) for sign in (-1, 1))
    return simpson(r * xi(r) * (near - far), x=r) / (np.sqrt(2 * np.pi) * sigma * s)


def truncation_errors(
    xi: Callable[[Array], Array], r_range: tuple[float, float], sigma: float
) -> tuple[float, float]:
    """The largest error of ξ_0(s|σ) on 65–120 if ξ_lin is cut: over ξ_0, and over max s²ξ_0."""
    s = np.linspace(*_S_RANGE, 111)
    exact = smear(xi, (0.01, _S_RANGE[1] + 10 * sigma), s, sigma)
    error = np.abs(smear(xi, r_range, s, sigma) - exact)
    return (error / np.abs(exact)).max(), (s**2 * error).max() / np.abs(s**2 * exact).max()


@dataclass(frozen=True, eq=False)
class Validation:
    """`comparisons` and `by_size` (σ at each size) are measured on the sample `main`."""

    basis: Basis
    tests: Mapping[str, Accuracy]
    main: str
    comparisons: Mapping[str, Accuracy]
    by_size: Mapping[str, Mapping[int, float]]
    truncation: Mapping[float, tuple[float, float]]  # `truncation_errors` at each smearing

    def __str__(self) -> str:
        rows = {**self.tests, **self.comparisons}
        parts = [
            format_figures({name: test.figures() for name, test in rows.items()}),
            f"The comparisons have {self.basis.size} functions and use the {self.main} sample.",
        ]
        if self.truncation:
            parts += ["", _CUT_TITLE.format(*_S_RANGE, *self.basis.r_range)]
            parts.append(f"{'σ':>6}{'of its value':>16}{'of max s²ξ_0':>16}")
        for sigma, (of_value, of_maximum) in self.truncation.items():
            parts.append(f"{sigma:>6g}{100 * of_value:>16.3f}{100 * of_maximum:>16.3f}")
        return "\n".join(parts)


def run_tests(basis: Basis, banks: Mapping[str, Bank]) -> dict[str, Accuracy]:
    """Every test for which there is a sample."""
    return {
        name: Accuracy(basis, banks[sample], predicted=name in _NETWORK_TESTS)
        for name, sample in (TESTS | {f"+ {name}": name for name in EXTENSIONS}).items()
        if sample in banks and (basis.nnw or name not in _NETWORK_TESTS)
    }


def validate(
    basis: Basis | str | Path,
    *,
    bank: str | Path | None = None,
    limit: int | None = None,
    naive_epochs: int = 0,
    cache: Path | None = None,
    workers: Workers = None,
) -> Validation:
    """Test a basis on the samples of its recipe, or on the ξ_lin in the file `bank` alone.

    A plain table of functions has no recipe, and gets the paper's stringent sample. `limit` cuts
    every sample to its first members. `naive_epochs` adds the paper's naive averaged network,
    which must be trained and so needs JAX.
    """
    basis = basis if isinstance(basis, Basis) else Basis.load(basis)
    if limit is not None and limit < 1:
        raise BisqError(f"limit is {limit}. Give a positive number of cosmologies.")
    truncation = {}
    if bank is None:
        recipe = _recipe_for_tests(basis, cache)
        names = ["training", *TESTS.values()] if basis.recipe else ["stringent"]
        samples = load_samples(recipe, [*names, *EXTENSIONS], workers, limit)
        banks = samples.banks
        if curve := samples.reference:
            truncation = {s: truncation_errors(curve.xi, basis.r_range, s) for s in _SMEARINGS}
        tests = run_tests(basis, banks)
        main = next(name for name in ("stringent", "basic", "validation") if name in banks)
    else:
        main = Path(bank).stem
        banks = {main: _overlap(Path(bank), basis)[:limit]}
        tests = {main: Accuracy(basis, banks[main])}

    tested = banks[main]
    source = banks.get("training", tested)
    svd = "SVD limit" if "training" in banks else "SVD of the sample"
    r_power = basis.recipe.get("r_power", 0) if "training" in banks else 0
    largest = basis.size + 3
    shapes = source.principal_shapes(r_power)[1][: largest - 1]
    # Legendre polynomials have the span of the monomials, and are well conditioned.
    x = 2 * (tested.r - tested.r[0]) / (tested.r[-1] - tested.r[0]) - 1
    rivals = {
        svd: _first_functions(source.r, np.vstack([np.ones_like(source.r), shapes])),
        "monomials": _first_functions(tested.r, np.polynomial.legendre.legvander(x, largest - 1).T),
    }
    if naive_epochs:
        rivals["naive network"] = {basis.size: _naive(source, basis.size, naive_epochs)}
    comparisons = {
        name: Accuracy(bases[basis.size], tested, like=basis)
        for name, bases in rivals.items()
        if basis.size in bases
    }
    rivals["first functions"] = _first_functions(basis.r, basis.functions)
    by_size = {
        name: {size: Accuracy(rival, tested, like=basis).sigma for size, rival in bases.items()}
        for name, bases in rivals.items()
    }
    return Validation(basis, tests, main, comparisons, by_size, truncation)


def format_figures(tests: Mapping[str, Mapping[str, float]]) -> str:
    """A table of `Accuracy.figures`, in per cent."""
    columns = ("sigma", "worst", *_SCALES)
    titles = ("σ", "worst r²ξ", "dip", "peak", "linear pt", "zero cross")
    lines = [f"{'Errors in %':<18}{'count':>6}" + "".join(f"{title:>11}" for title in titles)]
    for name, figures in tests.items():
        cells = (f"{100 * figures[key]:.3g}" if key in figures else "-" for key in columns)
        lines.append(f"{name:<18}{figures['count']:>6}" + "".join(f"{cell:>11}" for cell in cells))
    return "\n".join([*lines, "Errors of scales are at 68%; inf means that the feature was lost."])


def format_trials(trials: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(
        f"  {trial['point']}: σ = {', '.join(f'{sigma:.3%}' for sigma in trial['sigmas'])}"
        for trial in trials
    )


def format_record(basis: Basis) -> str:
    """What was measured when the basis was trained."""
    record = basis.validation
    if "tests" not in record:
        raise BisqError("This basis holds no figures, as `bisq train` did not make it. Test it.")
    lines = []
    if (search := record.get("search")) and search["trials"]:
        lines += [format_trials(search["trials"]), f"The search chose {search['chosen']}."]
    lines.append(", ".join(f"{name}: {value}" for name, value in record["training"].items()))
    return "\n".join([*lines, format_figures(record["tests"])])


def _first_functions(r: Array, functions: Array) -> dict[int, Basis]:
    """The bases of the first two functions, the first three, and so on."""
    return {size: Basis(r, functions[:size]) for size in range(2, len(functions) + 1)}


def _recipe_for_tests(basis: Basis, cache: Path | None) -> Recipe:
    """The basis's own recipe, with the paper's stringent sample even if training skipped it."""
    given = dict(basis.recipe or {"r_range": basis.r_range, "cosmologies": {"vary": "seven"}})
    if plan := given["cosmologies"]:
        given["cosmologies"] = {key: plan[key] for key in plan if key != "stringent" or plan[key]}
    return read_recipe(given | {"cache": cache}, "The recipe in the basis file")


def _overlap(path: Path, basis: Basis) -> Bank:
    bank = read_bank(path)[0]
    low, high = max(bank.r[0], basis.r[0]), min(bank.r[-1], basis.r[-1])
    if low >= high:
        raise BisqError(
            f"{path} covers r in [{bank.r[0]:g}, {bank.r[-1]:g}], which does not overlap the range "
            f"of {basis}. Give r in Mpc/h."
        )
    return bank.on_grid(DENSE_POINTS, (low, high))


def _naive(bank: Bank, size: int, epochs: int) -> Basis:
    if not bank.parameters or epochs < 0:
        raise BisqError(
            "The naive network needs a positive number of epochs and a sample with parameters: "
            "validate a basis made by `bisq train`, or give a bank that holds theta and names."
        )
    require("jax", "equinox", "optax")
    from cobaya_bisq.training.paper import naive_basis

    return naive_basis(bank.on_grid(351), size, epochs)
