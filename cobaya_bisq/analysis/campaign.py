"""`fit_mocks`: many mocks under one fit's settings, their table, and their mean."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from cobaya_bisq.analysis.mock_fits import fit_each, mean_of, medians_and_errors
from cobaya_bisq.checks import THRESHOLD
from cobaya_bisq.checks.overlap import of_overlap
from cobaya_bisq.checks.policy import Policy
from cobaya_bisq.checks.problems import WORST_P_VALUE_WITH_FEATURES
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, claim
from cobaya_bisq.measurement import Measurement
from cobaya_bisq.measurement.sets import require_same_mocks
from cobaya_bisq.mocks.ensemble import Realisation
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.model.parameters import PARAMETERS
from cobaya_bisq.parallel import Workers
from cobaya_bisq.result.result import Result
from cobaya_bisq.spec import Spec, resolve
from cobaya_bisq.spec.mocks import mocks_of
from cobaya_bisq.spec.typed import Input, samples_of

N_EFFECTIVE = 500  # the least for any mock; a typical one gets several thousand
_OF_FIT = ("chi2", "dof", "p_value", "significance", "delta_chi2", "without_feature")
JUDGED = ("r_lp", "r_d", "alpha_ap", "f_sigma8")  # all else follows from these


class Campaign:
    """The fits of many mocks. `method` says how they were made.

    Attributes:
        table: a row for each mock, in their order.
        rows: the same, with each quantity's quantiles at 2.5, 16, 50, 84 and 97.5%.
    """

    def __init__(
        self,
        spec: Spec,
        mocks: Sequence[Realisation],
        name: str = "mocks",
        threshold: float = THRESHOLD,
        allow: Collection[str] = (),
        workers: Workers = 1,
        folder: Path | None = None,
        tests_shape: bool = False,
    ) -> None:
        if is_apart := _are_compared(spec):
            spec = spec.keeping_data(shared_shape=False)
        self.configuration, self.mocks, self.name = spec, mocks, name
        self.threshold, self.allow = threshold, Policy.allowing(allow).allow
        if not any(block.get("n_effective") for block in spec.completed.blocks("sampler").values()):
            spec = spec.keeping_data(n_effective=N_EFFECTIVE)
        self.rows, self.method = fit_each(spec, mocks, threshold, workers, folder, tests_shape)
        self.method += " The samples may share galaxies, so each has its own shape." * is_apart

    @cached_property
    def quantities(self) -> list[str]:
        """The names of all that has a median and an error."""
        spec, first = self.configuration, self.rows[0]
        names = [tracer.name(base) for tracer in spec.tracers for base in PARAMETERS]
        names += spec.cosmological if spec.has_cosmology else []
        return [name for name in dict.fromkeys(names) if name in first]

    @cached_property
    def table(self) -> pd.DataFrame:
        columns: dict[str, Any] = {"mock": [mock.name for mock in self.mocks]}
        for name in self.quantities:
            columns[name], columns[f"{name}_error"] = medians_and_errors(self.rows, name)
            if name in self.mocks[0].truth:
                columns[f"{name}_truth"] = [mock.truth[name] for mock in self.mocks]
        prefixes = [*dict.fromkeys([*self.configuration.source_of, ""])]
        for name in [*(prefixed(p, base) for p in prefixes for base in _OF_FIT), "n_effective"]:
            columns |= {name: [row[name] for row in self.rows]} if name in self.rows[0] else {}
        for name in [prefixed(prefix, "problems") for prefix in prefixes]:
            columns[name] = [" ".join(row[name]) for row in self.rows]
        columns |= {prefixed(t.prefix, "z_eff"): t.z for t in self.configuration.tracers if t.z}
        return pd.DataFrame(columns | {"number": range(len(self.mocks))})

    def save(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Write the table as CSV. Without `force` it replaces only such a table."""
        path, table = Path(path), self.table.copy()
        mark = self.claim(path, force)
        # A spreadsheet would run a name that begins like a formula, and reads ./ as text.
        table["mock"] = [f"./{n}" if str(n)[:1] in "=+-@" else n for n in table["mock"]]
        with atomic_path(path) as scratch:
            table.assign(written_by=mark).to_csv(scratch, index=False)

    @staticmethod
    def claim(path: Path, force: bool) -> str:
        return claim([path], "mocks", [(path, "")], force)

    @property
    def correlation(self) -> pd.DataFrame:
        """Between the samples' results, over the mocks that have no problem."""
        return correlation([self])

    @cached_property
    def mean(self) -> Result:
        """The fit of the mocks' mean, under the covariance of that mean."""
        return self.fit_mean()

    def fit_mean(self, covariance: Literal["mean", "mock"] = "mean") -> Result:
        """The same under the covariance of the "mean", or under that of one "mock"."""
        if covariance not in ("mean", "mock"):
            raise BisqError(f'`covariance` is "mean" or "mock", and not {covariance!r}.')
        count = len(self.mocks) if covariance == "mean" else 1
        each_fits = bool(np.median(self.table["p_value"]) > WORST_P_VALUE_WITH_FEATURES)
        spec = mean_of(self.configuration, self.mocks, count, each_fits)
        return Result.draw(spec, f"mean of {self.name}", self.threshold, self.allow)

    def __repr__(self) -> str:
        table = self.table
        lines = [f"{len(table)} mocks. {self.method}"]
        counts = table["problems"].str.split().explode().value_counts()
        lines += [f"{count} have the problem {name}." for name, count in counts.items()]
        detected = table[~table["problems"].str.contains("no_detection")]
        summary = {
            name: [detected[name].mean(), detected[name].std(), detected[f"{name}_error"].median()]
            for name in self.quantities
        }
        heads = ["mean", "scatter", "typical error"]
        frame = pd.DataFrame.from_dict(summary, orient="index", columns=heads)
        lines += ["Of the detections:", frame.to_string(float_format="{:.5g}".format)]
        return "\n".join([*lines, f"χ² = {table['chi2'].mean():.1f} for {table['dof'].mean():.1f}"
                          " degrees of freedom, on average."])  # fmt: skip


def _are_compared(spec: Spec) -> bool:
    """Whether samples have one shape only by default, and would count twice in it."""
    is_typed = any(block.get("shared_shape") for block in spec.reopened.blocks("theory").values())
    return spec.shares_shape and not is_typed and any(of_overlap(spec.holdings.values(), ""))


def paired(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """The rows of the mocks that have no problem in any of these tables of the same mocks."""
    tables = [table.sort_values("number") for table in tables]
    require_same_mocks([table["mock"].tolist() for table in tables])
    if len({tuple(table["number"]) for table in tables}) > 1:
        raise BisqError("The tables have lost different rows. Give them whole.")
    is_sound = np.all([table["problems"].to_numpy() == "" for table in tables], axis=0)
    return [table[is_sound].reset_index(drop=True) for table in tables]


def correlation(campaigns: Sequence[Campaign]) -> pd.DataFrame:
    """Between the results of these fits of the same mocks, over those that have no problem."""
    columns = {}
    for number, table in enumerate(paired([campaign.table for campaign in campaigns])):
        campaign, names = campaigns[number], [other.name for other in campaigns]
        title = (
            campaign.name if names.count(campaign.name) == 1 else f"{campaign.name} {number + 1}"
        )
        for tracer in campaign.configuration.tracers:
            for name in [name for name in map(tracer.name, JUDGED) if name in table]:
                columns[f"{title}: " * (len(campaigns) > 1) + name] = table[name] - table.get(
                    f"{name}_truth", 0
                )
    return pd.DataFrame(columns).corr()


def fit_mocks(
    info: Input | None = None,
    /,
    *,
    mocks: Any = None,
    mocks_options: Mapping[str, Any] | None = None,
    threshold: float = THRESHOLD,
    allow: Collection[str] = (),
    name: str = "mocks",
    workers: Workers = 1,
    **options: Any,
) -> Campaign:
    """Fit each of the `mocks` as `fit` would fit the data, from one set of model evaluations.

    `mocks` are files, a pattern, a folder, one file that holds them all, or an array with one
    mock a row. For several samples or observables they are a mapping by name, or stand in each of
    `samples`. Without `data`, the first mock gives the bins. `mocks_options` say how to read
    them, as `key`, `columns`, `ells` and the like. `workers` fit those mocks that need their own.
    """
    if samples := dict(samples_of(options)):
        inside = {name: given["mocks"] for name, given in samples.items() if "mocks" in given}
        mocks = inside | dict(mocks or {}) if inside else mocks
        options["samples"] = {
            name: {key: value for key, value in given.items() if key != "mocks"}
            for name, given in samples.items()
        }
    if mocks is None:
        raise BisqError(
            "Give `mocks`: files, a pattern, a folder, or an array with one mock a row."
        )
    mocks = [*mocks] if isinstance(mocks, Iterator) else mocks
    if info is None:
        options = _with_data(options, mocks, mocks_options or {})
    spec = resolve(info, options)
    return Campaign(spec, mocks_of(spec, mocks, mocks_options), name, threshold, allow, workers)


def _with_data(options: dict[str, Any], mocks: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """With the first mock in the place of any data that are not given."""

    def first_of(source: Any) -> dict[str, Any]:
        if isinstance(source, list | tuple) and source and isinstance(source[0], Measurement):
            return {"data": source[0]}
        if isinstance(source, np.ndarray) and source.ndim == 2:
            raise BisqError("An array of mocks has no bins. Give `data` too, in the same bins.")
        names = {"key": "data_key", "columns": "columns", "ells": "data_ells"}
        return {"data": source, "data_row": 0} | {
            names[n]: reading[n] for n in names if n in reading
        }

    sources = {"data", "dataset"}
    if not sources.isdisjoint(options):
        return options
    if not (samples := options.get("samples")):
        return first_of(mocks) | options
    lacking = [name for name, given in samples.items() if sources.isdisjoint(given)]
    of_sample = mocks if isinstance(mocks, Mapping) else dict.fromkeys(samples, mocks)
    firsts = {n: first_of(of_sample[n]) | samples[n] for n in lacking if n in of_sample}
    return options | {"samples": samples | firsts}
