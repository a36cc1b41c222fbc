"""A Cobaya chain on disk, as a Result."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cobaya.output import OutputReadOnly
from cobaya.yaml import InputSyntaxError, yaml_load_file

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.parameters import QUOTED
from cobaya_bisq.inputs.components import importance_block
from cobaya_bisq.inputs.configuration import Configuration
from cobaya_bisq.result import BURN_IN, THRESHOLD
from cobaya_bisq.result.convergence import Convergence, ImportanceConvergence, MarkovConvergence
from cobaya_bisq.result.problems import Problem
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import BACKUP, beside, files_of, quietly, read_rows
from cobaya_bisq.result.verification import require_own_settings

_FEWEST_ROWS = 100
_SUFFIX = re.compile(r"(\.\d+\.txt|\.(updated|input)\.yaml|\.checkpoint)$")


class Chain(Result):
    """The chain with this `output` prefix. Each file of a Markov chain loses its `burn_in`."""

    def __init__(
        self,
        prefix: str | Path,
        burn_in: float = BURN_IN,
        threshold: float = THRESHOLD,
        allow: Collection[str] = (),
    ) -> None:
        prefix = Path(_SUFFIX.sub("", str(prefix)))
        if not 0 <= burn_in < 1:
            raise BisqError(f"The burn-in is {burn_in}. Give a share of the chain, such as 0.3.")
        info = _settings(prefix)
        sampler = info.get("sampler") or {}
        options = next(iter(sampler.values()), None) or {}
        if options.get("temperature", 1) not in (1, None) and "post" not in info:
            raise BisqError(f"{prefix} was run at a `temperature`. Cool it with `post` first.")
        is_weighted = importance_block(sampler) is not None
        whole, is_verified = _rows(prefix, info)
        parts = whole if is_weighted else [rows.iloc[int(burn_in * len(rows)) :] for rows in whole]
        if sum(map(len, parts)) < _FEWEST_ROWS:
            raise BisqError(f"{prefix} has fewer than {_FEWEST_ROWS} rows. Let it run on.")
        rows = pd.concat(parts, ignore_index=True)
        with quietly():
            configuration = Configuration.read(info)
        require_own_settings(prefix, configuration, rows)
        configuration = configuration.about(rows.loc[rows["minuslogpost"].idxmin()])

        names, state = [*configuration.priors.sampled], _checkpoint(prefix)
        convergence: Convergence
        if is_weighted:
            # `post` costs effective samples, and a third of them still gives 0.04σ.
            target = options["n_effective"] / (3 if "post" in info else 1)
            convergence = ImportanceConvergence.of(rows, names, target)
            if state.get("diagnostics", {}).get("n_rows") == len(rows):
                stored = ImportanceConvergence(**state["diagnostics"])
                convergence = (
                    stored if stored.n_effective < 1.01 * convergence.n_effective else convergence
                )
        else:
            target = options.get("Rminus1_stop", 0.05) if state else 0.05
            convergence = MarkovConvergence.of(whole, rows, names, target)
            is_complete = state.get("converged", True) and state.get("mpi_size", 0) <= len(whole)
            convergence = replace(convergence, converged=convergence.converged and is_complete)
        super().__init__(configuration, rows, convergence, sampler, prefix.name, threshold, allow)
        self.prefix = prefix
        if not is_verified:
            self._add(Problem("unverified", _UNVERIFIED, QUOTED))


_UNVERIFIED = (
    "UNVERIFIED WEIGHTS: Cobaya's `post` can give rows each other's weights, and the chain that "
    "this was made from is not beside it to check them. Put it back, or fit again with the new "
    "priors."
)


def _settings(prefix: Path) -> dict[str, Any]:
    updated = beside(prefix, "updated.yaml")
    with quietly():
        if updated.is_file():
            info = dict(OutputReadOnly(str(prefix)).get_updated_info() or {})
        elif beside(prefix, BACKUP).is_file():
            info = yaml_load_file(str(beside(prefix, BACKUP)))
        else:
            info = {}
        if info and "sampler" not in info and beside(prefix, "input.yaml").is_file():
            # `post` keeps the sampler and the packages folder only with its input.
            info = yaml_load_file(str(beside(prefix, "input.yaml"))) | {"prior": None} | info
    has_minimum = files_of(prefix, r"minimize\.updated\.yaml") and not files_of(prefix)
    if has_minimum or {"minimize", "evaluate"} & set(info.get("sampler") or ()):
        raise BisqError(
            f"{prefix} holds single points from `minimize` or `evaluate`, and no posterior. Run it "
            "with `sampler: {cobaya_bisq.ImportanceSampler: }`."
        )
    if not info:
        raise BisqError(f"{updated} does not exist or is empty. Give the `output` of a run.")
    return info


def _checkpoint(prefix: Path) -> dict[str, Any]:
    """The sampler's last word. One that a full disk has cut short calls nothing converged."""
    if not beside(prefix, "checkpoint").is_file():
        return {}
    try:
        (state,) = yaml_load_file(str(beside(prefix, "checkpoint")))["sampler"].values()
        return {"converged": False} | state
    except (AttributeError, InputSyntaxError, KeyError, TypeError):
        return {"converged": False}


def _rows(prefix: Path, info: Mapping[str, Any]) -> tuple[list[pd.DataFrame], bool]:
    """The rows of each file, and whether their weights are known to be right."""
    parts = [rows for rows in map(read_rows, files_of(prefix)) if len(rows)]
    if not (post := info.get("post")) or not parts:
        return parts, True
    parent = prefix.with_name(prefix.name.removesuffix(f".post.{post.get('suffix')}"))
    if parent == prefix or not files_of(parent):
        return parts, False
    before, is_verified = _rows(parent, _settings(parent))
    names = [name for name, own in info["params"].items() if "prior" in own]
    known = pd.concat([part[[*names, "weight", "minuslogpost"]] for part in before])
    matches = [part[names].merge(known.drop_duplicates(names), how="left") for part in parts]
    if any(match["weight"].isna().any() for match in matches):
        return parts, False
    # Thinning keeps a light row by chance, and it then stands for a whole step.
    step = post.get("thin", 1) if post.get("thin", 1) > 1 else 0
    log_weights = [
        np.log(match["weight"].clip(step)) + match["minuslogpost"] - part["minuslogpost"]
        for part, match in zip(parts, matches, strict=True)
    ]
    highest = max(own.max() for own in log_weights)
    for part, own in zip(parts, log_weights, strict=True):
        part["weight"] = np.exp(own - highest)
    return parts, is_verified
