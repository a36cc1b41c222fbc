"""A chain's distances, in the form that Cobaya's `bao.generic` reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.summary import with_feature


def export(chains: Sequence[Result], prefix: Path) -> list[Path]:
    """Write PREFIX.mean.txt and PREFIX.cov.txt. Separate chains are taken to be independent."""
    if len({chain.prefix.resolve() for chain in chains}) < len(chains):
        raise BisqError("A chain is listed twice, which would count its data twice.")
    lines, blocks = ["# z value quantity"], []
    for chain in chains:
        if not chain.convergence.converged:
            raise BisqError(f"{chain.prefix}: {chain.convergence}")
        rows, columns = chain.rows, []
        for summary in chain.summaries.values():
            sample = summary.tracer
            where = f"{chain.prefix}{f' ({sample.prefix})' if sample.prefix else ''}"
            if not summary.detected:
                raise BisqError(f"{where}: {summary.verdict}")
            if "DV_over_rd" not in summary.constraints:
                raise BisqError(
                    f"{where} holds no distances. Give the theory `fiducial` and `z_eff`, and a "
                    "`weight_prior` that is not flat."
                )
            measured = "alpha_ap" in summary.constraints and not _monopole_only(
                chain, sample.prefix
            )
            columns += [(sample, kind) for kind in (("DM", "DH") if measured else ("DV",))]
            rows = with_feature(rows, sample)
        values = rows[[sample.name(f"{kind}_over_rd") for sample, kind in columns]].to_numpy()
        means = np.average(values, axis=0, weights=rows["weight"])
        lines += [
            f"{sample.options.z_eff} {mean:.8f} {kind}_over_rs"
            for (sample, kind), mean in zip(columns, means, strict=True)
        ]
        blocks.append(np.atleast_2d(np.cov(values.T, aweights=rows["weight"])))
    paths = [prefix.with_name(f"{prefix.name}.{kind}.txt") for kind in ("mean", "cov")]
    with atomic_path(paths[0]) as first, atomic_path(paths[1]) as second:
        first.write_text("\n".join(lines) + "\n")
        np.savetxt(second, block_diag(*blocks), "%.8e")
    return paths


def _monopole_only(result: Result, prefix: str) -> bool:
    """Then α_AP is its prior, and only D_V is measured."""
    posterior = result.configuration.posterior
    return prefix in posterior.tracers and posterior.observation_of(prefix).measurements[
        prefix
    ].ells == (0,)
