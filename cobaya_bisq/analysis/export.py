"""The distances of results, in the form that Cobaya's `bao.generic` reads, and their ξ_lin."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from cobaya_bisq.analysis.curves import fitted_separations, linear_correlation
from cobaya_bisq.arrays import Array
from cobaya_bisq.datasets import known_dataset
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, claim
from cobaya_bisq.inference.detection import sharing_r_d
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.result.problems import Problem
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import beside
from cobaya_bisq.result.summary import measures_alpha_ap

_CURVES = 4000


class Exported(NamedTuple):
    """One tracer of one result."""

    result: Result
    tracer: Tracer

    def __str__(self) -> str:
        return str(self.result.prefix) + f" ({self.tracer.prefix})" * bool(self.tracer.prefix)

    @property
    def kinds(self) -> tuple[str, ...]:
        is_anisotropic = measures_alpha_ap(self.result.configuration, self.tracer)
        return ("DM", "DH") if is_anisotropic else ("DV",)

    @property
    def problems(self) -> list[Problem]:
        """Those that bear on its distances."""
        every = [*self.result.general_problems, *self.result.summaries[self.tracer.prefix].problems]
        return [each for each in every if f"{self.kinds[0]}_over_rd" in each.withholds]


def export(
    results: Sequence[Result],
    prefix: Path,
    samples: Collection[str] | None = None,
    force: bool = False,
) -> list[Path]:
    """Write PREFIX.mean.txt and PREFIX.cov.txt, of all tracers or of the prefixes in `samples`.

    Separate results are taken to be independent.
    """
    chosen = _chosen(results, samples)
    for each in chosen:
        if not each.tracer.has("DV_over_rd"):
            raise BisqError(
                f"{each} holds no distances. Give the theory `fiducial` and `z_eff`, and a "
                "`weight_prior` that is not flat."
            )
    found = [(str(each), problem) for each in chosen for problem in each.problems]
    found += _overlaps(chosen)
    if refusals := [f"{where}: {problem}" for where, problem in found if not problem.allowed]:
        raise BisqError("\n".join([*refusals, "Nothing was exported."]))

    lines, blocks = [], []
    for result in results:
        if own := [each for each in chosen if each.result is result]:
            labels, means, covariance = _moments(result, own)
            lines += [
                f"{z} {mean:.8f} {kind}_over_rs"
                for (z, kind), mean in zip(labels, means, strict=True)
            ]
            blocks.append(covariance)
    remarks = [f"{where}: {problem}" for where, problem in found]
    return _write(
        prefix, "export", chosen, "z value quantity", lines, block_diag(*blocks), remarks, force
    )


def export_correlation(
    result: Result, prefix: Path, samples: Collection[str] | None = None, force: bool = False
) -> list[Path]:
    """Write PREFIX.mean.txt and PREFIX.cov.txt of ξ_lin, at the centres of each tracer's bins."""
    chosen, curves, lines = _chosen([result], samples), [], []
    if refusals := [f"{e}: {p}" for e in chosen for p in result.problems_of_shape(e.tracer)]:
        raise BisqError("\n".join([*refusals, "Nothing was exported."]))
    for each in chosen:
        tracer, s = each.tracer, fitted_separations(result, each.tracer).centre
        own = linear_correlation(result, tracer, s, _CURVES)
        known = np.isfinite(own).all(axis=0)
        curves.append(own[:, known])
        lines += [f"{tracer.geometry} {r:.6g}".strip() for r in s[known]]
    draws = np.hstack(curves)
    lines = [
        f"{a} {b:.8e} {c:.8e}"
        for a, b, c in zip(lines, draws.mean(0), draws.std(0, ddof=1), strict=True)
    ]
    columns = "sample " * bool(chosen[0].tracer.geometry) + "r[Mpc/h] xi_lin error"
    return _write(
        prefix, "xi export", chosen, columns, lines, np.cov(draws.T), result.problems, force
    )


def _chosen(results: Sequence[Result], samples: Collection[str] | None) -> list[Exported]:
    every = [Exported(r, tracer) for r in results for tracer in r.configuration.tracers]
    names = {each: {each.tracer.prefix, each.tracer.geometry} for each in every}
    if unknown := set(samples or ()).difference(*names.values()):
        raise BisqError(f"There is no sample {min(unknown)}, only: {', '.join(map(str, every))}.")
    if len({id(result) for result in results}) < len(results):
        raise BisqError("A chain is listed twice, which would count its data twice.")
    wanted = {
        (e.result, e.tracer.geometry) for e in every if samples is None or names[e] & set(samples)
    }
    return [e for e in every if e.tracer.is_lead and (e.result, e.tracer.geometry) in wanted]


def _write(
    prefix: Path,
    kind: str,
    chosen: list[Exported],
    columns: str,
    lines: list[str],
    covariance: Array,
    remarks: list[str],
    force: bool,
) -> list[Path]:
    paths = [beside(prefix, f"{name}.txt") for name in ("mean", "cov")]
    mark = claim(paths, kind, [(each.result.prefix, each.tracer.prefix) for each in chosen], force)
    header = "\n".join([mark, *(" ".join(remark.split()) for remark in remarks)])
    with atomic_path(paths[0]) as first, atomic_path(paths[1]) as second:
        np.savetxt(first, lines, "%s", header=f"{header}\n{columns}", encoding="utf-8")
        np.savetxt(second, covariance, "%.8e", header=header, encoding="utf-8")
    return paths


def _moments(
    result: Result, chosen: list[Exported]
) -> tuple[list[tuple[float | None, str]], Array, Array]:
    """The redshift and kind, the means and the covariance. Tracers that are tied count once."""
    rows = result.rows
    labels: list[tuple[float | None, str]] = []
    columns: list[Array] = []
    for each in chosen:
        for kind in each.kinds:
            label, values = (
                (each.tracer.options.z_eff, kind),
                rows[each.tracer.name(f"{kind}_over_rd")],
            )
            if not any(
                label == a and np.allclose(values, b, 1e-6)
                for a, b in zip(labels, columns, strict=True)
            ):
                labels.append(label)
                columns.append(values.to_numpy())
    covariance = np.atleast_2d(np.cov(columns, aweights=rows["weight"]))
    logarithms = np.atleast_2d(np.cov(np.log(columns), aweights=rows["weight"]))
    errors = np.sqrt(logarithms.diagonal())
    if errors.min() < 1e-7:
        raise BisqError(
            f"{result.prefix}: a distance has no error, since r_d is fixed. Give it a prior."
        )
    if np.linalg.eigvalsh(logarithms / np.outer(errors, errors))[0] < 1e-3:
        tied = [
            e.tracer.prefix
            for e in chosen
            if len(sharing_r_d(result.configuration.posterior, e.tracer.prefix)) > 1
        ]
        raise BisqError(
            f"{result.prefix}: some distances are tied to each other, so their covariance is "
            "singular. "
            + (
                f"Give {', '.join(tied)} one `z_eff`, or choose one with --samples."
                if tied
                else "Untie r_d and alpha_ap."
            )
        )
    return labels, np.average(columns, axis=1, weights=rows["weight"]), covariance


def _overlaps(chosen: list[Exported]) -> Iterator[tuple[str, Problem]]:
    """Pairs that were fitted as independent, but that share galaxies."""
    with_data = [
        Exported(each.result, tracer)
        for each in chosen
        for tracer in each.result.configuration.posterior.tracers.values()
        if tracer.geometry == each.tracer.geometry
    ]
    for pair in itertools.combinations(with_data, 2):
        sources = [each.result.configuration.source_of(each.tracer) for each in pair]
        if sources[0] is sources[1]:
            continue  # one covariance holds both
        measured = [
            e.result.configuration.posterior.observation_of(e.tracer.prefix).measurement.only(
                [e.tracer.prefix]
            )
            for e in pair
        ]
        values, observables = zip(*((m.values, m.observables) for m in measured), strict=True)
        files = [{own.checksums[0]} if own and own.checksums else set() for own in sources]
        first, second = (known_dataset(source.checksums) for source in sources if source)
        if (
            len(np.intersect1d(np.float32(values[0]), np.float32(values[1])))
            > min(map(len, values)) / 4
        ) or (files[0] & files[1] and observables[0] != observables[1]):
            cause = "fit the same data, which would count twice"
        elif first and second and first.overlaps(second):
            cause = f"are bins of {first.survey} that share galaxies, so they are not independent"
        else:
            continue
        sentence = f"OVERLAP: these {cause}. Leave one out; --samples chooses within a chain."
        allowed = all("overlap" in each.result.allow for each in pair)
        yield f"{pair[0]} and {pair[1]}", Problem("overlap", sentence, (), allowed)
