"""Files of results' distances, for DistanceLikelihood and `bao.generic`, and of their ξ_lin."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cobaya_bisq.analysis.consensus import consensus_of, measured_pairs
from cobaya_bisq.analysis.curves import fitted_separations, linear_correlation, views_of
from cobaya_bisq.analysis.moments import Exported, Pairs
from cobaya_bisq.analysis.one_shape import with_one_shape, with_own_shapes
from cobaya_bisq.checks.overlap import of_overlap
from cobaya_bisq.checks.policy import CURVES, Policy, Problem, require_allowed
from cobaya_bisq.checks.problems import of_all_fits
from cobaya_bisq.cosmology.distances import MeasuredDistances
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import Prefix, atomic_path, claim
from cobaya_bisq.inference.holding import Holding
from cobaya_bisq.model.options import systematic_errors
from cobaya_bisq.result import tables
from cobaya_bisq.result.result import Result

_DISTANCES = f"cobaya_bisq.{MeasuredDistances.likelihood}"
_CURVES = 4000
_RULERS = {"sound_horizon": "rd", "linear_point": "rlp"}

Correlations = float | Mapping[tuple[str, str], float]


class Export(NamedTuple):
    """The files, and the `likelihood` block of a Cobaya input that reads them."""

    paths: list[Path]
    likelihood: dict[str, dict[str, Any]]


class _File(NamedTuple):
    rows: Any
    form: str
    columns: str = ""


def export(
    results: Sequence[Result],
    prefix: str | os.PathLike[str],
    samples: Collection[str] | None = None,
    force: bool = False,
    *,
    ruler: Literal["sound_horizon", "linear_point"] = "sound_horizon",
    systematic: Sequence[float] = (),
    common_systematic: Sequence[float] = (),
    correlation: Correlations | None = None,
    independent: bool = False,
    shared_shape: bool = True,
    mocks: Any = None,
    consensus: bool = False,
) -> Export:
    """Write PREFIX.mean.txt and PREFIX.cov.txt, of all tracers or of the prefixes in `samples`.

    Each weak detection goes into a PREFIX.grid1.txt and so on. The systematic errors are relative
    ones, of α_iso and then of α_AP. The noise of separate results is independent but for
    `correlation`: one number for all pairs, or one for each pair of names of samples or results.
    `independent` is your word that samples at one redshift share no galaxies. With a
    `shared_shape`, samples that were fitted apart get one shape, and its common error.

    `mocks` give the correlations instead: a campaign of `fit_mocks` or its table, for each result
    or for all. With `consensus`, correlated fits at one redshift become one set of distances.
    """
    prefix = Prefix.of(prefix)
    chosen = [geometry._replace(ruler=_RULERS[ruler]) for geometry in _chosen(results, samples)]
    _require_distances(chosen)
    for errors in (systematic, common_systematic):
        systematic_errors(errors)
    if mocks is not None and correlation is not None:
        raise BisqError("Give --mocks or --correlation, and not both.")
    weak, strong = [g for g in chosen if g.is_weak], [g for g in chosen if not g.is_weak]
    pairs = _pairs(strong, correlation) if mocks is None else measured_pairs(strong, results, mocks)
    problems = [(str(geometry), problem) for geometry in strong for problem in geometry.problems]
    problems += [(str(g), p) for g in weak for p in g.problems if p.name != "no_detection"]
    held = {r: _holdings(r, title, independent) for title, r in tables.named(results).items()}
    holdings = {geometry: _behind(geometry, held[geometry.result]) for geometry in chosen}
    allow = Policy(frozenset.intersection(*(g.result.policy.allow for g in chosen)))
    problems += [("Together", p) for p in allow.adding(_of_combining(holdings, pairs)).own]
    require_allowed(problems)

    files: dict[str, _File | None] = dict.fromkeys(["mean.txt", "cov.txt"])
    blocks: list[dict[str, Any]] = []
    remarks: list[str] = []
    if strong:
        moments, of_shapes, remarks = (
            with_one_shape(strong, pairs, held) if shared_shape else with_own_shapes(strong, pairs)
        )
        require_allowed(
            problems := problems + [("Together", p) for p in allow.adding(of_shapes).own]
        )
        if consensus:
            moments = consensus_of(moments, pairs)
            remarks.append("Correlated fits at one redshift are given as their consensus.")
        moments = moments.with_systematic(systematic, is_common=False)
        moments = moments.with_systematic(common_systematic, is_common=True)
        rows = zip(moments.quantities, moments.means, strict=True)
        lines = [f"{z} {mean:.8f} {name}" for (z, name), mean in rows]
        made_from = [holding.comment for geometry in strong for holding in holdings[geometry]]
        files["mean.txt"] = _File(lines, "%s", "\n".join([*made_from, "z value quantity"]))
        files["cov.txt"] = _File(moments.covariance, "%.8e")
        mean_file, cov_file = (prefix.file(suffix).name for suffix in files)
        blocks.append({"measurements_file": mean_file, "cov_file": cov_file})
    for number, geometry in enumerate(weak, 1):
        (z, name), suffix = geometry.quantity(geometry.tracer.distance), f"grid{number}.txt"
        grid = geometry.grid(float(np.linalg.norm([*systematic[:1], *common_systematic[:1]])))
        title = f"{geometry}, a weak detection at redshift {z}\n{name} likelihood"
        files[suffix] = _File(
            grid, "%.8e", "\n".join([*(h.comment for h in holdings[geometry]), title])
        )
        blocks.append({"grid_file": prefix.file(suffix).name, "redshift": z, "observable_1": name})

    remarks += [f"{where}: {problem}" for where, problem in problems]
    for kind, errors in (("own", systematic), ("common", common_systematic)):
        remarks += [f"With {kind} systematic errors of {[*errors]}."] * bool(errors)
    where = "" if mocks is None else " in α_iso, by their mocks"
    remarks += [
        f"{a} and {b} have a correlation of {r[0, 0]:.3g}{where}." for (a, b), r in pairs.items()
    ]
    first, *others = ({"path": str(prefix.folder.resolve())} | block for block in blocks)
    more = {f"bao_grid{n}": {"class": _DISTANCES} | block for n, block in enumerate(others, 1)}
    return Export(
        _write(prefix, "export", chosen, files, remarks, force), {_DISTANCES: first} | more
    )


def _require_distances(chosen: list[Exported]) -> None:
    if not chosen:
        raise BisqError("These chains fit no multipoles, so they have no distances to export.")
    for geometry in chosen:
        if geometry.tracer.has_cosmology:
            raise BisqError(
                f"The distances of {geometry} follow from a cosmology, and are no measurement. "
                "Fit it with `spectrum: free`."
            )
        if not geometry.tracer.has(geometry.scale):
            raise BisqError(
                f"{geometry} holds no distances. Give the theory `fiducial` and `z_eff`, and "
                "either a `weight_prior` that is not flat or `--ruler linear_point`."
            )


def _pairs(chosen: list[Exported], given: Correlations | None) -> Pairs:
    def named(name: str) -> Exported:
        matches = [e for e in chosen if name in (e.tracer.geometry, e.result.name, str(e))]
        if len(matches) != 1:
            raise BisqError(
                f"A correlation names {name}, which is not one of the detections: "
                f"{', '.join(map(str, chosen))}."
            )
        return matches[0]

    if isinstance(given, Mapping):
        pairs = {frozenset(map(named, names)): rho for names, rho in given.items()}
    else:
        every = map(frozenset, itertools.combinations(chosen, 2))
        pairs = {} if given is None else dict.fromkeys(every, given)
    if given is not None and not (pairs and all(len(p) == 2 and -1 < pairs[p] < 1 for p in pairs)):
        raise BisqError("A correlation lies between −1 and 1, and joins two detections.")
    for first, second in pairs:
        sources = [g.result.configuration.source_of.get(g.tracer.prefix) for g in (first, second)]
        if sources[0] and sources[0] is sources[1]:
            raise BisqError(f"{first} and {second} have one covariance, and so their correlation.")
    return {(first, second): rho * np.eye(3) for (first, second), rho in pairs.items()}


def export_correlation(
    result: Result,
    prefix: str | os.PathLike[str],
    samples: Collection[str] | None = None,
    force: bool = False,
) -> list[Path]:
    """Write PREFIX.mean.txt and PREFIX.cov.txt of each ξ_lin, at the centres of the bins."""
    chosen, curves, lines = _chosen([result], samples), [], []
    remarks = result.problems
    policies = {geometry: result.summaries[geometry.tracer.prefix].policy for geometry in chosen}
    require_allowed((g, problem) for g in chosen for problem in policies[g].bearing_on(CURVES))
    views = views_of([geometry.tracer for geometry in chosen])
    for view in views:
        s = fitted_separations(result, view.tracer).centre
        xi = linear_correlation(result, view, s, _CURVES)
        known = np.isfinite(xi).all(axis=0)
        curves.append(xi[:, known])
        lines += [f"{view.name} {r:.6g}".strip() for r in s[known]]
        remarks += [f"A shared shape is given at r_d = {view.tracer.r_drag:.2f}."] * view.is_common
    draws = np.hstack(curves)
    lines = [
        f"{a} {b:.8e} {c:.8e}"
        for a, b, c in zip(lines, draws.mean(0), draws.std(0, ddof=1), strict=True)
    ]
    columns = "sample " * bool(views[0].name) + "r[Mpc/h] xi_lin error"
    files = {"mean.txt": _File(lines, "%s", columns), "cov.txt": _File(np.cov(draws.T), "%.8e")}
    return _write(Prefix.of(prefix), "xi export", chosen, files, remarks, force)


def _chosen(results: Sequence[Result], samples: Collection[str] | None) -> list[Exported]:
    every = [Exported(r, tracer) for r in results for tracer in r.configuration.tracers]
    names = {geometry: {geometry.tracer.prefix, geometry.tracer.geometry} for geometry in every}
    if unknown := set(samples or ()).difference(*names.values()):
        raise BisqError(f"There is no sample {min(unknown)}, only: {', '.join(map(str, every))}.")
    if len({id(result) for result in results}) < len(results):
        raise BisqError("A chain is listed twice, which would count its data twice.")
    wanted = {
        (e.result, e.tracer.geometry) for e in every if samples is None or names[e] & set(samples)
    }
    return [e for e in every if e.tracer.is_lead and (e.result, e.tracer.geometry) in wanted]


def _write(
    prefix: Prefix,
    kind: str,
    chosen: list[Exported],
    files: Mapping[str, _File | None],
    remarks: list[str],
    force: bool,
) -> list[Path]:
    """None stands for a file that an earlier export of the same input may have left."""
    paths = {prefix.file(suffix): content for suffix, content in files.items()}
    subjects = [(geometry.result.prefix, geometry.tracer.prefix) for geometry in chosen]
    mark = claim([*paths], kind, subjects, force)
    results = [*dict.fromkeys(geometry.result for geometry in chosen)]
    remarks = [*tables.remarks(results), *remarks]
    lines = [mark, *(" ".join(remark.split()) for remark in remarks)]
    with ExitStack() as stack:
        for path, content in paths.items():
            if content is None:
                stack.callback(path.unlink, missing_ok=True)
                continue
            header = "\n".join([*lines, content.columns]).strip()
            scratch = stack.enter_context(atomic_path(path))
            np.savetxt(scratch, content.rows, content.form, header=header, encoding="utf-8")
    return [path for path, content in paths.items() if content]


def _holdings(result: Result, title: str, is_independent: bool) -> dict[str, Holding]:
    """Those of its samples by their prefixes, named after its `title`."""
    return {
        prefix: holding._replace(
            name=f"{title} ({prefix})" if prefix else title,
            is_independent=holding.is_independent or is_independent,
        )
        for prefix, holding in result.configuration.holdings.items()
    }


def _behind(geometry: Exported, holdings: Mapping[str, Holding]) -> list[Holding]:
    """The holdings of a geometry's samples, with the significance of a weak detection."""
    summaries = geometry.result.summaries
    return [
        holdings[prefix]._replace(
            significance=summaries[prefix].significance if geometry.is_weak else None
        )
        for prefix in [tracer.prefix for tracer in geometry.sharing]
        if prefix in holdings
    ]


def _of_combining(
    holdings: Mapping[Exported, list[Holding]], correlated: Pairs
) -> Iterator[Problem]:
    """The problems that samples have together, as they would in one fit."""
    pairs = {
        frozenset([a.name, b.name])
        for first, second in correlated
        for a, b in itertools.product(holdings[first], holdings[second])
    }
    fits = {
        id(agreement): agreement.of_terms
        for geometry in holdings
        for agreement in geometry.result.agreements
        if geometry.tracer.prefix in agreement.alone
    }
    word = "export with --independent (`independent=True`)"
    yield from of_overlap(itertools.chain(*holdings.values()), word, pairs)
    yield from of_all_fits([*itertools.chain(*fits.values())])
