"""The paper's tests of a basis, its comparisons, and tests beyond the family of its training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cobaya_bisq.basis import Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.parallel import Workers
from cobaya_bisq.training.accuracy import (
    SCALES,
    Accuracy,
    fit_accuracy,
    fit_sigma,
    network_accuracy,
)
from cobaya_bisq.training.bank import DENSE_POINTS, Bank
from cobaya_bisq.training.extra import require
from cobaya_bisq.training.linear import monomial_basis, svd_basis
from cobaya_bisq.training.recipe import Recipe, read_recipe
from cobaya_bisq.training.sampling import EXTENSIONS, load_samples
from cobaya_bisq.training.table import read_bank
from cobaya_bisq.training.truncation import Truncation, format_truncation, truncation_errors

# Each test of a trained basis, and the sample that it is run on.
TESTS = {"elementary": "validation", "NNw": "basic", "basic": "basic", "stringent": "stringent"}
_NETWORK_TESTS = ("elementary", "NNw")


@dataclass(frozen=True, eq=False)
class Validation:
    """`comparisons` and `by_size` (σ at each size) are measured on the sample `main`."""

    basis: Basis
    tests: Mapping[str, Accuracy]
    main: str
    comparisons: Mapping[str, Accuracy]
    by_size: Mapping[str, Mapping[int, float]]
    truncation: list[Truncation]

    def __str__(self) -> str:
        rows = {**self.tests, **self.comparisons}
        parts = [
            format_figures({name: test.figures() for name, test in rows.items()}),
            f"The comparisons have {self.basis.size} functions and use the {self.main} sample.",
        ]
        if self.truncation:
            parts.append(f"\n{format_truncation(self.truncation, self.basis.r_range)}")
        return "\n".join(parts)


def run_tests(basis: Basis, banks: Mapping[str, Bank]) -> dict[str, Accuracy]:
    """Every test for which there is a sample."""
    tests = {}
    for name, sample in (TESTS | {f"+ {name}": name for name in EXTENSIONS}).items():
        if sample in banks and name not in _NETWORK_TESTS:
            tests[name] = fit_accuracy(basis, banks[sample])
        elif sample in banks and basis.nnw:
            tests[name] = network_accuracy(basis, banks[sample])
    return tests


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
    truncation = []
    if bank is None:
        recipe = _recipe_for_tests(basis, cache)
        names = ["training", *TESTS.values()] if basis.recipe else ["stringent"]
        samples = load_samples(recipe, [*names, *EXTENSIONS], workers, limit)
        banks = samples.banks
        if samples.reference:
            truncation = truncation_errors(samples.reference.xi, basis.r_range)
        tests = run_tests(basis, banks)
        main = next(name for name in ("stringent", "basic", "validation") if name in banks)
    else:
        main = Path(bank).stem
        banks = {main: _overlap(Path(bank), basis)[:limit]}
        tests = {main: fit_accuracy(basis, banks[main])}

    tested = banks[main]
    source = banks.get("training", tested)
    svd = "SVD limit" if "training" in banks else "SVD of the sample"
    r_power = basis.recipe.get("r_power", 0) if "training" in banks else 0
    sizes = range(2, basis.size + 4)
    # A bank has no more shapes than members; the constant comes on top.
    rivals = {
        svd: {n: svd_basis(source, n, r_power) for n in sizes if n <= len(source) + 1},
        "monomials": {n: monomial_basis(tested.r, n) for n in sizes},
    }
    if naive_epochs:
        rivals["naive network"] = {basis.size: _naive(source, basis.size, naive_epochs)}
    comparisons = {
        name: fit_accuracy(bases[basis.size], tested)
        for name, bases in rivals.items()
        if basis.size in bases
    }
    rivals["first functions"] = {n: Basis(basis.r, basis.functions[:n]) for n in sizes[:-3]}
    by_size = {
        name: {n: fit_sigma(each, tested) for n, each in bases.items()}
        for name, bases in rivals.items()
    }
    return Validation(basis, tests, main, comparisons, by_size, truncation)


def format_figures(tests: Mapping[str, Mapping[str, float]]) -> str:
    """A table of `Accuracy.figures`, in per cent."""
    columns = ("sigma", "worst", *SCALES)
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
    return bank.on((low, high), DENSE_POINTS)


def _naive(bank: Bank, size: int, epochs: int) -> Basis:
    if not bank.names or epochs < 0:
        raise BisqError(
            "The naive network needs a positive number of epochs and a sample with parameters: "
            "validate a basis made by `bisq train`, or give a bank that holds theta and names."
        )
    require("jax", "equinox", "optax")
    from cobaya_bisq.training.paper import naive_basis

    return naive_basis(bank.on((bank.r[0], bank.r[-1]), 351), size, epochs)
