"""A Cobaya chain on disk, as a Result."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cobaya.output import OutputReadOnly
from cobaya.yaml import yaml_load_file
from scipy.linalg import eigvalsh

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.weighted import HEAVIEST_TAIL, effective_size, pareto_shape
from cobaya_bisq.inputs.configuration import Configuration, importance_block
from cobaya_bisq.result import BURN_IN, THRESHOLD
from cobaya_bisq.result.convergence import Convergence, ImportanceConvergence, MarkovConvergence
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import beside, files_of, quietly, read_rows

_FEWEST_ROWS = 100
_SUFFIX = re.compile(r"(\.\d+\.txt|\.(updated|input)\.yaml|\.checkpoint)$")


class Chain(Result):
    """The chain with this `output` prefix. Each file of a Markov chain loses its `burn_in`."""

    def __init__(
        self, prefix: str | Path, burn_in: float = BURN_IN, threshold: float = THRESHOLD
    ) -> None:
        prefix = Path(_SUFFIX.sub("", str(prefix)))
        if not 0 <= burn_in < 1:
            raise BisqError(f"The burn-in is {burn_in}. Give a share of the chain, such as 0.3.")
        info = _settings(prefix)
        sampler = info.get("sampler") or {}
        is_weighted = importance_block(sampler) is not None
        options = next(iter(sampler.values()), None) or {}
        if options.get("temperature", 1) not in (1, None) and "post" not in info:
            raise BisqError(f"{prefix} was run at a `temperature`. Cool it with `post` first.")
        whole = [rows for rows in map(read_rows, files_of(prefix)) if len(rows)]
        parts = whole if is_weighted else [rows.iloc[int(burn_in * len(rows)) :] for rows in whole]
        if sum(map(len, parts)) < _FEWEST_ROWS:
            raise BisqError(f"{prefix} has fewer than {_FEWEST_ROWS} rows. Let it run on.")
        rows = pd.concat(parts, ignore_index=True)
        with quietly():
            configuration = Configuration.read(info)
        names, state = [*configuration.posterior.priors.sampled], _checkpoint(prefix)
        if is_weighted:
            convergence = _of_importance_samples(rows, names, state, options)
        else:
            convergence = _of_markov_chains(parts, rows, names, state, options)
        super().__init__(configuration, rows, convergence, sampler, prefix.name, threshold)
        self.prefix = prefix


def _settings(prefix: Path) -> dict[str, Any]:
    if not beside(prefix, "updated.yaml").is_file():
        raise BisqError(
            f"{beside(prefix, 'updated.yaml')} does not exist. Give the `output` of a run."
        )
    with quietly():
        info = dict(OutputReadOnly(str(prefix)).get_updated_info() or {})
        if "sampler" not in info and beside(prefix, "input.yaml").is_file():
            # `post` keeps the sampler and the packages folder only with its input.
            info = yaml_load_file(str(beside(prefix, "input.yaml"))) | {"prior": None} | info
    return info


def _checkpoint(prefix: Path) -> dict[str, Any]:
    if not beside(prefix, "checkpoint").is_file():
        return {}
    (state,) = yaml_load_file(str(beside(prefix, "checkpoint")))["sampler"].values()
    return dict(state)


def _of_importance_samples(
    rows: pd.DataFrame, names: list[str], state: Mapping[str, Any], options: Mapping[str, Any]
) -> Convergence:
    """The sampler's own verdict, if these are its rows. Others, as from `post`, are judged anew."""
    if state.get("diagnostics", {}).get("n_rows") == len(rows):
        return ImportanceConvergence(**state["diagnostics"])
    # Rows that repeat a parameter's value are one draw of it.
    merged = [rows["weight"].groupby(rows[name]).sum().to_numpy() for name in names]
    size = min(map(effective_size, merged), default=effective_size(rows["weight"].to_numpy()))
    tail = pareto_shape(rows["weight"].to_numpy())
    target = options["n_effective"] / (1 if state else 3)
    return ImportanceConvergence(
        size >= target and tail < HEAVIEST_TAIL, len(rows), size, target, tail
    )


def _of_markov_chains(
    parts: list[pd.DataFrame],
    rows: pd.DataFrame,
    names: list[str],
    state: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Convergence:
    """The sampler's verdict. A chain without one, as from `post`, is judged by its parts."""
    target, weights = options.get("Rminus1_stop", 0.05), rows["weight"].to_numpy(float)
    if "Rminus1_last" in state:
        r_minus_1, converged = state["Rminus1_last"], bool(state["converged"])
    else:
        target = max(target, 0.05)
        r_minus_1 = _r_minus_1(parts, names)
        converged = r_minus_1 < target
    sizes = [
        np.cov(values, aweights=weights) / MarkovConvergence.error_of_mean(values, weights) ** 2
        for values in (rows[name].to_numpy() for name in names)
    ]
    known = float(r_minus_1) if r_minus_1 is not None and np.isfinite(r_minus_1) else None
    return MarkovConvergence(converged, len(rows), float(min(sizes)), target, known, len(parts))


def _r_minus_1(parts: list[pd.DataFrame], names: list[str]) -> float:
    """Gelman and Rubin's, in the worst direction. A single chain is cut in four."""
    splits = 4 if len(parts) == 1 else 1
    tables = (part[["weight", *names]].to_numpy() for part in parts)
    pieces = [piece for table in tables for piece in np.array_split(table, splits)]
    means = np.array([np.average(p[:, 1:], axis=0, weights=p[:, 0]) for p in pieces])
    within = np.mean([np.atleast_2d(np.cov(p[:, 1:].T, aweights=p[:, 0])) for p in pieces], axis=0)
    try:
        return float(eigvalsh(np.atleast_2d(np.cov(means.T)), within)[-1])
    except np.linalg.LinAlgError:  # a parameter has not moved
        return np.inf
