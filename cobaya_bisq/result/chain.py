"""A Cobaya chain on disk, as a Result."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from cobaya.output import OutputReadOnly
from cobaya.yaml import InputSyntaxError, yaml_load_file

from cobaya_bisq.arrays import joined, rows_of
from cobaya_bisq.checks import BURN_IN, THRESHOLD
from cobaya_bisq.checks.policy import EVIDENCE, POSTERIOR, Problem
from cobaya_bisq.checks.verification import difference
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix
from cobaya_bisq.inference.convergence import Convergence, ImportanceConvergence, MarkovConvergence
from cobaya_bisq.result import storage
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import BACKUP, SAMPLES, quietly, read_rows
from cobaya_bisq.spec import resolve
from cobaya_bisq.spec.typed import Typed

_FEWEST_ROWS = 100
_SUFFIX = re.compile(r"(\.|(?<=/))(\d+\.txt|(updated|input)\.yaml|checkpoint)$")


class Chain(Result):
    """The chain with this `output` prefix. Each file of a Markov chain loses its `burn_in`."""

    def __init__(
        self,
        prefix: str | os.PathLike[str],
        burn_in: float = BURN_IN,
        threshold: float = THRESHOLD,
        allow: Collection[str] = (),
    ) -> None:
        prefix = Prefix.of(_SUFFIX.sub("", os.fspath(prefix)))
        # A Path drops the final slash of a bare folder.
        if not prefix.files(r"updated\.yaml.*") and (prefix.folder / prefix.stem).is_dir():
            prefix = Prefix(prefix.folder / prefix.stem, "")
        storage.finish_saving(prefix)
        if not 0 <= burn_in < 1:
            raise BisqError(f"The burn-in is {burn_in}. Give a share of the chain, such as 0.3.")
        info = _settings(prefix)
        sampler = info.get("sampler") or {}
        options = next(iter(sampler.values()), None) or {}
        if options.get("temperature", 1) not in (1, None) and "post" not in info:
            raise BisqError(f"{prefix} was run at a `temperature`. Cool it with `post` first.")
        is_weighted = bool(Typed({"sampler": sampler}).blocks("sampler"))
        frames, is_verified = _rows(prefix, info)
        whole = [{str(name): column.to_numpy() for name, column in rows.items()} for rows in frames]
        starts = [0 if is_weighted else int(burn_in * len(rows)) for rows in frames]
        if sum(map(len, frames)) - sum(starts) < _FEWEST_ROWS:
            raise BisqError(f"{prefix} has fewer than {_FEWEST_ROWS} rows. Let it run on.")
        kept = zip(whole, starts, frames, strict=True)
        columns = joined(rows_of(part, np.arange(start, len(rows))) for part, start, rows in kept)
        with quietly():
            spec, best = resolve(info), columns["minuslogpost"].argmin()
            if not (spec.declared or spec.likelihoods):
                raise BisqError(f"{prefix} was run without any component of cobaya_bisq.")
            weights = {name: columns[name][best] for name in spec.supplied if name in columns}
            spec = dataclasses.replace(spec, stand_ins=weights)
            cause = difference(spec, columns)
        if cause:  # Cobaya rewrites a chain's settings before it finds that it cannot run them.
            backup = prefix.file(BACKUP)
            remedy = f" To open the old samples, copy {backup} over it." * backup.is_file()
            raise BisqError(
                f"The samples of {prefix} were not drawn with the settings and data in "
                f"{prefix.file('updated.yaml')}: {cause}. A later run has probably rewritten that "
                f"file and then failed. Run it again with --force.{remedy}"
            )

        names, state = [*spec.priors.sampled], _checkpoint(prefix)
        convergence: Convergence
        if is_weighted:
            # `post` costs effective samples, and a third of them still gives 0.04σ.
            target = options["n_effective"] / (3 if "post" in info else 1)
            parts = [[*part.priors.sampled] for part in spec.posterior.independent_parts]
            convergence = ImportanceConvergence.of(columns, parts, target)
            if state.get("diagnostics", {}).get("n_rows") == convergence.n_rows:
                state["diagnostics"].pop("converged", None)  # which follows from the rest
                stored = ImportanceConvergence(**state["diagnostics"])
                is_honest = stored.n_effective < 1.01 * convergence.n_effective
                convergence = stored if is_honest else convergence
        else:
            target = options.get("Rminus1_stop", 0.05) if state else 0.05
            convergence = MarkovConvergence.of(whole, columns, names, target, state)
        super().__init__(spec, columns, convergence, sampler, prefix.name, threshold, allow)
        self.prefix = prefix
        if not is_verified:
            self.policy = self.policy.adding(
                [Problem("unverified", _UNVERIFIED, (*POSTERIOR, EVIDENCE))]
            )


_UNVERIFIED = (
    "UNVERIFIED WEIGHTS: Cobaya's `post` can give rows each other's weights, and the chain that "
    "this was made from is not beside it to check them. Put it back, or fit again with the new "
    "priors."
)


def _settings(prefix: Prefix) -> dict[str, Any]:
    updated = prefix.file("updated.yaml")
    with quietly():
        if updated.is_file():
            info = dict(OutputReadOnly(str(prefix)).get_updated_info() or {})
        elif prefix.file(BACKUP).is_file():
            info = yaml_load_file(str(prefix.file(BACKUP)))
        else:
            info = {}
        if info and "sampler" not in info and prefix.file("input.yaml").is_file():
            # `post` keeps the sampler and the packages folder only with its input.
            info = yaml_load_file(str(prefix.file("input.yaml"))) | {"prior": None} | info
    has_minimum = prefix.files(r"minimize\.updated\.yaml") and not prefix.files(SAMPLES)
    if has_minimum or {"minimize", "evaluate"} & set(info.get("sampler") or ()):
        raise BisqError(
            f"{prefix} holds single points from `minimize` or `evaluate`, and no posterior. Run it "
            "with `sampler: {cobaya_bisq.ImportanceSampler: }`."
        )
    if not info:
        raise BisqError(f"{updated} does not exist or is empty. Give the `output` of a run.")
    return info


def _checkpoint(prefix: Prefix) -> dict[str, Any]:
    """The sampler's last word. One that a full disk has cut short calls nothing converged."""
    if not storage.checkpoint_of(prefix).is_file():
        return {}
    try:
        (state,) = yaml_load_file(str(storage.checkpoint_of(prefix)))["sampler"].values()
        return {"converged": False} | state
    except (AttributeError, InputSyntaxError, KeyError, TypeError):
        return {"converged": False}


def _rows(prefix: Prefix, info: Mapping[str, Any]) -> tuple[list[pd.DataFrame], bool]:
    """The rows of each file, and whether their weights are known to be right."""
    parts = [rows for rows in map(read_rows, prefix.files(SAMPLES)) if len(rows)]
    if not (post := info.get("post")) or not parts:
        return parts, True
    parent = Prefix(prefix.folder, prefix.stem.removesuffix(f".post.{post.get('suffix')}"))
    if parent == prefix or not parent.files(SAMPLES):
        return parts, False
    before, is_verified = _rows(parent, _settings(parent))
    names = [name for name, entry in info["params"].items() if "prior" in entry]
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
    highest = max(part.max() for part in log_weights)
    for part, logarithms in zip(parts, log_weights, strict=True):
        part["weight"] = np.exp(logarithms - highest)
    return parts, is_verified
